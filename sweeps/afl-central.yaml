# AFL's model trained on all of the data in one place, which federated training is not expected to beat. A round is an epoch.
name: afl-central
base:
  dataset: cifar10
  model: cnn
  clients: 1
  malicious: 0
  rounds: 40
  proxy_size: 0
  local: {batch_size: 64, lr: 0.01, momentum: 0.9, keep_momentum: true, validation_fraction: 0}
grid:
  - method: {name: fedavg, label: as in the paper}
  - method: {name: fedavg, label: augmented}
    local.crop: 4
    local.flip: true
    local.weight_decay: 0.0005
    local.schedule: {name: cosine, horizon: 40}
report:
  accuracy:
    table: {ignore: &recipe [local.crop, local.flip, local.weight_decay, local.schedule]}
  curves:
    plot: {kind: curves, ignore: *recipe}

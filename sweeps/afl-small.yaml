# afl.yaml scaled down for two cores: a fifth of the training images, and half of the rounds.
name: afl-small
base:
  dataset: cifar10
  train_size: 10000
  model: cnn
  clients: 20
  clients_per_round: 10
  malicious: 4
  rounds: 100
  eval_every: 5
  proxy_size: 0
  local: {epochs: 2, batch_size: 64, lr: 0.01, momentum: 0.9, validation_fraction: 0.1}
grid:
  - seed: &seeds [0, 1, 2]
    heterogeneity: &partitions [iid, 0.3]
    attack: &attacks [none, label_noise]
    method: &methods [fedavg, fedprox, afl_csa, afl_ssoa, afl]
  # A control: the client agent changes how much clients train, so FedAvg also runs with less.
  - {seed: *seeds, heterogeneity: *partitions, attack: *attacks, method: {name: fedavg, label: fedavg-1-epoch}, local.epochs: 1}
exclude:
  - {heterogeneity: iid, attack: label_noise}
report:
  accuracy:
    table: {rows: method, cols: &scenarios [heterogeneity, attack], ignore: local.epochs, spread: ci, digits: 1}
  afl:
    compare: {method: afl, against: [fedavg, fedprox], digits: 1}
  agents:
    compare: {method: [afl_csa, afl_ssoa], against: fedavg, digits: 1}
  local-work:
    table: {rows: method, cols: *scenarios, ignore: local.epochs, metric: samples_trained}
  less-work:
    compare: {method: afl, against: fedavg-1-epoch, ignore: local.epochs, digits: 1}
  uploads-saved:
    table: {rows: method, cols: *scenarios, where: {method: [fedavg, fedprox, afl]}, metric: uploads_saved, baseline: fedavg, spread: ci}
  to-target:
    table: {rows: method, cols: *scenarios, where: {method: *methods}, metric: uploads_to_target, target: 45}
  server-agent:
    table: {rows: [method, heterogeneity, attack], where: {method: [afl_ssoa, afl]}, metric: rule_share}
  client-agent:
    table: {rows: [method, heterogeneity, attack], where: {method: [afl_csa, afl]}, metric: epoch_share}
  convergence:
    plot: {kind: curves, where: {method: [fedavg, fedprox, afl]}}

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
    heterogeneity: [iid, 0.3]
    attack: [none, label_noise]
    method: [fedavg, fedprox, afl_csa, afl_ssoa, afl]
exclude:
  - {heterogeneity: iid, attack: label_noise}

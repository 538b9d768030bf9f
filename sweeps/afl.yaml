# Agentic Federated Learning at its paper's setting. docs/methods.md lists the choices that the paper leaves open.
name: afl
base:
  dataset: cifar10
  model: cnn
  clients: 20
  clients_per_round: 10
  malicious: 4
  rounds: 200
  proxy_size: 0
  local: {epochs: 2, batch_size: 64, lr: 0.01, momentum: 0.9, validation_fraction: 0.1}
grid:
  heterogeneity: [iid, 0.3]
  attack: [none, label_noise]
  method: [fedavg, fedprox, afl_csa, afl_ssoa, afl]
  seed: [0, 1, 2]
exclude:
  - {heterogeneity: iid, attack: label_noise}

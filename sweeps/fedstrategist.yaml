# FedStrategist at its paper's setting, on three seeds where the paper has one, and with no attack as a control.
name: fedstrategist
base:
  dataset: cifar10
  model: lenet
  heterogeneity.balanced: true
  clients: 20
  malicious: 5
  rounds: 50
  proxy_size: 1000
  lambda: 0.5
  local: {epochs: 1, batch_size: 32, lr: 0.001, momentum: 0.9, validation_fraction: 0}
grid:
  - heterogeneity: [0.1, 0.5, 10]
    attack: scale
    method: &methods [mean, median, krum, fedstrategist]
    seed: &seeds [0, 1, 2]
  - heterogeneity: 0.5
    attack: stealth
    method: *methods
    lambda: [0.1, 0.5, 1, 2]
    seed: *seeds
  - heterogeneity: 0.5
    attack: none
    method: *methods
    seed: *seeds

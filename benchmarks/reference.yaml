# The reference workload. The benchmark sets `dataset`.
name: reference
base:
  dataset: cifar10
  model: lenet
  heterogeneity: 0.5
  clients: 20
  rounds: 10
  proxy_size: 0
  local: {epochs: 1, batch_size: 32, lr: 0.001, momentum: 0.9, validation_fraction: 0}

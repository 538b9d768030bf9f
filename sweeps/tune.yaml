# `fedsweep tune tune`: each method gets its own rate, and AFL and FedStrategist their hand-set thresholds, on one budget.
name: tune
base:
  dataset: digits
  model: mlp
  heterogeneity: 0.5
  clients: 20
  malicious: 5
  rounds: 20
grid:
  attack: [none, {name: label_noise, share: 1}, stealth_flip]
  method: [median, afl, fedstrategist]
  seed: [0, 1]
search:
  space:
    local.lr: {low: 0.003, high: 1, log: true}
    method.ssoa.mean_below: {low: 0.001, high: 0.1, log: true}
    method.ssoa.median_below: {low: 0.1, high: 10, log: true}
    method.alpha: {low: 0.1, high: 30, log: true}
    lambda: {low: 0, high: 2}
  trials: 16
  objective: worst

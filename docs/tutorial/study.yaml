name: study
base:
  dataset: {path: cancer.csv, label_column: diagnosis}
  heterogeneity: 1
  clients: 10
  malicious: 2
  rounds: 12
grid:
  attack: [none, {name: sign_flip, factor: 5}]
  method: [mean, median, "my_rule.py:nearest"]
  seed: [0, 1, 2]
search:
  space:
    local.lr: {low: 0.003, high: 0.3, log: true}
    method.keep: {low: 0.3, high: 1}
  trials: 4
  objective: worst

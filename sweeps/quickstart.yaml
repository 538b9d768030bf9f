# scikit-learn's digits: no download, and under a minute on two cores.
name: quickstart
base:
  dataset: digits
  model: mlp
  heterogeneity: 0.5
  clients: 20
  malicious: 5
  rounds: 20
  local: {epochs: 2, batch_size: 16, lr: 0.05}
grid:
  attack:
    - none
    - {name: label_noise, share: 1}
    - {name: scale, factor: -5, label: scale x -5}
  method: [fedavg, median, krum, afl, fedstrategist]
  seed: [0, 1, 2]
report:
  accuracy: {table: {rows: method, cols: attack}}
  worst-case: {table: {rows: method, worst: attack}}
  significance: {compare: {against: fedavg}}
  curves: {plot: {kind: curves}}
  heatmap: {plot: {kind: heatmap}}
  communication: {plot: {kind: bars, metric: uploads}}
  rule-timeline: {plot: {kind: rule_timeline, where: {method: fedstrategist}}}
  labels: {plot: {kind: labels}}

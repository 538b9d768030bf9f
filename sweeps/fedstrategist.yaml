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
report:   # named after the paper's tables and figures
  table-1-high-heterogeneity:
    table: {where: {heterogeneity: 0.1, attack: scale}, metric: &metrics [final_accuracy, last_std]}
  table-2-stealth:
    table: {where: {heterogeneity: 0.5, attack: stealth, lambda: 0.5}, metric: *metrics}
  table-3-low-heterogeneity:
    table: {where: {heterogeneity: 10, attack: scale}, metric: *metrics}
  table-4-rule-shares:
    table: {rows: lambda, where: &dial {method: fedstrategist, attack: stealth}, metric: rule_share}
  figure-3-decisions:   # the paper sketches these regions; this draws the choices that were made
    plot: {kind: decisions, where: {method: fedstrategist, lambda: 0.5}}
  figure-4-scale:
    plot: {kind: curves, where: {heterogeneity: 0.5, attack: scale}}
  figure-5-stealth:
    plot: {kind: curves, where: {attack: stealth, lambda: 0.5}}
  figure-6-low-heterogeneity:
    plot: {kind: curves, where: {heterogeneity: 10, attack: scale}}
  figure-7a-accuracy-by-lambda:
    plot: {kind: curves, by: lambda, where: *dial}
  figure-7b-rules-by-lambda:
    plot: {kind: rule_shares, by: lambda, where: *dial}
  # Not in the paper: every scenario with its intervals, and a test for each of its claims.
  accuracy:
    table: {rows: [heterogeneity, attack], cols: method, where: &usual {lambda: 0.5}, spread: ci, digits: 1}
  fixed-rules:
    compare: {method: mean, against: median, digits: 1}
  bandit:
    compare: {method: fedstrategist, where: *usual, digits: 1}
  lambda:
    compare: {axis: lambda, against: 0.1, where: *dial, metric: rule_share}
  attacks:
    compare: {axis: attack, against: none, where: {heterogeneity: 0.5, lambda: 0.5}, digits: 1}
  rule-timeline:
    plot: {kind: rule_timeline, where: {method: fedstrategist, lambda: 0.5}}

# Both papers' methods over all five axes, for a cluster: `fedsweep launch full --address auto`.
name: full
base:
  dataset: cifar10
  model: cnn
  clients: 20
  malicious: 5
  rounds: 200
  proxy_size: 1000
  local: {epochs: 1, batch_size: 64, lr: 0.01, momentum: 0.9, validation_fraction: 0.1}
grid:
  heterogeneity: [iid, 10, 0.5, 0.3, 0.1]
  attack: [none, label_noise, scale, stealth]
  method: [fedavg, fedprox, afl_csa, afl_ssoa, afl, mean, median, trimmed_mean, krum, fedstrategist]
  lambda: [0.1, 0.5, 1, 2]
  seed: [0, 1, 2, 3, 4]
resources: {client_actors: auto, gpu_fraction: auto}
report:
  accuracy:
    table: {rows: [heterogeneity, method], cols: attack, where: &usual {lambda: 0.5}}
  worst-case:
    table: {rows: method, cols: heterogeneity, worst: attack}
  afl-significance:
    compare: {method: afl, against: [fedavg, fedprox]}
  fedstrategist-significance:
    compare: {method: fedstrategist, against: [mean, median, krum], where: *usual}
  uploads-saved:
    table: {rows: [attack, method], cols: heterogeneity, where: {method: [fedavg, afl_csa, afl]}, metric: uploads_saved, baseline: fedavg}
  heatmap:
    plot: {kind: heatmap, where: *usual}
  curves:
    plot: {kind: curves, where: {heterogeneity: 0.5, lambda: 0.5}}
  rule-shares:
    plot: {kind: rule_shares, where: {method: fedstrategist, heterogeneity: 0.5}}
  labels:
    plot: {kind: labels}

version: 1
description: A refactored network, with its optimizer and its moving average
source:
  weights: model
  like: before.yaml
  follow: [{entry: optimizer, groups: ['.*']}, ema]
target: after.yaml
rules:
  - match: '^(gate|up)\.'
    concat: {into: gate_up., order: [gate, up]}
  - match: '^projection$'
    rename: down.weight
    transpose: true

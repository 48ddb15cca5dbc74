version: 1
description: The layers are now called blocks
source:
  like: 0000-first.model.yaml
  weights: model
  follow: [{entry: optimizer, groups: ['.*']}, ema]
target: 0001-rename-layers.model.yaml
rules:
  - {match: '^layers\.', rename: blocks.}

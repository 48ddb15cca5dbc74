version: 1
description: One linear layer computes q, k and v
source:
  like: 0001-rename-layers.model.yaml
  weights: model
  follow: [{entry: optimizer, groups: ['.*']}, ema]
target: 0003-fuse-qkv.model.yaml
rules:
  # In the order in which Block.forward takes them apart.
  - match: '\.(q|k|v)\.'
    concat: {into: .qkv., order: [q, k, v]}

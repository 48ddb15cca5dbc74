version: 1
description: The number of heads moves into config, which holds the model's arguments
source:
  like: 0003-fuse-qkv.model.yaml
  weights: model
  follow: [{entry: optimizer, groups: ['.*']}, ema]
target: 0003-fuse-qkv.model.yaml
rules: []
output:
  move: {heads: config/heads}

version: 1
description: Pretrained nnU-Net weights, with the target's own segmentation layers
source: {weights: network_weights}
target: {unwrap: true}
unexpected: drop
allow: [unexpected, needs-values]
checks: [{source: pretrained.yaml, target: network.yaml}]
rules:
  - use: strip-wrappers
  - match: '\.seg_layers\.'
    initialize: {method: target, existing: replace}
  - cast: target
output: {weights: /}

version: 1
description: Separate experts to stacked tensors
params: {shard: 5GB}
rules:
  - match: '\.experts\.(\d+)\.'
    stack: {into: .experts.}
  - match: '\.(w1|w3)\.weight$'
    concat: {dim: 1, into: .gate_up_proj, order: [w1, w3]}
  - match: '\.w2\.weight$'
    rename: .down_proj
output: {format: huggingface, shard-size: '${shard}'}

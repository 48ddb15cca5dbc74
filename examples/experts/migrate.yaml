version: 1
description: Mixtral's separate experts to stacked tensors
allow: [not-stored]  # The new model takes no config.json.
checks: [{source: mixtral.yaml}]
rules:
  - match: '\.block_sparse_moe\.'
    rename: .mlp.
  - match: '\.experts\.(\d+)\.'
    stack: {into: .experts.}
  - match: '\.(w1|w3)\.weight$'
    concat: {dim: 1, into: .gate_up_proj, order: [w1, w3]}
  - match: '\.w2\.weight$'
    rename: .down_proj

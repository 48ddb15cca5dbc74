version: 1
description: nn.MultiheadAttention to separate projections
source: {like: attention.yaml}
rules:
  - match: '^in_proj_(weight|bias)$'
    split: {into: ['q_proj.\1', 'k_proj.\1', 'v_proj.\1']}
  - match: '^out_proj\.'
    rename: o_proj.

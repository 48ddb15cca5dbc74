version: 1
rules:
  - match: '\.qkv_proj\.'
    split: {into: [.q., .k., .v.], sizes: [2048, 256, 256]}
  - match: '\.(q|k|v)_proj\.'
    concat: {into: .qkv., order: [q, k, v]}

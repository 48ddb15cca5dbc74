version: 1
description: Classifier v1 to v2, with separate q, k and v, and new adapters
source: {like: v1.yaml}
target: v2.yaml
rules:
  - use: strip-wrappers
  - match: '^encoder\.(\d+)\.'
    rename: 'blocks.\1.'
  - match: '\.qkv\.'
    split: {into: [.q., .k., .v.]}
  - match: '\.kernel$'
    rename: .weight
  - match: '\.(up|down)\.'
    transpose: true
  - match: '^auxiliary\.'
    drop: true
  - match: '\.adapter\.'
    initialize: zeros
  - {match: '^blocks\.\d+\.out\.weight$', transpose: true}
output: {drop: [optimizer]}

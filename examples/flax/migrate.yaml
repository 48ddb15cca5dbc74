version: 1
description: A Flax classifier to PyTorch
checks: [{source: state.yaml}]
rules:
  - use: flax-to-torch
  - match: '^Dense_0\.'
    rename: head.
output:
  only: []

version: 1
description: A Keras text classifier to PyTorch
target: classifier.yaml
checks: [{source: checkpoint.yaml}]
rules:
  - use: keras-to-torch
  - match: '^dense\.'
    rename: head.

version: 1
description: Folds weight norm, in its old or its parametrized form, into plain weights
rules:
  - use: weight-norm-to-parametrizations
    optional: true
  # g has size 1 along each axis that the norm runs over.
  - match: 'parametrizations\.([^.]+)\.original1$'
    compute:
      with: {g: 'parametrizations.\1.original0'}
      value: x * (g / norm(x, g))
      into: '\1'
  - match: 'parametrizations\.[^.]+\.original0$'
    drop: true
    optional: true

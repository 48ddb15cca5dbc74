version: 1
description: Sparse kernels from spconv 1's [*size, in, out] to spconv 2's [out, *size, in]
params:
  layers: null  # A pattern. Shapes cannot tell a sparse convolution from a dense one.
rules:
  - match: ${layers}
    where: ndim >= 3 and name[-6:] == 'weight'
    transpose: [-1, ...]

version: 1
description: Kernels stored as [in, out] become the weights of LibTorch's Linear
checks: [{source: old.yaml}]
rules:
  - {match: '\.kernel$', rename: .weight, transpose: true}

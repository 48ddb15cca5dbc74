version: 1
rules:
  - {where: ndim == 2, transpose: true}
  - cast: bfloat16

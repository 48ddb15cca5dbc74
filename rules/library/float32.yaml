version: 1
description: Casts floating tensors to float32
params:
  keep: []
rules:
  - except: ${keep}
    cast: float32

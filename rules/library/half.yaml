version: 1
description: Casts floating tensors to float16
params:
  keep: []
rules:
  - except: ${keep}
    cast: float16

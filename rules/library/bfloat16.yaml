version: 1
description: Casts floating tensors to bfloat16
params:
  keep: []
rules:
  - except: ${keep}
    cast: bfloat16

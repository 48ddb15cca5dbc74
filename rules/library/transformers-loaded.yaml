version: 1
description: Gives the tensors of a transformers folder the names and shapes of its state_dict()
rules:
  - transformers-names: loaded

version: 1
description: Gives the tensors of a transformers model the names and shapes of save_pretrained()
rules:
  - transformers-names: saved

version: 1
description: Writes the weights alone, without wrappers, optimizer or other entries
rules:
  - use: strip-wrappers
output: {weights: /}

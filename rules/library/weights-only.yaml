version: 1
description: Writes the weights alone, without wrappers, optimizer or other entries
params:
  module: anywhere
rules:
  - use: strip-wrappers
    with: {module: '${module}'}
output: {weights: /}

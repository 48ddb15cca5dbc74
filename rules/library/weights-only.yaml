version: 1
description: Writes the weights alone, without wrappers, optimizer or other entries
params:
  module: {default: anywhere, choices: [anywhere, leading, nowhere]}
rules:
  - use: strip-wrappers
    with: {module: '${module}'}
output: {weights: /}

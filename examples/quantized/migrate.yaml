version: 1
description: A quantized Llama with fewer layers
params: {layers: [1]}  # Those to remove.
checks: [{source: fp8.yaml}]
rules:
  - match: '^model\.layers\.${layers}\.'
    drop: true
  - match: '^model\.layers\.(?P<i>\d+)\.'
    rename: model.layers.${ordinal(i)}.
output:
  config:
    num_hidden_layers: ${config.num_hidden_layers - len(layers)}

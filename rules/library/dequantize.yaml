version: 1
description: Turns quantized weights into plain ones
params:
  to: auto
rules:
  - dequantize: {to: '${to}'}

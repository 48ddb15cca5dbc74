version: 1
description: Multiplies float8 weights by their scales, one for each block, row or tensor
params:
  to: bfloat16
  rows: ${(get(get(config, 'quantization_config') or {}, 'weight_block_size') or [128])[0]}
  columns: ${(get(get(config, 'quantization_config') or {}, 'weight_block_size') or [128])[-1]}
rules:
  - dequantize: {to: '${to}', block: ['${rows}', '${columns}']}

version: 1
description: Multiplies float8 weights by their scales, one for each block, row or tensor
params:
  to: bfloat16
  rows: ${(get(get(config, 'quantization_config') or {}, 'weight_block_size') or [128])[0]}
  columns: ${(get(get(config, 'quantization_config') or {}, 'weight_block_size') or [128])[-1]}
allow: [no-effect]
rules:
  - match: '^(?P<weight>.+)_scale(?:_inv)?$'
    where: has(weight)
    rename: ${weight}/scale
  - where: has(name + '/scale')
    expect: {that: "'float8' in dtype", message: only float8 weights can be dequantized}
    optional: true
  # A scale for each tensor or row broadcasts as it is. One for each block is spread out first.
  - match: '^(?P<weight>.+)/scale$'
    where: >-
      ndim == len(shape_of(weight)) >= 2
      and shape[-2:] not in [[1, 1], [shape_of(weight)[-2], 1]]
    do:
      - expect:
          that: >-
            shape[-2:] == [(shape_of(weight)[-2] + rows - 1) // rows,
            (shape_of(weight)[-1] + columns - 1) // columns]
          message: the scales do not fit blocks of ${rows} x ${columns}, so set `rows` and `columns`
      - repeat:
          pattern: ... i j -> ... (i rows) (j columns)
          axes: {rows: '${rows}', columns: '${columns}'}
      - resize: {shape: '${shape_of(weight)}'}
    optional: true
  - match: '^(?P<weight>.+)/scale$'
    compute:
      with: {w: '${weight}'}
      value: w * reshape(x, x.shape + [1] * (w.ndim - x.ndim))
      into: ${weight}
      dtype: ${to}
    optional: true
  - match: '\.(input|activation)_scale$'
    drop: true
    optional: true
output:
  config: {quantization_config: null}

version: 1
description: Gives an RGB model's first convolution another number of input channels, as timm does
params:
  conv: null
  channels: null
allow: [no-effect]
rules:
  - match: '^${conv}\.weight$'
    expect: {that: 'ndim > 2 and shape[1] == 3', message: the convolution must take three channels}
  - match: '^${conv}\.weight$'
    when: channels == 1
    compute: sum(x, [1])
  - match: '^${conv}\.weight$'
    when: channels != 1
    do:
      - repeat: {pattern: out rgb ... -> out (n rgb) ..., axes: {n: '${(channels + 2) // 3}'}}
      - slice: {dim: 1, stop: '${channels}'}
      - compute: x * (3 / channels)

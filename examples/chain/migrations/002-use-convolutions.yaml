version: 1
description: Linear layers become 1 x 1 convolutions
rules:
  - match: '\.weight$'
    rearrange: out in -> out in 1 1

version: 1
rules:
  - where: ndim == 2
    rearrange: {pattern: (a b) (c d e) -> d a e c b, axes: {b: 64, d: 8, e: 32}}

version: 1
description: Interpolates a ViT's position embedding to another grid, as timm does
params:
  embedding: pos_embed
  size: []
  old_size: []
  prefix_tokens: 1
  mode: bicubic
  antialias: true
allow: [no-effect]  # With no prefix tokens, there is nothing to slice off.
rules:
  - match: '^.*${embedding}$'
    expect:
      that: size or in_target
      message: give the new grid as the param `size`, or give a target
  - match: '^.*${embedding}$'
    expect:
      that: old_size or int(sqrt(shape[-2] - prefix_tokens)) ** 2 == shape[-2] - prefix_tokens
      message: the grid is not square, so set `prefix_tokens` or `old_size`
    optional: true
  - match: '^(.*${embedding})$'
    do:
      - copy: '\1/prefix'
      - slice: {dim: -2, stop: '${prefix_tokens}'}
    optional: true
  - match: '^.*${embedding}$'
    where: size or in_target
    do:
      - slice: {dim: -2, start: '${prefix_tokens}'}
      - rearrange:
          pattern: ... (h w) c -> ... c h w
          axes: {h: '${old_size[0] if old_size else int(sqrt(shape[-2]))}'}
      - interpolate:
          size: ${[size[0], size[-1]] if size else 2 * [int(sqrt(target.shape[-2] - prefix_tokens))]}
          mode: ${mode}
          antialias: ${antialias}
      - rearrange: ... c h w -> ... (h w) c
    optional: true
  - match: '^(.*${embedding})(/prefix|)$'
    concat: {dim: -2, into: '\1', order: [/prefix, '']}
    optional: true

version: 1
description: Gives the variables of a Flax model PyTorch's names and layouts
allow: [no-effect]
rules:
  - match: '^(params|batch_stats)/'
    rename: ''
    optional: true
  - match: '/(kernel|bias|embedding|scale)/value$'  # nn.with_partitioning boxes a variable.
    rename: '/\1'
    optional: true
  # Only a layer's name can tell these from a convolution.
  - match: '(?i)(transpose|deconv|upconv|DenseGeneral|Einsum)[^/]*/kernel$'
    where: ndim > 2
    expect:
      that: false
      warn: true
      message: >-
        this kernel is taken for a plain convolution's; give a transposed convolution or a
        DenseGeneral its layout, and the name `weight`, before this set
    optional: true

  # Attention has an axis for its heads, and PyTorch fuses its three inputs if they are alike.
  - match: '^(?P<layer>(?:.*/)?)(query|key|value)/(?P<part>kernel|bias)$'
    where: has(layer + 'out/kernel') and ndim == (3 if part == 'kernel' else 2)
    rearrange: "${'inputs heads size -> (heads size) inputs' if part == 'kernel' else 'heads size -> (heads size)'}"
    rename: "${layer}\\2/in_proj_${'weight' if part == 'kernel' else 'bias'}"
    optional: true
  - match: '^(?P<layer>(?:.*/)?)out/(?P<part>kernel|bias)$'
    where: has(layer + 'query/in_proj_weight')
    rearrange: "${'heads size outputs -> outputs (heads size)' if part == 'kernel' else 'outputs -> outputs'}"
    rename: "${layer}out_proj/${'weight' if part == 'kernel' else 'bias'}"
    optional: true
  - match: '^(?P<layer>(?:.*/)?)(?P<letter>[qkv])(?:uery|ey|alue)/in_proj_weight$'
    where: >-
      shape_of(layer + 'query/in_proj_weight') != shape_of(layer + 'key/in_proj_weight')
      or shape_of(layer + 'key/in_proj_weight') != shape_of(layer + 'value/in_proj_weight')
    rename: ${layer}${letter}_proj_weight
    optional: true
  - match: '(query|key|value)/in_proj_'
    concat: {into: in_proj_, order: [query, key, value]}
    optional: true

  - match: '^(?P<layer>(?:.*/)?)(bias|scale)$'
    where: ndim > 1
    expect:
      that: false
      warn: true
      message: >-
        it has several axes, so its layer is a DenseGeneral, or is stacked by nn.scan or for
        several devices; `unstack` or reshape that layer before this set
    optional: true

  # Dense kernels, and convolutions of any rank.
  - match: '(^|/)kernel$'
    where: ndim >= 2
    transpose: [-1, -2, ...]
    optional: true
  - match: '^(?P<layer>(?:.*/)?)(?P<part>mean|var)$'
    where: has(layer + 'mean') and has(layer + 'var')
    rename: ${layer}running_${part}
    optional: true
  # PyTorch's batch norm has both a gain and a shift, or neither.
  - match: '^(?P<layer>(?:.*/)?)bias$'
    where: has(layer + 'running_mean') and not has(layer + 'scale')
    add: {name: '${layer}scale', method: ones}
    optional: true
  - match: '^(?P<layer>(?:.*/)?)scale$'
    where: has(layer + 'running_mean') and not has(layer + 'bias')
    add: {name: '${layer}bias', method: zeros}
    optional: true
  - match: '/(kernel|embedding|scale)$|^(kernel|embedding)$'
    except: '/kernel/'
    rename: {'(kernel|embedding|scale)$': weight}
    optional: true
  - except: '(^|[/._])(weight|bias|running_mean|running_var|num_batches_tracked)$'
    expect:
      that: name == ''
      warn: true
      message: >-
        the set does not know this variable, and keeps its layout; if that is right, pass it over
        with `except`
    optional: true
  - {match: /, rename: ., optional: true}
  # Only a target has these.
  - match: '(^|\.)num_batches_tracked$'
    initialize: {method: zeros, existing: keep}
    optional: true

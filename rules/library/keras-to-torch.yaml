version: 1
description: Gives the variables of Keras layers PyTorch's names and layouts
params:
  depthwise: '(^|/)depthwise_conv[12]d(_\d+)?/kernel$'
  fuse_attention: true
allow: [no-effect]
# Between rules, what is known of a tensor is kept in its name, after a colon.
rules:
  # Recurrent layers. The cell's name goes, and the halves of a Bidirectional become one layer.
  - match: '^(?P<cell>.+)/recurrent_kernel$'
    where: ndim == 2 and shape[1] == 3 * shape[0]
    do:
      - expect:
          that: not has(cell + '/bias') or shape_of(cell + '/bias') == [2, shape[1]]
          message: >-
            nn.GRU cannot compute what a GRU with reset_after=False does, and a CuDNNGRU needs
            rules of its own
      - expect:
          that: has(cell + '/bias')
          warn: true
          message: >-
            a GRU with no bias does not show whether it has reset_after=True, which nn.GRU needs
    optional: true
  - match: '^(?P<cell>.+)/(?P<part>kernel|recurrent_kernel|bias)$'
    where: >-
      has(cell + '/kernel') and has(cell + '/recurrent_kernel')
      and len(shape_of(cell + '/recurrent_kernel')) == 2
      and shape[-1] / shape_of(cell + '/recurrent_kernel')[0] in [1, 3, 4]
    rename: '${cell}/${part}:${shape[-1] // shape_of(cell + "/recurrent_kernel")[0]} gates'
    optional: true
  # Keras orders a GRU's gates update, reset, new. PyTorch swaps the first two.
  - match: ':3 gates$'
    do:
      - rearrange: {pattern: ... (gate unit) -> ... gate unit, axes: {gate: 3}}
      - take: {dim: -2, indices: [1, 0, 2]}
      - rearrange: ... gate unit -> ... (gate unit)
    optional: true
  - match: '/(recurrent_)?kernel:\d gates$'
    transpose: true
    optional: true
  - match: '/(?:lstm|gru|simple_rnn)_cell(?:_\d+)?(/[a-z_]+:\d gates)$'
    rename: '\1'
    optional: true
  - rename:
      '/forward_[^/]*(/[a-z_]+:\d gates)$': '\1'
      '/backward_[^/]*(/[a-z_]+:\d gates)$': '\1_reverse'
      '/kernel:\d gates': .weight_ih_l0
      '/recurrent_kernel:\d gates': .weight_hh_l0
    optional: true
  - match: '/bias:3 gates'
    where: shape[:-1] == [2]
    unstack: {into: ".bias_${['ih', 'hh'][index]}_l0"}
    optional: true
  # PyTorch adds two biases where Keras has one.
  - match: '/bias:\d gates'
    add: {name: .bias_hh_l0, method: zeros}
    optional: true
  - match: '/bias:\d gates'
    rename: .bias_ih_l0
    optional: true

  # Attention. The kernels are [width, heads, size], and the output's is [heads, size, width].
  - match: '^(?P<layer>.+)/(?P<part>query|key|value|attention_output)/(?P<kind>kernel|bias)$'
    where: >-
      has(layer + '/query/kernel') and len(shape_of(layer + '/query/kernel')) == 3
      and has(layer + '/key/kernel') and len(shape_of(layer + '/key/kernel')) == 3
      and has(layer + '/value/kernel') and len(shape_of(layer + '/value/kernel')) == 3
      and has(layer + '/attention_output/kernel')
      and len(shape_of(layer + '/attention_output/kernel')) == 3
    rename: >-
      ${layer}/${part}/${kind}:${'fused' if fuse_attention and not has(layer + '/gate/kernel')
      and shape_of(layer + '/key/kernel')[1:] == shape_of(layer + '/query/kernel')[1:]
      and shape_of(layer + '/value/kernel')[1:] == shape_of(layer + '/query/kernel')[1:]
      and shape_of(layer + '/query/kernel')[1] * shape_of(layer + '/query/kernel')[2]
      == shape_of(layer + '/query/kernel')[0] == shape_of(layer + '/attention_output/kernel')[2]
      else 'apart'}
    optional: true
  - match: '/query/kernel:apart$'
    when: fuse_attention
    expect:
      that: name == ''
      warn: true
      message: >-
        nn.MultiheadAttention cannot hold this layer's sizes, so it becomes four linear layers; set
        fuse_attention to false if that is meant
    optional: true
  - match: '/(query|key|value)/kernel:(fused|apart)$'
    rearrange: width head size -> (head size) width
    optional: true
  - match: '/attention_output/kernel:(fused|apart)$'
    rearrange: head size width -> width (head size)
    optional: true
  - match: '/(query|key|value)/bias:(fused|apart)$'
    rearrange: head size -> (head size)
    optional: true
  - match: '/(query|key|value)/bias:fused$'
    concat: {into: .in_proj_bias, order: [query, key, value]}
    optional: true
  - match: '^(?P<layer>.+)/(?P<part>query|key|value)/kernel:fused$'
    where: >-
      shape_of(layer + '/query/kernel:fused') == shape_of(layer + '/key/kernel:fused')
      == shape_of(layer + '/value/kernel:fused')
    rename: '${layer}/${part}:stacked'
    optional: true
  - match: '/(query|key|value):stacked$'
    concat: {into: .in_proj_weight, order: [query, key, value]}
    optional: true
  - rename:
      '/(q|k|v)(?:uery|ey|alue)/kernel:fused$': '.\1_proj_weight'
      '/attention_output/kernel:fused$': .out_proj.weight
      '/attention_output/bias:fused$': .out_proj.bias
      '/kernel:apart$': .weight
      '/bias:apart$': .bias
    optional: true

  # PyTorch has no separable convolution, so its two halves become layers.
  - match: '^(?P<layer>.+)/(?P<part>depthwise_kernel|pointwise_kernel|bias)$'
    where: has(layer + '/pointwise_kernel')
    rename: >-
      ${layer}/${'depthwise/' + part if part == 'depthwise_kernel'
      else 'pointwise/' + replace(part, 'pointwise_', '')}
    optional: true
  # Keras 3 names a depthwise kernel as any other. The param, a target or a bias may tell.
  - match: ${depthwise}
    rename: {'/kernel$': /depthwise_kernel}
    optional: true
  - match: '/depthwise_kernel$'
    rename: .weight
    rearrange: ... channels multiplier -> (channels multiplier) 1 ...
    optional: true
  # Dense layers, and convolutions of any rank, transposed or not. An EinsumDense is neither, nor is
  # a layer that has a recurrent kernel left, or a bias of several axes.
  - match: '^(?P<layer>.+)/kernel$'
    except: '(^|/)einsum_dense(_\d+)?/kernel$'
    where: >-
      ndim >= 2 and not has(layer + '/recurrent_kernel')
      and (not has(layer + '/bias') or len(shape_of(layer + '/bias')) == 1)
    do:
      - rename: ${replace(layer, '/', '.')}.weight
      - expect:
          that: >-
            ndim == 2 or shape[-2] == 1 or in_target
            or (shape[-1] > 1 or shape_of(layer + '/bias') == [1] if has(layer + '/bias')
            else shape[-1] > min(shape[-2], 4))
          warn: true
          message: >-
            this may be a depthwise convolution, and is laid out as a plain one; give a target, or
            name it in the param depthwise
      - rearrange: >-
          ${'... channels multiplier -> (channels multiplier) 1 ...' if ndim > 2 and
          (target.shape[:2] == [shape[-2] * shape[-1], 1] if in_target else shape[-1] > 1
          and has(layer + '/bias') and shape_of(layer + '/bias') == [shape[-2] * shape[-1]])
          else '... inputs outputs -> outputs inputs ...'}
    optional: true

  # PyTorch's batch norm has both a gain and a shift, or neither.
  - match: '^(?P<layer>.+)/beta$'
    where: has(layer + '/moving_mean') and not has(layer + '/gamma')
    add: {name: '${layer}/gamma', method: ones}
    optional: true
  - match: '^(?P<layer>.+)/gamma$'
    where: has(layer + '/moving_mean') and not has(layer + '/beta')
    add: {name: '${layer}/beta', method: zeros}
    optional: true
  - match: '^(?P<layer>.+)/beta$'
    where: has(layer + '/gamma')
    rename: ${layer}.bias
    optional: true
  - match: '/(gamma|scale|embeddings)$'
    where: ndim > 0
    rename: .weight
    optional: true
  - rename:
      '/bias$': .bias
      '/moving_mean$': .running_mean
      '/moving_variance$': .running_var
    optional: true

  - except:
      - '\.(weight|bias|running_mean|running_var|num_batches_tracked)$'
      - '\.((weight|bias)_(ih|hh)_l0(_reverse)?|(in|q|k|v)_proj_weight|in_proj_bias)$'
    expect:
      that: name == ''
      warn: true
      message: >-
        the set does not know this variable, and keeps its layout; rename it to LAYER/kernel or the
        like first, or pass it over with `except`
    optional: true
  - {match: /, rename: ., optional: true}
  # Only a target has these.
  - match: '\.num_batches_tracked$'
    initialize: {method: zeros, existing: keep}
    optional: true

version: 1
description: Folds batch norms into the convolutions or linear layers before them
params:
  conv: null
  norm: null
  eps: 1.0e-5
rules:
  # Else the formulas would broadcast. A norm of one channel suits any layer with one bias.
  - match: '^(?P<block>(?:.*\.)?)${norm}\.(weight|bias|running_mean|running_var)$'
    where: has(block + str(conv) + '.weight')
    expect:
      that: >-
        shape in [shape_of(block + str(conv) + '.weight')[:1], [1]]
        and shape == shape_of(block + str(conv)
        + ('.bias' if has(block + str(conv) + '.bias') else '.weight'))[:1]
      message: >-
        the norm needs a channel for each row of the layer's weight; a transposed convolution
        cannot be folded, nor a norm that stands before the layer
    optional: true
  # A norm may have no gain or shift, but then nothing else either that could be one.
  - match: '^(?P<block>(?:.*\.)?)${norm}\..'
    except: '${norm}\.(weight|bias|running_mean|running_var|num_batches_tracked)$'
    where: has(block + str(conv) + '.weight') and has(block + str(norm) + '.running_var')
    expect:
      that: has(block + str(norm) + '.weight') and has(block + str(norm) + '.bias')
      message: the norm's gain and shift must be named weight and bias
    optional: true
  - match: '^(?P<block>(?:.*\.)?)${conv}\.weight$'
    where: has(block + str(norm) + '.running_var') and not has(block + str(norm) + '.weight')
    add: {name: '${block}${norm}.weight', shape: [1], method: ones}
    optional: true
  - match: '^(?P<block>(?:.*\.)?)${conv}\.weight$'
    where: has(block + str(norm) + '.running_var') and not has(block + str(norm) + '.bias')
    add: {name: '${block}${norm}.bias', shape: [1], method: zeros}
    optional: true
  - match: '^(?P<block>(?:.*\.)?)${conv}\.weight$'
    compute:
      with: {gain: '${block}${norm}.weight', var: '${block}${norm}.running_var'}
      value: x * reshape(gain * rsqrt(var + eps), [-1] + [1] * (x.ndim - 1))
  - match: '^(?P<block>(?:.*\.)?)${conv}\.weight$'
    where: not has(block + str(conv) + '.bias')
    add: {name: '${block}${conv}.bias', shape: ['${shape[0]}'], method: zeros}
    optional: true
  - match: '^(?P<block>(?:.*\.)?)${conv}\.bias$'
    compute:
      with:
        gain: ${block}${norm}.weight
        shift: ${block}${norm}.bias
        center: ${block}${norm}.running_mean
        var: ${block}${norm}.running_var
      value: (x - center) * rsqrt(var + eps) * gain + shift
    optional: true
  - match: '^(?P<block>(?:.*\.)?)${norm}\.(weight|bias|running_mean|running_var|num_batches_tracked)$'
    where: has(block + str(conv) + '.weight')
    drop: true
    optional: true

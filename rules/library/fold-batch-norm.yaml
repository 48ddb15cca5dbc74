version: 1
description: Folds batch norms into the convolutions or linear layers before them
params:
  conv: null
  norm: null
  eps: 1.0e-5
rules:
  - match: '^(?P<block>(?:.*\.)?)${conv}\.weight$'
    compute:
      with: {gain: '${block}${norm}.weight', var: '${block}${norm}.running_var'}
      value: x * reshape(gain * rsqrt(var + eps), [-1, 1, 1, 1, 1][:x.ndim])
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

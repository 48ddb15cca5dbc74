version: 1
description: Gives TensorFlow variables PyTorch's names and layouts, and drops optimizer slots
params:
  kernels: '(^|/)(_?kernel|weights)$'
  depthwise: '(^|/)depthwise_(kernel|weights)$'
allow: [no-effect]
rules:
  - match: '/\.ATTRIBUTES/VARIABLE_VALUE$'
    rename: ''
    optional: true
  # tf.train.Checkpoint names a variable by its shortest path, which may be through the optimizer.
  - match: '(^|/)_trainable_variables/\d+$'
    expect:
      that: false
      warn: true
      message: >-
        Keras 3 saved the weights by number, as _trainable_variables/N, so no kernel among them is
        transposed; rename them to LAYER/kernel and the like before this set
    optional: true
  - match:
      - '/\.OPTIMIZER_SLOT/|(^|/)optimizer/'
      - '/(Adam|Adadelta|Adagrad|Ftrl|Momentum|RMSProp)(_\d+)?$|/adam_[mv]$'
      - '/ExponentialMovingAverage$'
      - '(^|/)(beta[12]_power(_\d+)?|global_step|save_counter)$'
      - '^_CHECKPOINTABLE_OBJECT_GRAPH$|/\.ATTRIBUTES/|/seed_generator/'
    except: '(^|/)_trainable_variables/\d+$'
    drop: true
    optional: true
  # PyTorch has no separable convolution, so its two halves become layers.
  - match: '^(?P<layer>(?:.*/)?)(?P<part>depthwise_kernel|pointwise_kernel|bias)$'
    where: has(layer + 'pointwise_kernel')
    rename: >-
      ${layer}${'depthwise/' + part if part == 'depthwise_kernel'
      else 'pointwise/' + replace(part, 'pointwise_', '')}
    optional: true
  - match: ${depthwise}
    rearrange: ... channels multiplier -> (channels multiplier) 1 ...
    optional: true
  # Dense kernels, and convolutions of any rank. Transposed ones come out right too.
  - match: ${kernels}
    except: ${depthwise}
    where: ndim >= 2
    transpose: [-1, -2, ...]
    optional: true
  - rename:
      '(^|/)(_?kernel|weights|depthwise_(?:kernel|weights)|_?embeddings|gamma)$': '\1weight'
      '(^|/)(biases|beta)$': '\1bias'
      '(^|/)moving_mean$': '\1running_mean'
      '(^|/)moving_variance$': '\1running_var'
      /: .
    optional: true
  # Only a target has these.
  - match: '(^|\.)num_batches_tracked$'
    initialize: {method: zeros, existing: keep}
    optional: true

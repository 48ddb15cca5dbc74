version: 1
description: A TensorFlow text-line reader to PyTorch
params: {channels: 8}
target: reader.yaml
checks: [{source: checkpoint.yaml}]
rules:
  - use: tensorflow-to-torch
  - match: '^lstm\.cell\.weight$'
    rename: lstm.weight_ih_l0
    # TensorFlow flattens a column with its channels last, and PyTorch with them first.
    rearrange:
      pattern: gate (row channel) -> gate (channel row)
      axes: {channel: '${channels}'}
  - match: '^lstm\.cell\.recurrent_kernel$'
    rename: lstm.weight_hh_l0
    transpose: true
  - match: '^lstm\.cell\.bias$'
    rename: lstm.bias_ih_l0
  - match: '^lstm\.bias_hh_l0$'  # PyTorch adds two biases where TensorFlow has one.
    initialize: zeros

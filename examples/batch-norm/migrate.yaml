version: 1
description: ResNet with each batch norm folded into the convolution before it
checks: [{source: ../resnet18/resnet18.yaml}]
rules:
  - use: fold-batch-norm
    with: {conv: conv1, norm: bn1}
  - use: fold-batch-norm
    with: {conv: conv2, norm: bn2}
  - use: fold-batch-norm
    with: {conv: conv3, norm: bn3}
    optional: true  # ResNet-50 and larger have these.
  - use: fold-batch-norm
    with: {conv: downsample.0, norm: downsample.1}
  - match: running_var
    expect: {count: 0, message: a batch norm is left}

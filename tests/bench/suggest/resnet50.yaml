version: 1
description: ResNet-50 from torchvision to transformers
rules:
  - rename:
      '^conv1\.': resnet.embedder.embedder.convolution.
      '^bn1\.': resnet.embedder.embedder.normalization.
      '^layer(\d)\.': 'resnet.encoder.stages.${$1 - 1}.layers.'
      '\.conv(\d)\.': '.layer.${$1 - 1}.convolution.'
      '\.bn(\d)\.': '.layer.${$1 - 1}.normalization.'
      '\.downsample\.0\.': .shortcut.convolution.
      '\.downsample\.1\.': .shortcut.normalization.
      '^fc\.': classifier.1.

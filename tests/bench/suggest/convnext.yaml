version: 1
description: ConvNeXt-T from torchvision to timm
rules:
  - match: '\.layer_scale$'
    rename: .gamma
    reshape: [-1]
  - rename:
      '^features\.0\.': stem.
      '^features\.([1357])\.': 'stages.${$1 // 2}.blocks.'
      '^features\.([246])\.': 'stages.${$1 // 2}.downsample.'
      '\.block\.0\.': .conv_dw.
      '\.block\.2\.': .norm.
      '\.block\.3\.': .mlp.fc1.
      '\.block\.5\.': .mlp.fc2.
      '^classifier\.0\.': head.norm.
      '^classifier\.2\.': head.fc.

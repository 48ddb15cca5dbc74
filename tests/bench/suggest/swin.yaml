version: 1
description: Swin-T from torchvision to timm
rules:
  - {match: '\.relative_position_index$', drop: true}
  - rename:
      '^features\.0\.0\.': patch_embed.proj.
      '^features\.0\.2\.': patch_embed.norm.
      '^features\.([1357])\.': 'layers.${$1 // 2}.blocks.'
      '^features\.([246])\.': 'layers.${$1 // 2}.downsample.'
      '\.mlp\.0\.': .mlp.fc1.
      '\.mlp\.3\.': .mlp.fc2.
      '^head\.': head.fc.

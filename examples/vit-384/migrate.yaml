version: 1
description: A timm ViT for larger images, with its class token kept
params: {pixels: 384, patch: 16}
checks: [{source: ../vit-to-timm/timm-vit-base.yaml}]
rules:
  - use: resize-position-embedding
    with: {size: ['${pixels // patch}', '${pixels // patch}']}

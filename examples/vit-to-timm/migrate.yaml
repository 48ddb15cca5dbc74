version: 1
description: ViT from transformers to timm, with q, k and v fused
target: timm-vit-base.yaml
allow: [not-stored]  # The new model takes no config.json.
checks: [{source: vit-base.yaml}]
rules:
  - match: '\.attention\.attention\.(query|key|value)\.'
    concat: {into: .attn.qkv., order: [query, key, value]}
  - rename:
      '^vit\.embeddings\.cls_token': cls_token
      '^vit\.embeddings\.position_embeddings': pos_embed
      '^vit\.embeddings\.patch_embeddings\.projection\.': patch_embed.proj.
      '^vit\.encoder\.layer\.': blocks.
      '\.layernorm_before\.': .norm1.
      '\.attention\.output\.dense\.': .attn.proj.
      '\.layernorm_after\.': .norm2.
      '\.intermediate\.dense\.': .mlp.fc1.
      '\.output\.dense\.': .mlp.fc2.
      '^vit\.layernorm\.': norm.
      '^classifier\.': head.

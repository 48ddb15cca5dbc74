version: 1
description: ViT-B/16 from torchvision to timm
rules:
  - rename:
      '^class_token': cls_token
      '^conv_proj\.': patch_embed.proj.
      '^encoder\.pos_embedding': pos_embed
      '^encoder\.layers\.encoder_layer_': blocks.
      '\.ln_(\d)\.': '.norm\1.'
      '\.self_attention\.in_proj_': .attn.qkv.
      '\.self_attention\.out_proj\.': .attn.proj.
      '\.mlp\.0\.': .mlp.fc1.
      '\.mlp\.3\.': .mlp.fc2.
      '^encoder\.ln\.': norm.
      '^heads\.': ''

version: 1
description: timm's vit_base_patch16_224
tensors:
  cls_token: {dtype: float32, shape: [1, 1, 768]}
  pos_embed: {dtype: float32, shape: [1, 197, 768]}
  patch_embed.proj.weight: {dtype: float32, shape: [768, 3, 16, 16]}
  patch_embed.proj.bias: {dtype: float32, shape: [768]}
  'blocks.{0..11}.norm{1,2}.{weight,bias}': {dtype: float32, shape: [768]}
  'blocks.{0..11}.attn.qkv.weight': {dtype: float32, shape: [2304, 768]}
  'blocks.{0..11}.attn.qkv.bias': {dtype: float32, shape: [2304]}
  'blocks.{0..11}.attn.proj.weight': {dtype: float32, shape: [768, 768]}
  'blocks.{0..11}.mlp.fc1.weight': {dtype: float32, shape: [3072, 768]}
  'blocks.{0..11}.mlp.fc1.bias': {dtype: float32, shape: [3072]}
  'blocks.{0..11}.mlp.fc2.weight': {dtype: float32, shape: [768, 3072]}
  'blocks.{0..11}.{attn.proj,mlp.fc2}.bias': {dtype: float32, shape: [768]}
  'norm.{weight,bias}': {dtype: float32, shape: [768]}
  head.weight: {dtype: float32, shape: [1000, 768]}
  head.bias: {dtype: float32, shape: [1000]}

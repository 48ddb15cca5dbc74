version: 1
description: A text classifier, saved from DistributedDataParallel
tensors:
  module.embed.weight: {dtype: float32, shape: [30000, 256]}
  'module.encoder.{0..5}.attn.qkv.weight': {dtype: float32, shape: [768, 256]}
  'module.encoder.{0..5}.mlp.kernel': {dtype: float32, shape: [256, 1024]}
  'module.encoder.{0..5}.ln.gamma': {dtype: float32, shape: [256]}
  'module.discriminator.{0..2}.weight': {dtype: float32, shape: [64, 64]}
  module.classifier.weight: {dtype: float32, shape: [10, 256]}

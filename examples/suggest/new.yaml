version: 1
description: The same classifier, refactored
tensors:
  embed.weight: {dtype: float32, shape: [30000, 256]}
  'blocks.{0..5}.attn.{q,k,v}.weight': {dtype: float32, shape: [256, 256]}
  'blocks.{0..5}.mlp.weight': {dtype: float32, shape: [1024, 256]}
  'blocks.{0..5}.norm.weight': {dtype: float32, shape: [256]}
  head.weight: {dtype: float32, shape: [10, 256]}

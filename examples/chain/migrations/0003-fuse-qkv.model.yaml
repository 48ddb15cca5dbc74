version: 1
tensors:
  embed.weight: {dtype: float32, shape: [16, 16]}
  blocks.0.norm.weight: {dtype: float32, shape: [16]}
  blocks.0.norm.bias: {dtype: float32, shape: [16]}
  blocks.0.qkv.weight: {dtype: float32, shape: [48, 16]}
  blocks.0.out.weight: {dtype: float32, shape: [16, 16]}
  blocks.0.out.bias: {dtype: float32, shape: [16]}
  blocks.1.norm.weight: {dtype: float32, shape: [16]}
  blocks.1.norm.bias: {dtype: float32, shape: [16]}
  blocks.1.qkv.weight: {dtype: float32, shape: [48, 16]}
  blocks.1.out.weight: {dtype: float32, shape: [16, 16]}
  blocks.1.out.bias: {dtype: float32, shape: [16]}
  head.weight: {dtype: float32, shape: [16, 16]}
  head.bias: {dtype: float32, shape: [16]}

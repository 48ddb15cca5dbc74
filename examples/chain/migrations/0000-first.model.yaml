version: 1
tensors:
  embed.weight: {dtype: float32, shape: [16, 16]}
  layers.0.norm.weight: {dtype: float32, shape: [16]}
  layers.0.norm.bias: {dtype: float32, shape: [16]}
  layers.0.q.weight: {dtype: float32, shape: [16, 16]}
  layers.0.k.weight: {dtype: float32, shape: [16, 16]}
  layers.0.v.weight: {dtype: float32, shape: [16, 16]}
  layers.0.out.weight: {dtype: float32, shape: [16, 16]}
  layers.0.out.bias: {dtype: float32, shape: [16]}
  layers.1.norm.weight: {dtype: float32, shape: [16]}
  layers.1.norm.bias: {dtype: float32, shape: [16]}
  layers.1.q.weight: {dtype: float32, shape: [16, 16]}
  layers.1.k.weight: {dtype: float32, shape: [16, 16]}
  layers.1.v.weight: {dtype: float32, shape: [16, 16]}
  layers.1.out.weight: {dtype: float32, shape: [16, 16]}
  layers.1.out.bias: {dtype: float32, shape: [16]}
  head.weight: {dtype: float32, shape: [16, 16]}
  head.bias: {dtype: float32, shape: [16]}

version: 1
tensors:
  0.weight: {dtype: float32, shape: [32, 8]}
  0.bias: {dtype: float32, shape: [32]}
  2.weight: {dtype: float32, shape: [4, 32]}
  2.bias: {dtype: float32, shape: [4]}

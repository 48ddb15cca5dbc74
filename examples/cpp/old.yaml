version: 1
tensors:
  hidden.kernel: {dtype: float32, shape: [3, 4]}
  hidden.bias: {dtype: float32, shape: [4]}
  head.kernel: {dtype: float32, shape: [4, 1]}
  head.bias: {dtype: float32, shape: [1]}

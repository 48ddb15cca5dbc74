version: 1
tensors:
  gate_up.weight: {dtype: float32, shape: [32, 8]}
  gate_up.bias: {dtype: float32, shape: [32]}
  down.weight: {dtype: float32, shape: [4, 16]}

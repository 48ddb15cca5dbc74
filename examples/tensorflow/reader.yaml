version: 1
tensors:
  conv.weight: {dtype: float32, shape: [8, 3, 3, 3]}
  conv.bias: {dtype: float32, shape: [8]}
  'norm.{weight,bias,running_mean,running_var}': {dtype: float32, shape: [8]}
  norm.num_batches_tracked: {dtype: int64, shape: []}
  lstm.weight_ih_l0: {dtype: float32, shape: [64, 32]}
  lstm.weight_hh_l0: {dtype: float32, shape: [64, 16]}
  'lstm.bias_{ih,hh}_l0': {dtype: float32, shape: [64]}
  dense.weight: {dtype: float32, shape: [10, 16]}
  dense.bias: {dtype: float32, shape: [10]}

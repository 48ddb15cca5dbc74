version: 1
tensors:
  words.weight: {dtype: float32, shape: [20, 6]}
  conv.weight: {dtype: float32, shape: [10, 6, 3]}
  conv.bias: {dtype: float32, shape: [10]}
  'conv_norm.{weight,bias,running_mean,running_var}': {dtype: float32, shape: [10]}
  conv_norm.num_batches_tracked: {dtype: int64, shape: []}
  'gru.weight_ih_{l0,l0_reverse}': {dtype: float32, shape: [12, 10]}
  'gru.weight_hh_{l0,l0_reverse}': {dtype: float32, shape: [12, 4]}
  'gru.bias_{ih,hh}_{l0,l0_reverse}': {dtype: float32, shape: [12]}
  mix.in_proj_weight: {dtype: float32, shape: [24, 8]}
  mix.in_proj_bias: {dtype: float32, shape: [24]}
  mix.out_proj.weight: {dtype: float32, shape: [8, 8]}
  mix.out_proj.bias: {dtype: float32, shape: [8]}
  'norm.{weight,bias}': {dtype: float32, shape: [8]}
  head.weight: {dtype: float32, shape: [3, 8]}
  head.bias: {dtype: float32, shape: [3]}

version: 1
tensors:
  in_proj_weight: {dtype: float32, shape: [192, 64]}
  in_proj_bias: {dtype: float32, shape: [192]}
  out_proj.weight: {dtype: float32, shape: [64, 64]}
  out_proj.bias: {dtype: float32, shape: [64]}

version: 1
tensors:
  '{encoder,prior_encoder}.weight': {dtype: float32, shape: [64, 3, 3, 3]}
  fuse_conv.weight: {dtype: float32, shape: [64, 128, 1, 1]}
  'body.{0..3}.weight': {dtype: float32, shape: [64, 64, 3, 3]}
  '{encoder,prior_encoder,fuse_conv,body.{0..3}}.bias': {dtype: float32, shape: [64]}
  decoder.weight: {dtype: float32, shape: [3, 64, 3, 3]}
  decoder.bias: {dtype: float32, shape: [3]}

version: 1
weights: state_dict_G2
entries: {epoch: 120, scheduler_G1: {last_epoch: 120}}
tensors:
  module.encoder.weight: {dtype: float32, shape: [64, 3, 3, 3]}
  'module.body.{0..3}.weight': {dtype: float32, shape: [64, 64, 3, 3]}
  'module.{encoder,body.{0..3}}.bias': {dtype: float32, shape: [64]}
  module.decoder.weight: {dtype: float32, shape: [3, 64, 3, 3]}
  module.decoder.bias: {dtype: float32, shape: [3]}

version: 1
weights: state_dict
tensors:
  module.embed.weight: {dtype: float32, shape: [1000, 64]}
  'module.encoder.{0..3}.norm.{weight,bias}': {dtype: float32, shape: [64]}
  'module.encoder.{0..3}.qkv.weight': {dtype: float32, shape: [192, 64]}
  'module.encoder.{0..3}.qkv.bias': {dtype: float32, shape: [192]}
  'module.encoder.{0..3}.out.kernel': {dtype: float32, shape: [64, 64]}
  'module.encoder.{0..3}.up.kernel': {dtype: float32, shape: [64, 256]}
  'module.encoder.{0..3}.down.kernel': {dtype: float32, shape: [256, 64]}
  module.head.weight: {dtype: float32, shape: [10, 64]}
  module.head.bias: {dtype: float32, shape: [10]}
  module.auxiliary.weight: {dtype: float32, shape: [2, 64]}
  module.auxiliary.bias: {dtype: float32, shape: [2]}
entries: {epoch: 1, optimizer: {}}

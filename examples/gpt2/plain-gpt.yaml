version: 1
tensors:
  tokens.weight: {dtype: float32, shape: [50257, 768]}
  positions.weight: {dtype: float32, shape: [1024, 768]}
  'blocks.{0..11}.norm{1,2}.{weight,bias}': {dtype: float32, shape: [768]}
  'blocks.{0..11}.qkv.weight': {dtype: float32, shape: [2304, 768]}
  'blocks.{0..11}.qkv.bias': {dtype: float32, shape: [2304]}
  'blocks.{0..11}.out.weight': {dtype: float32, shape: [768, 768]}
  'blocks.{0..11}.up.weight': {dtype: float32, shape: [3072, 768]}
  'blocks.{0..11}.up.bias': {dtype: float32, shape: [3072]}
  'blocks.{0..11}.down.weight': {dtype: float32, shape: [768, 3072]}
  'blocks.{0..11}.{out,down}.bias': {dtype: float32, shape: [768]}
  'norm.{weight,bias}': {dtype: float32, shape: [768]}
  head.weight: {tied: tokens.weight}

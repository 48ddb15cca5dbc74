version: 1
tensors:
  embed.weight: {dtype: float32, shape: [1000, 64]}
  'blocks.{0..3}.norm.{weight,bias}': {dtype: float32, shape: [64]}
  'blocks.{0..3}.{q,k,v}.weight': {dtype: float32, shape: [64, 64]}
  'blocks.{0..3}.{q,k,v}.bias': {dtype: float32, shape: [64]}
  'blocks.{0..3}.out.weight': {dtype: float32, shape: [64, 64]}
  'blocks.{0..3}.up.weight': {dtype: float32, shape: [256, 64]}
  'blocks.{0..3}.down.weight': {dtype: float32, shape: [64, 256]}
  'blocks.{0..3}.adapter.weight': {dtype: float32, shape: [64, 64]}
  head.weight: {dtype: float32, shape: [10, 64]}
  head.bias: {dtype: float32, shape: [10]}

version: 1
format: torch
ordered: false
weights: model
tensors:
  params/Dense_0/bias: {dtype: float32, shape: [3]}
  params/Dense_0/kernel: {dtype: float32, shape: [8, 3]}
  params/attention/key/bias: {dtype: float32, shape: [2, 4]}
  params/attention/key/kernel: {dtype: float32, shape: [8, 2, 4]}
  params/attention/out/bias: {dtype: float32, shape: [8]}
  params/attention/out/kernel: {dtype: float32, shape: [2, 4, 8]}
  params/attention/query/bias: {dtype: float32, shape: [2, 4]}
  params/attention/query/kernel: {dtype: float32, shape: [8, 2, 4]}
  params/attention/value/bias: {dtype: float32, shape: [2, 4]}
  params/attention/value/kernel: {dtype: float32, shape: [8, 2, 4]}
  params/bn/bias: {dtype: float32, shape: [8]}
  params/bn/scale: {dtype: float32, shape: [8]}
  params/conv/bias: {dtype: float32, shape: [8]}
  params/conv/kernel: {dtype: float32, shape: [3, 6, 8]}
  params/embed/embedding: {dtype: float32, shape: [20, 6]}
  params/norm/bias: {dtype: float32, shape: [8]}
  params/norm/scale: {dtype: float32, shape: [8]}
  batch_stats/bn/mean: {dtype: float32, shape: [8]}
  batch_stats/bn/var: {dtype: float32, shape: [8]}
entries: {model: {$tensors: weights}, step: 0}

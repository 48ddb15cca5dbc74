version: 1
description: The file that train.py writes
tensors:
  words/embeddings: {dtype: float32, shape: [20, 6]}
  conv/kernel: {dtype: float32, shape: [3, 6, 10]}
  conv/bias: {dtype: float32, shape: [10]}
  'conv_norm/{gamma,beta,moving_mean,moving_variance}': {dtype: float32, shape: [10]}
  'gru/{forward,backward}_gru/gru_cell/kernel': {dtype: float32, shape: [10, 12]}
  'gru/{forward,backward}_gru/gru_cell/recurrent_kernel': {dtype: float32, shape: [4, 12]}
  'gru/{forward,backward}_gru/gru_cell/bias': {dtype: float32, shape: [2, 12]}
  'mix/{query,key,value}/kernel': {dtype: float32, shape: [8, 2, 4]}
  'mix/{query,key,value}/bias': {dtype: float32, shape: [2, 4]}
  mix/attention_output/kernel: {dtype: float32, shape: [2, 4, 8]}
  mix/attention_output/bias: {dtype: float32, shape: [8]}
  'norm/{gamma,beta}': {dtype: float32, shape: [8]}
  dense/kernel: {dtype: float32, shape: [8, 3]}
  dense/bias: {dtype: float32, shape: [3]}

version: 1
description: A fresh training graph for 33 characters and the blank
format: tensorflow
tensors:
  'layer_1/weights{,/Adam,/Adam_1}': {dtype: float32, shape: [494, 2048]}
  'layer_{2,3,5}/weights{,/Adam,/Adam_1}': {dtype: float32, shape: [2048, 2048]}
  'layer_{1,2,3,5}/bias{,/Adam,/Adam_1}': {dtype: float32, shape: [2048]}
  'cudnn_lstm/rnn/multi_rnn_cell/cell_0/cudnn_compatible_lstm_cell/kernel{,/Adam,/Adam_1}':
    {dtype: float32, shape: [4096, 8192]}
  'cudnn_lstm/rnn/multi_rnn_cell/cell_0/cudnn_compatible_lstm_cell/bias{,/Adam,/Adam_1}':
    {dtype: float32, shape: [8192]}
  'layer_6/weights{,/Adam,/Adam_1}': {dtype: float32, shape: [2048, 34]}
  'layer_6/bias{,/Adam,/Adam_1}': {dtype: float32, shape: [34]}
  'beta{1,2}_power': {dtype: float32, shape: []}
  global_step: {dtype: int64, shape: []}
  learning_rate: {dtype: float32, shape: []}

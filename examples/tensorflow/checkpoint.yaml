version: 1
description: The checkpoint that train.py writes, but for the optimizer's variables
format: tensorflow
tensors:
  conv/_kernel/.ATTRIBUTES/VARIABLE_VALUE: {dtype: float32, shape: [3, 3, 3, 8]}
  conv/bias/.ATTRIBUTES/VARIABLE_VALUE: {dtype: float32, shape: [8]}
  'norm/{gamma,beta,moving_mean,moving_variance}/.ATTRIBUTES/VARIABLE_VALUE':
    {dtype: float32, shape: [8]}
  lstm/cell/kernel/.ATTRIBUTES/VARIABLE_VALUE: {dtype: float32, shape: [32, 64]}
  lstm/cell/recurrent_kernel/.ATTRIBUTES/VARIABLE_VALUE: {dtype: float32, shape: [16, 64]}
  lstm/cell/bias/.ATTRIBUTES/VARIABLE_VALUE: {dtype: float32, shape: [64]}
  dense/_kernel/.ATTRIBUTES/VARIABLE_VALUE: {dtype: float32, shape: [16, 10]}
  dense/bias/.ATTRIBUTES/VARIABLE_VALUE: {dtype: float32, shape: [10]}
  save_counter/.ATTRIBUTES/VARIABLE_VALUE: {dtype: int64, shape: []}

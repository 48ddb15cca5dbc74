version: 1
format: torch
weights: model
tensors:
  projection: {dtype: float32, shape: [16, 4]}
  gate.weight: {dtype: float32, shape: [16, 8]}
  gate.bias: {dtype: float32, shape: [16]}
  up.weight: {dtype: float32, shape: [16, 8]}
  up.bias: {dtype: float32, shape: [16]}
entries:
  model: {$tensors: weights}
  optimizer:
    state:
      '0': {$tensors: {step: {dtype: float32, shape: []}, exp_avg: {dtype: float32, shape: [16, 4]}, exp_avg_sq: {dtype: float32, shape: [16, 4]}}}
      '1': {$tensors: {step: {dtype: float32, shape: []}, exp_avg: {dtype: float32, shape: [16, 8]}, exp_avg_sq: {dtype: float32, shape: [16, 8]}}}
      '2': {$tensors: {step: {dtype: float32, shape: []}, exp_avg: {dtype: float32, shape: [16]}, exp_avg_sq: {dtype: float32, shape: [16]}}}
      '3': {$tensors: {step: {dtype: float32, shape: []}, exp_avg: {dtype: float32, shape: [16, 8]}, exp_avg_sq: {dtype: float32, shape: [16, 8]}}}
      '4': {$tensors: {step: {dtype: float32, shape: []}, exp_avg: {dtype: float32, shape: [16]}, exp_avg_sq: {dtype: float32, shape: [16]}}}
    param_groups:
      - lr: 0.01
        betas: [0.9, 0.999]
        eps: 1.0e-08
        weight_decay: 0.01
        amsgrad: false
        maximize: false
        foreach: null
        capturable: false
        differentiable: false
        fused: null
        decoupled_weight_decay: true
        params: [0, 1, 2, 3, 4]
  ema: {$tensors: like-weights}

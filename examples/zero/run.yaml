version: 1
format: torch
weights: model
tensors:
  offset: {dtype: float32, shape: [7], buffer: true}
  embed.weight: {dtype: float32, shape: [13, 7]}
  body.0.weight: {dtype: float32, shape: [9, 7]}
  body.0.bias: {dtype: float32, shape: [9]}
  body.1.weight: {dtype: float32, shape: [9]}
  body.1.bias: {dtype: float32, shape: [9]}
  body.3.weight: {dtype: float32, shape: [7, 9]}
  body.3.bias: {dtype: float32, shape: [7]}
  head.weight: {tied: embed.weight}
  head.bias: {dtype: float32, shape: [13]}
entries:
  model: {$tensors: weights}
  optimizer:
    state:
      '0': {$tensors: {step: {dtype: float32, shape: []}, exp_avg: {dtype: float32, shape: [13, 7]}, exp_avg_sq: {dtype: float32, shape: [13, 7]}}}
      '1': {$tensors: {step: {dtype: float32, shape: []}, exp_avg: {dtype: float32, shape: [9, 7]}, exp_avg_sq: {dtype: float32, shape: [9, 7]}}}
      '2': {$tensors: {step: {dtype: float32, shape: []}, exp_avg: {dtype: float32, shape: [7, 9]}, exp_avg_sq: {dtype: float32, shape: [7, 9]}}}
      '3': {$tensors: {step: {dtype: float32, shape: []}, exp_avg: {dtype: float32, shape: [9]}, exp_avg_sq: {dtype: float32, shape: [9]}}}
      '4': {$tensors: {step: {dtype: float32, shape: []}, exp_avg: {dtype: float32, shape: [7]}, exp_avg_sq: {dtype: float32, shape: [7]}}}
      '5': {$tensors: {step: {dtype: float32, shape: []}, exp_avg: {dtype: float32, shape: [13]}, exp_avg_sq: {dtype: float32, shape: [13]}}}
    param_groups:
      - lr: 0.03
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
        params: [0, 1, 2]
        param_names: [embed.weight, body.0.weight, body.3.weight]
      - weight_decay: 0
        lr: 0.03
        betas: [0.9, 0.999]
        eps: 1.0e-08
        amsgrad: false
        maximize: false
        foreach: null
        capturable: false
        differentiable: false
        fused: null
        decoupled_weight_decay: true
        params: [3, 4, 5]
        param_names: [body.0.bias, body.3.bias, head.bias]
  skipped_steps: 0
  global_steps: 3
  global_samples: 48
  ds_config:
    zero_optimization: {stage: 3, reduce_bucket_size: 1000, allgather_bucket_size: 1000}
    train_micro_batch_size_per_gpu: 8
    gradient_clipping: 0
  ds_version: '0.20.4'
  universal_checkpoint_info: {universal_checkpoint_version: 0.5}
  epoch: 1

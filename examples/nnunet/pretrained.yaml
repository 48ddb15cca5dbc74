version: 1
description: A small U-Net for 3 classes, trained under DDP
weights: network_weights
entries: {current_epoch: 1000, trainer_name: nnUNetTrainer}
tensors:
  module.encoder.stages.0.conv.weight: {dtype: float32, shape: [32, 1, 3, 3, 3]}
  module.encoder.stages.1.conv.weight: {dtype: float32, shape: [32, 32, 3, 3, 3]}
  'module.encoder.stages.{0,1}.{conv.bias,norm.weight,norm.bias}': {dtype: float32, shape: [32]}
  module.decoder.transpconvs.0.weight: {dtype: float32, shape: [32, 32, 2, 2, 2]}
  module.decoder.transpconvs.0.bias: {dtype: float32, shape: [32]}
  module.decoder.seg_layers.0.weight: {dtype: float32, shape: [3, 32, 1, 1, 1]}
  module.decoder.seg_layers.0.bias: {dtype: float32, shape: [3]}

version: 1
description: A few layers of each part of a training checkpoint
weights: state_dict
entries: {epoch: 39, global_step: 1000000, optimizer_states: []}
files: [config.yaml]
tensors:
  generator.model.1.ffc.convl2l.weight: {dtype: float32, shape: [64, 4, 7, 7]}
  'generator.model.1.bn_l.{weight,bias,running_mean,running_var}': {dtype: float32, shape: [64]}
  generator.model.1.bn_l.num_batches_tracked: {dtype: int64, shape: []}
  discriminator.model0.0.weight: {dtype: float32, shape: [64, 3, 4, 4]}
  discriminator.model0.0.bias: {dtype: float32, shape: [64]}
  loss_resnet_pl.impl.conv1.weight: {dtype: float32, shape: [64, 3, 3, 3]}

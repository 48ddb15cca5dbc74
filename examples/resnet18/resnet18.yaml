version: 1
description: timm/resnet18.a1_in1k
tensors:
  conv1.weight: {dtype: float32, shape: [64, 3, 7, 7]}
  '{bn1,layer1.{0,1}.bn{1,2}}.{weight,bias,running_mean,running_var}': {dtype: float32, shape: [64]}
  'layer1.{0,1}.conv{1,2}.weight': {dtype: float32, shape: [64, 64, 3, 3]}
  layer2.0.conv1.weight: {dtype: float32, shape: [128, 64, 3, 3]}
  layer2.0.downsample.0.weight: {dtype: float32, shape: [128, 64, 1, 1]}
  'layer2.{0.conv2,1.conv1,1.conv2}.weight': {dtype: float32, shape: [128, 128, 3, 3]}
  'layer2.{{0,1}.bn{1,2},0.downsample.1}.{weight,bias,running_mean,running_var}': {dtype: float32, shape: [128]}
  layer3.0.conv1.weight: {dtype: float32, shape: [256, 128, 3, 3]}
  layer3.0.downsample.0.weight: {dtype: float32, shape: [256, 128, 1, 1]}
  'layer3.{0.conv2,1.conv1,1.conv2}.weight': {dtype: float32, shape: [256, 256, 3, 3]}
  'layer3.{{0,1}.bn{1,2},0.downsample.1}.{weight,bias,running_mean,running_var}': {dtype: float32, shape: [256]}
  layer4.0.conv1.weight: {dtype: float32, shape: [512, 256, 3, 3]}
  layer4.0.downsample.0.weight: {dtype: float32, shape: [512, 256, 1, 1]}
  'layer4.{0.conv2,1.conv1,1.conv2}.weight': {dtype: float32, shape: [512, 512, 3, 3]}
  'layer4.{{0,1}.bn{1,2},0.downsample.1}.{weight,bias,running_mean,running_var}': {dtype: float32, shape: [512]}
  '{bn1,layer{1..4}.{0,1}.bn{1,2},layer{2..4}.0.downsample.1}.num_batches_tracked': {dtype: int64, shape: []}
  fc.weight: {dtype: float32, shape: [1000, 512]}
  fc.bias: {dtype: float32, shape: [1000]}

version: 1
description: The same U-Net for 5 classes, under torch.compile
tensors:
  _orig_mod.encoder.stages.0.conv.weight: {dtype: float32, shape: [32, 1, 3, 3, 3]}
  _orig_mod.encoder.stages.1.conv.weight: {dtype: float32, shape: [32, 32, 3, 3, 3]}
  '_orig_mod.encoder.stages.{0,1}.{conv.bias,norm.weight,norm.bias}': {dtype: float32, shape: [32]}
  _orig_mod.decoder.transpconvs.0.weight: {dtype: float32, shape: [32, 32, 2, 2, 2]}
  _orig_mod.decoder.transpconvs.0.bias: {dtype: float32, shape: [32]}
  _orig_mod.decoder.seg_layers.0.weight: {dtype: float32, shape: [5, 32, 1, 1, 1]}
  _orig_mod.decoder.seg_layers.0.bias: {dtype: float32, shape: [5]}

version: 1
tensors:
  middle_encoder.conv_input.0.weight: {dtype: float32, shape: [3, 3, 3, 4, 16]}
  'middle_encoder.conv_input.1.{weight,bias,running_mean,running_var}': {dtype: float32, shape: [16]}
  middle_encoder.conv_input.1.num_batches_tracked: {dtype: int64, shape: [1]}
  middle_encoder.conv_out.0.weight: {dtype: float32, shape: [3, 1, 1, 16, 32]}
  backbone.0.weight: {dtype: float32, shape: [64, 64, 3, 3]}

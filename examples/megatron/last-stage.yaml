version: 1
format: torch
weights: model
tensors:
  decoder.layers.0.input_layernorm.weight: {dtype: float32, shape: [32]}
  decoder.layers.0.self_attention.linear_qkv.weight: {dtype: float32, shape: [32, 32]}
  decoder.layers.0.self_attention.linear_proj.weight: {dtype: float32, shape: [32, 16]}
  decoder.layers.0.pre_mlp_layernorm.weight: {dtype: float32, shape: [32]}
  decoder.layers.0.mlp.linear_fc1.weight: {dtype: float32, shape: [48, 32]}
  decoder.layers.0.mlp.linear_fc2.weight: {dtype: float32, shape: [32, 24]}
  decoder.layers.1.input_layernorm.weight: {dtype: float32, shape: [32]}
  decoder.layers.1.self_attention.linear_qkv.weight: {dtype: float32, shape: [32, 32]}
  decoder.layers.1.self_attention.linear_proj.weight: {dtype: float32, shape: [32, 16]}
  decoder.layers.1.pre_mlp_layernorm.weight: {dtype: float32, shape: [32]}
  decoder.layers.1.mlp.linear_fc1.weight: {dtype: float32, shape: [48, 32]}
  decoder.layers.1.mlp.linear_fc2.weight: {dtype: float32, shape: [32, 24]}
  decoder.final_layernorm.weight: {dtype: float32, shape: [32]}
  output_layer.weight: {dtype: float32, shape: [48, 32]}
entries:
  args:
    $object: argparse.Namespace
    num_layers: 4
    hidden_size: 32
    ffn_hidden_size: 48
    num_attention_heads: 8
    num_query_groups: 4
    kv_channels: 4
    max_position_embeddings: 2048
    norm_epsilon: 1.0e-06
    rotary_base: 10000
    tensor_model_parallel_size: 2
    pipeline_model_parallel_size: 2
    swiglu: true
  model: {$tensors: weights}

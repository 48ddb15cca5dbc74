version: 1
description: What quantize.yaml makes of the model of make_model.py
format: huggingface
config:
  model_type: llama
  num_hidden_layers: 4
  quantization_config:
    quant_method: fp8
    weight_block_size: [128, 128]
    modules_to_not_convert: [lm_head, model.layers.2.mlp.down_proj, model.layers.2.mlp.gate_proj, model.layers.2.mlp.up_proj]
tensors:
  '{model.embed_tokens,lm_head}.weight': {dtype: bfloat16, shape: [100, 128]}
  'model.{layers.{0..3}.{input,post_attention}_layernorm,norm}.weight': {dtype: bfloat16, shape: [128]}
  'model.layers.{0..3}.self_attn.{q,k,v,o}_proj.weight': {dtype: float8_e4m3fn, shape: [128, 128]}
  'model.layers.{0..3}.self_attn.{q,k,v,o}_proj.weight_scale_inv': {dtype: float32, shape: [1, 1]}
  'model.layers.{0,1,3}.mlp.{gate,up}_proj.weight': {dtype: float8_e4m3fn, shape: [256, 128]}
  'model.layers.{0,1,3}.mlp.{gate,up}_proj.weight_scale_inv': {dtype: float32, shape: [2, 1]}
  'model.layers.{0,1,3}.mlp.down_proj.weight': {dtype: float8_e4m3fn, shape: [128, 256]}
  'model.layers.{0,1,3}.mlp.down_proj.weight_scale_inv': {dtype: float32, shape: [1, 2]}
  'model.layers.2.mlp.{gate,up}_proj.weight': {dtype: bfloat16, shape: [256, 128]}
  'model.layers.2.mlp.down_proj.weight': {dtype: bfloat16, shape: [128, 256]}

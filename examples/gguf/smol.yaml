version: 1
description: HuggingFaceTB/SmolLM2-135M-Instruct
format: huggingface
config:
  model_type: llama
  hidden_size: 576
  intermediate_size: 1536
  num_hidden_layers: 30
  num_attention_heads: 9
  num_key_value_heads: 3
  vocab_size: 49152
  max_position_embeddings: 8192
  rms_norm_eps: 1.0e-5
  rope_theta: 100000
  tie_word_embeddings: true
tensors:
  model.embed_tokens.weight: {dtype: bfloat16, shape: [49152, 576]}
  'model.layers.{0..29}.self_attn.{q,o}_proj.weight': {dtype: bfloat16, shape: [576, 576]}
  'model.layers.{0..29}.self_attn.{k,v}_proj.weight': {dtype: bfloat16, shape: [192, 576]}
  'model.layers.{0..29}.mlp.{gate,up}_proj.weight': {dtype: bfloat16, shape: [1536, 576]}
  'model.layers.{0..29}.mlp.down_proj.weight': {dtype: bfloat16, shape: [576, 1536]}
  'model.layers.{0..29}.{input,post_attention}_layernorm.weight': {dtype: bfloat16, shape: [576]}
  model.norm.weight: {dtype: bfloat16, shape: [576]}

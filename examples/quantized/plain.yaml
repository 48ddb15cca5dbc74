version: 1
description: The model of make_model.py
format: huggingface
config: {model_type: llama, num_hidden_layers: 4, tie_word_embeddings: false}
tensors:
  '{model.embed_tokens,lm_head}.weight': {dtype: bfloat16, shape: [100, 128]}
  'model.{layers.{0..3}.{input,post_attention}_layernorm,norm}.weight': {dtype: bfloat16, shape: [128]}
  'model.layers.{0..3}.self_attn.{q,k,v,o}_proj.weight': {dtype: bfloat16, shape: [128, 128]}
  'model.layers.{0..3}.mlp.{gate,up}_proj.weight': {dtype: bfloat16, shape: [256, 128]}
  'model.layers.{0..3}.mlp.down_proj.weight': {dtype: bfloat16, shape: [128, 256]}

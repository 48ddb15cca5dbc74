version: 1
description: Each model that make_models.py writes
tensors:
  '{model.embed_tokens,lm_head}.weight': {dtype: float32, shape: [100, 32]}
  'model.layers.{0,1}.{input,post_attention}_layernorm.weight': {dtype: float32, shape: [32]}
  'model.layers.{0,1}.self_attn.{q,k,v,o}_proj.weight': {dtype: float32, shape: [32, 32]}
  'model.layers.{0,1}.mlp.{gate,up}_proj.weight': {dtype: float32, shape: [48, 32]}
  'model.layers.{0,1}.mlp.down_proj.weight': {dtype: float32, shape: [32, 48]}
  model.norm.weight: {dtype: float32, shape: [32]}

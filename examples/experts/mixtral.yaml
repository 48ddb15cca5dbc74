version: 1
description: The model that make_model.py writes
tensors:
  '{model.embed_tokens,lm_head}.weight': {dtype: float32, shape: [100, 32]}
  'model.layers.{0,1}.{input,post_attention}_layernorm.weight': {dtype: float32, shape: [32]}
  'model.layers.{0,1}.self_attn.{q,o}_proj.weight': {dtype: float32, shape: [32, 32]}
  'model.layers.{0,1}.self_attn.{k,v}_proj.weight': {dtype: float32, shape: [16, 32]}
  'model.layers.{0,1}.block_sparse_moe.gate.weight': {dtype: float32, shape: [12, 32]}
  'model.layers.{0,1}.block_sparse_moe.experts.{0..11}.w{1,3}.weight':
    {dtype: float32, shape: [48, 32]}
  'model.layers.{0,1}.block_sparse_moe.experts.{0..11}.w2.weight': {dtype: float32, shape: [32, 48]}
  model.norm.weight: {dtype: float32, shape: [32]}

version: 1
description: One of the two shards that make_shards.py writes for SmolLM2-135M
config-file: params.json
config: {dim: 576, n_layers: 30, n_heads: 9, n_kv_heads: 3, norm_eps: 1.0e-5, rope_theta: 100000}
tensors:
  '{tok_embeddings,output}.weight': {dtype: bfloat16, shape: [24576, 576]}
  'layers.{0..29}.attention.wq.weight': {dtype: bfloat16, shape: [288, 576]}
  'layers.{0..29}.attention.w{k,v}.weight': {dtype: bfloat16, shape: [96, 576]}
  'layers.{0..29}.attention.wo.weight': {dtype: bfloat16, shape: [576, 288]}
  'layers.{0..29}.feed_forward.w{1,3}.weight': {dtype: bfloat16, shape: [768, 576]}
  'layers.{0..29}.feed_forward.w2.weight': {dtype: bfloat16, shape: [576, 768]}
  '{layers.{0..29}.{attention,ffn}_norm,norm}.weight': {dtype: bfloat16, shape: [576]}

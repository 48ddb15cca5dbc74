version: 1
description: A mixture of 384 experts in each of 60 layers, with a tensor for each expert
tensors:
  '{model.embed_tokens,lm_head}.weight': {dtype: bfloat16, shape: [163840, 7168]}
  'model.layers.{0..59}.{input,post_attention}_layernorm.weight': {dtype: bfloat16, shape: [7168]}
  'model.layers.{0..59}.self_attn.{q,o}_proj.weight': {dtype: bfloat16, shape: [7168, 7168]}
  'model.layers.{0..59}.self_attn.{k,v}_proj.weight': {dtype: bfloat16, shape: [1024, 7168]}
  'model.layers.{0..59}.mlp.gate.weight': {dtype: bfloat16, shape: [384, 7168]}
  'model.layers.{0..59}.mlp.experts.{0..383}.w{1,3}.weight': {dtype: bfloat16, shape: [2048, 7168]}
  'model.layers.{0..59}.mlp.experts.{0..383}.w2.weight': {dtype: bfloat16, shape: [7168, 2048]}
  model.norm.weight: {dtype: bfloat16, shape: [7168]}

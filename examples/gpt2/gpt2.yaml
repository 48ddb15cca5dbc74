version: 1
description: openai-community/gpt2
tensors:
  wte.weight: {dtype: float32, shape: [50257, 768]}
  wpe.weight: {dtype: float32, shape: [1024, 768]}
  'h.{0..11}.ln_{1,2}.{weight,bias}': {dtype: float32, shape: [768]}
  'h.{0..11}.attn.bias': {dtype: float32, shape: [1, 1, 1024, 1024]}
  'h.{0..11}.attn.c_attn.weight': {dtype: float32, shape: [768, 2304]}
  'h.{0..11}.attn.c_attn.bias': {dtype: float32, shape: [2304]}
  'h.{0..11}.attn.c_proj.weight': {dtype: float32, shape: [768, 768]}
  'h.{0..11}.mlp.c_fc.weight': {dtype: float32, shape: [768, 3072]}
  'h.{0..11}.mlp.c_fc.bias': {dtype: float32, shape: [3072]}
  'h.{0..11}.mlp.c_proj.weight': {dtype: float32, shape: [3072, 768]}
  'h.{0..11}.{attn,mlp}.c_proj.bias': {dtype: float32, shape: [768]}
  'ln_f.{weight,bias}': {dtype: float32, shape: [768]}

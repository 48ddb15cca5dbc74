version: 1
description: Meta's layout, at the size of SmolLM2-135M
tensors:
  '{tok_embeddings,output}.weight': {dtype: float32, shape: [49152, 576]}
  'layers.{0..29}.attention.w{q,o}.weight': {dtype: float32, shape: [576, 576]}
  'layers.{0..29}.attention.w{k,v}.weight': {dtype: float32, shape: [192, 576]}
  'layers.{0..29}.feed_forward.w{1,3}.weight': {dtype: float32, shape: [1536, 576]}
  'layers.{0..29}.feed_forward.w2.weight': {dtype: float32, shape: [576, 1536]}
  '{layers.{0..29}.{attention,ffn}_norm,norm}.weight': {dtype: float32, shape: [576]}

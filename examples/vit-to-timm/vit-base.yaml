version: 1
description: google/vit-base-patch16-224
tensors:
  vit.embeddings.cls_token: {dtype: float32, shape: [1, 1, 768]}
  vit.embeddings.position_embeddings: {dtype: float32, shape: [1, 197, 768]}
  vit.embeddings.patch_embeddings.projection.weight: {dtype: float32, shape: [768, 3, 16, 16]}
  vit.embeddings.patch_embeddings.projection.bias: {dtype: float32, shape: [768]}
  'vit.encoder.layer.{0..11}.layernorm_{before,after}.{weight,bias}': {dtype: float32, shape: [768]}
  'vit.encoder.layer.{0..11}.attention.{attention.{query,key,value},output.dense}.weight':
    {dtype: float32, shape: [768, 768]}
  'vit.encoder.layer.{0..11}.attention.{attention.{query,key,value},output.dense}.bias':
    {dtype: float32, shape: [768]}
  'vit.encoder.layer.{0..11}.intermediate.dense.weight': {dtype: float32, shape: [3072, 768]}
  'vit.encoder.layer.{0..11}.intermediate.dense.bias': {dtype: float32, shape: [3072]}
  'vit.encoder.layer.{0..11}.output.dense.weight': {dtype: float32, shape: [768, 3072]}
  'vit.encoder.layer.{0..11}.output.dense.bias': {dtype: float32, shape: [768]}
  'vit.layernorm.{weight,bias}': {dtype: float32, shape: [768]}
  classifier.weight: {dtype: float32, shape: [1000, 768]}
  classifier.bias: {dtype: float32, shape: [1000]}

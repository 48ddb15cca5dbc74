version: 1
description: google-bert/bert-base-uncased
format: huggingface
config: {model_type: bert, num_hidden_layers: 12, vocab_size: 30522}
tensors:
  bert.embeddings.word_embeddings.weight: {dtype: float32, shape: [30522, 768]}
  bert.embeddings.position_embeddings.weight: {dtype: float32, shape: [512, 768]}
  bert.embeddings.token_type_embeddings.weight: {dtype: float32, shape: [2, 768]}
  'bert.embeddings.LayerNorm.{gamma,beta}': {dtype: float32, shape: [768]}
  'bert.encoder.layer.{0..11}.attention.{self.{query,key,value},output.dense}.weight':
    {dtype: float32, shape: [768, 768]}
  'bert.encoder.layer.{0..11}.attention.self.{query,key,value}.bias': {dtype: float32, shape: [768]}
  'bert.encoder.layer.{0..11}.intermediate.dense.weight': {dtype: float32, shape: [3072, 768]}
  'bert.encoder.layer.{0..11}.intermediate.dense.bias': {dtype: float32, shape: [3072]}
  'bert.encoder.layer.{0..11}.output.dense.weight': {dtype: float32, shape: [768, 3072]}
  'bert.encoder.layer.{0..11}.{attention.output,output}.{dense.bias,LayerNorm.{gamma,beta}}':
    {dtype: float32, shape: [768]}
  '{bert.pooler,cls.predictions.transform}.dense.weight': {dtype: float32, shape: [768, 768]}
  '{bert.pooler,cls.predictions.transform}.dense.bias': {dtype: float32, shape: [768]}
  'cls.predictions.transform.LayerNorm.{gamma,beta}': {dtype: float32, shape: [768]}
  cls.predictions.bias: {dtype: float32, shape: [30522]}
  cls.seq_relationship.weight: {dtype: float32, shape: [2, 768]}
  cls.seq_relationship.bias: {dtype: float32, shape: [2]}

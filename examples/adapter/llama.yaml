version: 1
format: huggingface
ordered: false
files: [generation_config.json]
config:
  architectures: [LlamaForCausalLM]
  attention_bias: false
  attention_dropout: 0.0
  bos_token_id: 1
  dtype: float32
  eos_token_id: 2
  head_dim: 8
  hidden_act: silu
  hidden_size: 32
  initializer_range: 0.2
  intermediate_size: 48
  max_position_embeddings: 2048
  mlp_bias: false
  model_type: llama
  num_attention_heads: 4
  num_hidden_layers: 2
  num_key_value_heads: 2
  pad_token_id: null
  pretraining_tp: 1
  rms_norm_eps: 1.0e-06
  rope_parameters: {rope_theta: 10000.0, rope_type: default}
  tie_word_embeddings: false
  transformers_version: '5.17.0'
  use_cache: true
  vocab_size: 100
tensors:
  '{lm_head,model.embed_tokens}.weight': {dtype: float32, shape: [100, 32]}
  'model.layers.{0,1}.{input,post_attention}_layernorm.weight': {dtype: float32, shape: [32]}
  'model.layers.{0,1}.mlp.down_proj.weight': {dtype: float32, shape: [32, 48]}
  'model.layers.{0,1}.mlp.{gate,up}_proj.weight': {dtype: float32, shape: [48, 32]}
  'model.layers.{0,1}.self_attn.{q,o}_proj.weight': {dtype: float32, shape: [32, 32]}
  'model.layers.{0,1}.self_attn.{k,v}_proj.weight': {dtype: float32, shape: [16, 32]}
  model.norm.weight: {dtype: float32, shape: [32]}

version: 1
description: Llama from Meta's tensor-parallel shards to a Hugging Face folder
params: {context_length: 8192}
source: {find: 'consolidated.*.pth', combine: separate, config: params.json}
checks: [{source: [shard.yaml, shard.yaml]}]
rules:
  - expect:
      that: not get(config, 'use_scaled_rope')
      message: params.json does not say how the rope is scaled, so add that under output.config
  - match: 'rope\.freqs$'
    drop: true
    optional: true

  - match: '^(\d+):(.*norm\.weight)$'
    dedupe: {into: '\2'}
  - match: '^(\d+):(.*(wq|wk|wv|w1|w3|output)\.weight)$'
    concat: {dim: 0, into: '\2'}
  - match: '^(\d+):(.*(wo|w2)\.weight)$'
    concat: {dim: 1, into: '\2'}
  - match: '^(\d+):(tok_embeddings\.weight)$'  # Llama 2 cuts its columns, and Llama 3 its rows.
    concat: {dim: '${0 if shape[1] == config.dim else 1}', into: '\2'}

  # Meta rotates neighbouring pairs, and transformers the two halves of each head.
  - match: '\.w[qk]\.'
    rearrange:
      pattern: (head pair two) width -> (head two pair) width
      axes: {pair: '${config.dim // config.n_heads // 2}', two: 2}

  - rename:
      '^tok_embeddings\.': model.embed_tokens.
      '^(layers|norm)\.': 'model.\1.'
      '^output\.': lm_head.
      '\.attention\.w([qkvo])\.': '.self_attn.\1_proj.'
      '\.feed_forward\.w1\.': .mlp.gate_proj.
      '\.feed_forward\.w2\.': .mlp.down_proj.
      '\.feed_forward\.w3\.': .mlp.up_proj.
      '\.attention_norm\.': .input_layernorm.
      '\.ffn_norm\.': .post_attention_layernorm.
output:
  format: huggingface
  config:
    architectures: [LlamaForCausalLM]
    model_type: llama
    vocab_size: ${shapes['lm_head.weight'][0]}
    hidden_size: ${config.dim}
    intermediate_size: ${shapes['model.layers.0.mlp.up_proj.weight'][0]}
    num_hidden_layers: ${config.n_layers}
    num_attention_heads: ${config.n_heads}
    num_key_value_heads: ${get(config, 'n_kv_heads', config.n_heads)}
    max_position_embeddings: ${context_length}
    rms_norm_eps: ${config.norm_eps}
    rope_theta: ${get(config, 'rope_theta', 10000.0)}
    tie_word_embeddings: false

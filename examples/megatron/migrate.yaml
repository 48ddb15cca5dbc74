version: 1
description: A Llama from Megatron's tensor- and pipeline-parallel shards to a Hugging Face folder
params:
  vocab_size: 90  # Megatron pads the vocabulary, and saves only that size.
  stages: ${entries.args.pipeline_model_parallel_size}
  per_stage: ${entries.args.num_layers // stages}
  groups: ${entries.args.num_query_groups}
  heads_in_group: ${entries.args.num_attention_heads // groups}
  head_size: ${entries.args.kv_channels}
source: {find: 'mp_rank_*/model_optim_rng.pt', weights: model, combine: separate}
checks: [{source: [first-stage.yaml, last-stage.yaml, first-stage.yaml, last-stage.yaml]}]
rules:
  - expect: {that: entries.args.swiglu, message: this model's MLP has no gate}
  - match: '_extra_state$'
    drop: true
    optional: true

  # The files go by tensor rank and then by stage, and each stage numbers its layers from 0.
  - match: '^(?P<file>\d+):decoder\.layers\.(?P<i>\d+)\.'
    rename: '${file // stages}:model.layers.${file % stages * per_stage + i}.'
  - match: '^(?P<file>\d+):(embedding|output_layer|decoder)\.'
    rename: '${file // stages}:\2.'

  # Each rank has its own gate and then its own up, so they part before the ranks join.
  - match: '\.linear_fc1\.weight$'
    split: {into: [.gate_proj.weight, .up_proj.weight]}
  - match: '^(\d+):(.*norm.*)$'
    dedupe: {into: '\2'}
  - match: '^(\d+):(.*\.linear_(?:proj|fc2)\.weight)$'
    concat: {dim: 1, into: '\2'}
  - match: '^(\d+):'
    concat: {dim: 0, into: ''}

  # The rows go by key group: its queries, then its key, then its value.
  - match: '\.self_attention\.linear_qkv\.weight$'
    rearrange: {pattern: (group rows) width -> group rows width, axes: {group: '${groups}'}}
  - match: '\.self_attention\.linear_qkv\.weight$'
    split:
      dim: 1
      sizes: ['${heads_in_group * head_size}', '${head_size}', '${head_size}']
      into: [.self_attn.q_proj.weight, .self_attn.k_proj.weight, .self_attn.v_proj.weight]
  - match: '\.[qkv]_proj\.'
    rearrange: group rows width -> (group rows) width
  - match: '^(embedding|output_layer)\.'
    slice: {stop: '${vocab_size}'}

  - rename:
      '^embedding\.word_embeddings\.': model.embed_tokens.
      '^decoder\.final_layernorm\.': model.norm.
      '^output_layer\.': lm_head.
      '\.self_attention\.linear_proj\.': .self_attn.o_proj.
      '\.pre_mlp_layernorm\.': .post_attention_layernorm.
      '\.linear_fc2\.': .down_proj.
output:
  format: huggingface
  only: []
  config:
    architectures: [LlamaForCausalLM]
    model_type: llama
    vocab_size: ${vocab_size}
    hidden_size: ${entries.args.hidden_size}
    intermediate_size: ${entries.args.ffn_hidden_size}
    num_hidden_layers: ${entries.args.num_layers}
    num_attention_heads: ${entries.args.num_attention_heads}
    num_key_value_heads: ${groups}
    head_dim: ${head_size}
    max_position_embeddings: ${entries.args.max_position_embeddings}
    rms_norm_eps: ${entries.args.norm_epsilon}
    rope_theta: ${entries.args.rotary_base}
    tie_word_embeddings: false

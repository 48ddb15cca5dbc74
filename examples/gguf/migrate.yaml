version: 1
description: A Hugging Face Llama to a GGUF for llama.cpp
params:
  type: {default: float16, choices: [float16, q8_0, q4_0]}
  tokenizer: {}  # What tokenizer.py writes.
  head_size: ${get(config, 'head_dim') or config.hidden_size // config.num_attention_heads}
  rope: ${get(config, 'rope_scaling') or get(config, 'rope_parameters') or config}
checks: [{source: smol.yaml}]
rules:
  - expect:
      that: config.model_type == 'llama' and get(config, 'hidden_act', 'silu') == 'silu'
      message: this recipe is for the model_type llama, with silu
  - expect:
      that: >-
        get(rope, 'rope_type', get(rope, 'type', 'default')) == 'default'
        and get(rope, 'partial_rotary_factor', get(config, 'partial_rotary_factor', 1)) == 1
        and not get(config, 'rope_interleaved')
      message: a scaled, partial or interleaved rope is not converted
  - expect:
      that: not get(config, 'quantization_config') and not get(config, 'quantization')
      message: run `migrate dequantize` first
  - expect:
      that: has('lm_head.weight') or get(config, 'tie_word_embeddings')
      message: the model has no head
  - expect:
      that: not tokenizer or len(tokenizer['tokenizer.ggml.tokens']) == config.vocab_size
      message: the tokenizer is another model's
  - {match: '\.rotary_emb\.inv_freq$', drop: true, optional: true}

  # transformers rotates the two halves of each head, and llama.cpp neighbouring pairs.
  - match: '\.[qk]_proj\.weight$'
    rearrange:
      pattern: (head two pair) width -> (head pair two) width
      axes: {two: 2, pair: '${head_size // 2}'}

  # With no `output`, llama.cpp takes the embedding for the head.
  - match: '^(model\.embed_tokens|lm_head)\.'
    when: has('lm_head.weight') and get(config, 'tie_word_embeddings')
    dedupe: {into: model.embed_tokens.}
  - {match: '^lm_head\.', rename: output., optional: true}
  - rename:
      '^model\.embed_tokens\.': token_embd.
      '^model\.norm\.': output_norm.
      '^model\.layers\.': blk.
      '\.input_layernorm\.': .attn_norm.
      '\.self_attn\.([qkv])_proj\.': '.attn_\1.'
      '\.self_attn\.o_proj\.': .attn_output.
      '\.post_attention_layernorm\.': .ffn_norm.
      '\.mlp\.(gate|up|down)_proj\.': '.ffn_\1.'
  - except: '^(token_embd|output|output_norm|blk\.\d+\.(attn|ffn)_\w+)\.weight$'
    optional: true
    expect: {count: 0, message: 'biases and other added tensors are not converted'}

  - {where: ndim == 1, cast: float32}
  - {where: ndim == 2, when: type == 'float16', cast: float16}
  - {where: ndim == 2, when: type != 'float16', quantize: '${type}'}
output:
  format: gguf
  drop: [config.json, generation_config.json, tokenizer.json, tokenizer_config.json, vocab.json, merges.txt,
         special_tokens_map.json, added_tokens.json, chat_template.jinja, README.md, .gitattributes]
  config:
    general.architecture: llama
    llama.block_count: ${config.num_hidden_layers}
    llama.context_length: ${config.max_position_embeddings}
    llama.embedding_length: ${config.hidden_size}
    llama.feed_forward_length: ${config.intermediate_size}
    llama.vocab_size: ${config.vocab_size}
    llama.attention.head_count: ${config.num_attention_heads}
    llama.attention.head_count_kv: ${get(config, 'num_key_value_heads') or config.num_attention_heads}
    llama.attention.key_length: ${head_size}
    llama.attention.value_length: ${head_size}
    llama.attention.layer_norm_rms_epsilon: ${float(config.rms_norm_eps)}
    llama.rope.dimension_count: ${head_size}
    llama.rope.freq_base: ${float(get(rope, 'rope_theta', get(config, 'rope_theta', 10000)))}
    tokenizer.ggml.model: ${get(tokenizer, 'tokenizer.ggml.model')}
    tokenizer.ggml.pre: ${get(tokenizer, 'tokenizer.ggml.pre')}
    tokenizer.ggml.tokens: ${get(tokenizer, 'tokenizer.ggml.tokens')}
    tokenizer.ggml.token_type: ${get(tokenizer, 'tokenizer.ggml.token_type')}
    tokenizer.ggml.merges: ${get(tokenizer, 'tokenizer.ggml.merges')}
    tokenizer.ggml.bos_token_id: ${get(tokenizer, 'tokenizer.ggml.bos_token_id')}
    tokenizer.ggml.eos_token_id: ${get(tokenizer, 'tokenizer.ggml.eos_token_id')}
    tokenizer.ggml.unknown_token_id: ${get(tokenizer, 'tokenizer.ggml.unknown_token_id')}
    tokenizer.ggml.padding_token_id: ${get(tokenizer, 'tokenizer.ggml.padding_token_id')}
    tokenizer.ggml.add_bos_token: ${get(tokenizer, 'tokenizer.ggml.add_bos_token')}
    tokenizer.ggml.add_eos_token: ${get(tokenizer, 'tokenizer.ggml.add_eos_token')}
    tokenizer.chat_template: ${get(tokenizer, 'tokenizer.chat_template')}

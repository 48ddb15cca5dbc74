version: 1
description: Llama from Meta's names and rotary order, in one shard, to transformers
rules:
  - match: '\.w[qk]\.'
    rearrange:
      pattern: (head pair two) width -> (head two pair) width
      axes: {pair: 32, two: 2}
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

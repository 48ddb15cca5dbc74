version: 1
description: GPT-2 from transformers' Conv1D to a plain nn.Linear model with a tied head
target: plain-gpt.yaml
allow: [not-stored]  # The new model takes no config.json.
checks: [{source: gpt2.yaml}]
rules:
  - match: '^transformer\.'  # save_pretrained writes it; the file on the hub lacks it.
    rename: ''
    optional: true
  - match: '\.attn\.(masked_)?bias$'  # Causal masks, in older files.
    drop: true
    optional: true
  - match: '^lm_head\.'  # The embedding's other name, in a state dict.
    drop: true
    optional: true
  - match: '\.c_\w+\.weight$'
    transpose: true
  - rename:
      '^wte\.': tokens.
      '^wpe\.': positions.
      '^ln_f\.': norm.
      '^h\.': blocks.
      '\.ln_(\d)\.': '.norm\1.'
      '\.attn\.c_attn\.': .qkv.
      '\.attn\.c_proj\.': .out.
      '\.mlp\.c_fc\.': .up.
      '\.mlp\.c_proj\.': .down.
  - match: '^tokens\.'
    tie: head.

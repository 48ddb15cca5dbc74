version: 1
description: Quantizes a Llama, but for the MLP of layer 2
params: {scheme: fp8-block}
checks: [{source: plain.yaml}]
rules:
  - except: ['^model\.layers\.2\.mlp\.', '^lm_head\.']
    quantize: ${scheme}

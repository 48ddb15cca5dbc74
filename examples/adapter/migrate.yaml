version: 1
description: Llama to Phi-3's fused layout
source: {like: llama.yaml}
rules:
  - match: '\.(q|k|v)_proj\.'
    concat: {into: .qkv_proj., order: [q, k, v]}
  - match: '\.(gate|up)_proj\.'
    concat: {into: .gate_up_proj., order: [gate, up]}
output:
  config: {model_type: phi3, architectures: [Phi3ForCausalLM]}

version: 1
description: Merges the LoRA adapter given as `--input lora=PATH` into its base model
params:
  strength: 1.0
inputs:
  lora:
    find: [adapter_model.safetensors, adapter_model.bin, pytorch_lora_weights.safetensors]
    config: adapter_config.json
rules:
  - dequantize: true
    optional: true
  - merge-lora: {input: lora, strength: '${strength}'}
output:
  # A loader would put an adapter that lies in the base's folder on top of the merged model.
  drop: [adapter_config.json, adapter_model.safetensors, adapter_model.bin]

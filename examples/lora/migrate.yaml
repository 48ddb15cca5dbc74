version: 1
description: GPT-2 with a PEFT LoRA adapter merged in
checks: [{source: ../gpt2/gpt2.yaml, inputs: {lora: adapter.yaml}}]
rules:
  - use: merge-lora

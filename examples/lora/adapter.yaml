version: 1
description: The adapter that make_adapter.py writes for GPT-2
config-file: adapter_config.json
config: {peft_type: LORA, r: 8, lora_alpha: 16, fan_in_fan_out: true}
tensors:
  'base_model.model.transformer.h.{0..11}.attn.c_{attn,proj}.lora_A.weight':
    {dtype: float32, shape: [8, 768]}
  'base_model.model.transformer.h.{0..11}.attn.c_attn.lora_B.weight':
    {dtype: float32, shape: [2304, 8]}
  'base_model.model.transformer.h.{0..11}.attn.c_proj.lora_B.weight':
    {dtype: float32, shape: [768, 8]}

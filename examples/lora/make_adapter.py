"""make_adapter.py GPT2_FOLDER ADAPTER_FOLDER: trains a LoRA adapter to count, for three steps."""

import sys

import torch
from peft import LoraConfig, get_peft_model
from transformers import GPT2LMHeadModel

torch.manual_seed(0)
config = LoraConfig(
    r=8, lora_alpha=16, target_modules=["attn.c_attn", "attn.c_proj"], fan_in_fan_out=True
)
model = get_peft_model(GPT2LMHeadModel.from_pretrained(sys.argv[1]), config)
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
digits = torch.arange(15, 25)[None]
for _ in range(3):
    optimizer.zero_grad()
    model(digits, labels=digits).loss.backward()
    optimizer.step()
model.save_pretrained(sys.argv[2])

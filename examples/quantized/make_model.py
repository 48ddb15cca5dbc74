"""make_model.py FOLDER: saves a small random Llama with four layers."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=100,
    hidden_size=128,
    intermediate_size=256,
    num_hidden_layers=4,
    num_attention_heads=4,
    initializer_range=0.2,
)
LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained(sys.argv[1])

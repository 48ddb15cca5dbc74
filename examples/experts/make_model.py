"""make_model.py FOLDER: saves a small random Mixtral, with a tensor for each of twelve experts."""

import sys

import torch
from transformers import MixtralConfig, MixtralForCausalLM

torch.manual_seed(0)
config = MixtralConfig(
    vocab_size=100,
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    num_local_experts=12,
    initializer_range=0.2,
)
MixtralForCausalLM(config).save_pretrained(sys.argv[1])

"""For `migrate verify`: both implementations, at a small size."""

import torch
from plain_gpt import PlainGPT
from torch import Tensor, nn
from transformers import GPT2Config, GPT2LMHeadModel


def old() -> nn.Module:
    sizes = {"vocab_size": 100, "n_positions": 16, "n_embd": 32, "n_head": 4, "n_layer": 2}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def new() -> nn.Module:
    return PlainGPT(words=100, length=16, width=32, heads=4, layers=2)


def example() -> Tensor:
    return torch.randint(100, (2, 16))

"""A small language model. A change to its tensors, or to what they mean, needs a step."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CONFIG = {"heads": 2}
VOCABULARY, WIDTH, DEPTH = 16, 16, 2


def rotate(x: Tensor) -> Tensor:
    """Rotary positions, which pair each channel of the first half with one of the second."""
    length, size = x.shape[-2:]
    angles = torch.arange(length)[:, None] * 100 ** (-torch.arange(0, size, 2) / size)
    a, b = x.chunk(2, dim=-1)
    halves = [a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()]
    return torch.cat(halves, dim=-1)


class Block(nn.Module):
    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.norm(x)).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
        return x + self.out(mixed.transpose(1, 2).flatten(2))


class Model(nn.Module):
    def __init__(self, heads: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.Sequential(*(Block(heads) for _ in range(DEPTH)))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.blocks(self.embed(tokens)))

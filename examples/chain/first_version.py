"""first_version.py STEPS FILE: trains the model as it was before the chain, and saves no stamp.

A real repository has this code only in its history.
"""

import copy
import sys
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from train import save, train

VOCABULARY, WIDTH, DEPTH = 16, 16, 2


def rotate(x: Tensor) -> Tensor:
    """Rotary positions, which pair each channel with its neighbour."""
    length, size = x.shape[-2:]
    angles = torch.arange(length)[:, None] * 100 ** (-torch.arange(0, size, 2) / size)
    a, b = x[..., 0::2], x[..., 1::2]
    pairs = [a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()]
    return torch.stack(pairs, dim=-1).flatten(-2)


class Block(nn.Module):
    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(WIDTH)
        self.q, self.k, self.v = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        parts = [layer(self.norm(x)) for layer in (self.q, self.k, self.v)]
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(rotate(q), rotate(k), v, is_causal=True)
        return x + self.out(mixed.transpose(1, 2).flatten(2))


class Model(nn.Module):
    def __init__(self, heads: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.Sequential(*(Block(heads) for _ in range(DEPTH)))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.layers(self.embed(tokens)))


def main(stop: int, path: Path) -> None:
    torch.manual_seed(0)
    model = Model(heads=2)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    ema = copy.deepcopy(model)
    train(model, optimizer, ema, range(stop))
    checkpoint = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "ema": ema.state_dict(),
        "step": stop,
        "heads": 2,
    }
    save(checkpoint, path)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))

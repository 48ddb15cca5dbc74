"""A small model with a place for each kind of mistake, and a judge in plain PyTorch."""

import copy

import regraft
import torch
from torch import nn
from torch.nn import functional as F

WIDTH, HEAD, HEADS, GROUPS, INNER = 24, 6, 4, 2, 20
KV = GROUPS * HEAD


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(3))


def recipe(*rules, **keys):
    return {"version": 1, "rules": list(rules), **keys}


def rotate(x):
    angles = torch.outer(torch.arange(x.shape[-2]), 0.5 ** torch.arange(HEAD // 2)).repeat(1, 2)
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


class Block(nn.Module):
    def __init__(self, fused):
        super().__init__()
        self.fused = fused
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        rows = {"q": WIDTH, "k": KV, "v": KV, "gate": INNER, "up": INNER}
        if fused:
            rows = {"qkv": WIDTH + 2 * KV, "gate_up": 2 * INNER}
        for name, count in rows.items():
            self.add_module(name, nn.Linear(WIDTH, count))
        self.out, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(INNER, WIDTH)

    def forward(self, x):
        h = self.norm1(x)
        parts = (
            self.qkv(h).split([WIDTH, KV, KV], -1)
            if self.fused
            else (self.q(h), self.k(h), self.v(h))
        )
        q, k, v = (part.unflatten(-1, (-1, HEAD)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(rotate(q), rotate(k), v, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        h = self.norm2(x)
        gate, up = self.gate_up(h).chunk(2, -1) if self.fused else (self.gate(h), self.up(h))
        return x + self.down(F.silu(gate) * up)


class Network(nn.Module):
    """Takes five images of 4 x 4 at a time."""

    def __init__(self, depth=2, fused=False):
        super().__init__()
        self.conv, self.bn = nn.Conv2d(2, 7, 3), nn.BatchNorm2d(7)
        self.embed = nn.Linear(7 * 2 * 2, WIDTH)
        self.blocks = nn.Sequential(*(Block(fused) for _ in range(depth)))
        self.gru = nn.GRU(WIDTH, 9, batch_first=True)

    def forward(self, images):
        x = self.embed(self.bn(self.conv(images)).relu().flatten(1))
        return self.gru(self.blocks(x.unflatten(0, (-1, 5))))[0]


IMAGES = noise(10, 2, 4, 4)


def mlp(depth=2, width=8):
    layers = [layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


@torch.no_grad()
def gap(document, old, new, example=IMAGES):
    """How far apart the outputs are, with values that `verify` never saw."""
    old, new = copy.deepcopy(old).eval(), copy.deepcopy(new).eval()
    for name, tensor in old.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*((0.5, 1.5) if name.endswith(("weight", "var")) else (-0.5, 0.5)))
        elif tensor.ndim:
            tensor.normal_(0, tensor[0].numel() ** -0.5)
    regraft.load_into(new, document, old.state_dict())
    want, got = old(example), new(example)
    return ((got - want).abs().max() / want.abs().max()).item()


def found(report, code):
    return [row["tensor"] for row in report.diagnostics if row["code"] == code]

"""Runs Llama straight from Meta's shards, doing in turn what the ranks would do side by side."""

import json
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F


class ShardedLlama:
    def __init__(self, folder: Path) -> None:
        self.params = json.loads((folder / "params.json").read_text())
        self.shards = [torch.load(path) for path in sorted(folder.glob("consolidated.*.pth"))]

    def parts(self, layer: str) -> list[Tensor]:
        return [shard[f"{layer}.weight"].float() for shard in self.shards]

    def column_parallel(self, layer: str, x: Tensor) -> Tensor:
        return torch.cat([F.linear(x, part) for part in self.parts(layer)], dim=-1)

    def row_parallel(self, layer: str, x: Tensor) -> Tensor:
        pairs = zip(x.chunk(len(self.shards), dim=-1), self.parts(layer), strict=True)
        return torch.stack([F.linear(piece, part) for piece, part in pairs]).sum(0)

    def norm(self, layer: str, x: Tensor) -> Tensor:
        return F.rms_norm(x, x.shape[-1:], self.parts(layer)[0], self.params["norm_eps"])

    def rotate(self, x: Tensor) -> Tensor:
        """Each pair of neighbours is a complex number, turned by an angle for its position."""
        length, size = x.shape[-2:]
        speeds = self.params.get("rope_theta", 10000.0) ** (-torch.arange(0, size, 2) / size)
        turns = torch.exp(1j * torch.outer(torch.arange(length), speeds))
        return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turns).flatten(
            -2
        )

    def attention(self, layer: str, x: Tensor) -> Tensor:
        size = self.params["dim"] // self.params["n_heads"]
        q, k, v = (
            self.column_parallel(f"{layer}.w{part}", x).unflatten(-1, (-1, size)).transpose(1, 2)
            for part in "qkv"
        )
        q, k = self.rotate(q), self.rotate(k)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return self.row_parallel(f"{layer}.wo", mixed.transpose(1, 2).flatten(2))

    def feed_forward(self, layer: str, x: Tensor) -> Tensor:
        gate = F.silu(self.column_parallel(f"{layer}.w1", x))
        return self.row_parallel(f"{layer}.w2", gate * self.column_parallel(f"{layer}.w3", x))

    def __call__(self, ids: Tensor) -> Tensor:
        tables = self.parts("tok_embeddings")
        x = torch.cat(tables, dim=0 if tables[0].shape[1] == self.params["dim"] else 1)[ids]
        for layer in (f"layers.{i}" for i in range(self.params["n_layers"])):
            x = x + self.attention(f"{layer}.attention", self.norm(f"{layer}.attention_norm", x))
            x = x + self.feed_forward(f"{layer}.feed_forward", self.norm(f"{layer}.ffn_norm", x))
        return self.column_parallel("output", self.norm("norm", x))

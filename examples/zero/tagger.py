"""The model and its optimizer. Version 2 calls its `body` a `trunk`."""

import torch
from torch import nn


class Tagger(nn.Module):
    def __init__(self, body: str, width: int = 7) -> None:
        super().__init__()
        self.embed = nn.Embedding(13, width)
        layers = nn.Linear(width, 9), nn.LayerNorm(9), nn.Tanh(), nn.Linear(9, width)
        self.add_module(body, nn.Sequential(*layers))
        self.head = nn.Linear(width, 13)
        self.head.weight = self.embed.weight
        self.register_buffer("offset", torch.rand(width))
        layers[1].requires_grad_(False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        embed, body, head = self.children()
        x = embed(tokens)
        logits = head(body(x + self.offset.to(x.dtype))).float()
        return nn.functional.cross_entropy(logits, (tokens * 3) % 13)


def adamw(model: nn.Module) -> torch.optim.AdamW:
    trained = [p for p in model.parameters() if p.requires_grad]
    matrices, vectors = ([p for p in trained if p.ndim == n] for n in (2, 1))
    groups: list[dict[str, object]] = [{"params": matrices}, {"params": vectors, "weight_decay": 0}]
    return torch.optim.AdamW(groups, 0.03)


def batches() -> torch.Tensor:
    return torch.randint(13, (6, 8), generator=torch.Generator().manual_seed(0))

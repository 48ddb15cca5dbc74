"""Two versions of a small transformer, and what `migrate verify` needs to run them."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

WORDS, WIDTH, LAYERS, CLASSES = 1000, 64, 4, 10


class BlockV1(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.ParameterDict({"kernel": torch.randn(WIDTH, WIDTH) / WIDTH})
        self.up = nn.ParameterDict({"kernel": torch.randn(WIDTH, 4 * WIDTH) / WIDTH})
        self.down = nn.ParameterDict({"kernel": torch.randn(4 * WIDTH, WIDTH) / WIDTH})

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x)).chunk(3, dim=-1)
        x = x + F.scaled_dot_product_attention(q, k, v) @ self.out["kernel"]
        return x + F.gelu(x @ self.up["kernel"]) @ self.down["kernel"]


class ClassifierV1(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.encoder = nn.Sequential(*(BlockV1() for _ in range(LAYERS)))
        self.head = nn.Linear(WIDTH, CLASSES)
        self.auxiliary = nn.Linear(WIDTH, 2)

    def forward(self, words: Tensor) -> Tensor:
        return self.head(self.encoder(self.embed(words)).mean(1))


class BlockV2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.q = nn.Linear(WIDTH, WIDTH)
        self.k = nn.Linear(WIDTH, WIDTH)
        self.v = nn.Linear(WIDTH, WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.down = nn.Linear(4 * WIDTH, WIDTH, bias=False)
        self.adapter = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        h = self.norm(x)
        x = x + self.out(F.scaled_dot_product_attention(self.q(h), self.k(h), self.v(h)))
        return x + self.down(F.gelu(self.up(x))) + self.adapter(x)


class ClassifierV2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.Sequential(*(BlockV2() for _ in range(LAYERS)))
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, words: Tensor) -> Tensor:
        return self.head(self.blocks(self.embed(words)).mean(1))


old, new = ClassifierV1, ClassifierV2


def example() -> Tensor:
    return torch.randint(WORDS, (4, 12))

"""One function in three architectures, and the rules that lead from one to another.

The matrices are square, so state that is misplaced or not transposed loads without an error.
"""

from typing import NamedTuple

import torch
from torch import nn

WIDTH = 64  # The least at which bitsandbytes quantizes the state of a matrix.
BATCHES = list(torch.randn(4, 16, WIDTH, generator=torch.Generator().manual_seed(0)).double())


class Network(nn.Module):
    """Calling it gives a loss. `parts` has its tensors under names and in layouts common to all."""

    def forward(self, x):
        t = self.parts()
        x = x.to(t["mix"].dtype)
        q, k, v = (x @ t[f"{name}.weight"].T + t[f"{name}.bias"] for name in "qkv")
        y = self.normalize((q * k + v).tanh()) @ t["mix"]
        return (y - x.roll(1, 1)).square().mean()


class Separate(Network):
    def __init__(self):
        super().__init__()
        self.mix = nn.Parameter(torch.randn(WIDTH, WIDTH) / 8)
        self.q, self.k, self.v = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.norm = nn.BatchNorm1d(WIDTH)
        self.double()

    def normalize(self, x):
        return self.norm(x)

    def parts(self):
        return self.state_dict(keep_vars=True)


class Fused(Network):
    def __init__(self):
        super().__init__()
        self.bn = nn.BatchNorm1d(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.double()

    def normalize(self, x):
        return self.bn(x)

    def parts(self):
        parts = self.bn.state_dict(prefix="norm.", keep_vars=True) | {"mix": self.out.weight.T}
        for kind, tensor in self.qkv.named_parameters():
            parts |= dict(zip((f"{name}.{kind}" for name in "qkv"), tensor.chunk(3), strict=True))
        return parts


class Reordered(Network):
    def __init__(self):
        super().__init__()
        self.mix = nn.Parameter(torch.randn(WIDTH, WIDTH) / 8)
        self.value, self.query, self.key = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.bn = nn.BatchNorm1d(WIDTH)
        self.double()

    def normalize(self, x):
        return self.bn(x)

    def parts(self):
        parts = {"mix": self.mix}
        for name, module in {
            "q": self.query,
            "k": self.key,
            "v": self.value,
            "norm": self.bn,
        }.items():
            parts |= module.state_dict(prefix=f"{name}.", keep_vars=True)
        return parts


class Change(NamedTuple):
    old: type
    new: type
    rules: str


FUSE = Change(
    Separate,
    Fused,
    r"""
    - {match: '\b([qkv])\.', concat: {into: qkv., order: [q, k, v]}}
    - {match: 'mix$', rename: out.weight, transpose: true}
    - {match: '\bnorm\.', rename: bn.}""",
)
SPLIT = Change(
    Fused,
    Separate,
    r"""
    - {match: 'qkv\.', split: {into: [q., k., v.]}}
    - {match: 'out\.weight$', rename: mix, transpose: true}
    - {match: '\bbn\.', rename: norm.}""",
)
REORDER = Change(
    Separate,
    Reordered,
    r"""
    - rename: {'\bq\.': query., '\bk\.': key., '\bv\.': value., '\bnorm\.': bn.}""",
)

# The parameters of two axes, and those of one, in any of the three.
MATRICES = r"'(mix|\b([qkv]+|query|key|value|out)\.weight)$'"
VECTORS = r"'bias$|\b(norm|bn)\.weight$'"


def matrices(model):
    return [p for p in model.parameters() if p.ndim == 2]


def vectors(model):
    return [p for p in model.parameters() if p.ndim == 1]


def two_groups(model):
    return [{"params": matrices(model)}, {"params": vectors(model), "lr": 0.003}]

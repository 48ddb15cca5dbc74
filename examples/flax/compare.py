"""compare.py SAMPLE WEIGHTS: runs the PyTorch model on the tokens that Flax's was given."""

import sys

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(20, 6)
        self.conv = nn.Conv1d(6, 8, 3, padding="same")
        self.bn = nn.BatchNorm1d(8)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.norm = nn.LayerNorm(8, eps=1e-6)
        self.head = nn.Linear(8, 3)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.bn(self.conv(self.embed(tokens).mT)).mT
        return self.head(self.norm(x + self.attention(x, x, x)[0]).mean(1))


sample, model = np.load(sys.argv[1]), Classifier().eval()
model.load_state_dict(load_file(sys.argv[2]))
with torch.no_grad():
    want, got = torch.tensor(sample["logits"]), model(torch.tensor(sample["tokens"]))
print(f"Logits up to {want.abs().max():.3g} differ by at most {(got - want).abs().max():.1e}.")
torch.testing.assert_close(got, want, atol=1e-4, rtol=0)

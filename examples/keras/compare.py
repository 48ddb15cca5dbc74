"""compare.py SAMPLE_FILE TORCH_FILE: runs the PyTorch model on what Keras was given."""

import sys

import numpy as np
import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(20, 6)
        self.conv = nn.Conv1d(6, 10, 3, padding="same")
        self.conv_norm = nn.BatchNorm1d(10, eps=1e-3)  # Keras's default.
        self.gru = nn.GRU(10, 4, batch_first=True, bidirectional=True)
        self.mix = nn.MultiheadAttention(8, 2, batch_first=True)
        self.norm = nn.LayerNorm(8, eps=1e-3)
        self.head = nn.Linear(8, 3)

    def forward(self, texts: torch.Tensor) -> torch.Tensor:
        x = self.gru(self.conv_norm(self.conv(self.words(texts).mT)).relu().mT)[0]
        return self.head(self.norm(x + self.mix(x, x, x)[0]).mean(1))


model = Classifier().eval()
model.load_state_dict(torch.load(sys.argv[2]), strict=True)

sample = np.load(sys.argv[1])
with torch.no_grad():
    want, got = torch.tensor(sample["logits"]), model(torch.tensor(sample["texts"]))
print(f"Logits up to {want.abs().max():.3g} differ by at most {(got - want).abs().max():.1e}.")
torch.testing.assert_close(got, want)

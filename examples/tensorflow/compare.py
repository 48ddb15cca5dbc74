"""compare.py SAMPLE_FILE TORCH_FILE: runs the PyTorch model on what TensorFlow was given."""

import sys

import numpy as np
import torch
from torch import nn


class Reader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3)
        self.norm = nn.BatchNorm2d(8, eps=1e-3)  # TensorFlow's default.
        self.lstm = nn.LSTM(32, 16, batch_first=True)
        self.dense = nn.Linear(16, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        columns = self.norm(self.conv(images)).relu().flatten(1, 2).mT
        return self.dense(self.lstm(columns)[0][:, -1])


model = Reader().eval()
model.load_state_dict(torch.load(sys.argv[2]), strict=True)

sample = np.load(sys.argv[1])
with torch.no_grad():
    want, got = torch.tensor(sample["logits"]), model(torch.tensor(sample["images"]).movedim(-1, 1))
print(f"Logits up to {want.abs().max():.3g} differ by at most {(got - want).abs().max():.1e}.")
torch.testing.assert_close(got, want)

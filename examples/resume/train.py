"""train.py before|after STEPS OUT_FILE [IN_FILE]: trains one version of a small network."""

import sys
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Before(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.projection = nn.Parameter(torch.randn(16, 4) / 4)
        self.gate = nn.Linear(8, 16)
        self.up = nn.Linear(8, 16)

    def forward(self, x: Tensor) -> Tensor:
        return (F.silu(self.gate(x)) * self.up(x)) @ self.projection


class After(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate_up = nn.Linear(8, 32)
        self.down = nn.Linear(16, 4, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up(x).chunk(2, dim=-1)
        return self.down(F.silu(gate) * up)


torch.manual_seed(0)
batches = torch.randn(100, 32, 8)
model = Before() if sys.argv[1] == "before" else After()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
ema = {name: tensor.clone() for name, tensor in model.state_dict().items()}
losses = []
if len(sys.argv) > 4:
    saved = torch.load(sys.argv[4])
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    ema, losses = saved["ema"], saved["losses"]

for x in batches[len(losses) :][: int(sys.argv[2])]:
    loss = F.mse_loss(model(x), x[:, :4] * x[:, 4:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
    for name, tensor in model.state_dict().items():
        ema[name].lerp_(tensor, 0.1)

Path(sys.argv[3]).parent.mkdir(exist_ok=True)
state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
torch.save(state | {"ema": ema, "losses": losses}, sys.argv[3])
print(f"The loss at step {len(losses)} is {losses[-1]:.6f}.")

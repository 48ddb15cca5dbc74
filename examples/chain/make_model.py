"""make_model.py FILE: saves a checkpoint as the first release did."""

import sys
from pathlib import Path

import torch
from torch import nn

Path(sys.argv[1]).parent.mkdir(exist_ok=True)
torch.save(nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4)).state_dict(), sys.argv[1])

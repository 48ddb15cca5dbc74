"""make_model.py FILE: saves the weights of an attention layer."""

import sys
from pathlib import Path

import torch

Path(sys.argv[1]).parent.mkdir(exist_ok=True)
torch.save(torch.nn.MultiheadAttention(64, 4).state_dict(), sys.argv[1])

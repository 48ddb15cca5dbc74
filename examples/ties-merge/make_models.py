"""make_models.py FOLDER: saves a small random Llama, and a fine-tune of it for each sequence."""

import copy
import sys
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

folder = Path(sys.argv[1])
torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=100,
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=2,
    num_attention_heads=4,
    initializer_range=0.1,
)
base = LlamaForCausalLM(config)
base.save_pretrained(folder / "base")

sequences = dict(zip(["first", "second"], torch.randperm(100).view(2, 1, 50), strict=True))
torch.save(sequences, folder / "sequences.pt")
for name, ids in sequences.items():
    model = copy.deepcopy(base)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for _ in range(40):
        optimizer.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimizer.step()
    model.save_pretrained(folder / name)

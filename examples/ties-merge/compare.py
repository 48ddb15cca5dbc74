"""compare.py FOLDER: the loss of each model on both sequences."""

import sys
from pathlib import Path

import torch
from transformers import LlamaForCausalLM

folder = Path(sys.argv[1])
sequences = torch.load(folder / "sequences.pt")
losses = {}
for name in ["base", "first", "second", "merged"]:
    model = LlamaForCausalLM.from_pretrained(folder / name)
    losses[name] = [model(ids, labels=ids).loss.item() for ids in sequences.values()]
    print(f"{name:8}{losses[name][0]:6.2f}{losses[name][1]:6.2f}")

for task, stranger in enumerate(["second", "first"]):
    if losses["merged"][task] >= min(losses["base"][task], losses[stranger][task]):
        sys.exit("The merge has not learned both sequences.")

"""train.py STEPS FILE: trains until step STEPS. If FILE is there, of any version, it resumes."""

import copy
import sys
from pathlib import Path

import regraft
import torch
from model import CONFIG, VOCABULARY, Model
from torch import nn
from torch.nn import functional as F

MIGRATIONS = Path(__file__).parent / "migrations"


def train(model: nn.Module, optimizer: torch.optim.Optimizer, ema: nn.Module, steps: range) -> None:
    """Teaches the model to repeat the token before. A step's batch is the same in every run."""
    for step in steps:
        tokens = torch.randint(VOCABULARY, (32, 8), generator=torch.Generator().manual_seed(step))
        loss = F.cross_entropy(model(tokens)[:, 1:].transpose(1, 2), tokens[:, :-1])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for average, weight in zip(ema.parameters(), model.parameters(), strict=True):
            average.data.lerp_(weight.data, 0.1)


def save(checkpoint: dict[str, object], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    torch.save(checkpoint, draft)
    draft.replace(path)


def main(stop: int, path: Path) -> None:
    # Once, at the start: a later `git pull` does not change the model that is running.
    stamp = regraft.stamp(MIGRATIONS)
    torch.manual_seed(0)
    model = Model(**CONFIG)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    ema = copy.deepcopy(model)
    start = 0
    if path.exists():
        report = regraft.load_into(model, MIGRATIONS, path, optimizer=optimizer, ema=ema)
        print(report)  # The steps that ran, and any warning.
        # Entries come as they were saved, so read only those that no step has moved.
        start = report.entries["step"]

    train(model, optimizer, ema, range(start, stop))
    checkpoint = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "ema": ema.state_dict(),
        "step": max(start, stop),
        "config": CONFIG,
        "regraft": stamp,
    }
    save(checkpoint, path)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))

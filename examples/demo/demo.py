"""Trains a small model, migrates its checkpoint, and shows that the new model computes the same."""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from classifiers import CLASSES, WORDS, ClassifierV1, ClassifierV2
from torch import nn

HERE = Path(__file__).resolve().parent
MIGRATE = Path(os.getenv("MIGRATE") or HERE.parents[1] / "build/migrate").resolve()


def train(model: nn.Module, checkpoint: Path) -> None:
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(10):
        words = torch.randint(WORDS, (16, 12))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(words), words[:, 0] % CLASSES).backward()
        optimizer.step()
    weights = nn.DataParallel(model).state_dict()
    torch.save({"epoch": 1, "state_dict": weights, "optimizer": optimizer.state_dict()}, checkpoint)


def main() -> None:
    torch.manual_seed(0)
    old, new = ClassifierV1(), ClassifierV2()
    with TemporaryDirectory() as folder:
        print("1. Train version 1 for ten steps, and save it as v1.pt.")
        train(old, Path(folder, "v1.pt"))

        print(f"2. migrate {os.path.relpath(HERE / 'migrate.yaml')} v1.pt -o v2.pt\n", flush=True)
        command = [str(MIGRATE), str(HERE / "migrate.yaml"), "v1.pt", "-o", "v2.pt"]
        subprocess.run(command, cwd=folder, check=True)

        result = new.load_state_dict(torch.load(Path(folder, "v2.pt"))["state_dict"], strict=True)
        print(f"\n3. Load v2.pt strictly into version 2: {result}")

    words = torch.randint(WORDS, (64, 12))
    with torch.no_grad():
        before, after = old.cpu()(words), new(words)
    torch.testing.assert_close(after, before)
    print(
        f"4. Both models agree: their outputs differ by at most {(after - before).abs().max():.1e}."
    )


if __name__ == "__main__":
    main()

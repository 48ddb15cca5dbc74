"""Catches and mends a mistake in a recipe, and then migrates a trained model with it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from models import CLASSES, WORDS, ClassifierV1, ClassifierV2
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


def migrate(folder: str, *arguments: str, exit_code: int = 0) -> None:
    print(f"\n$ migrate {' '.join(arguments)}", flush=True)
    environment = os.environ | {"REGRAFT_PYTHON": sys.executable}
    result = subprocess.run([MIGRATE, *arguments], cwd=folder, env=environment, check=False)
    if result.returncode != exit_code:
        sys.exit(f"It exited with {result.returncode}, and not with {exit_code}.")


def main() -> None:
    torch.manual_seed(0)
    old, new = ClassifierV1(), ClassifierV2()
    with TemporaryDirectory() as folder:
        shutil.copytree(HERE, folder, dirs_exist_ok=True)
        print("1. The recipe fits every name and shape.")
        migrate(folder, "--dry-run")

        print("\n2. But it misses the transpose of a square matrix. Running both models shows it.")
        migrate(folder, "verify", exit_code=1)
        migrate(folder, "verify", "--fix")

        print("\n3. Train version 1 for ten steps, and migrate its checkpoint.")
        train(old, Path(folder, "v1.pt"))
        migrate(folder, "v1.pt", "-o", "v2.pt", "--quiet")

        result = new.load_state_dict(torch.load(Path(folder, "v2.pt"))["state_dict"], strict=True)
        print(f"\n4. Load v2.pt strictly into version 2: {result}")

    words = torch.randint(WORDS, (64, 12))
    with torch.no_grad():
        before, after = old.cpu()(words), new(words)
    torch.testing.assert_close(after, before)
    print(
        f"5. Both models agree: their outputs differ by at most {(after - before).abs().max():.1e}."
    )


if __name__ == "__main__":
    main()

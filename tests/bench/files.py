"""Makes the benchmark's inputs and compares its outputs, in a process of its own.

A child's peak memory counts its parent's, so the process that measures must not load PyTorch.
"""

import sys
from pathlib import Path

import torch
from model import LORA_RANK, shapes
from safetensors.torch import load_file, save_file


def contents(size: str, stem: str) -> dict[str, torch.Tensor]:
    torch.manual_seed(sum(stem.encode()))
    if stem.startswith("names-"):
        count = int(stem.removeprefix("names-"))
        return {f"layers.{i // 30}.part{i % 30}.weight": torch.zeros(2, 3) for i in range(count)}
    if stem == "lora":
        return {
            name.replace("weight", part): torch.randn(part_shape) / 8
            for name, shape in shapes(size).items()
            if "_proj" in name
            for part, part_shape in [("A", (LORA_RANK, shape[1])), ("B", (shape[0], LORA_RANK))]
        }
    return {name: torch.empty(shape).uniform_(-1, 1) for name, shape in shapes(size).items()}


def make(size: str, path: Path) -> None:
    draft = path.with_name("draft")
    if path.suffix == ".pt":
        torch.save(contents(size, path.stem), draft)
    else:
        save_file(contents(size, path.stem), draft)
    draft.rename(path)


def load(folder: Path) -> dict[str, torch.Tensor]:
    tensors: dict[str, torch.Tensor] = {}
    for path in folder.rglob("*.pt"):
        tensors |= torch.load(path, mmap=True)
    for path in folder.rglob("*.safetensors"):
        tensors |= load_file(path)
    return tensors


def compare(tolerance: float, reference: Path, folder: Path) -> None:
    expected, actual = load(reference), load(folder)
    if not expected or sorted(expected) != sorted(actual):
        sys.exit(f"{folder} and {reference} hold different names")
    for name, a in expected.items():
        b = actual[name]
        alike = a.dtype == b.dtype and a.shape == b.shape
        if not alike or not (torch.equal(a, b) or (a - b).abs_().max() < tolerance):
            sys.exit(f"{name} differs between {folder} and {reference}")


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make(sys.argv[2], Path(sys.argv[3]))
    else:
        compare(float(sys.argv[2]), Path(sys.argv[3]), Path(sys.argv[4]))

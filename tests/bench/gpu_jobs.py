"""The GPU benchmark's jobs, as PyTorch does them: gpu_jobs.py JOB DEVICE SOURCE OUTPUT."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from measure import sync
from safetensors.torch import load_file, save_file

Weights = dict[str, torch.Tensor]


@dataclass
class Job:
    title: str
    shapes: dict[str, tuple[int, ...]]
    rules: list[object]
    compute: Callable[[Weights], Weights]


def multiply(weights: Weights) -> Weights:
    return {name: x @ x for name, x in weights.items()}


def merge(weights: Weights) -> Weights:
    return {
        name: w.addmm_(weights[name.replace("W", "B")], weights[name.replace("W", "A")], alpha=2)
        for name, w in weights.items()
        if name.endswith("W")
    }


def enlarge(weights: Weights) -> Weights:
    return {
        name: F.interpolate(x, (2 * x.shape[2], 2 * x.shape[3]), mode="bicubic")
        for name, x in weights.items()
    }


def jobs(device: str) -> dict[str, Job]:
    """Each writes 512 MiB on a GPU. A rehearsal on the CPU has shorter sides."""
    side = 512 if device == "cpu" else 8192
    width, rank, pixels = side // 2, side // 16, side // 8
    parts = {"W": (width, width), "A": (rank, width), "B": (width, rank)}
    lora = {"with": {"a": "A", "b": "B"}, "value": "x + 2 * (b @ a)"}
    return {
        "products": Job(
            f"Two products of {side}³",
            dict.fromkeys("ab", (side, side)),
            [{"compute": "x @ x"}],
            multiply,
        ),
        "lora": Job(
            f"A LoRA of rank {rank} into 8 of {width}²",
            {f"{i}.{part}": shape for i in range(8) for part, shape in parts.items()},
            [{"match": "W$", "compute": lora}, {"match": "[AB]$", "drop": True}],
            merge,
        ),
        "bicubic": Job(
            f"Bicubic, 32 of {pixels}² to {2 * pixels}²",
            dict.fromkeys("ab", (1, 16, pixels, pixels)),
            [{"interpolate": {"size": [2 * pixels] * 2, "mode": "bicubic"}}],
            enlarge,
        ),
    }


def run(job: Job, device: str, source: Path, output: Path) -> None:
    results = job.compute(load_file(source, device=device))
    save_file({name: w.cpu() for name, w in results.items()}, output)
    sync(output)


if __name__ == "__main__":
    name, device, source, output = sys.argv[1:]
    run(jobs(device)[name], device, Path(source), Path(output))

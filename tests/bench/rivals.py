"""The same jobs for brainsurgery and mergekit, each of which has an environment of its own."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from model import LORA_ALPHA, LORA_RANK, QKV_ROWS, shapes

VERSIONS = {"brainsurgery": "0.2.11", "mergekit": "0.1.5"}
Step = dict[str, object]


def program(environments: Path, package: str, name: str) -> Path:
    """Installs the package the first time."""
    binaries = environments / package / "bin"
    if not (binaries / name).exists():
        subprocess.run([sys.executable, "-m", "venv", binaries.parent], check=True)
        requirement = f"{package}=={VERSIONS[package]}"
        # brainsurgery imports tqdm without asking for it.
        subprocess.run([binaries / "pip", "install", "--quiet", requirement, "tqdm"], check=True)
    # On Python 3.12, one of brainsurgery's type annotations fails unless it is left unevaluated.
    for path in binaries.parent.glob("lib/*/site-packages/brainsurgery/engine/checkpoint_io.py"):
        if "from __future__" not in path.read_text():
            path.write_text("from __future__ import annotations\n" + path.read_text())
    return binaries / name


def tensor_steps(job: str, name: str, shape: tuple[int, ...]) -> Iterator[Step]:
    """brainsurgery's steps for one tensor. Each old one goes at once, which saves it memory."""
    here, spare = f"m::{name}", f"m::spare_{name}"

    def permuted(sizes: Sequence[int], order: list[int]) -> list[Step]:
        return [
            {"permute": {"from": here, "to": spare, "order": order}},
            {"delete": {"target": here}},
            {"move": {"from": spare, "to": here}},
            # It cannot save a permuted tensor until that has been flattened once.
            {"reshape_": {"target": here, "shape": [-1]}},
            {"reshape_": {"target": here, "shape": [sizes[axis] for axis in order]}},
        ]

    if job == "transpose":
        yield {"cast_": {"target": here, "to": "bfloat16"}}
        yield from permuted(shape, [1, 0]) if len(shape) == 2 else []
    elif job == "permute" and len(shape) == 2:
        sizes = [shape[0] // 64, 64, shape[1] // 256, 8, 32]
        yield {"reshape_": {"target": here, "shape": sizes}}
        yield from permuted(sizes, [3, 0, 4, 2, 1])
    elif job == "qkv" and ".qkv_proj" in name:
        parts = [here.replace("qkv_proj", key) for key in QKV_ROWS]
        yield {"split": {"from": here, "to": parts, "sizes": list(QKV_ROWS.values())}}
        yield {"delete": {"target": here}}
    elif job == "qkv" and ".q_proj" in name:
        parts = [here.replace("q_proj", f"{key}_proj") for key in QKV_ROWS]
        yield {"concat": {"from": parts, "to": here.replace("q_proj", "qkv")}}
        for part in parts:
            yield {"delete": {"target": part}}
    elif job == "lora" and "_proj" in name:
        a, b = (f"lora::{name.replace('weight', part)}" for part in "AB")
        yield {"scale_": {"target": b, "by": LORA_ALPHA / LORA_RANK}}
        yield {"matmul": {"from_a": b, "from_b": a, "to": spare}}
        yield {"add_": {"from": spare, "to": here}}
        yield {"delete": {"target": spare}}


def brainsurgery_steps(job: str, others: list[Path]) -> Iterator[Step]:
    if job == "rename":
        yield {"delete": {"target": "m::.*post_attention.*"}}
        yield {"move": {"from": r"m::model\.(.*)", "to": r"m::\1"}}
    elif job == "average":
        for path in others:
            yield {"load": {"path": str(path), "alias": "other"}}
            yield {"add_": {"from": "other::(.*)", "to": r"m::\1"}}
            yield {"prefixes": {"mode": "remove", "alias": "other"}}
        yield {"scale_": {"target": "m::.*", "by": 1 / (1 + len(others))}}
    elif job == "lora":
        yield {"load": {"path": str(others[0]), "alias": "lora"}}
    for name, shape in shapes("full").items():
        yield from tensor_steps(job, name, shape)


def brainsurgery(environments: Path, job: str, inputs: list[Path], output: Path) -> list[object]:
    kind = "torch" if output.suffix == ".pt" else "safetensors"
    save: Step = {"save": {"path": str(output), "alias": "m", "format": kind}}
    steps = [*brainsurgery_steps(job, inputs[1:]), save]
    plan = inputs[0].with_name("brainsurgery.yaml")
    plan.write_text(json.dumps({"inputs": [f"m::{inputs[0]}"], "transforms": steps}))
    options = ["--no-summarize", "--log-level", "error"]
    return [program(environments, "brainsurgery", "brainsurgery"), *options, plan]


def mergekit_average(environments: Path, inputs: list[Path], output: Path) -> list[object]:
    models = [{"model": str(path), "parameters": {"weight": 1}} for path in inputs]
    config = inputs[0].with_name("mergekit.yaml")
    config.write_text(json.dumps({"merge_method": "linear", "models": models}))
    return [program(environments, "mergekit", "mergekit-pytorch"), config, output.parent]

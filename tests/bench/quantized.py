"""Times decoding and encoding, beside a write of the output and the scheme's own library."""

import json
import math
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import gguf
import torch
from measure import measure, prepare_cache, sync, take_turns
from report import Outcome
from safetensors.torch import load_file, save_file

SCRIPT = [
    os.getenv("PEERS_PYTHON", sys.executable),
    Path(__file__).resolve().parent / "quantized_scripts.py",
]


class QuantizedJobs:
    def __init__(self, migrate: Path, inputs: Path, scratch: Path, side: int) -> None:
        self.migrate, self.inputs, self.scratch = migrate, inputs, scratch
        # At full size, 24 matrices of 2048 by 16384, which are 1.6 GB in bfloat16.
        self.names = [f"layers.{i}.proj" for i in range(24)]
        self.rows, self.columns = side // 2, 4 * side

    def gptq_layer(self) -> dict[str, torch.Tensor]:
        words = partial(torch.randint, -(2**31), 2**31, dtype=torch.int32)
        groups = self.columns // 128
        return {
            "qweight": words((self.columns // 8, self.rows)),
            "qzeros": words((groups, self.rows // 8)),
            "scales": torch.rand(groups, self.rows).half(),
            "g_idx": torch.arange(self.columns, dtype=torch.int32) // 128,
        }

    def recipe(self, scheme: str) -> Path:
        path = self.scratch / "quantize.yaml"
        path.write_text(json.dumps({"version": 1, "rules": [{"quantize": scheme}]}))
        return path

    def source(self, scheme: str) -> Path:
        folder = self.inputs / scheme
        if folder.exists():
            return folder
        if scheme not in ("plain", "gptq"):
            measure([self.migrate, self.recipe(scheme), self.source("plain"), "-o", folder])
            return folder
        config: dict[str, object] = {"dtype": "bfloat16"}
        layer = {"weight": torch.randn(self.rows, self.columns).bfloat16()}
        if scheme == "gptq":
            config["quantization_config"] = {"quant_method": "gptq", "bits": 4, "group_size": 128}
            layer = self.gptq_layer()
        folder.mkdir(parents=True)
        tensors = {f"{name}.{k}": v.clone() for name in self.names for k, v in layer.items()}
        save_file(tensors, folder / "model.safetensors")
        sync(folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    def seconds(self, command: list[object], source: Path, output: Path) -> float:
        shutil.rmtree(output.parent, ignore_errors=True)
        output.parent.mkdir()
        sync(self.scratch)
        prepare_cache([source], warm=True)
        return measure(command, output.parent).seconds

    def race(self, scheme: str, against: str, turns: int) -> Outcome:
        encodes = scheme == "q8_0"
        source = self.source("plain" if encodes else scheme) / "model.safetensors"
        name = "model.gguf" if encodes else "model.safetensors"
        ours, theirs = self.scratch / "ours" / name, self.scratch / "theirs" / name
        recipe = self.recipe(scheme) if encodes else "dequantize"
        command: list[object] = [self.migrate, recipe, source, "-o", ours, "--device=cpu"]
        other: list[object] = [*SCRIPT, scheme, source, theirs]
        if against == "write":
            blocks = math.ceil(2 * len(self.names) * self.rows * self.columns / 2**24)
            other = ["dd", "if=/dev/zero", f"of={theirs}", "bs=16M", "oflag=direct"]
            other.append(f"count={blocks}")
        contenders = {
            "ours": partial(self.seconds, command, source, ours),
            "against": partial(self.seconds, other, source, theirs),
        }
        outcome = Outcome(take_turns(contenders, turns, budget_seconds=25))
        if encodes:
            got, wanted = (gguf.GGUFReader(path).tensors for path in (ours, theirs))
            assert all((a.data == b.data).all() for a, b in zip(got, wanted, strict=True))
        elif against == "script":
            torch.testing.assert_close(load_file(ours), load_file(theirs))
        return outcome

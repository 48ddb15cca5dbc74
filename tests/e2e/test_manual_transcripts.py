"""Runs the terminal transcripts that the guides and the reference show, and compares their output.

A YAML block that starts with `# NAME.yaml` is saved under that name. In a transcript, `...` stands
for lines that are left out, or for the rest of a line.
"""

import io
import json
import os
import pickle
import re
import shlex
import shutil
import tarfile
import zipfile
from argparse import Namespace
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest
import torch
from page_runner import assert_shown
from quantized_layers import save_model
from servers import Hub, isolated
from test_transformers_names import MIXTRAL, made
from workbench import ROOT, numbered

SAMPLES = ROOT / "tests/samples"


def small_model():
    return {"fc.weight": numbered(10, 64) / 7, "norm.weight": torch.ones(64)}


def one_file(bench, _):
    bench.save(small_model(), "model.safetensors")


def formats(bench, _):
    saved = {"model": small_model(), "epoch": 12, "args": Namespace(heads=8)}
    bench.save(saved, "last.pt")


def quantized(bench, _):
    layers = [f"model.layers.0.self_attn.{part}_proj" for part in "qkv"]
    save_model(bench, "gptq-4", layers, folder="gptq")
    bench.save({f"blk.{i}.ffn_up.weight": numbered(64, 32) for i in range(3)})
    config = "{general.architecture: llama, llama.block_count: 3}"
    recipe = bench.recipe(f"rules: [quantize: q8_0]\noutput: {{config: {config}}}")
    bench.run(recipe, "old.pt", "-o", "model.gguf")


def readers(bench, _):
    shutil.copytree(SAMPLES / "zero-3", bench / "checkpoints")
    bench.write("base/config.json", "{}")
    tree = {"l1": {"w": np.ones((2, 3), "f4")}, "l2": {"w": np.ones((3, 4), "f4")}}
    scaled = tree | {"l2": tree["l2"] | {"scale": 0.5}}
    for name, value in {"tree": tree, "scaled": scaled, "wrapped": {"params": scaled}}.items():
        (bench / f"{name}.pkl").write_bytes(pickle.dumps(value))


def keras(bench, _):
    bench.tensorflow("""
        import keras
        hidden, norm = keras.layers.Dense(16, name="fc"), keras.layers.LayerNormalization(name="ln")
        keras.Sequential([keras.Input((8,)), hidden, norm]).save("model.keras")
    """)


def archives(bench, _):
    weights = io.BytesIO()
    torch.save(small_model(), weights)
    with zipfile.ZipFile(bench / "agent.zip", "w") as archive:
        for name in ("policy.pth", "policy.optimizer.pth", "pytorch_variables.pth"):
            archive.writestr(name, weights.getvalue())
    members = [
        bench.save(small_model(), "model_weights.ckpt"),
        bench.write("model_config.yaml", "sample_rate: 16000\n"),
    ]
    with tarfile.open(bench / "speech.nemo", "w") as archive:
        for name in members:
            archive.add(bench / name, name)
            (bench / name).unlink()


def pipelines(bench, _):
    unet = {"conv_in.weight": numbered(32, 4, 3, 3), "conv_out.weight": numbered(4, 32, 3, 3)}
    bench.save(unet, "pipeline/unet/diffusion_pytorch_model.safetensors")
    bench.save({"fc.weight": numbered(4, 4)}, "pipeline/safety_checker/model.safetensors")
    index = {
        "_class_name": "StableDiffusionPipeline",
        "unet": ["diffusers", "UNet2DConditionModel"],
        "safety_checker": ["stable_diffusion", "StableDiffusionSafetyChecker"],
    }
    bench.write("pipeline/model_index.json", json.dumps(index))
    bench.write("pipeline/unet/config.json", '{"in_channels": 4}')
    bench.write("pipeline/safety_checker/config.json", "{}")


def remote(bench, stack):
    bench.save(small_model(), "hub/net/model.safetensors")
    bench.write("hub/net/config.json", "{}")
    hub = Hub(bench / "hub")
    hub.commit = lambda _: "5d1c0a7e" * 5
    stack.enter_context(hub.site)
    stack.enter_context(hub.store)
    environment = isolated(bench / "home", hub.site.url, hub.site.url)
    stack.enter_context(mock.patch.dict(os.environ, environment, clear=True))


def transformers(bench, _):
    made(MIXTRAL).save_pretrained(bench / "mixtral")


# What each page takes for granted.
FILES = {
    "recipes": lambda *_: None,
    "library": one_file,
    "command": one_file,
    "formats": formats,
    "quantized": quantized,
    "readers": readers,
    "keras": keras,
    "archives": archives,
    "pipelines": pipelines,
    "remote": remote,
    "transformers": transformers,
}


@pytest.mark.parametrize("page", FILES)
def test_the_transcripts_print_what_the_page_shows(bench, page):
    text = (ROOT / f"docs/{page}.md").read_text()
    for block, name in re.findall(r"```yaml\n(# (\S+\.yaml)\n.*?)```", text, re.DOTALL):
        bench.write(name, block)
    transcripts = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL))
    commands = re.findall(r"^\$ migrate (.*)\n((?:(?!\$ ).*\n)*)", transcripts, re.MULTILINE)
    assert commands
    with ExitStack() as stack:
        FILES[page](bench, stack)
        for command, shown in commands:
            differs = command.startswith("diff ") or "error[" in shown
            status = 2 if "error[bad-input]" in shown else int(differs)
            result = bench.run(*shlex.split(command), status=status)
            # A terminal shows the diff, then the diagnostics, then what was written.
            diff, wrote, rest = result.stdout.partition("\nWrote ")
            assert_shown(shown, diff + "\n" + result.stderr + wrote + rest)

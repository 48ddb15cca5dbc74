"""DeepSpeed, Flax, ONNX and Paddle write the files, and judge what is read from them."""

import json
import os
import subprocess
import sys

import pytest
from example_runner import commands, copy_example
from safetensors.torch import load_file
from workbench import MIGRATE, ROOT, assert_bits


def python(folder, *arguments):
    """In a process of its own, since DeepSpeed forks, and JAX and Paddle have their own threads."""
    environment = os.environ | {
        "DS_ACCELERATOR": "cpu",
        "PYTHONPATH": str(MIGRATE.parent / "python"),
    }
    subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, check=True)


@pytest.mark.parametrize("name", ["zero", "flax"])
def test_the_example(bench, name):
    example = copy_example(bench, name)
    for program, *arguments in commands(example):
        if program == "python":
            python(example.folder, *arguments)
        else:
            assert not example.run(*arguments).stderr


@pytest.mark.parametrize(
    ("ranks", "zero", "others"),
    [
        (3, {"stage": 1}, {}),
        (2, {"stage": 2, "parameter_alignment": True}, {}),
        (2, {"stage": 2, "round_robin_gradients": True}, {}),
        (3, {"stage": 3, "sub_group_size": 20}, {}),
        (2, {"stage": 3}, {"bf16": {"enabled": True}}),
        (2, {"stage": 1}, {"bf16": {"enabled": True}, "data_types": {"grad_accum_dtype": "fp32"}}),
    ],
    ids=str,
)
def test_zero(bench, ranks, zero, others):
    example = copy_example(bench, "zero")
    config = json.dumps({"zero_optimization": zero} | others)
    python(example.folder, "train.py", "run", str(ranks), config)
    example.run("weights-only", "run", "-o", "ours.pt", "--strict")
    ours = example.load("ours.pt")
    # The script cannot read the optimizer that DeepSpeed uses for gradients in float32.
    if "data_types" not in others:
        python(example / "run", "zero_to_fp32.py", ".", "../theirs")
        theirs = example.load("theirs/pytorch_model.bin")
        for name in ours:
            if not name.startswith(("body.1", "offset")):
                assert_bits(ours[name], theirs[name])
    live = load_file(example / "run/step-3.safetensors")
    assert_bits({name: tensor.to(live[name].dtype) for name, tensor in ours.items()}, live)
    if not others:
        example.run("migrate.yaml", "run", "-o", "resumed.pt", "--strict")
        python(example.folder, "resume.py", "resumed.pt", "run/step-6.safetensors")


def test_the_samples_as_the_installed_libraries_write_them(bench):
    python(bench.folder, ROOT / "tests/samples/make.py", ".")
    expectations = sorted(bench.folder.glob("*.expected"))
    assert len(expectations) == 7
    for path in expectations:
        bench.run(bench.recipe("rules: []"), path.stem, "-o", "new.safetensors", "--force")
        assert_bits(bench.load("new.safetensors"), load_file(path))

"""Runs the commands in an example's README, in a scratch copy of the examples."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest
from workbench import ROOT, TF_PYTHON, Workbench

# For the examples that use `migrate verify`: a script that judges their output in plain PyTorch.
JUDGES = {
    "gpt2": ("gpt2.py", "out/gpt2", "out/plain.pt"),
    "resnet18": ("resnet18.py", "out/model.safetensors", "out/ten-classes.safetensors"),
    "batch-norm": ("batch_norm.py", "out/model.safetensors", "out/folded.safetensors"),
}


def copy_example(bench, name):
    """A workbench in the example's folder, beside the others, which it may refer to."""
    shutil.copytree(ROOT / "examples", bench / "examples", ignore=shutil.ignore_patterns("out"))
    return Workbench(bench / "examples" / name)


def command_lines(markdown):
    blocks = re.findall(r"```sh\n(.*?)```", markdown, re.DOTALL)
    return [line for line in "".join(blocks).splitlines() if line]


def commands(example):
    lines = command_lines((example / "README.md").read_text())
    return [shlex.split(line, comments=True) for line in lines]


def run_script(example, script, *arguments):
    """In this process where it can be, since importing transformers takes longer than the rest."""
    if "import tensorflow" in (example / script).read_text():
        subprocess.run([TF_PYTHON, script, *arguments], cwd=example.folder, check=True)
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(example.folder)
        patch.syspath_prepend(example.folder)
        patch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(example / script), run_name="__main__")


def follow_readme(example, download=None):
    """`download(arguments)` stands in for `hf`. No run of `migrate` that writes may warn."""
    for program, *arguments in commands(example):
        if program == "migrate":
            result = example.run(*arguments)
            assert "--dry-run" in arguments or not result.stderr, result.stderr
        else:
            {"python": lambda words: run_script(example, *words), "hf": download}[program](
                arguments
            )
    if example.folder.name in JUDGES:
        script, *files = JUDGES[example.folder.name]
        run_script(example, str(ROOT / "tests/e2e/judges" / script), *files)

"""What end-to-end tests share: a scratch folder in which to run `migrate`, and bitwise checks."""

import json
import os
import subprocess
from inspect import cleandoc
from pathlib import Path

import safetensors.torch
import torch

ROOT = Path(__file__).resolve().parents[2]
MIGRATE = Path(os.getenv("MIGRATE") or ROOT / "build/migrate").resolve()
TF_PYTHON = os.getenv("TF_PYTHON") or ROOT / ".env/tensorflow/bin/python"


def numbered(*shape, dtype=torch.float32):
    """A tensor whose elements all differ, so that a wrong layout shows."""
    count = torch.Size(shape).numel()
    return torch.arange(1, count + 1).to(dtype).view(shape)


def fingerprint(tensor):
    """Equal for tensors of one dtype, shape and bits, NaN payloads and signed zeros included."""
    values = tensor.detach().resolve_conj().resolve_neg()
    packed = values.clone(memory_format=torch.contiguous_format)
    row = packed.as_strided((packed.numel(),), (1,))
    return tensor.dtype, tuple(tensor.shape), row.view(torch.uint8).numpy().tobytes()


def assert_bits(got, want):
    """Takes two tensors, or two maps of them in any order."""
    if isinstance(want, torch.Tensor):
        got, want = {"tensor": got}, {"tensor": want}
    assert set(got) == set(want), f"only on one side: {sorted(set(got) ^ set(want))}"
    for name in want:
        same = fingerprint(got[name]) == fingerprint(want[name])
        assert same, f"{name}: got {got[name]!r}, want {want[name]!r}"


def codes(report, severity="error"):
    """A JSON report's diagnostics of one severity, as {code: [the tensors concerned]}."""
    grouped = {}
    for row in report["diagnostics"]:
        if row["severity"] == severity:
            grouped.setdefault(row["code"], []).append(row["tensor"])
    return grouped


class Workbench:
    """Names are relative to the scratch folder. Methods that make a file return its name."""

    def __init__(self, folder):
        self.folder = folder

    def __truediv__(self, name):
        return self.folder / name

    def _new(self, name):
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        return self / name

    def write(self, name, text):
        """Removes the indentation of a triple-quoted string."""
        self._new(name).write_text(cleandoc(text) + "\n" if text[:1] == "\n" else text)
        return name

    def recipe(self, body, name="migrate.yaml"):
        """The body starts on line 2, under `version: 1`."""
        body = cleandoc(body) if body[:1] == "\n" else body
        return self.write(name, f"version: 1\n{body}\n")

    def describe(self, tensors, name="target.yaml"):
        """A description of tensors, or of shapes, which stand for float32."""
        lines = ["version: 1", "tensors:"]
        for key, value in tensors.items():
            dtype = str(getattr(value, "dtype", torch.float32)).split(".")[1]
            shape = list(getattr(value, "shape", value))
            lines.append(f"  {json.dumps(key)}: {{dtype: {dtype}, shape: {shape}}}")
        return self.write(name, "\n".join(lines) + "\n")

    def save(self, value, name="old.pt", **options):
        if name.endswith(".safetensors"):
            safetensors.torch.save_file(value, self._new(name), **options)
        else:
            torch.save(value, self._new(name), **options)
        return name

    def load(self, name="new.pt", **options):
        """A torch file, a safetensors file or a folder of them."""
        path = self / name
        if not path.is_dir() and path.suffix != ".safetensors":
            return torch.load(path, **options)
        files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
        return {k: v for file in files for k, v in safetensors.torch.load_file(file).items()}

    def contents(self):
        """Every file's bytes, and None for every folder."""
        return {
            path.relative_to(self.folder).as_posix(): path.read_bytes() if path.is_file() else None
            for path in self.folder.rglob("*")
        }

    def run(self, *arguments, status=0, cwd=".", **options):
        """Runs `migrate` and checks its exit code."""
        result = subprocess.run(
            [MIGRATE, *(str(argument) for argument in arguments)],
            cwd=self / cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
            check=False,
            **options,
        )
        assert result.returncode == status, f"{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
        return result

    def json(self, *arguments, status=0, **options):
        """The JSON report of a run."""
        return json.loads(self.run(*arguments, "--report=json", status=status, **options).stdout)

    def migrate(self, body, source, *arguments):
        """Sends a value through a recipe, as torch files."""
        self.run(self.recipe(body), self.save(source), "-o", "new.pt", "--force", *arguments)
        return self.load()

    def fail(self, body, source, *arguments, status=1):
        """The JSON report of a migration that has to fail and leave the folder as it was."""
        files = self.recipe(body), self.save(source)
        before = self.contents()
        report = self.json(*files, "-o", "new.pt", "--force", *arguments, status=status)
        assert self.contents() == before
        return report

    def tensorflow(self, script):
        """Runs a script in TensorFlow's own environment, and returns what it printed."""
        result = subprocess.run(
            [TF_PYTHON, "-"],
            input=cleandoc(script),
            cwd=self.folder,
            env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "2"},
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == 0, result.stderr[-3000:]
        return result.stdout

"""Times Regraft on a GPU beside PyTorch on that GPU, and beside Regraft on the CPU."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import files
import gpu_jobs
import regraft
import torch
from loading import time_loading
from measure import Seconds, sync, take_turns, timed
from report import table
from safetensors.torch import load_file, save_file

TURNS = 3
# For each row, so that a slow machine still ends in time.
BUDGET_SECONDS = 20
COLUMNS = ["Work", "ours", "PyTorch", "ours ÷ PyTorch", "`--device cpu`", "ours ÷ cpu", "turns"]


def print_row(title: str, seconds: Seconds) -> None:
    """At once, so that a run which is stopped leaves its figures."""
    ours = median(seconds["ours"])
    cells = [title, f"{ours:.2f} s"]
    for name in "against", "cpu":
        other = median(seconds[name]) if name in seconds else None
        cells += [f"{other:.2f} s", f"{ours / other:.2f}"] if other else ["", ""]
    print(f"| {' | '.join(cells)} | {len(seconds['ours'])} |", flush=True)


class Race:
    """One job, as whole commands and as calls in a process that has started CUDA."""

    def __init__(self, name: str, migrate: Path, device: str, folder: Path) -> None:
        self.name, self.migrate, self.device, self.folder = name, migrate, device, folder
        self.job = gpu_jobs.jobs(device)[name]
        self.source, self.recipe = folder / "source.safetensors", folder / "migrate.yaml"
        shapes = self.job.shapes
        save_file(
            {key: torch.randn(shapes[key], device=device).cpu() for key in shapes}, self.source
        )
        sync(self.source)
        self.recipe.write_text(json.dumps({"version": 1, "rules": self.job.rules}))

    def our_command(self, device: str, output: Path) -> None:
        command = [self.migrate, self.recipe, self.source, "-o", output, f"--device={device}"]
        result = subprocess.run(
            [*map(str, command), "--report=json"], capture_output=True, text=True
        )
        if result.returncode:
            sys.exit(f"{self.name} failed:\n{result.stdout[-3000:]}{result.stderr[-3000:]}")
        self.check_device(json.loads(result.stdout)["device"], device)

    def our_call(self, device: str, output: Path) -> None:
        report = regraft.migrate(self.recipe, self.source, output, device=device)
        self.check_device(report._data["device"], device)

    def their_command(self, device: str, output: Path) -> None:
        script = [sys.executable, gpu_jobs.__file__, self.name, device]
        subprocess.run([*script, self.source, output], check=True)

    def their_call(self, device: str, output: Path) -> None:
        gpu_jobs.run(self.job, device, self.source, output)

    def check_device(self, reported: str, asked: str) -> None:
        if reported != asked:
            sys.exit(f"{self.name} ran on {reported}, not on {asked}")

    def output(self, contender: str) -> Path:
        return self.folder / f"{contender}.safetensors"

    def sample(self, contender: str, work: Callable[[str, Path], None]) -> float:
        self.output(contender).unlink(missing_ok=True)
        sync(self.folder)
        device = "cpu" if contender == "cpu" else self.device
        return timed(partial(work, device, self.output(contender)))

    def check_outputs(self) -> None:
        expected = load_file(self.output("against"), device=self.device)
        # The order of the sums is free. TF32 would be off by ten times as much.
        tolerance = 3e-5 * max(w.abs().max().item() for w in expected.values())
        for contender in "ours", "cpu":
            actual = load_file(self.output(contender), device=self.device)
            torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)

    def run(self) -> None:
        # The first use of CUDA and of each kernel is no part of a call's time.
        self.sample("against", self.their_call)
        self.sample("ours", self.our_call)
        for form, ours, theirs in [
            ("a call", self.our_call, self.their_call),
            ("the whole command", self.our_command, self.their_command),
        ]:
            works = {"ours": ours, "against": theirs, "cpu": ours}
            contenders = {name: partial(self.sample, name, work) for name, work in works.items()}
            seconds = take_turns(contenders, TURNS, BUDGET_SECONDS)
            self.check_outputs()
            print_row(f"{self.job.title}, {form}", seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--migrate", type=Path, required=True)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    device, size = ("cuda:0", "medium") if on_gpu else ("cpu", "tenth")
    card = torch.cuda.get_device_name(device) if on_gpu else "A rehearsal on the CPU"
    print(f"{card}, {torch.get_num_threads()} cores, PyTorch {torch.__version__}\n")
    print(table(COLUMNS, []), flush=True)
    torch.manual_seed(0)
    for name in gpu_jobs.jobs(device):
        with tempfile.TemporaryDirectory() as folder:
            Race(name, options.migrate, device, Path(folder)).run()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        files.make(size, path)
        sync(path)
        title = f"`load_into` of {path.stat().st_size / 1e9:.1f} GB"
        print_row(title, time_loading(path, TURNS, device=device))


if __name__ == "__main__":
    main()

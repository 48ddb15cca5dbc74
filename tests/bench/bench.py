"""Times Regraft beside a plain copy, a Python script, brainsurgery and mergekit."""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import merging
import report
import rivals
from measure import Sample, measure, prepare_cache, sync

HERE = Path(__file__).resolve().parent
MODEL = "model-0.safetensors"
IMPORT_TORCH: list[object] = [sys.executable, "-c", "import torch"]


@dataclass
class Job:
    title: str
    name: str  # Of its recipe and its script.
    inputs: list[str]
    tolerance: float = 0  # Where contenders round at different steps.
    output_share: float = 1  # Of the first input's bytes.


JOBS = {
    "rename-torch": Job("Rename and drop, torch", "rename", ["model-0.pt"]),
    "rename": Job("Rename and drop, safetensors", "rename", [MODEL]),
    "transpose": Job("Transpose and cast", "transpose", [MODEL], output_share=0.5),
    "qkv": Job("Split and fuse q, k, v", "qkv", [MODEL]),
    "permute": Job("5-D permute", "permute", [MODEL]),
    "lora": Job("Merge a LoRA", "lora", [MODEL, "lora.safetensors"], 1e-6),
    "average": Job("Average of 4", "average", [f"model-{i}.safetensors" for i in range(4)], 1e-6),
}


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.folder: Path = options.folder
        self.out = self.folder / "out"

    def input(self, name: str, size: str = "full") -> Path:
        path = self.folder / size / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            measure([sys.executable, HERE / "files.py", "make", size, path])
            sync(path)
        return path

    def regraft(self, job: Job, inputs: list[Path]) -> list[object]:
        sources = [inputs[0], f"--input=lora={inputs[1]}"] if job.name == "lora" else inputs
        recipe = HERE / "recipes" / f"{job.name}.yaml"
        return [self.options.migrate, recipe, *sources, "-o", self.out / inputs[0].name]

    def contenders(self, job: Job, inputs: list[Path], warm: bool) -> dict[str, list[object]]:
        output = self.out / inputs[0].name
        direct = ["oflag=direct"] if warm else ["iflag=direct", "oflag=direct"]
        direct.append(f"count={math.ceil(inputs[0].stat().st_size * job.output_share / 2**24)}")
        commands: dict[str, list[object]] = {
            "script": [sys.executable, HERE / "scripts.py", job.name, output, *inputs],
            "regraft": self.regraft(job, inputs),
            "dd": ["dd", f"if={inputs[0]}", f"of={output}", "bs=16M", *direct],
        }
        if job.name == "rename":
            commands["cp"] = ["cp", inputs[0], output]
        if warm and (environments := self.options.rivals):
            commands["brainsurgery"] = rivals.brainsurgery(environments, job.name, inputs, output)
            if job.name == "average":
                commands["mergekit"] = rivals.mergekit_average(environments, inputs, output)
        return commands

    def sample(self, command: list[object], inputs: list[Path], warm: bool) -> Sample:
        shutil.rmtree(self.out, ignore_errors=True)
        self.out.mkdir()
        sync(self.folder)
        prepare_cache(inputs, warm)
        return measure(command, self.out)

    def check(self, job: Job, contender: str) -> None:
        """The script runs first, and its output is the reference."""
        reference = self.folder / "reference"
        if contender == "script":
            shutil.rmtree(reference, ignore_errors=True)
            self.out.rename(reference)
        elif contender not in ("cp", "dd"):
            tolerance = job.tolerance
            measure([sys.executable, HERE / "files.py", "compare", tolerance, reference, self.out])

    def run_job(self, job: Job) -> report.Samples:
        inputs = [self.input(name) for name in job.inputs]
        samples: report.Samples = {}
        for warm in [True, False]:
            for turn in range(self.options.runs):
                for contender, command in self.contenders(job, inputs, warm).items():
                    if turn >= self.options.side_runs and (
                        not warm or contender in rivals.VERSIONS
                    ):
                        continue
                    sample = self.sample(command, inputs, warm)
                    key = contender if warm else f"{contender}, cold"
                    samples.setdefault(key, []).append(asdict(sample))
                    print(f"{job.title}: {key} {sample.seconds:.2f} s", file=sys.stderr)
                    if warm and turn == 0:
                        self.check(job, contender)
            shutil.rmtree(self.folder / "reference", ignore_errors=True)
        small = [self.input(name, "tenth") for name in job.inputs]
        samples["regraft, tenth"] = [
            asdict(self.sample(self.regraft(job, small), small, True))
            for _ in range(self.options.runs)
        ]
        shutil.rmtree(self.out)
        return samples

    def run_goal(self, job: str) -> report.Outcome:
        """In a process of its own, since a child's peak memory counts its parent's."""
        options = self.options
        command = [sys.executable, str(HERE / "executor.py"), job, f"--folder={self.folder}"]
        command += [f"--migrate={options.migrate}", f"--turns={2 * options.runs + 1}"]
        command += ["--small"] if options.small else []
        environment = os.environ | {"PYTHONPATH": str(options.migrate.parent / "python")}
        printed = subprocess.check_output(command, env=environment)
        outcome = report.Outcome(**json.loads(printed))
        print(report.goal_table({job: outcome}).splitlines()[-1], file=sys.stderr)
        return outcome

    def run_dry(self) -> report.Samples:
        actions = ["rename: .renamed{}.", "transpose: true", "cast: bfloat16"]
        rules = [rf"  - {{match: '\.part{i}\.', {actions[i % 3].format(i)}}}" for i in range(30)]
        commands: dict[str, list[object]] = {"import torch": IMPORT_TORCH}
        recipe = self.folder / "dry.yaml"
        for count in [300, 10_000, 100_000]:
            source = self.input(f"names-{count}.safetensors")
            commands[str(count)] = [self.options.migrate, recipe, source, "--dry-run"]
        recipe.write_text("\n".join(["version: 1", "rules:", *rules]))
        samples: report.Samples = {name: [] for name in commands}
        for _ in range(2 * self.options.runs + 1):
            for name, command in commands.items():
                samples[name].append(asdict(measure(command)))
        return samples

    def run_status(self) -> report.Samples:
        migrate, count = self.options.migrate, report.CHECKPOINTS
        history = self.folder / "full" / "history"
        if not history.exists():
            measure(
                [sys.executable, HERE / "history.py", migrate.parent / "python", history, count]
            )
        commands = {
            kind: [migrate, "status", history / kind, "--chain", history / "migrations"]
            for kind in report.STATUS_ROWS
        }
        # It exits 1 for errors too, so a first run checks what it finds. That also warms the cache.
        for command in commands.values():
            found = subprocess.run(command, capture_output=True, text=True, check=False)
            if not found.stdout.endswith(f"{count // 10} up to date, {count * 9 // 10} behind.\n"):
                sys.exit(
                    f"status misplaces checkpoints:\n{found.stdout[-500:]}{found.stderr[-3000:]}"
                )
        samples: report.Samples = {name: [] for name in ["import torch", *commands]}
        for _ in range(2 * self.options.runs + 1):
            samples["import torch"].append(asdict(measure(IMPORT_TORCH)))
            for kind, command in commands.items():
                samples[kind].append(asdict(measure(command, exit_code=1)))
        return samples


def main() -> None:
    names = [*JOBS, *report.GOALS, *merging.JOBS, "dry", "status"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--migrate", type=Path, required=True)
    parser.add_argument("--folder", type=Path, required=True, help="on the disk to test; 32 GB")
    parser.add_argument("--rivals", type=Path, help="a folder for the other tools' environments")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--side-runs", type=int, default=1, help="cold, and of the other tools")
    parser.add_argument(
        "--jobs",
        nargs="+",
        choices=[*names, "executor"],
        default=names,
        help=f"`executor` stands for {', '.join(report.GOALS)} and dry",
    )
    parser.add_argument(
        "--small", action="store_true", help="try the executor's and merging jobs small"
    )
    parser.add_argument("--keep", action="store_true", help="keep the inputs for the next run")
    options = parser.parse_args()
    if "executor" in options.jobs:
        options.jobs += [*report.GOALS, "dry"]
    # The tests set this, and it would hold PyTorch to one core.
    os.environ.pop("OMP_NUM_THREADS", None)
    bench = Bench(options)
    dry = bench.run_dry() if "dry" in options.jobs else {}
    status = bench.run_status() if "status" in options.jobs else {}
    goals = {job: bench.run_goal(job) for job in report.GOALS if job in options.jobs}
    merges = [merging.run_job(options, job) for job in merging.JOBS if job in options.jobs]
    for name in [] if options.keep else ["a", "b", "base"]:
        shutil.rmtree(options.folder / "full" / name, ignore_errors=True)
    results: report.Results = {}
    record = {"jobs": results, "goals": goals, "merges": merges, "dry": dry, "status": status}
    (options.folder / "results.json").write_text(json.dumps(record, default=asdict))
    for job in [JOBS[name] for name in options.jobs if name in JOBS]:
        results[job.title] = bench.run_job(job)
        (options.folder / "results.json").write_text(json.dumps(record, default=asdict))
    if not options.keep:
        for size in ["full", "medium", "tenth"]:
            shutil.rmtree(options.folder / size, ignore_errors=True)
    (options.folder / "performance.svg").write_text(report.plot(results))
    print(report.tables(results, goals, dry, status))
    if merges:
        print("\n" + report.table(merging.HEADER, merges))


if __name__ == "__main__":
    main()

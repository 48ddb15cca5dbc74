"""Times `merge` and `extract-lora` on folders of transformers, beside mergekit."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import report
import rivals
from measure import measure, prepare_cache, sync
from model import LORA_RANK

FILES = [sys.executable, str(Path(__file__).resolve().parent / "merging_files.py")]
# A title, and the models that are read.
JOBS = {
    "slerp": ("SLERP of 2", ["a", "b"]),
    "ties": ("TIES of 2 and their base, density 0.2", ["a", "b", "base"]),
    "extract-lora": (f"`extract-lora`, rank {LORA_RANK}", ["a", "base"]),
}
HEADER = ["Merging", "Seconds", "mergekit", "speed ÷ mergekit", "Peak MiB", "mergekit", "Results"]


def model(options: argparse.Namespace, name: str) -> Path:
    size = "tenth" if options.small else "full"
    folder: Path = options.folder.resolve() / size / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        measure([*FILES, "make", size, folder])
        sync(folder / "model.safetensors")
    return folder


def regraft(migrate: Path, job: str, models: list[Path], output: Path) -> list[object]:
    base = f"--input=base={models[-1]}"
    arguments: dict[str, list[object]] = {
        "slerp": ["merge", *models, "--set=method=slerp"],
        "ties": ["merge", *models[:2], base, "--set=method=ties", "--set=density=0.2"],
        "extract-lora": [job, models[0], base, f"--set=rank={LORA_RANK}"],
    }
    return [migrate, *arguments[job], "-o", output, "--strict"]


def mergekit(environments: Path, job: str, models: list[Path], output: Path) -> list[object]:
    if job == "extract-lora":
        options = [f"--model={models[0]}", f"--base-model={models[1]}", f"--max-rank={LORA_RANK}"]
        extract = rivals.program(environments, "mergekit", "mergekit-extract-lora")
        return [extract, *options, f"--out-path={output}"]
    config = {
        "merge_method": job,
        "models": [{"model": str(path)} for path in models[:2]],
        "base_model": str(models[0] if job == "slerp" else models[2]),
        "parameters": {"t": 0.5} if job == "slerp" else {"weight": 1, "density": 0.2},
    }
    path = models[0].with_name("mergekit.yaml")
    path.write_text(json.dumps(config))
    merge = rivals.program(environments, "mergekit", "mergekit-yaml")
    return [merge, path, output, "--no-copy-tokenizer", "--no-write-model-card"]


def run_job(options: argparse.Namespace, job: str) -> list[str]:
    """Its row of the table."""
    os.environ.setdefault("REGRAFT_PYTHON", sys.executable)
    title, names = JOBS[job]
    models = [model(options, name) for name in names]
    out = options.folder / "out"
    commands = {"regraft": regraft(options.migrate, job, models, out / "regraft")}
    if options.rivals:
        commands["mergekit"] = mergekit(options.rivals, job, models, out / "mergekit")
    samples: report.Samples = {name: [] for name in commands}
    for turn in range(options.runs):
        for name in commands if turn < options.side_runs else ["regraft"]:
            shutil.rmtree(out / name, ignore_errors=True)
            sync(options.folder)
            prepare_cache([path / "model.safetensors" for path in models], warm=True)
            sample = measure(commands[name], out / name)
            samples[name].append(asdict(sample))
            print(f"{title}: {name} {sample.seconds:.2f} s", file=sys.stderr)

    ours, peak = (report.must(samples, "regraft", field) for field in ["seconds", "peak_mib"])
    row = [title, f"{ours:.1f}", "", "", f"{peak:.0f}", "", ""]
    if samples.get("mergekit"):
        theirs, peak = (report.must(samples, "mergekit", each) for each in ["seconds", "peak_mib"])
        judge = [*FILES, job, out / "regraft", out / "mergekit", *models]
        row[2:4] = f"{theirs:.1f}", f"{theirs / ours:.1f}"
        row[5:] = f"{peak:.0f}", subprocess.check_output(judge, text=True).strip()
    shutil.rmtree(out)
    return row

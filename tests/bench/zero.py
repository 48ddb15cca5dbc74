"""Times the consolidation of a ZeRO checkpoint. As a script, it saves one with DeepSpeed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from measure import measure, prepare_cache, take_turns
from report import Outcome
from safetensors.torch import load_file

PYTHON = os.getenv("PEERS_PYTHON", sys.executable)
LAYERS, RANKS = 12, 4


def peak_mib(command: list[object]) -> float:
    """From a small process, since a child's peak memory counts its parent's."""
    code = "import measure, sys; print(measure.measure(sys.argv[1:]).peak_mib)"
    words = [sys.executable, "-c", code, *map(str, command)]
    return float(subprocess.check_output(words, cwd=Path(__file__).parent))


def consolidate(migrate: Path, folder: Path, turns: int, width: int) -> Outcome:
    migrate, folder = migrate.absolute(), folder.absolute()
    run, ours, theirs = folder / "run", folder / "ours.safetensors", folder / "theirs"
    os.environ["DS_ACCELERATOR"] = "cpu"
    subprocess.run([PYTHON, __file__, run, str(width)], check=True, capture_output=True)

    def timed(name: str, command: list[object], output: Path) -> float:
        ours.unlink(missing_ok=True) if name == "ours" else shutil.rmtree(
            theirs, ignore_errors=True
        )
        prepare_cache(list(run.glob("*/*.pt")), warm=True)
        return measure(command, output).seconds

    script: list[object] = [PYTHON, run / "zero_to_fp32.py", run, theirs, "--safe_serialization"]
    command: list[object] = [migrate, "weights-only", run, "-o", ours, "--force"]
    contenders = {
        "ours": lambda: timed("ours", command, ours),
        "against": lambda: timed("against", script, theirs),
    }
    seconds = take_turns(contenders, turns, budget_seconds=60)
    wanted = load_file(theirs / "model.safetensors")
    torch.testing.assert_close(load_file(ours), wanted, rtol=0, atol=0)
    return Outcome(
        seconds, f"in {peak_mib(command):.0f} MiB, where it takes {peak_mib(script):.0f}"
    )


def save(folder: str, width: int) -> None:
    sys.path.append(str(Path(__file__).resolve().parents[2] / "examples/zero"))
    from ranks import on_ranks  # isort: skip
    import deepspeed

    def train() -> None:
        model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(LAYERS)))
        zero = {"stage": 3, "reduce_bucket_size": width * width}
        config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": zero}
        optimizer = torch.optim.AdamW(model.parameters())
        engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
        engine.backward(engine(torch.ones(1, width)).sum())
        engine.step()
        engine.save_checkpoint(folder)

    on_ranks(RANKS, train)


if __name__ == "__main__":
    save(sys.argv[1], int(sys.argv[2]))

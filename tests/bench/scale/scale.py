"""Measures the figures of docs/scale.md: `python tests/bench/scale/scale.py [MIGRATE]`."""

import filecmp
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
RECIPE = HERE / "stack.yaml"


def plan_a_trillion(migrate: Path) -> None:
    command: list[Path | str] = [migrate, RECIPE, HERE / "trillion.yaml", "--dry-run"]
    runs = []
    for _ in range(3):
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        runs.append((time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss))
    subprocess.run(command, check=True)
    wall, cpu, peak_kib = sorted(runs)[1]
    print(f"\nPlanned in {wall:.2f} s ({cpu:.2f} s of CPU) and {peak_kib >> 10} MiB: median of 3\n")


def make_source(path: Path) -> None:
    """Eight layers of 16 experts, with 1 MiB of random bits in each matrix."""
    shapes = {"w1": [512, 1024], "w2": [1024, 512], "w3": [512, 1024]}
    header: dict[str, object] = {}
    for layer, expert, name in itertools.product(range(8), range(16), shapes):
        start = len(header) << 20
        header[f"layers.{layer}.experts.{expert}.{name}.weight"] = {
            "dtype": "BF16",
            "shape": shapes[name],
            "data_offsets": [start, start + (1 << 20)],
        }
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(os.urandom(1 << 20) for _ in header)


def traffic_mb(process: subprocess.Popen[bytes]) -> tuple[float, float]:
    """What a process read and wrote, by the kernel's count of its system calls."""
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    lines = Path(f"/proc/{process.pid}/io").read_text().splitlines()
    counts = dict(line.split(": ") for line in lines)
    if process.wait() != 0:
        sys.exit("a rank failed")
    return int(counts["rchar"]) / 1e6, int(counts["wchar"]) / 1e6


def run_ranks(command: list[str], size: int, folder: Path) -> list[tuple[float, float]]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        store = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    processes = [
        subprocess.Popen(
            [*command, "--distributed"],
            cwd=folder,
            env=os.environ | store | {"RANK": str(rank), "WORLD_SIZE": str(size)},
        )
        for rank in range(size)
    ]
    return [traffic_mb(process) for process in processes]


def share_out(migrate: Path, folder: Path) -> None:
    command = [str(migrate), str(RECIPE), "in.safetensors", "--set=shard=20MB", "--quiet", "-o"]
    subprocess.run([*command, "one"], cwd=folder, check=True)
    names = sorted(os.listdir(folder / "one"))
    print(f"{len(names) - 1} shards\n")
    print("| Ranks | MB read, by rank | MB written, by rank | Same bytes as one process |")
    print("|---|---|---|---|")
    for size in (1, 2, 4, 5):
        output = folder / f"by{size}"
        reads, writes = zip(*run_ranks([*command, str(output)], size, folder), strict=True)
        same, _, _ = filecmp.cmpfiles(folder / "one", output, names, shallow=False)
        cells = [", ".join(f"{each:.1f}" for each in column) for column in (reads, writes)]
        verdict = "yes" if same == sorted(os.listdir(output)) == names else "NO"
        print(f"| {size} | {cells[0]} | {cells[1]} | {verdict} |")


def main() -> None:
    migrate = Path(sys.argv[1] if sys.argv[1:] else HERE / "../../build/migrate").resolve()
    plan_a_trillion(migrate)
    with tempfile.TemporaryDirectory(dir=migrate.parent) as scratch:
        make_source(Path(scratch) / "in.safetensors")
        share_out(migrate, Path(scratch))


if __name__ == "__main__":
    main()

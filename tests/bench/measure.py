"""Times one command or call, and lets contenders take turns."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Seconds = dict[str, list[float]]


@dataclass
class Sample:
    seconds: float  # Until the output is on the disk.
    unsynced_seconds: float  # Until the command ended.
    peak_mib: float


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def prepare_cache(paths: list[Path], warm: bool) -> None:
    for path in paths:
        with path.open("rb") as file, open(os.devnull, "wb") as nowhere:
            if warm:
                while os.sendfile(nowhere.fileno(), file.fileno(), None, 1 << 30):
                    pass
            else:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(command: Sequence[object], output: Path | None = None, exit_code: int = 0) -> Sample:
    """Runs the command, then syncs everything in the folder `output`."""
    arguments = [str(part) for part in command]
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        ended = time.perf_counter()
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != exit_code:
            log.seek(0)
            sys.exit(f"{' '.join(arguments)} failed ({process.returncode}):\n{log.read()[-3000:]}")
    for path in [*output.rglob("*"), output] if output else []:
        sync(path)
    return Sample(time.perf_counter() - start, ended - start, usage.ru_maxrss / 1024)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def take_turns(
    contenders: Mapping[str, Callable[[], float]], turns: int, budget_seconds: float = math.inf
) -> Seconds:
    """Each contender returns its own time. No further turn starts once the budget is spent."""
    seconds: Seconds = {name: [] for name in contenders}
    start = time.perf_counter()
    for _ in range(turns):
        for name, contender in contenders.items():
            # OpenMP's threads spin for up to 0.2 s after their work, on the next one's cores.
            time.sleep(0.25)
            seconds[name].append(contender())
        if time.perf_counter() - start > budget_seconds:
            break
    return seconds

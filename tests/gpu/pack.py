"""Completes the GPU kit in a folder that holds its wheels, and checks it: pack.py FOLDER."""

import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
CONTENTS = {
    "e2e": ["conftest", "test_gpu", "workbench"],
    "bench": ["files", "gpu", "gpu_jobs", "loading", "measure", "model", "report"],
}
MOST_BYTES = 40_000_000
# What Debian 12 has, whose glibc is the oldest that the kit serves.
NEWEST = {"GLIBC": [2, 36], "GLIBCXX": [3, 4, 30], "CXXABI": [1, 3, 13]}
RUNTIME = r"ld-linux|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|torch_cpu)\.so"


def unmet_needs(binary: Path, carried: set[str]) -> Iterator[str]:
    """What it asks of a machine beyond LibTorch and the C and C++ runtimes of Debian 12."""
    headers = subprocess.check_output(["objdump", "--private-headers", binary], text=True)
    for name in re.findall(r"NEEDED +(\S+)", headers):
        if name not in carried and not re.match(RUNTIME, name):
            yield name
    for folders in re.findall(r"R(?:UN)?PATH +(\S+)", headers):
        yield from (folder for folder in folders.split(":") if folder.startswith("/"))
    for library, version in re.findall(rf"\b({'|'.join(NEWEST)})_([\d.]+)", headers):
        if list(map(int, version.split("."))) > NEWEST[library]:
            yield f"{library}_{version}"


def wheel_faults(wheel: Path) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
        paths = [Path(archive.extract(name, folder)) for name in archive.namelist()]
        carried = {path.name for path in paths}
        for path in paths:
            if path.is_file() and path.read_bytes().startswith(b"\x7fELF"):
                yield from (f"{path.name} needs {need}" for need in unmet_needs(path, carried))


def main() -> None:
    kit = Path(sys.argv[1])
    for name in "run.py", "pytest.ini":
        shutil.copy(HERE / name, kit)
    for folder, modules in CONTENTS.items():
        (kit / "tests" / folder).mkdir(parents=True, exist_ok=True)
        for module in modules:
            shutil.copy(HERE.parent / folder / f"{module}.py", kit / "tests" / folder)
    [wheel] = kit.glob("regraft-*-cp312-*.whl")
    if faults := list(wheel_faults(wheel)):
        sys.exit("\n".join(["The wheel is tied to this machine. Build it on Debian 12.", *faults]))
    size_bytes = sum(path.stat().st_size for path in kit.rglob("*") if path.is_file())
    if size_bytes >= MOST_BYTES:
        sys.exit(f"{kit} holds {size_bytes / 1e6:.1f} MB, and must be under {MOST_BYTES / 1e6:.0f}")
    print(f"{kit} holds {size_bytes / 1e6:.1f} MB. Copy it, and run `python3 run.py` in it.")


if __name__ == "__main__":
    main()

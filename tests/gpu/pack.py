"""Completes the GPU kit in a folder that holds its wheels: pack.py FOLDER."""

import shutil
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
CONTENTS = {
    "e2e": ["conftest", "test_gpu", "workbench"],
    "bench": ["files", "gpu", "gpu_jobs", "loading", "measure", "model", "report"],
}
MOST_BYTES = 40_000_000


def main() -> None:
    kit = Path(sys.argv[1])
    for name in "run.py", "pytest.ini":
        shutil.copy(HERE / name, kit)
    for folder, modules in CONTENTS.items():
        (kit / "tests" / folder).mkdir(parents=True, exist_ok=True)
        for module in modules:
            shutil.copy(HERE.parent / folder / f"{module}.py", kit / "tests" / folder)
    size_bytes = sum(path.stat().st_size for path in kit.rglob("*") if path.is_file())
    if size_bytes >= MOST_BYTES:
        sys.exit(f"{kit} holds {size_bytes / 1e6:.1f} MB, and must be under {MOST_BYTES / 1e6:.0f}")
    print(f"{kit} holds {size_bytes / 1e6:.1f} MB. Copy it, and run `python3 run.py` in it.")


if __name__ == "__main__":
    main()

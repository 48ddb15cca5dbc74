"""Makes a manylinux wheel of one that toolchain.cmake built: repair.py WHEEL FOLDER.

auditwheel brings the libraries in and confirms the tag. Their licences are added here.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

TOOLS = Path(__file__).resolve().parents[2] / ".env/manylinux"
PREFIXES = TOOLS, TOOLS.with_name("manylinux-boost")
PLATFORM = "manylinux_2_28_x86_64"
MOST_BYTES = 15_000_000
# Compiled into Regraft's own binaries, so that no file in the wheel stands for them. GCC gives
# the C++ runtime.
COMPILED_IN = {
    "boost-cpp",
    "fmt",
    "libarchive",
    "gcc_impl_linux-64",
    "nlohmann_json",
    "pybind11",
    "yaml-cpp-static",
}

Package = dict[str, Any]


def run(module: str, *arguments: object) -> None:
    environment = os.environ | {
        "PATH": f"{TOOLS}/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": ":".join(f"{prefix}/lib" for prefix in PREFIXES),
    }
    command = [sys.executable, "-m", module, *map(str, arguments)]
    subprocess.run(command, env=environment, check=True)


def installed_packages() -> list[Package]:
    return [
        json.loads(record.read_text()) | {"prefix": prefix}
        for prefix in PREFIXES
        for record in prefix.glob("conda-meta/*.json")
    ]


def package_of(library: Path, packages: list[Package]) -> Package:
    original = "lib/" + re.sub(r"-[0-9a-f]{8}", "", library.name)  # auditwheel adds a hash.
    for package in packages:
        if original in package["files"]:
            return package
    sys.exit(f"{library.name} is from no package in {TOOLS}, so its licence is unknown.")


def copy_licences(package: Package, folder: Path) -> None:
    files = [*Path(package["link"]["source"], "info/licenses").rglob("*")]
    files += [package["prefix"] / name for name in package["files"] if "share/licenses/" in name]
    if not files:
        sys.exit(f"Found no licence of {package['name']}. Delete {TOOLS}*, and run `make wheel`.")
    folder.mkdir(parents=True)
    for file in filter(Path.is_file, files):
        shutil.copy(file, folder)


def add_licences(tree: Path) -> None:
    packages = installed_packages()
    used = [package_of(library, packages) for library in tree.glob("regraft.libs/*")]
    used += [package for package in packages if package["name"] in COMPILED_IN]
    [folder] = tree.glob("*.dist-info/licenses")
    lines = [
        "Regraft holds these packages of conda-forge, which publishes their sources' addresses"
    ]
    lines += ["and its patches. Their licences are in the folders beside this file.", ""]
    for name, package in sorted({package["name"]: package for package in used}.items()):
        copy_licences(package, folder / name)
        lines.append(f"{name} {package['version']} {package['build']}: {package['license']}")
    (folder / "THIRD_PARTY").write_text("\n".join(lines) + "\n")


def main() -> None:
    wheel, destination = map(Path, sys.argv[1:])
    with TemporaryDirectory() as name:
        folder = Path(name)
        options = f"--plat={PLATFORM}", "--only-plat", "--strip", "--exclude=libtorch_cpu.so"
        run("auditwheel", "repair", *options, "--wheel-dir", folder, wheel)
        [repaired] = folder.glob("*.whl")
        run("wheel", "unpack", "--dest", folder / "unpacked", repaired)
        [tree] = folder.glob("unpacked/*")
        add_licences(tree)
        run("wheel", "pack", "--dest-dir", folder, tree)
        if (size_bytes := repaired.stat().st_size) >= MOST_BYTES:
            sys.exit(f"The wheel has {size_bytes:,} bytes, and must stay under {MOST_BYTES:,}.")
        destination.mkdir(parents=True, exist_ok=True)
        print(shutil.copy(repaired, destination))


if __name__ == "__main__":
    main()

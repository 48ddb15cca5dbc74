"""Fresh environments, and copies of the checkout to install from."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The system's own: one from conda would bring its libraries along.
PYTHON = os.getenv("INSTALL_PYTHON", "/usr/bin/python3")
TORCH_VERSIONS = "2.10", "2.13"
HIDDEN = "PYTHONPATH", "LD_LIBRARY_PATH", "REGRAFT_LIBTORCH", "CONDA_PREFIX", "CMAKE_PREFIX_PATH"
# Libraries that any installation may take from the system, and those that manylinux promises.
RUNTIMES = r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so"
PROMISED = rf"{RUNTIMES}|lib(resolv|z)\.so"


def run(*command, status=0, path="/usr/bin:/bin", variables=None, **options):
    """Runs a command that can see nothing of the environment that the tests run in."""
    environment = {name: value for name, value in os.environ.items() if name not in HIDDEN}
    result = subprocess.run(
        [str(word) for word in command],
        env=environment | {"PATH": path} | (variables or {}),
        capture_output=True,
        text=True,
        check=False,
        **options,
    )
    assert result.returncode == status, f"{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
    return result


def make_venv(folder, torch=None):
    """PyTorch is downloaded once, and linked into each environment."""
    run(PYTHON, "-m", "venv", folder)
    if torch is None:
        return folder
    packages = ROOT / ".env" / f"torch-{torch}"
    if not packages.exists():
        run(folder / "bin/pip", "install", "--target", packages, f"torch=={torch}.*", "numpy")
    [site] = folder.glob("lib/python3*/site-packages")
    for package in packages.iterdir():
        if not (site / package.name).exists():
            (site / package.name).symlink_to(package)
    return folder


@contextmanager
def checkout(folder):
    """A repository of the working tree's files, committed or not."""
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in names.stdout.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Copy", cwd=folder)
    yield folder
    shutil.rmtree(folder)

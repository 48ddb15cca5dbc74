"""Runs the GPU tests and the GPU benchmark of this kit, in under 8 minutes and with no network.

Start it with a Python 3.12 that has a CUDA torch, safetensors and pytest. It installs the kit's
wheel in a temporary folder, which needs 3 GB. TMPDIR chooses that folder's disk.
"""

import argparse
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

KIT = Path(__file__).resolve().parent
TESTS_SECONDS, ALL_SECONDS = 240, 460


def install(prefix: Path) -> dict[str, str]:
    """Returns the variables that select what was installed."""
    # safetensors needs NumPy to save, and torch does not bring it.
    projects = ["regraft"] if importlib.util.find_spec("numpy") else ["regraft", "numpy"]
    wheels = [wheel for project in projects for wheel in KIT.glob(f"{project}-*.whl")]
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install", "--quiet"]
    pip += ["--no-index", "--no-deps", "--no-compile", "--no-warn-script-location"]
    pip += ["--ignore-installed", "--prefix", str(prefix)]
    subprocess.run([*pip, *wheels], env=os.environ | {"PIP_ROOT_USER_ACTION": "ignore"}, check=True)
    [command] = prefix.glob("**/bin/migrate")
    # The command finds conda's C++ runtime, which conda's LibTorch needs, by the Python beside it.
    command.with_name("python3").symlink_to(sys.executable)
    [package] = prefix.glob("**/*-packages/regraft")
    return {
        "MIGRATE": str(command),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(package.parent), os.getenv("PYTHONPATH")])),
        "REGRAFT_LIBTORCH": str(Path(torch.__file__).with_name("lib")),
    }


def run(arguments: list[str], environment: dict[str, str], seconds: float) -> str:
    """Runs Python in a process group of its own, so that stopping it stops its children."""
    command = [sys.executable, "-u", "-B", *arguments]
    with subprocess.Popen(command, cwd=KIT, env=environment, start_new_session=True) as process:
        try:
            return "FAILED" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            return "RAN OUT OF TIME"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def main() -> None:
    start = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses")
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU. To rehearse, pass --device cpu.")
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | install(Path(folder, "prefix"))
        environment |= {"REGRAFT_TEST_DEVICE": device, "TMPDIR": folder}
        environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        environment.pop("OMP_NUM_THREADS", None)
        if device == "cpu":
            environment["CUDA_VISIBLE_DEVICES"] = ""
        tests = run(["-m", "pytest", "tests/e2e/test_gpu.py"], environment, TESTS_SECONDS)
        bench = ["tests/bench/gpu.py", f"--migrate={environment['MIGRATE']}", f"--device={device}"]
        benchmark = run(bench, environment, start + ALL_SECONDS - time.monotonic())
    seconds = time.monotonic() - start
    print(f"\nOn {device}, in {seconds:.0f} s: the tests {tests}, and the benchmark {benchmark}.")
    sys.exit(0 if tests == benchmark == "passed" else 1)


if __name__ == "__main__":
    main()

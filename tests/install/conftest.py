import os
import shutil
import sys

import pytest
from installing import ROOT, checkout, make_venv, run


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    builder = make_venv(folder / "venv")
    settings = f"WHEEL_PYTHON={builder}/bin/python", f"WHEEL_FOLDER={folder}"
    run("make", "wheel", *settings, cwd=ROOT, path=os.environ["PATH"])
    shutil.rmtree(builder)
    [path] = folder.glob("*.whl")
    return path


@pytest.fixture(scope="session")
def without_torch(wheel, tmp_path_factory):
    venv = make_venv(tmp_path_factory.mktemp("bare") / "venv")
    run(venv / "bin/pip", "install", "--no-index", wheel)
    return venv


@pytest.fixture(scope="session")
def tree(tmp_path_factory):
    """Built with the libraries of the tests' own environment, be they conda's or the system's."""
    folder = tmp_path_factory.mktemp("tree")
    options = "-DCMAKE_UNITY_BUILD=ON", "-DREGRAFT_TESTS=OFF", "-DREGRAFT_PYTHON_PACKAGE=OFF"
    with checkout(folder / "checkout") as source:
        for arguments in (
            ["-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={sys.prefix}", *options],
            ["--build", "build", "--parallel", os.cpu_count()],
            ["--install", "build", "--prefix", folder / "first"],
        ):
            run("cmake", *arguments, cwd=source, path=os.environ["PATH"])
    return (folder / "first").rename(folder / "moved here")

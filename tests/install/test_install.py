"""Each way to install Regraft gives one that works with the checkout gone."""

import json
import os
import re
import shutil
import socket
import sys
from pathlib import Path

import pytest
import torch
from installing import PROMISED, ROOT, RUNTIMES, TORCH_VERSIONS, checkout, make_venv, run

TURN = "version: 1\nrules: [{match: kernel, rename: weight, transpose: true}]\n"
# A reduction needs LibTorch.
SUM = "version: 1\nrules: [{reduce: {pattern: 'a b -> b', op: sum}}]\n"
KERNEL = torch.arange(6.0).view(2, 3)

FILL = """
import regraft, torch
model = torch.nn.Linear(2, 3, bias=False, device="meta")
regraft.load_into(model, "turn.yaml", "old.pt")
assert torch.equal(model.weight, torch.load("old.pt")["kernel"].T)
regraft.migrate("sum.yaml", "old.pt", "python.pt")
assert torch.load("python.pt")["kernel"].tolist() == [3, 5, 7]
print(torch.__version__)
"""


@pytest.fixture(autouse=True)
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("turn.yaml").write_text(TURN)
    Path("sum.yaml").write_text(SUM)
    torch.save({"kernel": KERNEL}, "old.pt")


def check_commands(prefix):
    for name in "migrate", "regraft":
        command = prefix / "bin" / name
        assert command.read_bytes().startswith(b"\x7fELF")
        run(command, "turn.yaml", "old.pt", "-o", f"{name}.pt")
        assert torch.equal(torch.load(f"{name}.pt")["weight"], KERNEL.T)
    for program in [*prefix.rglob("migrate"), *prefix.rglob("regraft-hdf5")]:
        check_libraries(program, prefix)
    assert json.loads((prefix / "share/regraft/schemas/report.schema.json").read_text())


def check_libraries(binary, prefix):
    allowed = PROMISED if any(prefix.glob("**/regraft.libs")) else RUNTIMES
    for name, place in re.findall(r"(\S+) => (.*) \(", run("ldd", binary).stdout):
        is_carried = Path(place).resolve().is_relative_to(prefix)
        assert is_carried or re.match(allowed, name), f"{name} is {place}"


def check_arithmetic(prefix):
    run(prefix / "bin/migrate", "sum.yaml", "old.pt", "-o", "sum.pt")
    assert torch.equal(torch.load("sum.pt")["kernel"], KERNEL.sum(0))


@pytest.mark.parametrize("version", TORCH_VERSIONS)
def test_one_wheel_serves_each_torch(wheel, tmp_path, version):
    venv = make_venv(tmp_path / "venv", version)
    run(venv / "bin/pip", "install", "--no-index", wheel)
    check_commands(venv)
    check_arithmetic(venv)
    assert run(venv / "bin/python", "-c", FILL).stdout.startswith(version)


def test_the_wheel_plans_and_moves_tensors_with_no_torch(wheel, tmp_path):
    venv = make_venv(tmp_path / "venv")
    run(venv / "bin/pip", "install", "--no-index", wheel)
    check_commands(venv)
    [module] = venv.glob("lib/*/site-packages/regraft/_native*.so")
    check_libraries(module, venv)
    assert (module.parent / "py.typed").exists()
    script = (
        "import regraft as r; assert r.plan('sum.yaml', 'old.pt').ok; print(r.describe('old.pt'))"
    )
    assert "kernel" in run(venv / "bin/python", "-c", script).stdout
    summing = venv / "bin/migrate", "sum.yaml", "old.pt", "-o", "sum.pt"
    assert "pip install" in run(*summing, status=2, path="").stderr

    # To the loader, a LibTorch before 2.10 is one that lacks the stable interface.
    old = module.parents[1] / "torch/lib/libtorch_cpu.so"
    old.parent.mkdir(parents=True)
    run("g++", "-shared", "-Wl,-soname,libtorch_cpu.so", "-x", "c++", os.devnull, "-o", old)
    assert re.search("2.10 or later, but .* is older", run(*summing, status=2).stderr)


def test_the_wheel_works_from_a_target_folder_and_through_a_link(wheel, tmp_path):
    pip = make_venv(tmp_path / "venv") / "bin/pip"
    run(pip, "install", "--no-index", "--target", "packages", wheel)
    check_commands(tmp_path / "packages")
    Path("linked").symlink_to("packages/bin/migrate")
    run("./linked", "describe", "old.pt")
    shutil.copy("linked", "copied")
    assert "link to this command" in run("./copied", "describe", "old.pt", status=2).stderr


def test_the_wheel_shares_work_among_ranks(wheel, tmp_path):
    venv = make_venv(tmp_path / "venv", TORCH_VERSIONS[0])
    run(venv / "bin/pip", "install", "--no-index", wheel)
    torchrun = venv / "bin/python", "-m", "torch.distributed.run", "--master-addr=127.0.0.1"
    job = venv / "bin/migrate", "turn.yaml", "old.pt", "-o", "new.pt", "--distributed"
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    run(*torchrun, f"--master-port={port}", "--nproc-per-node=2", "--no-python", *job)
    assert torch.equal(torch.load("new.pt")["weight"], KERNEL.T)


def test_pip_installs_from_git(tmp_path):
    venv = make_venv(tmp_path / "venv", TORCH_VERSIONS[0])
    with checkout(tmp_path / "checkout") as source:
        run(venv / "bin/pip", "install", f"git+{source.as_uri()}")
    check_commands(venv)
    check_arithmetic(venv)
    run(venv / "bin/python", "-c", FILL)


def test_the_installed_tree_may_be_moved(tree):
    check_commands(tree)
    check_libraries(tree / "lib/libregraft.so", tree)
    check_arithmetic(tree)


def test_the_cpp_example_builds_against_the_tree(tree):
    example = ROOT / "examples/cpp"
    prefixes = f"-DCMAKE_PREFIX_PATH={tree};{sys.prefix};{Path(torch.__file__).parent}"
    run("cmake", "-S", example, "-B", "build", "-G", "Ninja", prefixes, path=os.environ["PATH"])
    run("cmake", "--build", "build", path=os.environ["PATH"])
    shapes = {
        "hidden.kernel": (3, 4),
        "hidden.bias": (4,),
        "head.kernel": (4, 1),
        "head.bias": (1,),
    }
    old = {name: torch.randn(shape) for name, shape in shapes.items()}
    torch.save(old, "network.pt")
    hidden = torch.tanh(torch.ones(3) @ old["hidden.kernel"] + old["hidden.bias"])
    expected = (hidden @ old["head.kernel"] + old["head.bias"]).item()
    printed = run("build/load_model", example / "migrate.yaml", "network.pt").stdout
    assert float(printed) == pytest.approx(expected, abs=1e-4)
    assert "missing" in run("build/load_model", "turn.yaml", "old.pt", status=1).stderr

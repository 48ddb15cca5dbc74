"""How the command meets CUDA, shown with a stand-in for NVIDIA's driver."""

import os
import subprocess
from pathlib import Path

import pytest
import torch

DRIVER = """
    #include <stdio.h>
    int cuInit(unsigned flags) { return fclose(fopen("started", "w")); }
    int cuDeviceGetCount(int* count) { *count = 1; return 0; }
"""


@pytest.fixture
def job(bench, monkeypatch):
    """A product that `auto` would give to the machine's one GPU."""
    source = bench.write("driver/driver.c", DRIVER)
    subprocess.run(
        ["cc", "-shared", "-fPIC", source, "-o", "driver/libcuda.so.1"],
        cwd=bench.folder,
        check=True,
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(bench / "driver"), prepend=":")
    return bench.recipe("rules: [{compute: x @ x}]"), bench.save({"x": torch.ones(1024, 1024)})


def test_a_dry_run_starts_no_cuda(bench, job):
    for device in ["auto", "cuda"]:
        assert bench.json(*job, "--dry-run", f"--device={device}")["device"] == "cuda:0"
    assert not (bench / "started").exists()


def test_auto_says_why_the_work_ran_on_the_cpu(bench, job):
    report = bench.json(*job, "-o", "new.pt")
    assert (bench / "started").exists()
    assert report["device"] == "cpu"
    assert [note for note in report["notes"] if note.startswith("cuda:0 is not used: ")]
    assert torch.equal(bench.load()["x"], torch.full((1024, 1024), 1024.0))


def test_a_named_gpu_that_cannot_be_used_is_an_error(bench, job):
    assert (
        "cannot use the device cuda"
        in bench.run(*job, "-o", "new.pt", "--device=cuda", status=2).stderr
    )
    assert not (bench / "new.pt").exists()


def test_a_cuda_torch_on_the_path_outranks_the_one_without(bench, job, monkeypatch):
    """Its CUDA library is damaged, so that the loader's error shows which one was chosen."""
    library = "lib/python3.12/site-packages/torch/lib"
    bench.write("env/bin/python3", "")
    bench.write(f"env/{library}/libtorch_cuda.so", "damaged")
    for path in Path(torch.__file__).with_name("lib").glob("*.so"):
        if not (bench / "env" / library / path.name).exists():
            (bench / "env" / library / path.name).symlink_to(path)
    monkeypatch.setenv("PATH", f"{bench / 'env/bin'}:{os.environ['PATH']}")
    printed = bench.run(*job, "-o", "new.pt", "--device=cuda", status=2).stderr
    assert f"{library}/libtorch_cuda.so is there, but it did not load" in printed
    assert "file too short" in printed

"""The wheel needs nothing of the system but what manylinux promises."""

import re
import shutil
import ssl
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import torch
from installing import PROMISED, ROOT, run
from safetensors.torch import load_file, save_file
from servers import Server, serve_file
from workbench import TF_PYTHON

WEIGHT = torch.arange(6.0).view(2, 3)
# The loader then lists each library that it starts, those loaded by name too.
TRACE = {"LD_DEBUG": "libs"}
ALLOWED = rf"{PROMISED}|ld-linux|libnss_\w+\.so"


@pytest.fixture
def migrate(without_torch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file({"w": WEIGHT}, "old.safetensors")

    def read(source, status=0, **variables):
        job = without_torch / "bin/migrate", "weights-only", source, "-o", "new.safetensors"
        trace = TRACE | {"LD_DEBUG_OUTPUT": str(tmp_path / "trace")}
        result = run(*job, status=status, path="", variables=trace | variables)
        traces = "".join(file.read_text() for file in tmp_path.glob("trace.*"))
        libraries = [Path(path) for path in re.findall(r"calling init: (/.*)", traces)]
        assert libraries
        for path in libraries:
            assert path.is_relative_to(without_torch) or re.match(ALLOWED, path.name), path
        return result

    return read


def test_auditwheel_confirms_the_tag(wheel):
    assert wheel.name.endswith("-manylinux_2_28_x86_64.whl")
    assert wheel.stat().st_size < 15_000_000
    shown = " ".join(run(ROOT / ".env/manylinux/bin/auditwheel", "show", wheel).stdout.split())
    assert int(re.search(r'"manylinux_2_(\d+)_x86_64"', shown)[1]) <= 28


def test_each_carried_library_has_its_licence(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        [index] = [name for name in names if name.endswith("licenses/THIRD_PARTY")]
        licences = dict(re.findall(r"^(\S+) \S+ \S+: (.*)", archive.read(index).decode(), re.M))
    assert {"libcurl", "openssl", "libarchive", "hdf5", "re2", "fmt"} <= licences.keys()
    for package, licence in licences.items():
        assert any(f"/licenses/{package}/" in name for name in names), package
        assert not licence.startswith("GPL") or "exception" in licence, package


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_it_reads_a_tar(migrate, compression):
    with tarfile.open("model.tar", f"w:{compression}") as archive:
        archive.add("old.safetensors")
    migrate("model.tar")
    assert torch.equal(load_file("new.safetensors")["w"], WEIGHT)


def test_it_reads_hdf5(migrate):
    script = f"import h5py; h5py.File('old.h5', 'w')['w'] = {WEIGHT.tolist()}"
    subprocess.run([TF_PYTHON, "-c", script], check=True)
    migrate("old.h5")
    assert load_file("new.safetensors")["w"].tolist() == WEIGHT.tolist()


def test_it_reads_over_tls_from_a_server_that_it_trusts(migrate):
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    run("openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    bundles = dict.fromkeys(["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"], "")
    with Server(lambda request: serve_file(Path("old.safetensors"), request)) as server:
        server.get_request = lambda: context.wrap_socket(
            server.socket.dup(), server_side=True
        ).accept()
        url = server.url.replace("http:", "https:") + "/old.safetensors"
        assert "cannot be verified" in migrate(url, status=2, **bundles).stderr
        migrate(url, **bundles | {"SSL_CERT_FILE": "cert.pem"})
    assert torch.equal(load_file("new.safetensors")["w"], WEIGHT)


def test_it_computes_with_condas_torch(without_torch, tmp_path, monkeypatch):
    """That is a link to a library which needs a newer C++ runtime than the system has."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(without_torch, "venv", symlinks=True)
    # The tests' own environment is conda's.
    Path("venv/bin/python3").unlink()
    Path("venv/bin/python3").symlink_to(sys.executable)
    next(Path("venv").glob("lib/*/site-packages")).joinpath("torch").symlink_to(torch.__path__[0])
    save_file({"w": WEIGHT}, "old.safetensors")
    Path("migrate.yaml").write_text("version: 1\nrules: [reduce: {pattern: 'a b -> b', op: sum}]")
    run("venv/bin/migrate", "old.safetensors", "-o", "new.safetensors")
    assert torch.equal(load_file("new.safetensors")["w"], WEIGHT.sum(0))

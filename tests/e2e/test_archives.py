"""Tars and zips, which read as the folders that they unpack to."""

import gzip
import io
import json
import os
import random
import subprocess
import tarfile
import zipfile

import pytest
import safetensors.torch
import torch
from workbench import MIGRATE, assert_bits, numbered

COPY = "rules: []"
KINDS = ["in.tar", "in.tar.gz", "in.tar.bz2", "in.tar.xz", "in.zip", "stored.zip"]
WEIGHTS = {"w": numbered(30, 20), "b": numbered(3)}
FLAT = safetensors.torch.save(WEIGHTS)


def pickled(value):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def pack(bench, name, members, **options):
    """A member is its bytes, or else the text of a symbolic link."""
    (bench / name).parent.mkdir(exist_ok=True)
    if name.endswith(".zip"):
        method = zipfile.ZIP_STORED if name.startswith("stored") else zipfile.ZIP_DEFLATED
        with zipfile.ZipFile(bench / name, "w") as archive:
            for member, content in members.items():
                info = zipfile.ZipInfo(member)
                info.external_attr = (0o120777 if isinstance(content, str) else 0o100644) << 16
                archive.writestr(info, content, method)
        return name
    compression = name.rpartition(".")[2] if name.endswith(("gz", "bz2", "xz")) else ""
    with tarfile.open(bench / name, f"w:{compression}", **options) as archive:
        for member, content in members.items():
            info = tarfile.TarInfo(member)
            if isinstance(content, str):
                info.type, info.linkname = tarfile.SYMTYPE, content
                archive.addfile(info)
            else:
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    return name


def read(bench, source, body=COPY):
    bench.run(bench.recipe(body), source, "-o", "new.safetensors", "--force", "--strict")
    return bench.load("new.safetensors")


def refusal(bench, source):
    said = bench.run(bench.recipe(COPY), source, "-o", "refused.pt", status=2).stderr
    assert not (bench / "refused.pt").exists()
    return said


@pytest.mark.parametrize("name", [*KINDS, "in.nemo", "no-ending"])
def test_the_only_checkpoint_needs_no_name(bench, name):
    members = {"./run/weights": pickled(WEIGHTS), "./run/model.yaml": b"layers: 2\nheads: 3\n"}
    pack(bench, name, members | {"__MACOSX/run/._last.pt": b"\0\5\26\7"})
    bench.write("model.yaml", "layers: 5")
    doubled = read(
        bench, name, "source: {config: model.yaml}\nrules: [{compute: x * config.layers}]"
    )
    assert_bits(doubled, {key: value * 2 for key, value in WEIGHTS.items()})
    assert "run/model.yaml" in bench.json(bench.recipe(COPY), name, "-n")["notes"][0]
    bench.run("diff", f"{name}/", f"{name}/run/weights")


@pytest.mark.parametrize("name", ["in.tar.gz", "in.zip"])
def test_among_several_one_is_named_or_found(bench, name):
    steps = {f"step-{i}.pth": pickled({"w": numbered(2) * i}) for i in (2, 4, 10)}
    pack(bench, name, steps | {"data": b"{}"})
    assert "step-10.pth, step-2.pth, step-4.pth" in refusal(bench, name)
    assert "step-2.pth" in refusal(bench, f"{name}/step-3.pth")
    assert_bits(read(bench, f"{name}/step-2.pth"), {"w": numbered(2) * 2})
    last = "source: {find: 'step-*', last: 2, combine: average}\n" + COPY
    assert_bits(read(bench, name, last), {"w": numbered(2) * 7})
    assert_bits(
        read(bench, ".", f"source: {{find: {name}/step-4.pth}}\n{COPY}")["w"], numbered(2) * 4
    )


def test_a_damaged_checkpoint_does_not_make_another_the_only_one(bench):
    assert "several" in refusal(bench, pack(bench, "in.tar", {"best.pt": b"", "first.pt": FLAT}))


def test_an_archive_in_an_archive(bench):
    inner = (bench / pack(bench, "model.tar.gz", {"model.pt": pickled(WEIGHTS)})).read_bytes()
    assert "it has model.tar.gz" in refusal(bench, pack(bench, "in.zip", {"model.tar.gz": inner}))
    for path in ["in.zip/model.tar.gz", "in.zip/model.tar.gz/model.pt"]:
        assert_bits(read(bench, path), WEIGHTS)


@pytest.mark.parametrize("name", ["in.tar", "in.zip"])
def test_a_folder_keeps_its_side_files_and_its_links(bench, name):
    members = {".blobs/1": FLAT, "m/model.safetensors": "../.blobs/1", "m/config.json": b"{}"}
    pack(bench, name, members | {"m/words/vocab.txt": b"one", "m/empty": b""})
    bench.run(bench.recipe(COPY), name, "-o", "new", "--strict")
    assert_bits(bench.load("new"), WEIGHTS)
    assert (bench / "new/words/vocab.txt").read_text() == "one"
    assert (bench / "new/empty").exists()


@pytest.mark.parametrize("name", ["in.tar", "in.zip"])
@pytest.mark.parametrize("target", ["{}/old.pt", "../old.pt", "old.pt", "link.pt"])
def test_no_link_leads_outside(bench, name, target):
    bench.save(WEIGHTS)
    links = {"link.pt": target.format(bench.folder), "up": "..", "model.safetensors": FLAT}
    pack(bench, name, links)
    for member in ["link.pt", "up/old.pt", "../old.pt"]:
        assert "inside its archive" in refusal(bench, f"{name}/{member}")
    assert "link.pt" in bench.run("migrate.yaml", name, "-o", "new").stderr
    assert not (bench / "new/link.pt").exists()


def test_hard_links_and_later_members(bench):
    pack(bench, "in.tar", {"a.pt": pickled(WEIGHTS)})
    with tarfile.open(bench / "in.tar", "a") as archive:
        for name, target in {"b.pt": "a.pt", "c.pt": str(bench / bench.save(WEIGHTS))}.items():
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.LNKTYPE, target
            archive.addfile(link)
        archive.add(bench / bench.save({"later": numbered(1)}, "later.pt"), "a.pt")
    assert_bits(read(bench, "in.tar/b.pt"), WEIGHTS)
    assert_bits(read(bench, "in.tar/a.pt"), {"later": numbered(1)})
    assert "a link to no member" in refusal(bench, "in.tar/c.pt")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"../model.pt": FLAT}, "outside itself"),
        ({"a": b"", "a/model.pt": FLAT}, "a file and a folder"),
        ({"a/" * 300 + "model.pt": FLAT}, "too deep"),
        ({"notes.txt": b"nothing to see here"}, "no checkpoint"),
        ({"pickle": b"", "storages": b"", "tensors": b""}, "earliest PyTorch"),
    ],
)
def test_what_is_refused(bench, members, message):
    assert message in refusal(bench, pack(bench, "in.tar", members))


def test_the_sample_inputs_of_an_exported_program_are_not_its_weights(bench):
    members = {"m/data/sample_inputs/model.pt": pickled(WEIGHTS), "m/archive_format": b"pt2"}
    refusal(bench, pack(bench, "in.zip", members))


def test_gzip_in_several_streams_and_without_a_tar(bench):
    tar = (bench / pack(bench, "in.tar", {"model.safetensors": FLAT})).read_bytes()
    streams = [gzip.compress(tar[start : start + 700]) for start in range(0, len(tar), 700)]
    (bench / "in.tgz").write_bytes(b"".join(streams) + bytes(100))
    assert_bits(read(bench, "in.tgz"), WEIGHTS)
    (bench / "model.gz").write_bytes(gzip.compress(FLAT))
    assert "holds no tar" in refusal(bench, "model.gz")


def test_zstandard(bench):
    pack(bench, "in.tar", {"model.safetensors": FLAT})
    subprocess.run(["zstd", "-q", bench / "in.tar"], check=True)
    assert_bits(read(bench, "in.tar.zst"), WEIGHTS)


@pytest.mark.parametrize("member", ["model.safetensors", "vocab.txt"])
def test_the_checksums_of_a_zip_and_of_gzip(bench, member):
    members = {"model.safetensors": FLAT, "vocab.txt": b"word\n" * 1000}
    pack(bench, "stored.zip", members)
    pack(bench, "in.tar.gz", members, compresslevel=0)
    for name in ["stored.zip", "in.tar.gz"]:
        data = bytearray((bench / name).read_bytes())
        data[data.index(members[member][-50:]) + 3] ^= 1
        (bench / name).write_bytes(data)
        assert "checksum" in bench.run(bench.recipe(COPY), name, "-o", "new", status=2).stderr
        assert not (bench / "new").exists()
    bench.run("migrate.yaml", "stored.zip", "-n")


def test_a_tar_that_ends_between_members_or_has_lost_a_header(bench):
    whole = (bench / pack(bench, "in.tar", {"a.pt": FLAT, "b.pt": FLAT})).read_bytes()
    second = whole.index(b"b.pt")
    for damaged in [whole[:second], whole[:second] + bytes(1024) + whole[second + 1024 :]]:
        (bench / "in.tar").write_bytes(damaged)
        assert "a tar archive that is cut off or damaged" in refusal(bench, "in.tar")


@pytest.mark.parametrize("name", ["in.tar.gz", "in.zip"])
def test_a_header_may_not_inflate_as_a_tensor_may(bench, name):
    zeros = {"w": torch.zeros(5 << 20)}
    assert_bits(read(bench, pack(bench, name, {"zeros": safetensors.torch.save(zeros)})), zeros)
    header = b"{}" + b" " * (20 << 20)
    pack(bench, name, {"padded": len(header).to_bytes(8, "little") + header})
    assert "inflating" in refusal(bench, name)


def test_nothing_is_written_into_an_archive_or_over_it(bench):
    name = pack(bench, "runs/in.tar", {"model.pt": pickled(WEIGHTS)})
    bench.recipe("rules: [{compute: x * 2}]", "chain/001-double.yaml")
    bench.save(WEIGHTS, "runs/last.pth.tar")
    before = (bench / name).read_bytes()
    for output in [name, f"{name}/model.pt", f"{name}/new.pt"]:
        bench.run("half", name, "-o", output, "--force", "--format=torch", status=2)
    for path in [name, f"{name}/model.pt"]:
        done = bench.run("upgrade", path, "--chain=chain", "--at=start", "--force", status=1)
        assert "only read" in done.stdout + done.stderr
    done = bench.run("upgrade", "runs", "--chain=chain", "--at=start", "--force")
    assert "last.pth.tar" in done.stdout
    assert "in.tar" not in done.stdout + bench.run("status", "runs", "--chain=chain").stdout
    assert (bench / name).read_bytes() == before


def test_libarchive_is_loaded_only_for_a_tar(bench):
    env = os.environ | {"LD_DEBUG": "files"}
    for name in ["in.zip", "in.tar"]:
        said = bench.run("describe", pack(bench, name, {"model.pt": FLAT}), env=env).stderr
        assert ("libarchive" in said) == (name == "in.tar")


@pytest.mark.parametrize("name", KINDS)
def test_a_random_archive_reads_right_or_not_at_all(bench, name):
    chance = random.Random(name)
    parts = ["a", "a.b", "a-b", "grün", "x" * 120, "two words"]
    members = {
        "/".join([*chance.choices(parts, k=chance.randrange(3)), f"{i}.pt"]): {
            "w": torch.randn(chance.randrange(1, 400))
        }
        for i in range(4)
    }
    packed = {member: pickled(value) for member, value in members.items()}
    pack(bench, name, packed, format=chance.choice([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]))
    for member, value in members.items():
        assert_bits(read(bench, f"{name}/{member}"), value)
    whole = (bench / name).read_bytes()
    for turn in range(12):
        data, place = bytearray(whole), chance.randrange(len(whole))
        data[place] ^= 1 << chance.randrange(8)
        (bench / name).write_bytes(data if turn % 3 else data[:place])
        member = chance.choice(list(members))
        command = [MIGRATE, "migrate.yaml", f"{name}/{member}", "-o", "new.pt", "--force"]
        done = subprocess.run(
            command, cwd=bench.folder, capture_output=True, timeout=60, check=False
        )
        assert done.returncode in (0, 2), (turn, done.stderr)
        if done.returncode == 0:
            assert_bits(bench.load(), members[member])


def test_a_description_gives_the_same_dry_run(bench):
    pack(
        bench,
        "in.tar.gz",
        {"model.safetensors": FLAT, "config.json": json.dumps({"n": 2}).encode()},
    )
    bench.recipe("rules: [{match: w, slice: {dim: 0, stop: '${config.n}'}}]")
    bench.run("describe", "in.tar.gz", "-o", "old.yaml")
    real, described = (bench.json("migrate.yaml", each, "-n") for each in ["in.tar.gz", "old.yaml"])
    for key in ["tensors", "diagnostics", "entry_changes"]:
        assert real[key] == described[key]

"""safetensors and npz, with their own libraries as the judges."""

import json
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from workbench import assert_bits, codes, numbered

COPY = "rules: []"


def metadata(path):
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata()


def test_safetensors_dtypes_go_both_ways_and_are_aligned(bench):
    names = """uint8 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu
        float4_e2m1fn_x2 float16 bfloat16 uint16 int32 float64 uint64 complex64"""
    tensors = {"odd": torch.tensor([True]), '"层"\n': torch.empty(0, 3)}
    for name in names.split():
        tensors[name] = torch.randint(256, (3, 8), dtype=torch.uint8).view(getattr(torch, name))
    bench.run(bench.recipe(COPY), bench.save(tensors), "-o", "new.safetensors")
    bench.run("migrate.yaml", bench.save(tensors, "old.safetensors"), "-o", "new.pt")
    for loaded in [bench.load("new.safetensors"), bench.load("new.pt")]:
        for name in names.split():
            assert loaded[name].dtype == tensors[name].dtype
            assert_bits(loaded[name].view(torch.uint8), tensors[name].view(torch.uint8))
        assert set(loaded) == set(tensors)

    data = (bench / "new.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    assert all((start + header[k]["data_offsets"][0]) % t.itemsize == 0 for k, t in tensors.items())


def test_metadata_is_kept_but_for_ties_that_a_rename_made_wrong(bench):
    model = nn.ModuleDict({"a": nn.Linear(2, 2, bias=False), "b": nn.Linear(2, 2, bias=False)})
    model.b.weight = model.a.weight
    safetensors.torch.save_model(model, bench / "old.safetensors", {"author": "é"})
    bench.run(bench.recipe("rules: [{cast: float16}]"), "old.safetensors", "-o", "cast.safetensors")
    assert metadata(bench / "cast.safetensors")["b.weight"] == "a.weight"
    bench.run(bench.recipe("rules: [{rename: w}]"), "old.safetensors", "-o", "new.safetensors")
    kept = metadata(bench / "new.safetensors")
    assert (set(kept), kept["author"]) == ({"author", "format", "regraft"}, "é")


@pytest.mark.parametrize("name", ["new.safetensors", "new.npz"])
def test_what_a_flat_format_cannot_hold_is_listed(bench, name):
    tied = numbered(2)
    source = {"epoch": 1, "nets": {"g": {"a": tied, "b": tied, "_extra_state": 5}, "seed": 3}}
    report = bench.json(bench.recipe(COPY), bench.save(source), "-o", name)
    assert list(codes(report, "warning")) == ["not-stored"]
    for left_out in ["epoch", "nets/seed", "_extra_state"]:
        assert left_out in json.dumps(report["diagnostics"])
    loaded = np.load(bench / name) if name.endswith("npz") else bench.load(name)
    assert {key: value.tolist() for key, value in loaded.items()} == {"a": [1, 2], "b": [1, 2]}


@pytest.mark.parametrize(
    ("dtype", "name"), [("complex128", "a.safetensors"), ("bfloat16", "a.npz")]
)
def test_a_dtype_that_a_format_lacks_is_refused_in_the_dry_run(bench, dtype, name):
    source = bench.save({"w": numbered(2, dtype=getattr(torch, dtype))})
    assert dtype in bench.run(bench.recipe(COPY), source, "-o", name, "-n", status=2).stderr


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_in_any_order_of_axes_and_bytes(bench, save):
    values = np.arange(24).reshape(2, 3, 4)
    arrays = {
        f"层/{end}{code}{order}": np.array(values, end + code, order=order)
        for code in ["b1", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16"]
        for end in "<>"
        for order in "CF"
    }
    others = {"names": np.array(["a", "bc"]), "record": np.zeros(2, [("x", "f4"), ("shape", "i1")])}
    save(bench / "old.npz", **arrays, **others, scalar=np.float64(0.5), empty=np.zeros((0, 2)))
    bench.run(
        bench.recipe("rules: [{match: 层, transpose: [2, 0, 1]}]"), "old.npz", "-o", "new.npz"
    )
    new = np.load(bench / "new.npz")
    assert new.files == [*arrays, *others, "scalar", "empty"]
    for name, array in arrays.items():
        assert new[name].dtype == array.dtype.newbyteorder("<")
        assert np.array_equal(new[name], array.transpose(2, 0, 1))
    assert all(np.array_equal(new[name], array) for name, array in others.items())
    assert (new["scalar"].shape, new["scalar"], new["empty"].shape) == ((), 0.5, (0, 2))
    assert zipfile.ZipFile(bench / "new.npz").testzip() is None
    assert "already-applied" in codes(bench.json("migrate.yaml", "new.npz", "-n", status=1))


@pytest.mark.parametrize("name", ["torch", "dcp", "tensorflow", "safetensors"])
def test_an_npz_s_strings_are_not_stored_in_another_format(bench, name):
    np.savez(bench / "old.npz", w=np.ones(2), classes=np.array(["a", "bc"]))
    bench.run("describe", "old.npz", "-o", "old.yaml")
    bench.recipe("rules: [{match: classes, rename: labels}]")
    for source in [["old.yaml", "-n"], ["old.npz", "-o", "new"]]:
        (row,) = bench.json("migrate.yaml", *source, "--format", name)["diagnostics"]
        assert row["code"] == "not-stored" and row["message"].endswith(": value labels")
    bench.run(bench.recipe(COPY), "new", "-o", "new.pt", "--weights=/")
    assert list(bench.load()) == ["w"]


def test_bytes_that_a_module_made_with_numpy_stay_in_a_torch_file(bench):
    np.save(bench / "state.npy", np.array(["a"]))
    source = {"w": numbered(1), "_extra_state": (bench / "state.npy").read_bytes()}
    assert bench.migrate(COPY, source, "--strict")["_extra_state"] == source["_extra_state"]
    # The first release wrote an npz's strings so, and they still go back.
    bench.run("migrate.yaml", "old.pt", "-o", "new.npz", "--strict")
    assert np.load(bench / "new.npz")["_extra_state"].tolist() == ["a"]


@pytest.mark.parametrize("damaged", [b"bies.npy", b"bias.np/"])
@pytest.mark.parametrize("find", [bytes.index, bytes.rindex], ids=["header", "directory"])
def test_an_npz_whose_two_copies_of_a_name_differ_is_damaged(bench, find, damaged):
    np.savez(bench / "old.npz", w=np.ones(2), bias=np.ones(2))
    data = (bench / "old.npz").read_bytes()
    at = find(data, b"bias.npy")
    (bench / "old.npz").write_bytes(data[:at] + damaged + data[at + 8 :])
    with pytest.raises(zipfile.BadZipFile), np.load(bench / "old.npz") as arrays:
        dict(arrays)
    assert "another name" in bench.run("describe", "old.npz", status=2).stderr


def test_a_single_array(bench):
    np.save(bench / "old.npy", numbered(2, 3).numpy())
    bench.run(bench.recipe(COPY), "old.npy", "-o", "new.pt")
    assert_bits(bench.load(), {"tensor": numbered(2, 3)})

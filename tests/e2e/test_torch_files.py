"""Files of torch.save and TorchScript, with torch.load as the judge."""

import argparse
import collections
import enum
import io
import pickle
import pickletools
import random
import zipfile

import numpy as np
import pytest
import torch
from torch import nn
from workbench import assert_bits, codes, numbered

COPY = "rules: []"


class Schedule:
    class Phase(enum.Enum):
        WARM = 1

    def __init__(self):
        self.phase, self.me, self.scale = Schedule.Phase.WARM, self, numbered(2)


class Tagged(torch.Tensor):
    pass


class Sized:
    def __new__(cls, *, size):
        made = super().__new__(cls)
        made.size = size
        return made

    def __getnewargs_ex__(self):
        return (), {"size": self.size}


def wind(clock, state):
    clock.ticks = state


class Clock:
    def __reduce__(self):
        return Clock, (), numbered(3), None, None, wind


def rezip(path, edit=lambda name, data: data, method=zipfile.ZIP_STORED, **options):
    old = zipfile.ZipFile(io.BytesIO(path.read_bytes()))
    with zipfile.ZipFile(path, "w", method) as new:
        for name in old.namelist():
            with new.open(name, "w", **options) as member:
                member.write(edit(name, old.read(name)))


def every_dtype():
    names = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32
        float64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu
        float4_e2m1fn_x2 complex32 complex64 complex128 bits8 bits16"""
    raw = torch.randint(256, (3, 32), dtype=torch.uint8)
    return {
        name: (raw % 2 if name == "bool" else raw + 0).view(getattr(torch, name))
        for name in names.split()
    }


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_every_dtype_is_written_for_the_safe_loader_and_for_mapping(bench):
    tensors = every_dtype() | {"scalar": torch.tensor(0.5), "empty": torch.empty(2, 0)}
    bench.migrate(COPY, tensors)
    loaded = bench.load(mmap=True, weights_only=True)
    assert list(loaded) == list(tensors)
    for name, want in tensors.items():
        got = loaded[name]
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert bytes(got.untyped_storage()) == bytes(want.untyped_storage())
        assert got.data_ptr() % 64 == 0
    assert zipfile.ZipFile(bench / "new.pt").testzip() is None


@pytest.mark.parametrize("zipped", [True, False])
def test_random_views_of_shared_storages(bench, zipped):
    pick = random.Random(11)
    storages = [numbered(400), numbered(400).to(torch.int16), torch.randn(400, dtype=torch.cfloat)]
    views = {"conjugate": storages[2].conj()}
    for i in range(60):
        shape = [pick.randrange(5) for _ in range(pick.randrange(4))]
        strides = [pick.randrange(30) for _ in shape]
        views[f"v{i}"] = pick.choice(storages).as_strided(shape, strides, pick.randrange(100))
    views["negative"] = torch.randn(3, dtype=torch.cfloat).conj().imag
    bench.save(views, _use_new_zipfile_serialization=zipped)
    bench.run(bench.recipe(COPY), "old.pt", "-o", "new.pt")
    assert_bits(bench.load(), views)


@pytest.mark.parametrize(
    ("protocol", "zipped"), [(1, False), (2, True), (3, False), (4, True), (5, False)]
)
def test_plain_entries_of_any_protocol_load_safely(bench, protocol, zipped):
    entries = {
        "numbers": [0, 255, 65536, -1, 2**31, -(2**63), 2**64, float("inf"), None, True],
        "text": ["", "层\n'", "x" * 70_000, b"\x00\xff", bytearray(b"ab")],
        "containers": [(), (1,), {2, 3}, {(1, 2): {}}, collections.Counter("aab"), 1j],
        "torch": [torch.Size([2]), torch.device("cpu"), torch.float16],
    }
    source = {"model": {"w": numbered(2)}} | entries
    bench.save(source, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    bench.run(bench.recipe(COPY), "old.pt", "-o", "new.pt")
    loaded = bench.load(weights_only=True)
    assert_bits(loaded.pop("model"), source["model"])
    assert repr(loaded) == repr(entries)


@pytest.mark.filterwarnings("ignore:TypedStorage")
@pytest.mark.parametrize("protocol", [2, 5])
def test_objects_come_out_as_they_went_in(bench, protocol):
    ring = ([],)
    ring[0].append(ring)
    parameter = nn.Parameter(numbered(2))
    parameter.group = "decay"
    source = {
        "model": {"w": numbered(2)},
        "objects": [Schedule(), Sized(size=4), ring, collections.deque([1], 3), frozenset([1])],
        "clock": Clock(),
        "numpy": [
            np.arange(6).reshape(2, 3).T,
            np.float16(1.5),
            argparse.Namespace(a=np.dtype("u2")),
        ],
        "tensors": [parameter, numbered(3).as_subclass(Tagged), numbered(2).storage()],
        "unreadable": [torch.eye(2).to_sparse(), torch.empty(3, device="meta")],
    }
    bench.run(bench.recipe(COPY), bench.save(source, pickle_protocol=protocol), "-o", "new.pt")
    loaded = bench.load(weights_only=False)

    schedule, sized, ring, *containers = loaded["objects"]
    assert (schedule.phase, schedule.me, sized.size) == (Schedule.Phase.WARM, schedule, 4)
    assert_bits(schedule.scale, numbered(2))
    assert_bits(loaded["clock"].ticks, numbered(3))
    assert ring[0][0] is ring
    assert repr(containers) == repr(source["objects"][3:])
    assert repr(loaded["numpy"]) == repr(source["numpy"])
    parameter, tagged, storage = loaded["tensors"]
    assert (type(parameter), parameter.group, parameter.requires_grad) == (
        nn.Parameter,
        "decay",
        True,
    )
    assert (type(tagged), tagged.tolist(), storage.tolist()) == (Tagged, [1, 2, 3], [1, 2])
    assert_bits(loaded["unreadable"][0].to_dense(), torch.eye(2))
    assert loaded["unreadable"][1].is_meta


def test_a_call_in_a_pickle_is_carried_and_never_made(bench):
    class Trap:
        def __reduce__(self):
            return open, (str(bench / "opened"), "w")

    bench.run(
        bench.recipe(COPY), bench.save({"model": {"w": numbered(1)}, "x": Trap()}), "-o", "new.pt"
    )
    assert not (bench / "opened").exists()
    pickle = zipfile.ZipFile(bench / "new.pt").read("archive/data.pkl")
    assert any(str(argument).endswith(" open") for _, argument, _ in pickletools.genops(pickle))


def test_archives_that_other_tools_rewrote(bench):
    source = {"w": numbered(50, 40), "h": numbered(7).half()}
    bench.recipe("rules: [{match: w, transpose: true}]")

    def swap(name, data):
        widths = {"0": "u4", "1": "u2"}
        if name.endswith("byteorder"):
            return b"big"
        key = name.partition("/data/")[2]
        return np.frombuffer(data, widths[key]).byteswap().tobytes() if key else data

    for options in [{"method": zipfile.ZIP_DEFLATED}, {"force_zip64": True}, {"edit": swap}]:
        rezip(bench / bench.save(source), **options)
        bench.run("migrate.yaml", "old.pt", "-o", "new.pt", "--force")
        assert_bits(bench.load(), source | {"w": source["w"].T})


def test_more_members_than_a_plain_zip_can_count(bench):
    bench.write("t.yaml", "version: 1\ntensors:\n  'w{0..65599}': {dtype: int8, shape: [1]}\n")
    bench.recipe("rules: [{except: ^w0$, initialize: ones}]\nallow: [little-copied]")
    source = bench.save({"w0": torch.zeros(1, dtype=torch.int8)})
    bench.run("migrate.yaml", source, "-t", "t.yaml", "-o", "new.pt", "-q")
    archive = torch._C.PyTorchFileReader(str(bench / "new.pt"))
    assert (archive.get_record("data/0"), archive.get_record("data/65599")) == (b"\0", b"\1")


def test_a_checksum_is_checked_unless_it_was_never_computed(bench):
    bench.recipe(COPY)
    for computed in [True, False]:
        torch.serialization.set_crc32_options(computed)
        try:
            path = bench / bench.save({"w": torch.full((64,), 7, dtype=torch.uint8)})
        finally:
            torch.serialization.set_crc32_options(True)
        path.write_bytes(path.read_bytes().replace(b"\7" * 64, b"\7" * 63 + b"\6"))
        result = bench.run("migrate.yaml", "old.pt", "-o", "new.pt", status=2 if computed else 0)
        assert ("checksum" in result.stderr) == computed


@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"
)
@pytest.mark.parametrize("kind", ["zip", "legacy", "scripted", "traced"])
def test_a_whole_model_gives_its_state_dict(bench, kind):
    shared = nn.Linear(2, 2, bias=False)
    model = nn.Sequential(shared, nn.Sequential(nn.BatchNorm1d(2), nn.ReLU()), shared).eval()
    shared.register_buffer("cache", numbered(3), persistent=False)
    shared.attribute = numbered(4)
    if kind in ("zip", "legacy"):
        bench.save(model, _use_new_zipfile_serialization=kind == "zip")
    else:
        model = (
            torch.jit.script(model)
            if kind == "scripted"
            else torch.jit.trace(model, numbered(1, 2))
        )
        model.save(bench / "old.pt")
        model = torch.jit.load(bench / "old.pt")
    bench.run(bench.recipe(COPY), "old.pt", "-o", "new.pt")
    assert list(bench.load()) == list(model.state_dict())
    assert_bits(bench.load(), model.state_dict())


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["sparse", "quantized", "nested", "meta"])
def test_weights_without_plain_values_are_refused_by_name(bench, kind):
    odd = {
        "sparse": lambda: nn.Parameter(torch.eye(2).to_sparse()),
        "quantized": lambda: torch.quantize_per_tensor(numbered(2), 0.5, 0, torch.qint8),
        "nested": lambda: torch.nested.nested_tensor([numbered(1), numbered(2)]),
        "meta": lambda: torch.empty(2, device="meta"),
    }[kind]()
    report = bench.fail(COPY, {"a": numbered(1), "b": numbered(1), "odd": odd}, status=2)
    assert "bad-input" in codes(report)
    assert f"odd is a {kind} tensor" in report["diagnostics"][0]["message"]


@pytest.mark.parametrize("ending", [".nemo", ".PKL", ".tar", ".tar.gz", ".pdparams", ".h5"])
def test_only_a_torch_file_of_that_ending_is_written_under_another_format_s_name(bench, ending):
    weights, new = {"w": numbered(2)}, "new" + ending
    for source in ["old.pt", "old.safetensors"]:
        result = bench.run(bench.recipe(COPY), bench.save(weights, source), "-o", new, status=2)
        assert "--format" in result.stderr and not (bench / new).exists()
    bench.run("migrate.yaml", "old.pt", "-o", "old" + ending.lower(), "--format=torch")
    bench.run("migrate.yaml", "old" + ending.lower(), "-o", new)
    assert_bits(bench.load(new), weights)


def test_an_input_is_judged_by_its_content_and_not_its_ending(bench):
    (bench / "old.pkl").write_bytes(pickle.dumps({"weight": list(range(9))}))
    assert "no module or map of tensors" in bench.run("describe", "old.pkl", status=1).stderr


@pytest.mark.filterwarnings("ignore")
def test_a_quantized_tensor_at_the_top_level_is_an_entry_like_any_other(bench):
    table = torch.quantize_per_tensor(numbered(3), 0.25, 2, torch.quint8)
    new = bench.migrate(COPY, {"table": table, "net": {"w": numbered(2)}, "epoch": 1}, "--strict")
    assert torch.equal(new["table"], table)

"""The executor's own loops give what PyTorch gives, across tiles and under a memory cap."""

import itertools
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from workbench import MIGRATE, assert_bits, codes

FLOATS = ["float64", "float32", "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"]
FLOATS += ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
INTEGERS = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]


def hard_values(dtype):
    """Every value of a narrow dtype. For a wide one, those at and beside their ties."""
    if not dtype.is_floating_point:
        powers = [sign * 2**n + d for n in range(65) for d in (-1, 0, 1) for sign in (1, -1)]
        limits = torch.iinfo(dtype)
        return torch.tensor([n for n in powers if limits.min <= n <= limits.max], dtype=dtype)
    if dtype.itemsize <= 2:
        bits = torch.arange(256**dtype.itemsize)
        return bits.to(torch.int16 if dtype.itemsize == 2 else torch.uint8).view(dtype)
    ties = (torch.arange(0, 2**20, 7) << 12).int().view(torch.float32).to(dtype)
    beside = [torch.nextafter(ties, torch.tensor(end, dtype=dtype)) for end in (0, torch.inf)]
    return torch.cat([ties, *beside, torch.tensor([torch.inf, -torch.inf], dtype=dtype)])


def fitting(values, dtype):
    if dtype.is_floating_point:
        wide, limits = values.double(), torch.finfo(dtype)
        keep = (wide >= limits.min) & (wide <= limits.max)
        if torch.tensor(torch.inf).to(dtype).double().isinf():
            keep |= wide.isinf()
    elif values.is_floating_point():
        wide, limits = values.double().trunc(), torch.iinfo(dtype)
        keep = (wide >= limits.min) & (wide < float(limits.max + 1))
    else:
        limits = torch.iinfo(dtype)
        keep = torch.tensor([limits.min <= n <= limits.max for n in values.tolist()])
    return values.view(torch.uint8).view(len(values), -1)[keep].view(values.dtype).flatten()


def test_every_cast_rounds_as_pytorch_does(bench):
    source, expected = {}, {}
    for old in FLOATS + INTEGERS:
        values = hard_values(getattr(torch, old))
        for new in FLOATS + INTEGERS:
            source[f"{old} {new}"] = fitting(values, getattr(torch, new))
            expected[f"{old} {new}"] = source[f"{old} {new}"].to(getattr(torch, new))
        source[f"{old} bool"], expected[f"{old} bool"] = values, values.double() != 0
    target = bench.describe(expected)
    assert_bits(bench.migrate("rules: [{cast: target}]", source, "-t", target), expected)


def test_a_cast_writes_one_nan_for_all(bench):
    nans = torch.tensor([0x7FC00000, 0x7F800001, -1], dtype=torch.int32).view(torch.float32)
    target = {name: nans.to(getattr(torch, name)) for name in FLOATS if name != "float32"}
    source = {name: nans.clone() for name in target}
    got = bench.migrate("rules: [{cast: target}]", source, "-t", bench.describe(target))
    for tensor in got.values():
        assert tensor.double().isnan().all()
        assert len(tensor.view(torch.uint8).view(3, -1).unique(dim=0)) == 1


def test_values_just_out_of_range_are_refused(bench):
    cases = {
        "half": (torch.tensor([65505.0]), torch.float16),
        "no infinity": (torch.tensor([torch.inf]), torch.float8_e4m3fn),
        "no zero": (torch.tensor([0.0]), torch.float8_e8m0fnu),
        "no nan": (torch.tensor([torch.nan]), torch.int32),
        "no sign": (torch.tensor([-1]), torch.uint64),
        "int64": (torch.tensor([2.0**63]), torch.int64),
    }
    target = bench.describe({name: torch.empty(1, dtype=to) for name, (_, to) in cases.items()})
    source = {name: value for name, (value, _) in cases.items()}
    report = bench.fail("rules: [{cast: target}]", source, "-t", target)
    assert codes(report) == {"overflow": list(cases)}


def whole_numbers(*shape):
    """Their sums and products are exact in any order."""
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(0)).float()


@pytest.mark.parametrize(
    ("formula", "shape", "judge"),
    [
        ("x @ transpose(x)", (1100, 1300), lambda x: x @ x.T),
        ("x @ x", (300, 70, 70), lambda x: x @ x),
        ("x - sum(x, [0])", (1500, 1500), lambda x: x - x.sum(0, keepdim=True)),
        ("x - sum(x, [0, 2])", (3, 5, 600_000), lambda x: x - x.sum((0, 2), keepdim=True)),
        ("abs(x) ** 3 + x ** 2", (700, 900), lambda x: x.abs() ** 3 + x**2),
    ],
)
def test_arithmetic_across_tiles(bench, formula, shape, judge):
    x = whole_numbers(*shape)
    assert torch.equal(bench.migrate(f"rules: [{{compute: '{formula}'}}]", {"x": x})["x"], judge(x))


def test_every_kind_of_interpolation(bench):
    source, expected, rules = {}, {}, []
    linear = {1: ["linear"], 2: ["bilinear", "bicubic"], 3: ["trilinear"]}
    for rank, corners, smooth in itertools.product(linear, [False, True], [False, True]):
        modes = linear[rank] + (["nearest", "nearest-exact", "area"] if not corners else [])
        for mode in modes if not smooth else linear[2] if rank == 2 else []:
            name, size = f"t{len(source)}", [4, 13, 6][:rank]
            source[name] = torch.randn(2, 3, *[9, 5, 7][:rank])
            options = {"align_corners": corners or None, "antialias": smooth}
            expected[name] = F.interpolate(source[name], size, mode=mode, **options)
            arguments = f"size: {size}, mode: {mode}" + corners * ", align-corners: true"
            arguments += smooth * ", antialias: true"
            rules.append(f"{{match: '^{name}$', interpolate: {{{arguments}}}}}")
    torch.testing.assert_close(bench.migrate(f"rules: [{', '.join(rules)}]", source), expected)


def peak_mib(bench, *arguments):
    """A small process starts `migrate`, since a child's peak counts its parent's."""
    script = "import os, sys; print(os.wait4(os.spawnv(1, sys.argv[1], sys.argv[1:]), 0)[2][2])"
    command = [sys.executable, "-S", "-c", script, MIGRATE, *arguments, "-q", "--force"]
    result = subprocess.run(command, cwd=bench.folder, capture_output=True, text=True, check=True)
    assert result.stderr == ""
    return int(result.stdout) / 1024


@pytest.mark.parametrize(
    ("rules", "judge"),
    [
        ("{transpose: true}, {cast: bfloat16}", lambda x: x.T.bfloat16()),
        ("{compute: 'x - sum(x, [1])'}", lambda x: x - x.sum(1, keepdim=True)),
    ],
)
def test_the_least_cap_that_is_accepted_is_kept(bench, rules, judge):
    x = whole_numbers(64, 2048).repeat(300, 1)
    files = bench.recipe(f"rules: [{rules}]"), bench.save({"x": x}), "-o", "new.pt"
    refusal = bench.json(*files, "--max-memory=1MiB", status=2)["diagnostics"][0]["message"]
    cap = int(refusal.split(" MiB")[0].split()[-1])
    assert peak_mib(bench, *files, f"--max-memory={cap}MiB", "--threads=8") <= cap
    assert torch.equal(bench.load()["x"], judge(x))
    for name in ["old.pt", "new.pt"]:
        (bench / name).unlink()


def test_only_some_arithmetic_needs_libtorch(bench, monkeypatch):
    monkeypatch.setenv("REGRAFT_LIBTORCH", str(bench / "nowhere"))
    x = whole_numbers(3, 3)
    rules = "rules: [{compute: x * 2}, {transpose: true}, {cast: float16}]"
    assert_bits(bench.migrate(rules, {"x": x})["x"], (x * 2).T.half())
    report = bench.fail("rules: [{compute: x @ x}]", {"x": x}, status=2)
    assert "LibTorch" in report["diagnostics"][0]["message"]
    bench.run("migrate.yaml", "old.pt", "--dry-run")

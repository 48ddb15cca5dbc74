"""`migrate diff`, with PyTorch as the judge of every figure."""

import math

import pytest
import torch
from workbench import numbered

SMALL_FLOATS = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
SMALL_FLOATS += ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]


def differences(bench, a, b, *options, status=1):
    files = bench.save(a, "a.pt"), bench.save(b, "b.pt")
    report = bench.json("diff", *files, *options, status=status)
    return {row.pop("name"): row for row in report["differences"]}


def test_every_bit_pattern_has_the_value_that_pytorch_gives_it(bench):
    narrow = {}
    for name in SMALL_FLOATS:
        dtype = getattr(torch, name)
        bits = torch.arange(256**dtype.itemsize)
        narrow[name] = bits.to(torch.int16 if dtype.itemsize == 2 else torch.uint8).view(dtype)
    found = differences(bench, narrow, {name: t.float() for name, t in narrow.items()})
    assert {name: row["elements"] for name, row in found.items()} == dict.fromkeys(narrow, 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64])
def test_figures_over_several_pieces_of_a_view(bench, dtype):
    a = torch.randn(1100, 1000, dtype=dtype).T
    b = (a + 1e-3 * torch.randn_like(a)).contiguous()
    row = differences(bench, {"w": a}, {"w": b}, "--atol", "1e-3", "--rtol", "1e-3")["w"]
    a, b = a.to(torch.complex128), b.to(torch.complex128)
    assert row["elements"] == (~torch.isclose(a, b, atol=1e-3, rtol=1e-3)).sum()
    assert row["max_absolute"] == pytest.approx((a - b).abs().max().item())
    assert row["max_relative"] == pytest.approx(((a - b).abs() / b.abs()).max().item())


def test_edges_of_equality(bench):
    pairs = {
        "nans": (math.nan, -math.nan),
        "zeros": (0.0, -0.0),
        "infinities": (math.inf, math.inf),
        "lone nan": (1.0, math.nan),
        "lone infinity": (1.0, math.inf),
        "huge integers": (2**62 + 3, 2**62),
    }
    a, b = ({name: torch.tensor(pair[i]) for name, pair in pairs.items()} for i in range(2))
    a["empty"] = b["empty"] = torch.empty(0, 3)
    assert differences(bench, a, b)["huge integers"]["max_absolute"] == 3
    assert list(differences(bench, a, b, "--rtol", "9")) == ["lone nan", "lone infinity"]


def test_names_shapes_and_dtypes_fold(bench):
    a = {f"l.{i}.w": numbered(2, 3) for i in range(50)} | {"gone": numbered(1)}
    b = {f"l.{i}.w": numbered(3, 2) for i in range(50)} | {"new": numbered(1)}
    text = bench.run("diff", bench.save(a), bench.describe(b), status=1).stdout
    assert [" ".join(line.split()) for line in text.splitlines()[3:]] == [
        "~ l.{0..49}.w float32 [2, 3] -> float32 [3, 2]",
        "- gone only in a: float32 [1]",
        "+ new only in b: float32 [1]",
        "",
        "52 of 52 tensors differ in name, shape or dtype.",
    ]


def test_the_entry_may_be_on_one_side_only(bench):
    ema = {"w": numbered(3)}
    files = bench.save({"model": {"w": -numbered(3)}, "ema": ema}), bench.save(ema, "b.pt")
    bench.run("diff", *files, "--weights", "ema")
    bench.run("diff", *files, "--weights", "model", status=1)
    assert "--weights" in bench.run("diff", *files, status=2).stderr

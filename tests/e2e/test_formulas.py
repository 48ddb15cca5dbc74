"""Formulas on whole tensors give what PyTorch gives, and integers what Python gives."""

import json
import random
from fractions import Fraction

import pytest
import torch
from torch import nn, optim
from training import apply, assert_equal, chain, recipe, said, stepped
from workbench import assert_bits, codes

X = torch.cat([torch.arange(-12, 12) / 4, torch.tensor([-0.0, 1e-30, 3e9, -3e9])]).view(4, 7)


def compute_all(bench, cases, *arguments):
    """Each case is a formula and its x."""
    rules = [{"match": f"^t{i}$", "compute": formula} for i, (formula, _) in enumerate(cases)]
    source = {f"t{i}": x.clone() for i, (_, x) in enumerate(cases)}
    return list(bench.migrate(f"rules: {json.dumps(rules)}", source, *arguments).values())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_exact_operations_have_the_bits_of_pytorch(bench, dtype):
    x = X.to(dtype)
    expected = {
        "round(x)": x.round(),
        "floor(x)": x.floor(),
        "sign(x)": x.sign(),
        "x // 0.75": x // 0.75,
        "x // -2": x // -2,
        "x % 0.75": x % 0.75,
        "x % -2": x % -2,
        "-1 < x <= 2": ((x > -1) & (x <= 2)).to(dtype),
        "(x < 0) | (x == 1)": ((x < 0) | (x == 1)).to(dtype),
        "where(x >= x[0], x, -x)": torch.where(x >= x[0], x, -x),
        "where(x != 0, 1 / x, 0)": torch.where(x != 0, 1 / x, 0),
        "kth_largest(x, 5)": x.flatten().topk(5).values[-1],
    }
    got = compute_all(bench, [(formula, x) for formula in expected])
    assert_bits(dict(zip(expected, got, strict=True)), expected)


def test_trigonometry(bench):
    x, names = torch.linspace(-1, 1, 999), ["sin", "cos", "acos", "tanh"]
    got = compute_all(bench, [(f"{name}(x)", x) for name in names])
    torch.testing.assert_close(got, [getattr(torch, name)(x) for name in names])


SIGNS = ["+", "-", "*", "//", "%", "&", "|", ">>", "<<", "<"]


def test_random_integer_formulas_bind_and_round_as_in_python(bench):
    chance = random.Random(0)
    values = [chance.randint(-(2**bits), 2**bits) for bits in range(0, 36, 2)]
    formulas = []
    for _ in range(200):
        signs = chance.sample(SIGNS, k=chance.randint(1, 3))
        # The numbers fall, so that no shift is negative or huge.
        formulas.append(
            "x" + "".join(f" {sign} {n}" for sign, n in zip(signs, [3, 2, 1], strict=False))
        )
    got = compute_all(bench, [(formula, torch.tensor(values)) for formula in formulas])
    for formula, result in zip(formulas, got, strict=True):
        assert result.tolist() == [eval(formula, {"x": value}) for value in values], formula


def test_integers_divide_to_the_nearest_even(bench):
    values = [*range(-9, 10), 2**63 - 1, 1 - 2**63, 3 * 2**60 + 2]
    divisors = [2, -2, 3, 6, -(2**62)]
    got = compute_all(bench, [(f"x / {n}", torch.tensor(values)) for n in divisors])
    assert [t.tolist() for t in got] == [[round(Fraction(v, n)) for v in values] for n in divisors]


@pytest.mark.parametrize(
    ("formula", "x", "code"),
    [
        ("x / (x - 1)", [1, 2], "overflow"),
        ("x % (x - 1)", [1, 2], "overflow"),
        ("x // -1", [-(2**63)], "overflow"),
        ("x << 62", [2], "overflow"),
        ("1 >> x", [-1], "overflow"),
        ("x[x]", [0, 2], "overflow"),
        ("x[x]", [0, -3], "overflow"),
        ("where(x > 0, log(x - 1), 0)", [-1.0, 1.0], "overflow"),
        ("kth_largest(x, 1)", [1.0, torch.nan], "overflow"),
        ("x[x]", [0.0], "bad-argument"),
        ("x[x > 0]", [1], "bad-argument"),
        ("x[0 < x < 2]", [1], "bad-argument"),
        ("x[(x == 0) | (x == 1)]", [0], "bad-argument"),
        ("x[where(x, x, x * x)]", [False], "bad-argument"),
        ("x >> 1", [1.0], "bad-argument"),
        ("kth_largest(x, 0)", [1.0], "bad-argument"),
    ],
)
def test_what_has_no_answer_is_refused(bench, formula, x, code):
    report = bench.fail(f"rules: [{{compute: '{formula}'}}]", {"w": torch.tensor(x)})
    assert codes(report) == {code: ["w"]}


def test_narrow_results_are_worked_out_in_full(bench):
    nibbles = torch.tensor([0x78, 0x0F, 0x07, -0x7F], dtype=torch.int8)
    wide = torch.tensor([16_777_219], dtype=torch.int32)
    cases = [("(x + 8 & 15) - 8", nibbles), ({"value": "floor(x / 2) % 2", "dtype": "uint8"}, wide)]
    assert [t.tolist() for t in compute_all(bench, cases)] == [(nibbles << 4 >> 4).tolist(), [1]]


def test_a_masked_weight_is_not_rounded_to_its_mask(bench):
    rules = "rules: [{match: mask, compute: {with: {w: w}, value: x * w}}]"
    source = {"mask": torch.tensor([True, False]), "w": torch.tensor([0.25, 0.5])}
    assert codes(bench.fail(rules, source)) == {"bad-argument": ["mask"]}


def test_a_tensor_picks_along_any_axis(bench):
    w, p = torch.randn(1500, 1400), torch.randint(-1400, 1400, (1700,), dtype=torch.int32)
    formulas = {"a": "x[p]", "b": "x[:, p]", "c": "transpose(x[:, p])[p]"}
    rules = [
        {"match": f"^{name}$", "compute": {"with": {"p": "p"}, "value": formula}}
        for name, formula in formulas.items()
    ]
    got = bench.migrate(f"rules: {json.dumps(rules)}", {n: w.clone() for n in "abc"} | {"p": p})
    assert_bits(got, {"a": w[p], "b": w[:, p], "c": w[:, p].T[p], "p": p})


def test_shared_values_have_the_same_bits_whatever_the_threads(bench):
    x = torch.randn(3000, 1500)
    formulas = ["x / norm(x)", "x - mean(x, 0)", "x * (exp(x) >= kth_largest(exp(x), 12345))"]
    cases = [(formula, x) for formula in formulas]
    one, many = (compute_all(bench, cases, f"--threads={count}") for count in (1, 5))
    assert_bits(dict(enumerate(one)), dict(enumerate(many)))
    torch.testing.assert_close(one[:2], [x / x.double().norm().float(), x - x.mean(0)])
    assert one[2].count_nonzero() == 12345


PRUNE = {
    "match": r"^(up\.weight|up\.bias|down\.weight)$",
    "take": {
        "dim": "${1 if name == 'down.weight' else 0}",
        "top": 5,
        "with": {"w": "up.weight"},
        "by": "norm(w, 1)",
    },
}


def mlp(width):
    return chain(up=nn.Linear(4, width), down=nn.Linear(width, 3))


def pruned(tensors, model):
    kept = model.up.weight.norm(dim=1).topk(5).indices.sort().values
    dims = {"up.weight": 0, "up.bias": 0, "down.weight": 1}
    return {n: t.index_select(dims[n], kept) if n in dims else t for n, t in tensors.items()}


def test_moments_and_the_ema_keep_the_rows_that_the_model_keeps(bench):
    model, ema = mlp(12), mlp(12)
    optimizer = stepped(optim.Adam(model.named_parameters()))
    source = {"model": model, "ema": ema, "optimizer": optimizer}
    source = {name: part.state_dict() for name, part in source.items()}
    table = recipe(PRUNE, source={"weights": "model", "follow": ["ema", "optimizer"]})
    assert said(apply(bench, table, source)) == []
    out = bench.load()
    assert_equal(dict(out["model"]), pruned(source["model"], model))
    assert_equal(dict(out["ema"]), pruned(source["ema"], model))
    names = list(source["model"])
    for key in ["exp_avg", "exp_avg_sq"]:
        old, new = (
            {name: side["optimizer"]["state"][i][key] for i, name in enumerate(names)}
            for side in (source, out)
        )
        assert_equal(new, pruned(old, model))


def test_layers_that_are_pruned_each_by_its_own_scores_are_reported(bench):
    source = {"up.weight": torch.randn(12, 4), "down.weight": torch.randn(3, 12)}
    rule = {
        "take": {
            "dim": "${int(name == 'down.weight')}",
            "top": 5,
            "by": "norm(x, int(name == 'up.weight'))",
        }
    }
    assert said(apply(bench, recipe(rule), source)) == ["companion"]


def test_each_gap_between_layers_may_have_its_own_scores(bench):
    source = {f"{i}.weight": torch.randn(12, 12) for i in range(3)}
    rules = [
        {
            "match": f"^[{i}{i + 1}].weight$",
            "take": {
                "dim": f"${{int(name != '{i}.weight')}}",
                "top": 5,
                "with": {"w": f"{i}.weight"},
                "by": "norm(w, 1)",
            },
        }
        for i in range(2)
    ]
    assert said(apply(bench, recipe(*rules), source)) == []


def test_a_bias_that_is_pruned_by_its_own_scores_is_reported(bench):
    rules = [
        {"match": "weight", "take": {"top": 5, "by": "norm(x, 1)"}},
        {"match": "bias", "take": {"top": 5, "by": "abs(x)"}},
    ]
    assert said(apply(bench, recipe(*rules), chain(up=nn.Linear(4, 12)).state_dict())) == [
        "companion"
    ]


@pytest.mark.parametrize(
    "take", ["{top: 2}", "{by: x}", "{top: 1, by: x, indices: [0]}", "{dim: 0}"]
)
def test_take_has_either_indices_or_scores(bench, take):
    report = bench.fail(f"rules: [{{take: {take}}}]", {"w": torch.ones(3)}, status=2)
    assert "either indices, or top and by" in report["diagnostics"][0]["message"]

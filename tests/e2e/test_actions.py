"""Each action against PyTorch and einops. Random chains of them are in test_random_recipes.py."""

import einops
import pytest
import torch
from torch.nn import functional as F
from workbench import assert_bits, codes, numbered


def rules_for(actions):
    """A recipe that gives the tensor named N the Nth action."""
    return "rules:\n" + "\n".join(f"  - {{match: '^{i}$', {a}}}" for i, a in enumerate(actions))


def apply_each(bench, cases):
    """Takes {action: (tensor, wanted)}, and gives two maps from action to result, in one run."""
    source = {str(i): tensor.clone() for i, (tensor, _) in enumerate(cases.values())}
    results = bench.migrate(rules_for(cases), source)
    got = dict(zip(cases, results.values(), strict=True))
    return got, {action: wanted for action, (_, wanted) in cases.items()}


def test_layout_actions(bench):
    x = numbered(4, 6, 5)
    wanted = {
        "transpose: [2, 0, 1]": x.permute(2, 0, 1),
        "transpose: [-1, ...]": x.movedim(-1, 0),
        "transpose: [..., 0]": x.movedim(0, -1),
        "transpose: [-1, ..., 0]": x.transpose(0, 2),
        "reshape: ['${shape[1]}', -1]": x.reshape(6, 20),
        "flip: [-1, 0]": x.flip(2, 0),
        "slice: {dim: -1, start: -4, step: 2}": x[..., -4::2],
        "slice: {dim: 1, start: 4, stop: 0, step: -3}": x[:, [4, 1]],
        "slice: {start: 4}": x[4:],
        "take: {dim: 1, indices: '${range(5, 0, -2) + [5]}'}": x[:, [5, 3, 1, 5]],
        "resize: {shape: [-1, 9, 2], at: start}": F.pad(x[..., 3:], (0, 0, 3, 0)),
        "resize: {shape: [7, 2, 5], at: center, fill: ones}": F.pad(
            x[:, 2:4], (0, 0, 0, 0, 1, 2), value=1
        ),
        "resize: {shape: [4, 6, 6], fill: mean}": torch.cat([x, x.mean(2, keepdim=True)], 2),
        "rearrange: 'a ... -> (...) 1 a'": einops.rearrange(x, "a ... -> (...) 1 a"),
        "repeat: 'a b c -> a (2 b) (c 3)'": einops.repeat(x, "a b c -> a (2 b) (c 3)"),
    }
    assert_bits(*apply_each(bench, {action: (x, value) for action, value in wanted.items()}))


def test_reduce(bench):
    x, cases = torch.randn(4, 6, 5), {}
    for op in "mean", "sum", "min", "max":
        for pattern in "a (b 2) c -> c b", "a ... -> 1 a", "a b c -> ":
            wanted = einops.reduce(x, pattern, op)
            cases[f"reduce: {{pattern: '{pattern}', op: {op}}}"] = x, wanted
    torch.testing.assert_close(*apply_each(bench, cases))


def test_interpolate(bench):
    cases = {}
    modes = {1: ["linear"], 2: ["bilinear", "bicubic"], 3: ["trilinear"]}
    for size in [11], [2], [9, 3], [2, 13], [7, 2, 9]:
        x = torch.randn(2, 3, *[4, 5, 6][: len(size)])
        settings = [{"mode": mode} for mode in ["nearest", "nearest-exact", "area"]]
        for mode in modes[len(size)]:
            settings += [{"mode": mode}, {"mode": mode, "align_corners": True}]
            settings += [{"mode": mode, "antialias": True}] if len(size) == 2 else []
        for options in settings:
            cases[f"interpolate: { {'size': size, **options} }"] = (
                x,
                F.interpolate(x, size, **options),
            )
    flat, half = torch.randn(4, 5), torch.randn(1, 1, 4, 5).half()
    cases["interpolate: {size: [8, 8]}"] = flat, F.interpolate(flat[None, None], 8)[0, 0]
    wanted = F.interpolate(half.float(), 7, mode="bicubic").half()
    cases["interpolate: {size: [7, 7], mode: bicubic}"] = half, wanted
    torch.testing.assert_close(*apply_each(bench, cases))


def test_compute_functions(bench):
    x = torch.rand(3, 4, 5) + 0.5
    wanted = {
        "2 - x / 3 * -x": 2 - x / 3 * -x,
        "sqrt(x) + rsqrt(x) + abs(1 - x)": x.sqrt() + x.rsqrt() + (1 - x).abs(),
        "exp(x) - log(x)": x.exp() - x.log(),
        "x ** 2 + x ** 3 + x ** -1 + x ** 1.7": x**2 + x**3 + x**-1 + x**1.7,
        "2 ** x + x ** x": 2**x + x**x,
        "clamp(x, 0.75, 1.25)": x.clamp(0.75, 1.25),
        "clamp(x, null, 1)": x.clamp(max=1),
        "min(x, 1) + max(x, x[0])": x.clamp(max=1) + torch.maximum(x, x[0]),
        "x - mean(x, [0, -1])": x - x.mean((0, -1), keepdim=True),
        "x / norm(x, 1)": x / x.norm(dim=1, keepdim=True),
        "sum(x)": x.sum().reshape(1, 1, 1),
        "sum(x, x[0, :, :1])": x.sum((0, 2), keepdim=True),
        "x @ transpose(x)": x @ x.mT,
        "x @ x[0, 0]": x @ x[0, 0],
        "x[:, 0, 0] @ x[..., 1]": x[:, 0, 0] @ x[..., 1],
        "x[None, 1:, ::2, -1] * x.ndim": x[None, 1:, ::2, -1] * 3,
        "reshape(x, [x.shape[2], -1])": x.reshape(5, 12),
        "x if ndim == 2 else -x": -x,
    }
    cases = {f"compute: '{formula}'": (x, value) for formula, value in wanted.items()}
    torch.testing.assert_close(*apply_each(bench, cases))


def test_compute_is_wide_and_rounds_once(bench):
    narrow, wide = torch.randn(500).bfloat16(), torch.randn(500, dtype=torch.float64)
    counts = torch.tensor([2**53 + 1, -7])
    cases = {
        "compute: (x + 100) * 1.1 - 110": (narrow, ((narrow.float() + 100) * 1.1 - 110).bfloat16()),
        "compute: x / 3 + 0.1": (wide, wide / 3 + 0.1),
        "compute: x * 3 + 1": (counts, counts * 3 + 1),
        "compute: {value: x / 4, dtype: float16}": (counts[1], (counts[1] / 4).half()),
    }
    assert_bits(*apply_each(bench, cases))


def test_casts_keep_to_their_kind_and_range(bench):
    large = torch.tensor([1e6, -1e6, 0.3])
    cases = {
        "cast: float16": (torch.tensor(7), torch.tensor(7)),
        "cast: int32": (large, large),
        "cast: int8": (torch.tensor([-128, 127]), torch.tensor([-128, 127], dtype=torch.int8)),
        "cast: {to: float16, saturate: true}": (large, large.clamp(-65504, 65504).half()),
    }
    assert_bits(*apply_each(bench, cases))
    for action, tensor in [
        ("cast: float8_e4m3fn", large),
        ("cast: uint8", torch.tensor([256])),
        ("compute: log(x)", large),
    ]:
        assert codes(bench.fail(rules_for([action]), {"0": tensor})) == {"overflow": ["0"]}


def test_groups(bench):
    parts = {f"part.{i}": torch.randn(2, 3) for i in sorted(range(11), key=str)}
    ordered = [parts[f"part.{i}"] for i in range(11)]
    for action, wanted in [
        ("concat: {dim: -1, into: all}", torch.cat(ordered, -1)),
        ("stack: {dim: 1, into: all}", torch.stack(ordered, 1)),
        ("average: {into: all}", sum(ordered[1:], ordered[0]) * (1 / 11)),
    ]:
        assert_bits(
            bench.migrate(rf"rules: [{{match: 'part\.(\d+)', {action}}}]", parts)["all"], wanted
        )

    dedupe = r"rules: [{match: '(a|b)', dedupe: {into: one}}]"
    zeros = torch.zeros(3)
    assert_bits(bench.migrate(dedupe, {"a": zeros, "b": zeros.clone()}), {"one": zeros})
    assert list(codes(bench.fail(dedupe, {"a": zeros, "b": -zeros}))) == ["not-equal"]


def initialized(bench, cases):
    """Takes [(method, arguments, shape)], and gives a tensor for each."""
    actions = [f"initialize: { {'method': method, **arguments} }" for method, arguments, _ in cases]
    source = {str(i): torch.full(shape, 9.0) for i, (_, _, shape) in enumerate(cases)}
    recipe = "allow: [little-copied]\n" + rules_for(actions)
    ours = bench.migrate(recipe, source | {"kept": torch.ones(1)})
    return [ours[name] for name in source]


def test_constant_initializers(bench):
    init = torch.nn.init
    cases = [
        (("zeros", {}, (2, 3)), torch.zeros(2, 3)),
        (("ones", {}, ()), torch.ones(())),
        (("constant", {"value": -0.1}, (3,)), torch.full((3,), -0.1)),
        (("identity", {}, (3, 5)), init.eye_(torch.empty(3, 5))),
        (("identity", {}, (4, 3, 3, 4)), init.dirac_(torch.empty(4, 3, 3, 4))),
        (("identity", {"groups": 2}, (6, 2, 5)), init.dirac_(torch.empty(6, 2, 5), 2)),
    ]
    results = initialized(bench, [case for case, _ in cases])
    for got, (_, wanted) in zip(results, cases, strict=True):
        assert_bits(got, wanted)


def test_random_initializers_have_pytorchs_distributions(bench):
    matrix, kernel = (500, 200), (300, 40, 3, 3)
    cases = [
        ("normal", {}, matrix),
        ("normal", {"mean": 3, "std": 0.02}, matrix),
        ("uniform", {}, matrix),
        ("uniform", {"a": -3, "b": 5}, matrix),
        ("trunc_normal", {}, matrix),
        ("trunc_normal", {"std": 0.02}, matrix),
        ("trunc_normal", {"mean": 1, "std": 2, "a": 0, "b": 6}, matrix),
        ("xavier_uniform", {}, kernel),
        ("xavier_normal", {"gain": 2}, matrix),
        ("kaiming_uniform", {"a": 2.236}, matrix),
        ("kaiming_uniform", {"nonlinearity": "tanh"}, kernel),
        ("kaiming_normal", {}, kernel),
        ("kaiming_normal", {"mode": "fan_out", "nonlinearity": "relu"}, kernel),
    ]
    for got, (method, arguments, shape) in zip(initialized(bench, cases), cases, strict=True):
        theirs = getattr(torch.nn.init, f"{method}_")(torch.empty(shape), **arguments)
        # Kolmogorov and Smirnov's statistic. Chance takes it past 0.012 once in a million times.
        ranks = torch.searchsorted(theirs.flatten().sort().values, got.flatten().sort().values)
        distance = (ranks - torch.arange(got.numel())).abs().max() / got.numel()
        assert distance < 0.012, (method, arguments)
        neighbours = torch.stack([got.flatten()[1:], got.flatten()[:-1]])
        assert neighbours.corrcoef()[0, 1].abs() < 0.02, (method, arguments)


def test_random_values_depend_on_the_seed_and_the_name_alone(bench):
    recipe = "rules: [{except: kept, initialize: normal}]"
    source = {name: torch.zeros(50) for name in ["a", "b", "kept"]}
    first = bench.migrate(recipe, source)
    assert not first["a"].equal(first["b"])
    del source["a"]
    assert_bits(bench.migrate(recipe, source, "--threads=1")["b"], first["b"])
    assert not bench.migrate(recipe, source, "--seed=1")["b"].equal(first["b"])


def test_every_misfit_is_reported_with_its_name_and_shape(bench):
    actions = [
        "transpose: true",
        "transpose: [1, 0]",
        "reshape: [7, -1]",
        "flip: [3]",
        "slice: {dim: 1, stop: 7}",
        "take: {indices: [4]}",
        "resize: {shape: [4, 6]}",
        "resize: {shape: [5, 7, 5], fill: mean}",
        "split: {dim: 2, into: [a, b]}",
        "split: {into: [c, d], sizes: [5, -1]}",
        "unstack: {dim: 3, into: 'e${index}'}",
        "rearrange: 'a b -> b a'",
        "rearrange: {pattern: '(a n) b c -> n a b c', axes: {n: 3}}",
        "repeat: {pattern: 'a b c -> a b c n', axes: {n: 2, a: 5}}",
        "reduce: {pattern: 'a b (c 2) -> a b c', op: sum}",
        "compute: x @ x",
        "compute: x + transpose(x)",
        "compute: 'x[4]'",
        "compute: 'sum(x, 3)'",
        "compute: {value: x + y, with: {y: absent}}",
    ]
    source = {str(i): numbered(4, 6, 5) for i in range(len(actions))}
    report = bench.fail(rules_for(actions), source, "--dry-run")
    assert codes(report) == {"bad-argument": list(source)}
    for line, row in enumerate(report["diagnostics"], 3):
        assert row["line"] == line
        assert row["message"].startswith(f"{row['tensor']} [4, 6, 5]: ")


@pytest.mark.parametrize(
    "action",
    [
        "transpose: [0, 1]",
        "rearrange: 'a b -> a'",
        "repeat: 'a b -> a b n'",
        "reduce: {pattern: 'a b -> a', op: median}",
        "interpolate: {size: [4], mode: bicubic}",
        "interpolate: {size: [4], align-corners: true}",
        "initialize: {method: zeros, std: 1}",
        "compute: 'erf(x)'",
    ],
)
def test_an_action_that_fits_no_tensor_is_an_invalid_recipe(bench, action):
    report = bench.fail(rules_for([action]), {"0": numbered(2, 3)}, status=2)
    assert list(codes(report)) == ["invalid-recipe"]


def test_shape_of_asks_about_another_tensor(bench):
    recipe = """rules: [{match: ^flat, reshape: "${shape_of('grid')}"}]"""
    source = {"flat": numbered(6), "grid": torch.zeros(2, 3)}
    assert_bits(bench.migrate(recipe, source)["flat"], numbered(2, 3))
    [mistake] = bench.fail(recipe.replace("grid", "gird"), source)["diagnostics"]
    assert (mistake["code"], mistake["tensor"]) == ("bad-argument", "flat")
    assert "no tensor gird" in mistake["message"]


def test_a_list_as_an_index_picks_items(bench):
    x = numbered(4, 3, 5)
    indices = ["[[3, 0, -1]]", "[:, [2, 2]]", "[1, ..., [4, 0]]", "[None, [1], 1:]"]
    cases = {f"compute: 'x{index}'": (x, eval(f"x{index}")) for index in indices}
    assert_bits(*apply_each(bench, cases))
    for index in ["[[4]]", "[[0], [1]]", "[[true, false, true, true]]"]:
        report = bench.fail(f"rules: [{{compute: 'x{index}'}}]", {"w": x})
        assert list(codes(report)) == ["bad-argument"]


def test_a_list_gives_a_split_a_part_for_each_item(bench):
    x = numbered(8, 2)
    recipe = (
        "params: {parts: [q, k, v]}\nrules: [{match: in, split: {into: ['${parts}_proj', gate]}}]"
    )
    names = ["a.q_proj.w", "a.k_proj.w", "a.v_proj.w", "a.gate.w"]
    assert_bits(bench.migrate(recipe, {"a.in.w": x}), dict(zip(names, x.chunk(4), strict=True)))
    assert list(codes(bench.fail(recipe, {"a.in.w": x}, "--set", "parts="))) == ["bad-argument"]
    target = bench.describe(dict.fromkeys(names, (2, 2)))
    report = bench.fail(recipe, {"a.in.w": numbered(7, 2)}, "-t", target)
    assert list(codes(report)) == ["bad-argument"]


def test_wide_integers_keep_their_digits_through_floats(bench):
    n = torch.tensor([3 * 10**12 + 3, 3 * 10**12 + 9])
    small = torch.arange(-99, 99, dtype=torch.int8)
    cases = {
        "compute: x / 3": (n, n // 3),
        "compute: x * 1.0 + 1": (n, n + 1),
        "compute: x / 1": (torch.tensor([2**31 - 1]).int(),) * 2,
        "compute: sqrt(x)": (torch.tensor([123_456_789**2]), torch.tensor([123_456_789])),
        "compute: mean(x)": (n, n[:1] + 3),
        "compute: {value: x / 7, dtype: float64}": (n, n.double() / 7),
        "reduce: {pattern: n -> 1, op: mean}": (n, n[:1] + 3),
        "resize: {shape: [3], fill: mean}": (n, torch.cat([n, n[:1] + 3])),
        "compute: {value: x * 0.1, dtype: float32}": (small, small * 0.1),
    }
    assert_bits(*apply_each(bench, cases))


def test_no_negative_value_becomes_a_bool_unasked(bench):
    mask, scores = torch.tensor([True, False]), torch.tensor([-9.0, 0.0])
    cases = {
        "compute: 1 - x": (mask, ~mask),
        "compute: x + x": (mask, mask + mask),
        "compute: x * 0.25": (mask, mask),
        "compute: {value: x, dtype: bool}": (scores, scores.bool()),
    }
    assert_bits(*apply_each(bench, cases))
    for formula in ["x - 1", "-x", "x - 0.5"]:
        assert codes(bench.fail(f"rules: [{{compute: {formula}}}]", {"m": mask})) == {
            "overflow": ["m"]
        }
    target = bench.describe({"m": mask})
    assert_bits(bench.migrate("rules: [{cast: target}]", {"m": scores}, "-t", target), {"m": mask})


@pytest.mark.parametrize("action", [f"reshape: {[1] * 65}", f"compute: 'x[{'None, ' * 63}None]'"])
def test_the_limit_on_axes_is_named(bench, action):
    (row,) = bench.fail(f"rules: [{{{action}}}]", {"w": numbered(1)})["diagnostics"]
    assert "can have 64 axes, not 65" in row["message"]


def test_only_an_empty_config_is_blamed_on_its_file(bench):
    for table in ["config", "entries", "{}"]:
        (row,) = bench.fail(f"rules: [{{when: '{table}.n', drop: true}}]", {"w": numbered(1)})[
            "diagnostics"
        ]
        assert ("config" in row["help"]) == (table == "config")


def test_every_name_of_a_tie_that_differs_is_named(bench):
    target = bench.save(dict.fromkeys(["embed", "head"], numbered(2)), "target.pt")
    source = {"embed": numbered(2), "head": -numbered(2)}
    (row,) = bench.fail("rules: []", source, "-t", target)["diagnostics"]
    assert row["code"] == "not-equal" and "embed, head are tied" in row["message"]


def test_an_expectation_may_only_warn(bench):
    recipe = "rules: [{expect: {shape: [3], warn: true}}]\n"
    report = bench.json(bench.recipe(recipe), bench.save({"w": numbered(2)}), "-o", "new.pt")
    assert report["written"] and codes(report, "warning") == {"expectation": ["w"]}
    bench.run(bench.recipe(recipe + "allow: [expectation]"), "old.pt", "-n", "--strict")
    bench.fail("rules: [{expect: {shape: [3]}}]\nallow: [expectation]", {"w": numbered(2)})

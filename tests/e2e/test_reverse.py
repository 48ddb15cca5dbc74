"""Recipes run backwards, and in chains."""

import json
import random

import pytest
import torch
from workbench import assert_bits, codes, numbered

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.int16, torch.uint8]


def lossless_action(draw, shape, dtype):
    """An action that loses nothing, with the shape and dtype that it gives."""
    axis = draw.randrange(len(shape))
    size = shape[axis]

    def sized(new):
        return [*shape[:axis], new, *shape[axis + 1 :]]

    order = draw.sample(range(len(shape)), len(shape))
    indices = draw.sample(range(size), size) + draw.choices(range(size), k=draw.randrange(2))
    count = torch.Size(shape).numel()
    factor = draw.choice([n for n in range(1, count + 1) if count % n == 0])
    wider = torch.float64 if dtype.is_floating_point else torch.int64
    side = draw.choice(["end", "start", "center"])
    choices = [
        ({"flip": [axis]}, shape, dtype),
        ({"take": {"dim": axis, "indices": indices}}, sized(len(indices)), dtype),
        ({"reshape": [factor, -1]}, [factor, count // factor], dtype),
        (
            {"resize": {"shape": sized(size + 3), "at": side, "fill": "ones"}},
            sized(size + 3),
            dtype,
        ),
        ({"repeat": "a ... -> (a 2) ..."}, [shape[0] * 2, *shape[1:]], dtype),
        ({"cast": str(wider)}, shape, wider),
    ]
    if order != sorted(order):
        choices += [({"transpose": order}, [shape[i] for i in order], dtype)] * 2
    return draw.choice(choices)


def lossless_rules(draw, name, shape, dtype, depth=0):
    """Rules for one tensor, which may cut it up, copy it and join the parts again."""
    rules = []
    for _ in range(draw.randrange(3)):
        action, shape, dtype = lossless_action(draw, shape, dtype)
        rules.append({"match": f"^{name}$"} | action)
    axis = draw.randrange(len(shape))
    kind = draw.choice(["split", "copy", "restack", "strides", "stop"]) if depth < 3 else "stop"
    one, other = f"{name}a", f"{name}b"
    if kind == "restack":
        rules.append({"match": f"^{name}$", "unstack": {"dim": axis, "into": name + "_${index}"}})
        rules.append({"match": rf"^{name}_(\d+)$", "stack": {"dim": -1, "into": name}})
        shape = [*shape[:axis], *shape[axis + 1 :], shape[axis]]
        return rules + lossless_rules(draw, name, shape, dtype, depth + 1)
    if kind == "stop" or shape[axis] < 2:
        return rules
    sizes = [shape[axis]] * 2
    if kind == "split":
        sizes[0] = draw.randrange(1, shape[axis])
        sizes[1] -= sizes[0]
        split = {"dim": axis, "into": [one, other], "sizes": sizes}
        rules.append({"match": f"^{name}$", "split": split})
    else:
        rules += [{"match": f"^{name}$", "copy": other}, {"match": f"^{name}$", "rename": one}]
    if kind == "strides":
        sizes = [(shape[axis] + 1) // 2, shape[axis] // 2]
        for start, part in enumerate([one, other]):
            rules.append({"match": f"^{part}$", "slice": {"dim": axis, "start": start, "step": 2}})
    for part, size in zip([one, other], sizes, strict=True):
        part_shape = [*shape[:axis], size, *shape[axis + 1 :]]
        rules += lossless_rules(draw, part, part_shape, dtype, depth + 1)
    return rules


def random_case(seed):
    draw = random.Random(seed)
    source, rules = {}, []
    for index in range(12):
        shape = [draw.randrange(1, 6) for _ in range(draw.randrange(1, 4))]
        dtype = draw.choice(DTYPES)
        source[f"t{index}x"] = (torch.rand(shape) * 200).to(dtype)
        rules += lossless_rules(draw, f"t{index}x", shape, dtype)
    return source, rules


@pytest.mark.parametrize("seed", range(25))
def test_random_lossless_recipes_go_there_and_back(bench, seed):
    source, rules = random_case(seed)
    bench.describe(source, "old.yaml")
    bench.recipe(f"source: {{like: old.yaml}}\nrules: {json.dumps(rules)}")
    assert bench.json("-n")["reversibility"]["reversible"]
    bench.run("migrate.yaml", bench.save(source), "-o", "new.safetensors")
    bench.run("migrate.yaml", "new.safetensors", "--reverse", "-o", "back.pt")
    assert list(bench.load("back.pt")) == list(source)
    assert_bits(bench.load("back.pt"), source)


@pytest.mark.parametrize("seed", range(8))
def test_a_fused_chain_gives_what_its_steps_give(bench, seed):
    source, rules = random_case(seed)
    random_values = {"add": {"name": "noise", "shape": [3], "method": "normal"}}
    steps = [rules[: len(rules) // 3], [random_values], rules[len(rules) // 3 :]]
    steps.append([{"match": "noise", "compute": "x * 3"}, {"cast": "float32"}])
    bench.save(source, "0.pt")
    for number, step in enumerate(steps, 1):
        recipe = bench.recipe(f"rules: {json.dumps(step)}", f"steps/{number}.yaml")
        bench.run(recipe, f"{number - 1}.pt", "-o", f"{number}.pt")
    bench.run("steps", "0.pt", "--from", "1", "-o", "fused.pt")
    bench.run("steps", "2.pt", "-o", "joined.pt")
    assert list(bench.load("fused.pt")) == list(bench.load("4.pt"))
    assert_bits(bench.load("fused.pt"), bench.load("4.pt"))
    assert_bits(bench.load("joined.pt"), bench.load("4.pt"))


@pytest.mark.parametrize(
    ("rules", "line", "reason"),
    [
        (["slice: {stop: 2}", "transpose: true"], 4, "slice loses w"),
        (["transpose: true", "cast: float16", "flip: [0]"], 5, "cast loses w"),
        (["split: {into: [w1, w2]}", "where: name == 'w2', drop: true"], 5, "drop loses w"),
        (["copy: w2", "where: name == 'w', drop: true", "compute: x * 2"], 6, "compute loses w"),
    ],
)
def test_the_dry_run_names_the_rule_that_loses(bench, rules, line, reason):
    bench.describe({"w": (4, 3)}, "old.yaml")
    bench.recipe("source: {like: old.yaml}\nrules:" + "".join(f"\n  - {{{r}}}" for r in rules))
    verdict = bench.json("-n")["reversibility"]
    assert (verdict["reversible"], verdict["line"], verdict["reason"]) == (False, line, reason)


@pytest.mark.parametrize("action", ["copy: v", "tie: v", "repeat: 'a -> (2 a)'"])
def test_undoing_a_copy_checks_that_training_has_not_parted_it(bench, action):
    bench.describe({"w": (3,)}, "old.yaml")
    out = bench.migrate(f"source: {{like: old.yaml}}\nrules: [{{{action}}}]", {"w": numbered(3)})
    bench.save({name: t + torch.rand_like(t) for name, t in out.items()}, "trained.pt")
    report = bench.json("migrate.yaml", "trained.pt", "--reverse", "-o", "back.pt", status=1)
    assert codes(report) == {"not-equal": ["w"]}


def test_reversing_restores_ties_and_the_entry_and_lists_what_is_new(bench):
    w = numbered(2, 3)
    bench.run("describe", bench.save({"net": {"a": w, "b": w}, "epoch": 2}), "-o", "old.yaml")
    bench.recipe("""
        source: {like: old.yaml}
        rules: [{transpose: true}, {add: {name: gate, shape: [1], method: zeros}}]
        output: {weights: model}
    """)
    bench.run("migrate.yaml", "old.pt", "-o", "new.pt")
    report = bench.json("migrate.yaml", "new.pt", "--reverse", "-o", "back.pt")
    assert [row["name"] for row in report["dropped"]] == ["gate"]
    back = bench.load("back.pt")
    assert sorted(back) == ["epoch", "net"]
    assert_bits(back["net"], {"a": w, "b": w})
    assert back["net"]["a"].data_ptr() == back["net"]["b"].data_ptr()


def chain(bench):
    bench.describe({"a": (2, 3)}, "migrations/v1.yaml")
    bench.describe({"b": (2, 3)}, "migrations/v2.yaml")
    bench.recipe("source: {like: v1.yaml}\nrules: [{rename: b}]", "migrations/1-name.yaml")
    bench.recipe("source: {like: v2.yaml}\nrules: [{transpose: true}]", "migrations/2-turn.yaml")


def test_a_long_chain_needs_little_memory_and_carries_everything(bench):
    weights = {f"v0.{i}": numbered(2) + i for i in range(200)}
    weights |= {"v0.tied": weights["v0.0"], "v0._extra_state": {"scale": numbered(3)}}
    old = bench.save({"model": weights, "noise": numbered(4)})
    bench.run("describe", old, "-o", "old.yaml")
    for step in range(100):
        like = "source: {like: ../old.yaml}\n" if step == 0 else ""
        rule = f"{{match: '^v{step}\\b', rename: v{step + 1}}}"
        bench.recipe(f"{like}rules: [{rule}]", f"steps/{step}.yaml")
    job = "steps", old, "--from=0", "--max-memory=200MiB"
    assert "Reversible." in bench.run(*job, "-n").stdout
    bench.run(*job, "-o", "new.pt")
    new = bench.load()
    assert_bits(new["noise"], numbered(4))
    assert_bits(new["model"].pop("v100._extra_state"), weights.pop("v0._extra_state"))
    assert_bits(new["model"], {name.replace("v0", "v100"): each for name, each in weights.items()})
    assert new["model"]["v100.tied"].data_ptr() == new["model"]["v100.0"].data_ptr()


def test_an_unstamped_source_is_placed_by_its_shapes(bench):
    chain(bench)
    w = numbered(2, 3)
    for source in [{"a": w}, {"b": w}, {"b": w.T}]:
        bench.run("migrations", bench.save(source), "-o", "new.pt", "--force")
        assert_bits(bench.load(), {"b": w.T})
    report = bench.json("migrations", bench.save({"c": w}), "-n", status=1)
    assert list(codes(report)) == ["ambiguous-start"]


def test_the_diff_of_a_chain_tells_of_every_step(bench):
    chain(bench)
    [row] = bench.json("-n")["tensors"]
    assert (row["name"], row["from"], row["status"]) == ("b", ["a"], "changed")


def test_check_finds_a_step_that_does_not_fit_the_next(bench):
    chain(bench)
    bench.recipe("rules: [{flip: [0]}]", "migrations/3-flip.yaml")
    bench.run("check", ".", "--strict")
    bench.describe({"b": (2, 4)}, "migrations/v2.yaml")
    assert "the result of 1-name.yaml" in bench.run("check", ".", status=1).stderr

"""Runs every recipe of docs/cookbook.md, and holds docs/library.md to the library's files."""

import json
import re

import pytest
import torch
import yaml
from torch.nn import functional as F
from workbench import ROOT, assert_bits, codes, numbered


def sections(page, marks):
    parts = re.split(rf"^{marks} (.*)\n", (ROOT / "docs" / page).read_text(), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


RECIPES = {
    title: re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1]
    for title, text in sections("cookbook.md", "###").items()
}
W, B, KERNEL = numbered(12, 2), -numbered(12), numbered(2, 3, 2, 2)


def layers(*values):
    return {f"layers.{i}.ln1.weight": B * value for i, value in enumerate(values)}


def qkv(name, parts):
    return {name.format(letter): part for letter, part in zip("qkv", parts, strict=True)}


# The source, what must come of it, and the checkpoints that options name.
ANSWERS = {
    "Remove the prefix of DDP or torch.compile": ({"module._orig_mod.w": W}, {"w": W}),
    "Add a prefix": ({"w": W}, {"backbone.w": W}),
    "Keep one part of a model": ({"encoder.w": W, "w": B}, {"w": W}),
    "Rename many things": (layers(1), {"blocks.0.norm1.weight": B}),
    "Insert a layer": (layers(1, 2, 3, 4), layers(1, 2, 2, 3, 4)),
    "Remove layers and close the gaps": (layers(*range(12)), layers(0, *range(3, 12))),
    "Tie the head to the embedding": ({"embed.w": W, "head.w": -W}, {"embed.w": W, "head.w": W}),
    "Fuse q, k and v": (qkv("a.{}_proj.w", W.chunk(3)), {"a.qkv_proj.w": W}),
    "Split qkv with fewer key heads": ({"a.qkv.w": W}, qkv("a.{}.w", W.split([6, 3, 3]))),
    "Split qkv that is interleaved by head": (
        {"a.query_key_value.w": W},
        qkv("a.{}.w", W[torch.tensor([[0, 1, 6, 7], [2, 3, 8, 9], [4, 5, 10, 11]])]),
    ),
    "Pool key heads for grouped-query attention": (
        {"a.k_proj.w": W},
        {"a.k_proj.w": torch.cat([W[:3] + W[3:6], W[6:9] + W[9:]]) / 2},
    ),
    "Turn a linear layer into a convolution": (
        {"proj.weight": W},
        {"proj.weight": W[..., None, None]},
    ),
    "Inflate a 2-D convolution to 3-D": (
        {"w": KERNEL, "b": B},
        {"w": torch.stack([KERNEL / 2] * 2, 2), "b": B},
    ),
    "Add an input channel": (
        {"stem.weight": KERNEL},
        {"stem.weight": F.pad(KERNEL, (0, 0, 0, 0, 0, 1))},
    ),
    "Swap BGR for RGB": ({"stem.weight": KERNEL}, {"stem.weight": KERNEL[:, [2, 1, 0]]}),
    "Keep some classes": ({"head.w": W}, {"head.w": W[[4, 0, 2]]}),
    "Reorder an LSTM's gates": (
        {"lstm/kernel": numbered(1, 4), "lstm/bias": torch.zeros(4)},
        {"lstm/kernel": torch.tensor([[1.0, 3, 2, 4]]), "lstm/bias": torch.tensor([0.0, 1, 0, 0])},
    ),
    "Cast all but the norms": ({"w": W, "norm.w": B}, {"w": W.bfloat16(), "norm.w": B}),
    "Start a new head": (
        {"w": W, "head.b": B},
        {"w": W, "head.b": torch.zeros(3)},
        ("--target=", {"w": -W, "head.b": B[:3]}),
    ),
    "Load whatever fits": (
        {"w": W, "b": B, "old": B},
        {"w": W, "b": -B[:3], "new": B[:1]},
        ("--target=", {"w": -W, "b": -B[:3], "new": B[:1]}),
    ),
    "Add a bias": ({"proj.weight": W}, {"proj.weight": W, "proj.bias": torch.zeros(12)}),
    "Blend two models": ({"w": W}, {"w": 2 * W}, ("--input=other=", {"w": 5 * W})),
    "Take one part from another checkpoint": (
        {"w": W, "head.b": B},
        {"w": W, "head.b": -B},
        ("--input=other=", {"w": -W, "head.b": -B}),
    ),
    "Release the moving average alone": ({"model": {"w": W}, "ema": {"w": -W}}, {"w": -W}),
}


@pytest.mark.parametrize("title", ANSWERS)
def test_answer(bench, title):
    source, wanted, *options = ANSWERS[title]
    arguments = [option + bench.save(value, "other.pt") for option, value in options]
    assert_bits(bench.migrate(RECIPES[title], source, "--strict", *arguments), wanted)


def test_the_other_answers(bench):
    left = {title: recipe for title, recipe in RECIPES.items() if title not in ANSWERS}

    recipe = left.pop("Check an assumption")
    assert_bits(bench.migrate(recipe, layers(1, 2, 3, 4)), layers(1, 2, 3, 4))
    assert list(codes(bench.fail(recipe, layers(1, 2, 3)))) == ["expectation"]

    saved = {"epoch": 7, "model": {"w": W}, "ema": {"w": -W}, "optimizer": {}}
    restarted = bench.migrate(left.pop("Restart training from the weights"), saved)
    assert_bits(restarted.pop("model"), {"w": W})
    assert restarted == {"epoch": 0}

    for epoch in 2, 9, 10:
        bench.save({"w": W * epoch}, f"run/epoch-{epoch}.pt")
    bench.run(
        bench.recipe(left.pop("Average the last checkpoints of a run")), "run", "-o", "mean.pt"
    )
    assert_bits(bench.load("mean.pt"), {"w": W * 9.5})

    recipe = bench.recipe(left.pop("Change the format, or the size of shards"))
    bench.run(recipe, bench.save({"embed.weight": W}), "-o", "folder")
    bench.run(bench.recipe(left.pop("Grow the vocabulary")), "folder", "-o", "grown", "--strict")
    assert_bits(bench.load("grown"), {"embed.weight": torch.cat([W, W.mean(0).expand(2, 2)])})
    assert json.loads((bench / "grown/config.json").read_text()) == {"vocab_size": 14}

    assert not left


def test_every_library_set_is_documented_with_its_params(bench):
    documented = sections("library.md", "##")
    sets = {path.stem: path for path in (ROOT / "rules/library").glob("*.yaml")}
    assert set(documented) == set(sets)
    listed = bench.run("--help").stdout
    for name, path in sets.items():
        assert name in listed
        params = yaml.safe_load(path.read_text()).get("params", {})
        params = {
            key: each["default"] if isinstance(each, dict) else each for key, each in params.items()
        }
        table = documented[name].partition("| Param |")[2]
        rows = dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", table, re.MULTILINE))
        assert list(rows) == list(params), name
        for param, default in rows.items():
            assert (default == "required") == (params[param] is None), param
            assert default[0] != "`" or yaml.safe_load(default.strip("`")) == params[param], param

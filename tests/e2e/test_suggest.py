"""Drafts are judged by running them."""

import random
import re

import pytest
import timm
import torch
import torchvision
from torch import randn
from workbench import ROOT, assert_bits, codes


def draft(bench, old, new, *, values=True, status=0):
    """The draft's text. What it makes of `old` is left in new.pt."""
    files = bench.save(old), bench.save({k: t.contiguous() for k, t in new.items()}, "want.pt")
    if not values:
        files = bench.describe(old, "old.yaml"), bench.describe(new)
    bench.run("suggest", *files, "-o", "drafts/migrate.yaml", "--force")
    bench.run("drafts/migrate.yaml", "old.pt", "-o", "new.pt", "--force", status=status)
    return (bench / "drafts/migrate.yaml").read_text()


def rule_count(text):
    return len(re.findall(r"^  - ", text, re.M))


def transformer_pair(layers=12, order="qkv"):
    old, new = {}, {}
    for i in range(layers):
        qkv, out, up, gain = randn(8, 24), randn(8, 8), randn(8, 32), randn(8)
        old |= {f"module.h.{i}.attn.c_attn.weight": qkv, f"module.h.{i}.attn.c_proj.weight": out}
        old |= {f"module.h.{i}.mlp.c_fc.weight": up, f"module.h.{i}.ln.gamma": gain}
        parts = dict(zip(order, qkv.T.chunk(3), strict=True)) | {"o": out.T}
        new |= {f"layers.{i + 1}.attn.{part}_proj.weight": parts[part] for part in "qkvo"}
        new |= {f"layers.{i + 1}.mlp.fc1.weight": up.T, f"layers.{i + 1}.norm.weight": gain}
    return old, new


@pytest.mark.parametrize("values", [True, False])
def test_renames_transposes_and_a_split_hold_for_every_layer(bench, values):
    old, new = transformer_pair()
    text = draft(bench, old, new, values=values)
    assert_bits(bench.load(), new)
    assert rule_count(text) <= 8
    assert ("GUESS" in text) != values


def test_shapes_alone_mark_the_square_matrix_and_the_fusion(bench):
    text = draft(bench, *transformer_pair(), values=False)
    marks = dict(re.findall(r"((?:  # GUESS: .*\n)+)((?:  #   .*\n)+)", text))
    assert any("square" in why and re.search(r"o[}_]", names) for why, names in marks.items())
    assert any("another order," in why and "{q,k,v}" in names for why, names in marks.items())
    assert not any("fc1" in names for names in marks.values())


def test_values_settle_an_unusual_order_through_a_cast(bench):
    new, old = transformer_pair(3, order="vqk")
    new = {name.removeprefix("module."): t.bfloat16() for name, t in new.items()}
    assert "GUESS" not in draft(bench, old, new)
    assert_bits(bench.load(), new)


@pytest.mark.parametrize("kept", [[0, 2, 4, 7, 9, 11], [11, 10, 9], [5, 0, 3], [1, 3, 5, 7]])
def test_values_tell_which_layers_were_kept(bench, kept):
    layers = [{"w": randn(4, 4), "b": torch.zeros(4)} for _ in range(12)]
    old = {f"l.{i}.{k}": t for i, layer in enumerate(layers) for k, t in layer.items()}
    new = {f"l.{i}.{k}": t for i, n in enumerate(kept) for k, t in layers[n].items()}
    assert "GUESS" not in draft(bench, old, new)
    assert_bits(bench.load(), new)
    assert "differ in depth" in draft(bench, old, new, values=False)


@pytest.mark.parametrize("backwards", [False, True])
def test_experts_are_stacked_and_fused(bench, backwards):
    old, new = {}, {}
    for i in range(2):
        gate, up, down = randn(12, 6, 4), randn(12, 6, 4), randn(12, 4, 6)
        for name, stack in {"w1": gate, "w2": down, "w3": up}.items():
            old |= {f"l.{i}.experts.{e}.{name}.weight": stack[e].clone() for e in range(12)}
        new[f"l.{i}.experts.gate_up_proj"] = torch.cat([gate, up], 1)
        new[f"l.{i}.experts.down_proj"] = down
    old, new = (new, old) if backwards else (old, new)
    assert rule_count(draft(bench, old, new)) <= 6
    assert_bits(bench.load(), new)


def test_tensorflow_kernels_and_slots(bench):
    conv, dense, gain = randn(3, 3, 4, 4), randn(5, 5), randn(4)
    old = {"conv/kernel": conv, "dense/kernel": dense, "bn/gamma": gain}
    old |= {f"{name}/Adam": torch.zeros_like(t) for name, t in old.items()}
    new = {"conv.weight": conv.permute(3, 2, 0, 1), "fc.weight": dense.T, "bn.weight": gain}
    text = draft(bench, old, new, values=False)
    assert r"{match: '\.Adam$', drop: true}" in text
    assert re.search(r"flattened input.*\n  #   fc.weight\n", text)
    assert_bits(bench.load(), new)


def test_values_part_a_sequence_whose_numbers_name_roles(bench):
    old = {f"features.{i}.{j}.weight": randn(4 + i) for i in (0, 2, 4, 6) for j in (0, 1)}
    stages = {0: "stem", 2: "stages.1.down", 4: "stages.2.down", 6: "stages.3.down"}
    new = {
        f"{stage}.{j}.weight": old[f"features.{i}.{j}.weight"]
        for i, stage in stages.items()
        for j in (0, 1)
    }
    assert "NO PLACE" not in draft(bench, old, new)
    assert_bits(bench.load(), new)


def test_a_new_head_waits_for_a_decision(bench):
    old = {"body.weight": randn(9, 9), "fc.weight": randn(7, 9), "fc.bias": randn(7)}
    new = old | {"fc.weight": randn(2, 9), "fc.bias": randn(2)}
    text = draft(bench, old, new, status=1)
    assert "NO PLACE" in text and "NO SOURCE" in text
    report = bench.json("drafts/migrate.yaml", "old.pt", "-n", status=1)
    assert codes(report) == {"missing": ["fc.weight", "fc.bias"]}
    bench.run(bench.write("drafts/decided.yaml", text.replace("# - ", "- ")), "old.pt", "-n")


def test_values_that_differ_are_marked(bench):
    old = {name: randn(4, 6) for name in ["wq", "wk", "wv"]}
    text = draft(bench, old, old | {"wq": old["wq"].flip(0)})
    assert re.search(r"values differ.*\n  #   wq\n", text)


@pytest.mark.parametrize("seed", range(25))
def test_any_renaming_is_reproduced(bench, seed):
    chance = random.Random(seed)
    words = ["a", "b", "fc1", "fc2", "0", "1", "2", "07", "x$y", "(", "it's", "\\1", "层", "n\n"]

    def names():
        found = set()
        while len(found) < 12:
            found.add(".".join(chance.choices(words, k=chance.randint(1, 4))))
        return chance.sample(sorted(found), 12)

    old = {name: randn(3, 3) for name in names()}
    new_names = chance.sample(list(old), 12) if seed % 3 == 0 else names()
    pairs = list(zip(new_names, old.values(), strict=True))[:10]
    new = {name: t.T if chance.random() < 0.3 else t for name, t in pairs}
    draft(bench, old, new)
    assert_bits(bench.load(), new)


def test_a_recipe_is_not_overwritten(bench):
    files = bench.describe({"a": (1,)}, "old.yaml"), bench.describe({"b": (1,)})
    recipe = bench.recipe("rules: []")
    assert "--force" in bench.run("suggest", *files, "-o", recipe, status=2).stderr


def test_the_example_and_the_manual_hold_the_real_draft(bench):
    folder = ROOT / "examples/suggest"
    text = bench.run("suggest", "old.yaml", "new.yaml", cwd=folder).stdout
    assert text == (folder / "migrate.yaml").read_text()
    assert text in (ROOT / "docs/suggest.md").read_text()


def marks(bench, old, new):
    text = bench.run("suggest", bench.describe(old, "old.yaml"), bench.describe(new)).stdout
    return re.findall(r"#   (.*)", "".join(re.findall(r"# GUESS.*\n((?:  #   .*\n)+)", text)))


def test_shapes_that_agree_one_for_one_are_paired_in_order(bench):
    old = torchvision.models.mobilenet_v2().state_dict()
    new = timm.create_model("mobilenetv2_100").state_dict()
    assert not marks(bench, old, new)
    bench.run("suggest", "old.yaml", "target.yaml", "-o", "migrate.yaml")
    assert [row["from"] for row in bench.json("-n")["tensors"]] == [[name] for name in old]


def test_names_go_before_order_and_twins_with_no_telling_name_are_marked(bench):
    values = {name: randn(6, 4) for name in "qkv"}
    old = {f"attention.{name}.weight": values[name[0]] for name in ["key", "value", "query"]}
    new = {f"attn.{name}_proj.weight": values[name] for name in "qkv"}
    draft(bench, old, new, values=False)
    assert_bits(bench.load(), new)

    shapes = [(3, 4), (5, 3), (5, 3), (2, 5)]
    old, new = (
        {f"{n}.weight": s for n, s in zip(names, shapes, strict=True)} for names in ("abde", "mnrs")
    )
    assert marks(bench, old, new) == ["n.weight", "r.weight"]


def test_q_and_k_are_marked_where_positions_may_be_rotary(bench):
    old = {f"attention.w{part}.weight": (6, 4) for part in "qkv"}
    new = {f"attn.{part}_proj.weight": (6, 4) for part in "qkv"}
    assert marks(bench, old, new) == ["attn.q_proj.weight", "attn.k_proj.weight"]
    positions = {"pos_embed": (9, 4)}
    assert not marks(bench, old | positions, new | positions)


def test_order_keeps_a_pairing_that_needs_a_reshape(bench):
    old = {f"features.{i}.weight": randn(3 + i, 2) for i in range(12)} | {"scale": randn(5, 1, 1)}
    new = {f"{name}.weight": old[f"features.{i}.weight"] for i, name in enumerate("abcdefhijlmn")}
    new["gamma"] = old["scale"].flatten()
    draft(bench, old, new, values=False)
    assert_bits(bench.load(), new)


def test_modules_whose_numbers_have_shifted_are_paired_whole(bench):
    old, new = (
        torchvision.models.vgg.make_layers([4, 4, 6, 6, 8], norms) for norms in (False, True)
    )
    marks(bench, old.state_dict(), new.state_dict())
    bench.run("suggest", "old.yaml", "target.yaml", "-o", "migrate.yaml")
    rows = bench.json("-n", status=1)["tensors"]
    assert {row["name"]: row["from"] for row in rows if row["from"]} == {
        f"{3 * i}.{leaf}": [f"{2 * i}.{leaf}"] for i in range(5) for leaf in ("weight", "bias")
    }


def test_which_of_two_like_blocks_was_removed_is_a_guess(bench):
    def sequence(*widths):
        shapes = [shape for inner, outer in widths for shape in [(inner, outer), (outer, inner)]]
        return {f"net.{i}.weight": shape for i, shape in enumerate(shapes)}

    marked = marks(
        bench, sequence((3, 4), (5, 6), (5, 6), (7, 8)), sequence((3, 4), (5, 6), (7, 8))
    )
    assert any("2" in line for line in marked) and not any("0" in line for line in marked)


def test_towers_of_one_shape_and_layers_that_count_down_are_marked(bench):
    def towers(*names):
        return {f"{n}.{i}.weight": (3 + i, 2) for n in names for i in range(3)}

    assert marks(bench, towers("image", "text"), towers("language", "vision"))
    old = {f"up{i}.weight": (4, 2) for i in (3, 2, 1)}
    assert marks(bench, old, {f"up.{i}.weight": (4, 2) for i in range(3)})


def test_a_transpose_among_matrices_that_keep_their_axes_is_marked(bench):
    same = {"l.0.attn.weight": (7, 4)}
    old = same | {"l.0.mlp.fc_2.weight": (6, 4)}
    assert marks(bench, old, same | {"l.0.mlp.down.weight": (4, 6)}) == ["l.0.mlp.down.weight"]

"""`dequantize` and `quantize`, on layers in each scheme's layout."""

import json
import random

import pytest
import torch
import transformers
from quantized_layers import FP8, GROUP, SCHEMES, save_model
from workbench import assert_bits, codes

WHOLE_SCALES = ["fp8-tensor", "nvfp4", "modelopt"]


def run(bench, rules, status=0, source="old", output="new"):
    recipe = bench.recipe(f"rules: [{rules}]\noutput: {{config: {{new_size: 1}}}}")
    return bench.json(recipe, source, "-o", output, "--force", "--again", status=status)


def through(bench, rules, **options):
    return run(bench, f"{{dequantize: true}}, {rules}, {{quantize: source}}", **options)


def plain(bench, folder="new"):
    bench.run("dequantize", folder, "-o", "plain", "--force", "--strict", "--set", "to=float32")
    return bench.load("plain")


def config(bench, folder="new"):
    return json.loads((bench / folder / "config.json").read_text())


def distance(got, want):
    assert got.shape == want.shape
    return float((got.float() - want.float()).norm() / want.float().norm())


@pytest.mark.parametrize("scheme", SCHEMES)
def test_dequantize(bench, scheme):
    wanted = save_model(bench, scheme, rest={"norm.weight": torch.randn(8)})
    assert_bits(plain(bench, "old"), wanted)
    assert config(bench, "plain") == {"dtype": "float32"}
    bench.run("describe", "old", "-o", "old.yaml")
    dry, real = (bench.json("dequantize", source, "-n") for source in ["old.yaml", "old"])
    assert dry["tensors"] == real["tensors"]


@pytest.mark.parametrize("scheme", ["gptq-4", "awq", "bnb-4bit", "packed-int4", "fp8-block"])
def test_a_weight_of_many_tiles(bench, scheme):
    wanted = save_model(bench, scheme, "a", shape=(1184, 2080))["a.weight"]
    assert codes(through(bench, "{slice: {dim: 1, start: 32}}"), "warning") == {}
    assert_bits(plain(bench)["a.weight"], wanted[:, 32:])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_rename_keeps_the_tensors(bench, scheme):
    save_model(bench, scheme)
    report = through(bench, "{match: ^a, rename: c}")
    stored = {("c" + k[1:] if k[0] == "a" else k): v for k, v in bench.load("old").items()}
    assert_bits(bench.load("new"), stored)
    assert {row["status"] for row in report["tensors"]} == {"kept", "renamed"}
    assert report["diagnostics"] == report["dropped"] == []


def random_move(rng, weight):
    """A rule, its effect, and the axis whose groups it takes apart, if any."""
    axis = rng.randrange(2)
    groups = weight.shape[axis] // GROUP
    kind = rng.choice(["groups", "flip", "cut", "shuffle", "swap"])
    if kind == "flip":
        return f"{{flip: [{axis}]}}", weight.flip(axis), None
    if kind == "cut" and groups > 1:
        rule = f"{{slice: {{dim: {axis}, start: 8, stop: {8 + GROUP}}}}}"
        return rule, weight.narrow(axis, 8, GROUP), axis
    if kind == "swap" and groups % 2 == 0:
        pattern = ["(a b g) k -> (b a g) k", "n (a b g) -> n (b a g)"][axis]
        moved = weight.unflatten(axis, (2, -1, GROUP)).transpose(axis, axis + 1)
        rule = f"{{rearrange: {{pattern: '{pattern}', axes: {{a: 2, g: {GROUP}}}}}}}"
        return rule, moved.flatten(axis, axis + 2), None
    picked = [rng.randrange(groups) for _ in range(rng.randint(1, 4))]
    indices = [group * GROUP + i for group in picked for i in range(GROUP)]
    if kind == "shuffle":
        rng.shuffle(indices)
    rule = f"{{take: {{dim: {axis}, indices: {indices}}}}}"
    return (
        rule,
        weight.index_select(axis, torch.tensor(indices)),
        axis if kind == "shuffle" else None,
    )


@pytest.mark.parametrize("scheme", SCHEMES)
def test_moves_are_exact_or_say_that_they_are_not(bench, scheme):
    source = save_model(bench, scheme, "a", shape=(128, 128))["a.weight"]
    kept = 0
    for seed in range(8):
        rng = random.Random(f"{scheme}{seed}")
        rules, wanted, parted = [], source, set()
        for _ in range(rng.randint(1, 3)):
            rule, wanted, axis = random_move(rng, wanted)
            rules.append(rule)
            parted.add(axis)
        is_anew = "requantized" in codes(through(bench, ", ".join(rules)), "warning")
        bound = {"gptq-2": 0.5, "gptq-3-v2": 0.25}.get(scheme, 0.15)
        assert distance(plain(bench)["a.weight"], wanted) <= bound * is_anew, rules
        assert not is_anew or parted != {None} or "desc-act" in scheme, rules
        kept += not is_anew
    assert kept > 0


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("axis", [0, 1])
def test_joins(bench, scheme, axis):
    layers = save_model(bench, scheme)
    report = through(bench, f"{{match: '^(a|b)', concat: {{dim: {axis}, into: c, order: [b, a]}}}}")
    by_row = ["bnb-8bit", "fp8-row", "gptq-8-desc-act"]
    is_anew = scheme in WHOLE_SCALES or (axis == 1 and scheme in by_row)
    assert list(codes(report, "warning")) == ["requantized"] * is_anew
    wanted = torch.cat([layers["b.weight"], layers["a.weight"]], axis)
    assert distance(plain(bench)["c.weight"], wanted) <= 0.15 * is_anew
    if "a.input_scale" in (old := bench.load("old")):
        widest = torch.maximum(old["a.input_scale"], old["b.input_scale"])
        assert_bits(bench.load("new")["c.input_scale"], widest)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_stacks_are_made_and_taken_apart_with_their_codes(bench, scheme):
    layers = save_model(bench, scheme)
    report = through(bench, "{match: '^(a|b)', stack: {into: c, order: [a, b]}}")
    assert codes(report, "warning") == {}
    assert_bits(plain(bench), {"c.weight": torch.stack(list(layers.values()))})
    report = through(
        bench, "{match: ^c, unstack: {into: 'e${index}'}}", source="new", output="apart"
    )
    assert codes(report, "warning") == {}
    assert_bits(
        plain(bench, "apart"), {"e0.weight": layers["a.weight"], "e1.weight": layers["b.weight"]}
    )


def test_rows_chosen_by_a_score_keep_their_codes(bench):
    weight = save_model(bench, "gptq-4", "a")["a.weight"]
    assert codes(through(bench, "{take: {top: 16, by: 'norm(x, 1)'}}"), "warning") == {}
    rows = weight.norm(dim=1).topk(16).indices.sort().values
    assert_bits(plain(bench)["a.weight"], weight[rows])


def test_a_g_idx_that_belies_its_config_stops_a_cut(bench):
    save_model(bench, "gptq-8-desc-act", desc_act=False)
    assert list(codes(through(bench, "{slice: {dim: 1, stop: 64}}", status=1))) == ["not-equal"]


def test_a_size_that_the_scheme_cannot_pack_is_refused(bench):
    save_model(bench, "awq")
    assert list(codes(through(bench, "{slice: {stop: 12}}", status=1))) == ["quantized"]


@pytest.mark.parametrize(
    ("scheme", "settings", "rest", "says"),
    [
        ("gptq-4", {"checkpoint_format": "marlin"}, {}, "marlin"),
        ("gptq-4", {"bits": 8}, {}, "a.scales is float16 [4, 64]"),
        ("gptq-4", {"quant_method": "auto-round"}, {}, "auto-round"),
        ("awq", {"version": "gemv"}, {}, "gemv"),
        ("mlx-4", {"mode": "mxfp4"}, {}, "mxfp4"),
        ("fp8-block", {"weight_block_size": [48, 48]}, {}, "in blocks of [48, 48]"),
        ("fp8-row", {"transform_config": {"config_groups": {"u": {}}}}, {}, "transform_config"),
        ("fp8-row", {}, {"a.pre_quant_scale": torch.ones(128)}, "pre_quant_scale"),
        ("awq", {}, {"mlp.act.scales": torch.ones(4)}, "mlp.act.scales"),
        ("fp8-row", {}, {"c.weight_scale": torch.ones(1)}, "c.weight_scale"),
        ("fp8-row", {}, {"c.weight": torch.ones(2, 2).to(FP8), "c.s": torch.ones(1)}, "c.weight"),
    ],
)
def test_what_is_not_understood_is_refused_and_can_be_copied(bench, scheme, settings, rest, says):
    save_model(bench, scheme, rest=rest, **settings)
    report = run(bench, "{dequantize: true}", status=1)
    assert list(codes(report)) == ["quantized"]
    assert says in report["diagnostics"][0]["message"]
    assert run(bench, "")["diagnostics"] == []
    assert_bits(bench.load("new"), bench.load("old"))


def test_settings_in_a_file_of_their_own(bench):
    wanted = save_model(bench, "gptq-4")
    settings = config(bench, "old")["quantization_config"]
    del settings["quant_method"]
    bench.write("old/config.json", "{}")
    assert "no quantization_config" in bench.run("dequantize", "old", "-n", status=1).stderr
    bench.write("old/quantize_config.json", json.dumps(settings))
    assert_bits(plain(bench, "old"), wanted)
    assert not (bench / "plain/quantize_config.json").exists()


def test_a_saved_plan_holds_to_the_settings(bench):
    save_model(bench, "gptq-4")
    bench.run("dequantize", "old", "-n", "--save-plan", "plan.json")
    save_model(bench, "gptq-4", checkpoint_format="gptq_v2")
    report = bench.json("old", "--plan", "plan.json", "-o", "new", status=1)
    assert list(codes(report)) == ["stale-plan"]


def test_scales_of_activations_go_with_the_last_quantized_weight(bench):
    rest = {"attn.k_scale": torch.ones(1), "attn.q_scale": torch.ones(16)}
    save_model(bench, "fp8-row", rest=rest)
    run(bench, "{match: ^a, dequantize: true}")
    assert {"attn.k_scale", "b.input_scale"} < bench.load("new").keys()
    assert sorted(plain(bench)) == ["a.weight", "attn.q_scale", "b.weight"]


def test_later_actions_of_a_rule_see_the_plain_name(bench):
    wanted = save_model(bench, "gptq-4", "a")
    run(bench, "{match: ^a, do: [{dequantize: true}, {rename: c}]}")
    assert_bits(bench.load("new"), {"c.weight": wanted["a.weight"]})


def save_llama(bench, **sizes):
    sizes |= {
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_hidden_layers": 2,
        "vocab_size": 64,
    }
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_attention_heads=4, **sizes))
    model.model.layers[0].mlp.up_proj.weight.data[3] = 0
    model.save_pretrained(bench / "old")
    return bench.load("old")


@pytest.mark.parametrize(
    ("scheme", "bound", "key"),
    [
        ("fp8", 0.03, "ignore"),
        ("fp8-block", 0.03, "modules_to_not_convert"),
        ("int8", 0.01, "ignore"),
        ("int4", 0.12, "ignore"),
        ("nf4", 0.1, "llm_int8_skip_modules"),
    ],
)
def test_quantize_to_a_scheme(bench, scheme, bound, key):
    source = save_llama(bench, tie_word_embeddings=True)
    recipe = bench.recipe(f"rules: [{{except: 1.mlp.down, quantize: {scheme}}}]")
    bench.run(recipe, "old", "-o", "new", "--strict")
    assert config(bench)["quantization_config"][key] == ["model.layers.1.mlp.down_proj", "lm_head"]
    for name, got in plain(bench).items():
        is_quantized = "_proj" in name and "1.mlp.down" not in name
        assert bound / 9 * is_quantized <= distance(got, source[name]) <= bound * is_quantized, name


def test_schemes_mix_only_within_one_method(bench):
    save_llama(bench)
    run(bench, "{match: mlp, quantize: int4}, {match: attn, quantize: fp8}")
    assert config(bench)["quantization_config"]["format"] == "mixed-precision"
    assert plain(bench).keys() == bench.load("old").keys()
    rules = "{match: mlp, quantize: int4}, {match: attn, quantize: nf4}"
    assert list(codes(run(bench, rules, status=1))) == ["quantized"]
    assert list(codes(run(bench, "{quantize: nf4}", status=1, source="new", output="x"))) == [
        "quantized"
    ]
    assert list(codes(run(bench, "{quantize: source}", status=1))) == ["dead-rule"]
    assert "not-stored" in codes(run(bench, "{quantize: nf4}", output="new.pt"), "warning")


def test_a_layer_is_added_to_a_quantized_model(bench):
    source = save_llama(bench)
    run(bench, "{match: mlp, quantize: int4}", output="first")
    assert run(bench, "{match: lm_head, quantize: int8}", source="first")["diagnostics"] == []
    settings = config(bench)["quantization_config"]
    assert [group["targets"] for group in settings["config_groups"].values()] == [
        ["Linear"],
        ["lm_head"],
    ]
    assert "lm_head" not in settings["ignore"]
    assert 0 < distance(plain(bench)["lm_head.weight"], source["lm_head.weight"]) < 0.01


def test_a_quantized_head_that_becomes_tied_is_listed(bench):
    save_llama(bench)
    run(bench, "{quantize: nf4}", output="first")
    assert config(bench, "first")["quantization_config"]["llm_int8_skip_modules"] == []
    run(bench, "{match: lm_head, drop: true}", source="first")
    assert config(bench)["quantization_config"]["llm_int8_skip_modules"] == ["lm_head"]


def test_other_architectures_are_quantized_with_a_warning(bench):
    names = [
        "language_model.model.up",
        "language_model.lm_head",
        "moe.router.layer",
        "tok_embeddings",
    ]
    bench.save({f"{name}.weight": torch.randn(8, 8) for name in names}, "old/model.safetensors")
    bench.write("old/config.json", '{"model_type": "other"}')
    assert list(codes(run(bench, "{quantize: int8}"), "warning")) == ["stale-config"]
    (group,) = config(bench)["quantization_config"]["config_groups"].values()
    assert group["targets"] == [r"re:(model\.|language_model\.)*up$"]


@pytest.mark.parametrize(("scheme", "status"), [("packed-int4", 1), ("fp8-block", 0)])
def test_partial_groups_that_would_not_load_are_reported(bench, scheme, status):
    save_model(bench, scheme)
    report = through(bench, "{slice: {dim: 1, stop: 80}}", status=status)
    assert "quantized" in codes(report, "error" if status else "warning")


@pytest.mark.parametrize("scheme", ["gptq-4", "bnb-4bit", "bnb-8bit", "packed-int4"])
def test_a_join_runs_backwards(bench, scheme):
    save_model(bench, scheme)
    bench.run("describe", "old", "-o", "old.yaml")
    join = "{match: '^(a|b)', concat: {into: c, order: [a, b]}}"
    rules = f"{{dequantize: true}}, {join}, {{quantize: source}}"
    recipe = bench.recipe(f"source: {{like: old.yaml}}\nrules: [{rules}]\nallow: [stale-config]")
    bench.run(recipe, "old", "-o", "new", "--strict")
    bench.run(recipe, "new", "--reverse", "-o", "back", "--strict")
    assert_bits(bench.load("back"), bench.load("old"))

"""Rules on the stored tensors of quantized weights, and the config that describes them."""

import json

import pytest
import torch
from quantized_layers import SCHEMES, save_model
from test_quantized import config, plain, run, through
from workbench import assert_bits, codes, numbered


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_cast_of_everything_leaves_codes_and_scales(bench, scheme):
    save_model(bench, scheme, rest={"a.bias": numbered(64)})
    bench.run("bfloat16", "old", "-o", "new", "--strict")
    assert_bits(bench.load("new"), bench.load("old") | {"a.bias": numbered(64).bfloat16()})
    assert config(bench)["dtype"] == "bfloat16"


@pytest.mark.parametrize(
    ("scheme", "rules"),
    [
        ("fp8-row", "{match: weight$, cast: bfloat16}"),
        ("fp8-row", "{match: weight$, use: float32}"),
        ("fp8-row", "{match: weight$, compute: x * 2}"),
        ("gptq-4", "{match: qweight, cast: int64}"),
        ("gptq-4", "{match: '^(a|b)', average: {into: c}}"),
        ("bnb-8bit", "{match: a.weight$, compute: {with: {d: delta}, value: x + d}}"),
    ],
)
def test_spoiling_codes_is_an_error(bench, scheme, rules):
    save_model(bench, scheme, rest={"delta": numbered(128) / 99})
    report = run(bench, rules, status=1)
    assert list(codes(report)) == ["quantized"]
    assert "dequantize" in report["diagnostics"][0]["help"]


@pytest.mark.parametrize("rules", ["", "{dequantize: true}"])
def test_files_of_codes_are_not_averaged(bench, rules):
    save_model(bench, "awq")
    save_model(bench, "awq", folder="other")
    recipe = bench.recipe(f"source: {{combine: average}}\nrules: [{rules}]")
    assert list(codes(bench.json(recipe, "old", "other", "-o", "new", status=1))) == ["quantized"]


def test_an_adapter_is_merged_into_plain_weights(bench):
    wanted = save_model(bench, "bnb-4bit")
    down, up = torch.randn(2, 128), torch.randn(64, 2)
    pair = {"base_model.model.a.lora_A.weight": down, "base_model.model.a.lora_B.weight": up}
    bench.save(pair, "lora/adapter_model.safetensors")
    bench.write("lora/adapter_config.json", '{"r": 2, "lora_alpha": 2}')
    bench.run("merge-lora", "old", "--input", "lora=lora", "-o", "new", "--strict")
    wanted["a.weight"] += up @ down
    torch.testing.assert_close(bench.load("new"), wanted)
    assert "quantization_config" not in config(bench)


SWAP = [0, 1, 2, 3, 4, 6, 5, *range(7, 64)]
JOIN = "{match: '^(a|b)%s', concat: {into: c%s, order: [%s]}}"


@pytest.mark.parametrize(
    ("scheme", "rules", "is_right"),
    [
        ("mlx-4", f"{{match: ^a, take: {{indices: {SWAP}}}}}", True),
        ("mlx-4", f"{{match: a.weight|a.scales, take: {{indices: {SWAP}}}}}", False),
        ("mlx-4", JOIN % ("", "", "a, b"), True),
        ("mxfp8", JOIN % (".weight$", ".weight", "a, b") + "," + JOIN % ("", "", "b, a"), False),
        ("fp8-block", "{transpose: true}", True),
        ("fp8-block", "{match: ^a, flip: [1]}", True),
        ("fp8-block", "{match: ^a.weight$, flip: [1]}", False),
        ("fp8-block", "{rename: {^a.weight_: c.weight_, ^b.weight_: a.weight_, ^c: b}}", False),
        ("fp8-block", "{match: ^a, drop: true}", True),
        ("fp8-block", "{match: ^a.weight$, drop: true}", False),
        ("fp8-block", "{match: scale, cast: bfloat16}", False),
        ("fp8-block", "{match: scale, compute: x * 2}", False),
        ("fp8-row", "{match: input_scale, drop: true}", False),
        ("gptq-4", "{except: g_idx, slice: {dim: 1, stop: '${shape[1] // 2}'}}", True),
        ("gptq-4", "{slice: {start: '${shape[0] // 2}'}}", False),
        ("gptq-4", "{match: g_idx, flip: [0]}", False),
        ("packed-int4", "{except: shape, slice: {stop: '${shape[0] // 2}'}}", False),
    ],
)
def test_moves_by_hand_are_judged(bench, scheme, rules, is_right):
    save_model(bench, scheme)
    assert list(codes(run(bench, rules), "warning")) == ["quantized"] * (not is_right)


def test_dequantizing_by_hand_keeps_its_casts(bench):
    wanted = save_model(bench, "fp8-row")
    multiply = "{match: weight$, compute: {with: {s: weight_scale}, value: x * s}}"
    report = run(bench, f"{{cast: float32}}, {multiply}, {{match: scale, drop: true}}")
    assert report["diagnostics"] == []
    assert_bits(bench.load("new"), wanted)
    assert "quantization_config" not in config(bench)
    assert "quantized" in codes(run(bench, f"{{cast: float32}}, {multiply}"), "warning")


def test_an_unknown_method_is_only_copied_and_renamed(bench):
    stored = {"a.W_q": numbered(4, 4, dtype=torch.uint8), "a.zero": numbered(4)}
    bench.save(stored, "old/model.safetensors")
    bench.write("old/config.json", json.dumps({"quantization_config": {"quant_method": "hqq"}}))
    assert run(bench, "{match: ^a, rename: b}")["diagnostics"] == []
    assert list(codes(run(bench, "{cast: float16}"), "warning")) == ["quantized"]
    assert "hqq" in run(bench, "{dequantize: true}", status=1)["diagnostics"][0]["message"]


def test_codes_that_are_not_recognized_are_not_cast_in_silence(bench):
    save_model(bench, "fp8-block", rest={"c.weight": numbered(2, 2).to(torch.float8_e4m3fn)})
    assert list(codes(run(bench, "{cast: float16}"), "warning")) == ["quantized"]


def test_a_bias_and_a_size_are_checked_against_the_plain_weight(bench):
    save_model(bench, "bnb-4bit", rest={"a.bias": numbered(64)})
    assert list(codes(through(bench, "{match: weight, flip: [0]}"), "warning")) == ["companion"]
    bench.write("old/config.json", json.dumps(config(bench, "old") | {"width": 64}))
    (warning,) = through(bench, "{slice: {stop: 16}}")["diagnostics"]
    assert "width in config.json may be stale" in warning["message"]


PLAIN = {"l.1.down.weight": numbered(2, 2), "l.1.gate.weight": numbered(2, 2)}


@pytest.mark.parametrize(
    ("listed", "rules", "wanted"),
    [
        (["l.1.down", "lm_head"], "{match: down, rename: out}", ["l.1.out", "lm_head"]),
        (["l.1"], "{match: l.0, drop: true}, {match: l.1, rename: l.2}", ["l.2"]),
        (["gate", "down"], "{rename: {gate: router, ^l: m}}", ["m.1.router", "down"]),
        (["l.1.down", "l.1.gate"], "{match: down, drop: true}", ["l.1.gate"]),
        (["l.1.down"], "{match: down, split: {into: [x, y]}}", ["l.1.x", "l.1.y"]),
        (["l.1"], "{match: l.0.up, dequantize: true}", ["l.1", "l.0.up"]),
        (["l.1"], "{add: {name: n.weight, shape: [2, 2], method: zeros}}", ["l.1", "n"]),
    ],
)
def test_the_list_of_plain_layers_follows(bench, listed, rules, wanted):
    save_model(bench, "bnb-8bit", ["l.0.up", "l.2x.up"], PLAIN, llm_int8_skip_modules=listed)
    report = run(bench, rules)
    assert config(bench)["quantization_config"]["llm_int8_skip_modules"] == wanted
    # transformers matches l.2 from the start of a name, and so also skips l.2x.
    assert list(codes(report, "warning")) == ["stale-config"] * (wanted == ["l.2"])


def test_a_pattern_that_loses_its_layers_is_stale(bench):
    save_model(bench, "fp8-row", rest=PLAIN, ignore=["re:.*gate$", "re:.*down"])
    assert run(bench, "{match: ^l, rename: m}")["diagnostics"] == []
    (warning,) = run(bench, "{match: gate, rename: router}")["diagnostics"]
    assert "takes in l.1.router, which is plain" in warning["message"]


def test_gptq_excludes_a_dequantized_layer(bench):
    wanted = save_model(bench, "gptq-4")
    assert run(bench, "{match: ^a, dequantize: true}")["diagnostics"] == []
    assert config(bench)["quantization_config"]["dynamic"] == {"-:^a$": {}}
    assert_bits(plain(bench), wanted)


def test_a_layer_keeps_its_own_settings_under_a_new_name(bench):
    wanted = save_model(bench, "mlx-6", "a", bits=4, a={"group_size": 32, "bits": 6})
    assert run(bench, "{match: ^a, rename: c}")["diagnostics"] == []
    assert_bits(plain(bench), {"c.weight": wanted["a.weight"]})


def test_a_config_that_is_set_against_the_weights_is_stale(bench):
    save_model(bench, "gptq-4")
    for edit in ["quantization_config: null", "quantization_config/bits: 8"]:
        recipe = bench.recipe(f"rules: []\noutput: {{config: {{{edit}}}}}")
        assert list(codes(bench.json(recipe, "old", "-n"), "warning")) == ["stale-config"]

"""A config is judged key by key, and params may list their choices."""

import json

import pytest
import regraft
import torch
from torch import nn
from training import apply, messages, recipe, said
from workbench import assert_bits, numbered

GROW = {"match": "embed_tokens|lm_head", "resize": {"shape": [29, -1]}}
LAYER = r"layers\.(?P<i>\d+)\."
PRUNE = {"match": LAYER, "where": "int(i) == 2", "drop": True}
REVERSE = {"match": LAYER, "rename": "layers.${2 - i}."}
NARROW = [
    {"match": "(gate|up)_proj", "slice": {"stop": 10}},
    {"match": "down_proj", "slice": {"dim": 1, "stop": 10}},
]
KINDS = ["full_attention", "sliding_attention", "sliding_attention"]


def qwen(**settings):
    """Its 3 layers are also, by chance, its end token and its number of heads."""
    from transformers import Qwen2Config, Qwen2ForCausalLM

    sizes = {"vocab_size": 23, "hidden_size": 12, "intermediate_size": 18, "num_hidden_layers": 3}
    heads = {"num_attention_heads": 3, "num_key_value_heads": 3, "max_position_embeddings": 23}
    window = {"layer_types": KINDS, "use_sliding_window": True, "sliding_window": 3}
    return Qwen2ForCausalLM(Qwen2Config(**sizes, **heads, **window, eos_token_id=3, **settings))


def stale_keys(report):
    return {line.split()[0] for line in messages(report, "stale-config").splitlines()}


def edited(bench, *rules, **config):
    table = recipe(*rules, output={"config": config} if config else {})
    return apply(bench, table, "old", output="new")


def loaded(model, folder):
    result, info = type(model).from_pretrained(folder, output_loading_info=True)
    assert not any(info.values())
    return result


def config_of(bench):
    return json.loads((bench / "new/config.json").read_text())


@pytest.mark.parametrize(
    ("rules", "fixes"),
    [
        ([GROW], {"vocab_size": 29}),
        (NARROW, {"intermediate_size": 10}),
        ([PRUNE], {"num_hidden_layers": 2, "layer_types": KINDS[:2]}),
        ([REVERSE], {"layer_types": KINDS[::-1]}),
        ([GROW, *NARROW], {"vocab_size": 29, "intermediate_size": 10}),
        ([{"match": "norm", "compute": "x + 1"}], {}),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_the_keys_that_are_named_are_those_that_need_setting(bench, rules, fixes):
    model = qwen()
    model.save_pretrained(bench / "old")
    assert stale_keys(edited(bench, *rules)) == set(fixes)
    for key in fixes:
        others = {other: value for other, value in fixes.items() if other != key}
        assert stale_keys(edited(bench, *rules, note="edited", **others)) == {key}
    assert said(edited(bench, *rules, **fixes)) == []
    assert_bits(loaded(model, bench / "new").state_dict(), bench.load("new"))


def test_the_manual_s_pruning_gives_the_model_without_that_layer(bench):
    model = qwen()
    model.save_pretrained(bench / "old")
    rules = [
        {"match": LAYER, "where": "int(i) not in keep", "drop": True},
        {"match": LAYER, "rename": "layers.${ordinal(i)}."},
    ]
    config = {"num_hidden_layers": "${len(keep)}", "layer_types": "${config.layer_types[keep]}"}
    table = recipe(*rules, params={"keep": [0, 1]}, output={"config": config})
    assert said(apply(bench, table, "old", "--set=keep=1,2", output="new")) == []
    new = loaded(model, bench / "new")
    del model.model.layers[0]
    assert_bits(new.state_dict(), model.state_dict())
    assert new.config.layer_types == KINDS[1:]


def test_the_labels_of_a_head_that_shrinks(bench):
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"vocab_size": 17, "hidden_size": 8, "intermediate_size": 6, "num_attention_heads": 2}
    config = BertConfig(**sizes, num_hidden_layers=5, num_labels=5)
    BertForSequenceClassification(config).save_pretrained(bench / "old")
    report = edited(bench, {"match": "classifier", "slice": {"stop": 3}})
    assert stale_keys(report) == {"id2label", "label2id"}


def test_a_tie_that_ends_and_both_names_of_one_that_the_config_denies(bench):
    model = qwen(tie_word_embeddings=True)
    model.save_pretrained(bench / "old")
    head = {"match": r"^model\.embed_tokens", "tie": "lm_head"}
    scale = {"match": "lm_head", "compute": "x * 2"}
    assert stale_keys(edited(bench, head, scale)) == {"tie_word_embeddings"}
    assert "stale-config" not in said(edited(bench, head, scale, tie_word_embeddings=False))
    assert_bits(loaded(model, bench / "new").lm_head.weight, model.lm_head.weight * 2)

    (bench / "old/model.safetensors").unlink()
    bench.save(model.state_dict(), "old/pytorch_model.bin")
    table = recipe(output={"config": {"tie_word_embeddings": False}, "format": "huggingface"})
    assert said(apply(bench, table, "old", output="untied")) == []
    assert_bits(loaded(model, bench / "untied").state_dict(), model.state_dict())


def folder(bench, config, names):
    bench.save({name: numbered(6, 5) for name in names}, "old/model.safetensors")
    bench.write("old/config.json", json.dumps(config))


TOWERS = [f"{tower}.layers.{i}.fc.weight" for tower in ("vision", "text") for i in range(3)]
EXPERTS = [f"layers.{i}.experts.{j}.weight" for i in range(3) for j in range(3)]


@pytest.mark.parametrize(
    ("config", "names", "rule", "key"),
    [
        (
            {"vision_config": {"num_hidden_layers": 3}, "text_config": {"num_hidden_layers": 3}},
            TOWERS,
            {"match": r"^vision\.layers\.2", "drop": True},
            "vision_config/num_hidden_layers",
        ),
        (
            {"num_local_experts": 3, "num_hidden_layers": 3, "num_experts_per_tok": 2},
            EXPERTS,
            {"match": r"experts\.2", "drop": True},
            "num_local_experts",
        ),
        (
            {"quantization_config": {"ignore": ["router"]}, "name": "router"},
            ["router.weight", "fc.weight"],
            {"match": "router", "rename": "gate"},
            "quantization_config/ignore",
        ),
    ],
)
def test_nested_keys_and_experts(bench, config, names, rule, key):
    folder(bench, config, names)
    assert stale_keys(edited(bench, rule)) == {key}


def test_with_no_stale_key_the_warning_is_about_the_file_until_a_key_is_set(bench):
    folder(bench, {"model_type": "old"}, ["fc.weight"])
    rename = {"match": "fc", "rename": "proj"}
    assert "config.json is carried" in messages(edited(bench, rename), "stale-config")
    assert said(edited(bench, rename, model_type="new")) == []


def test_an_adapter_s_config_names_a_module_that_is_renamed(bench):
    import peft

    def base(name):
        return nn.ModuleDict({name: nn.Linear(5, 6)})

    config = peft.LoraConfig(r=2, target_modules=["query"], init_lora_weights=False)
    old = peft.get_peft_model(base("query"), config)
    old.save_pretrained(bench / "old")
    rename = {"match": "query", "rename": "q_proj"}
    assert stale_keys(edited(bench, rename)) == {"target_modules"}
    assert said(edited(bench, rename, target_modules=["q_proj"])) == []
    new = peft.PeftModel.from_pretrained(base("q_proj"), bench / "new")
    assert_bits(new.q_proj.get_delta_weight("default"), old.query.get_delta_weight("default"))


def test_a_cast_updates_the_dtype_in_nested_configs_of_any_name(bench):
    def config(dtype):
        return {"dtype": dtype, "thinker": {"dtype": dtype, "ear": {"torch_dtype": dtype}}}

    folder(bench, config("float32"), ["fc.weight"])
    assert said(edited(bench, {"cast": "float16"})) == []
    assert config_of(bench) == config("float16")


@pytest.mark.parametrize(("rules", "is_kept"), [([], True), ([{"compute": "x * 2"}], False)])
def test_metadata_that_hashes_the_old_weights_is_dropped(bench, rules, is_kept):
    from safetensors import safe_open

    hashes = {"sshs_model_hash": "ab12", "modelspec.hash_sha256": "0xcd34"}
    others = {"format": "pt", "modelspec.title": "mine"}
    source = bench.save({"w": numbered(3)}, "old.safetensors", metadata=hashes | others)
    apply(bench, recipe(*rules), source, output="new.safetensors")
    with safe_open(bench / "new.safetensors", "pt") as file:
        metadata = file.metadata()
    del metadata["regraft"]
    assert metadata == (hashes if is_kept else {}) | others


def with_param(default):
    return recipe(params={"mode": default}, output={"set": {"mode": "${mode}"}})


WORDS = {"default": "fast", "choices": ["fast", "exact"]}
NUMBERS = {"default": 4, "choices": [4, 8]}
SOURCE = {"model": {"w": torch.ones(2)}}


@pytest.mark.parametrize(
    ("default", "options", "value"),
    [
        (WORDS, [], "fast"),
        (WORDS, ["--set=mode=exact"], "exact"),
        (NUMBERS, ["--set=mode=8"], 8),
        (NUMBERS | {"default": None}, ["--set=mode=8"], 8),
        (WORDS | {"note": "a table"}, [], WORDS | {"note": "a table"}),
    ],
)
def test_a_param_takes_one_of_its_choices(bench, default, options, value):
    apply(bench, with_param(default), SOURCE, *options)
    assert bench.load()["mode"] == value


@pytest.mark.parametrize(
    ("default", "options"),
    [(WORDS, ["--set=mode=slow"]), (NUMBERS, ["--set=mode=6"])],
)
def test_another_value_is_refused_and_the_choices_are_listed(bench, default, options):
    (row,) = apply(bench, with_param(default), SOURCE, *options, status=2)["diagnostics"]
    assert all(str(choice) in f"{row['message']} {row['help']}" for choice in default["choices"])


def test_a_default_must_be_among_the_choices(bench):
    report = apply(bench, with_param(WORDS | {"default": "slow"}), SOURCE, status=2)
    assert "choices" in messages(report, "invalid-recipe")


def test_choices_hold_in_a_used_recipe_and_in_python(bench):
    bench.write("inner.yaml", json.dumps(recipe({"rename": "${mode}"}, params={"mode": WORDS})))
    table = recipe({"use": "./inner.yaml", "with": {"mode": "slow"}})
    assert "exact" in str(apply(bench, table, SOURCE, status=2)["diagnostics"])
    reports = [regraft.plan(bench / "inner.yaml", SOURCE, params={"mode": m}) for m in ("exact", 1)]
    assert [report.ok for report in reports] == [True, False]


@pytest.mark.parametrize("stack", ["encoder", "decoder"])
def test_one_count_for_two_stacks_must_fit_both(bench, stack):
    """T5's first configs have no num_decoder_layers, which then follows num_layers."""
    from transformers import T5Config, T5ForConditionalGeneration

    sizes = {"vocab_size": 23, "d_model": 8, "d_kv": 4, "d_ff": 12, "num_heads": 2}
    model = T5ForConditionalGeneration(T5Config(**sizes, num_layers=5))
    model.save_pretrained(bench / "old")
    config = json.loads((bench / "old/config.json").read_text())
    del config["num_decoder_layers"]
    bench.write("old/config.json", json.dumps(config))
    prune = {"match": rf"^{stack}\.block\.4\.", "drop": True}
    assert stale_keys(edited(bench, prune, num_layers=4)) == {"num_layers"}
    right = {"num_layers": 5, "num_decoder_layers": 5}
    right["num_layers" if stack == "encoder" else "num_decoder_layers"] = 4
    assert not stale_keys(edited(bench, prune, **right))
    loaded(model, bench / "new")

"""transformers' saved and loaded names, with that library and PEFT as the judges."""

import copy
import json
import re
import sys

import peft
import pytest
import regraft
import torch
import transformers
import transformers_table
from workbench import ROOT, assert_bits, codes

WIDTHS = {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2}
WORDS = WIDTHS | {"num_hidden_layers": 2, "vocab_size": 23, "num_key_value_heads": 1}
WORDS |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
IMAGES = WIDTHS | {"num_hidden_layers": 1, "image_size": 8, "patch_size": 4}
EXPERTS = WORDS | {"num_local_experts": 11}
SETTINGS = {
    "MixtralForCausalLM": EXPERTS,
    "GPTNeoXForCausalLM": WORDS,
    "NomicBertModel": WORDS,
    "Gemma3ForConditionalGeneration": {
        "text_config": WORDS | {"head_dim": 4},
        "vision_config": IMAGES,
    },
    # Not the models that its defaults nest.
    "LlavaForConditionalGeneration": {
        "text_config": EXPERTS | {"model_type": "mixtral"},
        "vision_config": IMAGES | {"model_type": "vit"},
    },
    "LlamaForCausalLM": WORDS | {"tie_word_embeddings": True},
}
MIXTRAL, NEOX, NOMIC, GEMMA, LLAVA, LLAMA = SETTINGS
NOTHING = {"version": 1, "rules": []}
PRUNING = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/transformers.md").read_text(), re.S)[0]


@pytest.fixture(autouse=True)
def this_python(monkeypatch):
    monkeypatch.setenv("REGRAFT_PYTHON", sys.executable)


def made(name):
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**copy.deepcopy(SETTINGS[name])))
    for parameter in model.parameters():
        parameter.data.normal_(std=0.3)
    return model


def saved(bench, name):
    """A model, which is left in the folders `saved` and `loaded`."""
    model = made(name)
    model.save_pretrained(bench / "saved")
    model.save_pretrained(bench / "loaded", save_original_format=False)
    return model


def edit_tensors(bench, edit):
    tensors = edit({name: value.clone() for name, value in bench.load("saved").items()})
    bench.save(tensors, "saved/model.safetensors", metadata={"format": "pt"})


def edit_config(bench, **changes):
    config = json.loads((bench / "saved/config.json").read_text())
    bench.write("saved/config.json", json.dumps(config | changes))


def as_transformers_4(tensors):
    return {k.replace("vision_tower.", "vision_tower.vision_model."): v for k, v in tensors.items()}


def test_the_table_is_that_of_the_installed_transformers():
    """tests/peers makes all of it anew, which takes minutes."""
    table = json.loads(transformers_table.TABLE.read_text())
    assert table["steps"] == transformers_table.all_steps()
    assert set(table["types"]) >= set(transformers.CONFIG_MAPPING.keys())
    for name in MIXTRAL, LLAVA:
        row = transformers_table.rows_of(getattr(transformers, name))[name]
        assert table["models"][name] == row


@pytest.mark.parametrize("name", SETTINGS)
def test_each_set_gives_its_names_from_either(bench, name):
    saved(bench, name)
    for names in "loaded", "saved":
        for source in "loaded", "saved":
            bench.run(f"transformers-{names}", source, "-o", "out", "--force", "--strict")
            assert_bits(bench.load("out"), bench.load(names))


def test_older_names_are_loaded(bench):
    saved(bench, GEMMA)
    edit_tensors(bench, as_transformers_4)
    bench.run("transformers-loaded", "saved", "-o", "out")
    assert_bits(bench.load("out"), bench.load("loaded"))


def test_a_tower_may_have_the_type_of_its_model(bench):
    """As in the configs of Qwen2-VL that transformers 4 saved."""
    config = {"model_type": "qwen2_vl", "architectures": ["Qwen2VLForConditionalGeneration"]}
    bench.save({"visual.merger.ln_q.bias": torch.ones(2)}, "old/model.safetensors")
    bench.write("old/config.json", json.dumps(config | {"vision_config": config}))
    bench.run("transformers-loaded", "old", "-o", "out")
    assert list(bench.load("out")) == ["model.visual.merger.ln_q.bias"]


def test_experts_that_are_stored_transposed_are_turned(bench):
    """As Qwen3-VL's are on the hub, though save_pretrained does not write them so."""
    kind = transformers.Qwen3VLMoeForConditionalGeneration
    words = WORDS | {"num_experts": 3, "moe_intermediate_size": 5}
    eyes = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2}
    model = kind(kind.config_class(text_config=words, vision_config=eyes | {"out_hidden_size": 8}))
    model.save_pretrained(bench / "saved")
    edit_tensors(
        bench, lambda old: {k: v.mT.contiguous() if "experts" in k else v for k, v in old.items()}
    )
    bench.run("transformers-loaded", "saved", "-o", "out", "--strict")
    assert_bits(bench.load("out"), kind.from_pretrained(bench / "saved").state_dict())

    # transformers would transpose down_proj, and not the gate_up_proj that has become square.
    gate, down = (
        "{match: experts.gate, slice: {dim: %d, stop: 8}}",
        "{match: experts.down, slice: {dim: %d, stop: 4}}",
    )
    config = "output: {config: {text_config/moe_intermediate_size: 4}}"
    bench.recipe(f"rules: [{gate % 2}, {down % 1}]\n{config}")
    assert "one is square" in bench.run("migrate.yaml", "saved", "-n").stderr
    bench.recipe(f"rules: [{{use: transformers-loaded}}, {gate % 1}, {down % 2}]\n{config}")
    bench.run("migrate.yaml", "saved", "-n", "--strict")


def pruned(tensors):
    return {k: v[[10, 0, 3, 4]] if ".mlp." in k else v for k, v in tensors.items()}


def test_the_manual_s_recipe_prunes_experts(bench):
    model = saved(bench, MIXTRAL)
    bench.run(bench.write("migrate.yaml", PRUNING), "saved", "-o", "out", "--strict")
    assert_bits(type(model).from_pretrained(bench / "out").state_dict(), pruned(model.state_dict()))


@pytest.mark.parametrize(
    "gone", [r"\.4\.w1", r"\.10\.w2", r"\.w3", r"experts\.4\.", r"1\.\w+\.experts\.10"]
)
def test_a_missing_expert_is_an_error(bench, gone):
    saved(bench, MIXTRAL)
    edit_tensors(bench, lambda old: {k: v for k, v in old.items() if not re.search(gone, k)})
    assert list(codes(bench.json("transformers-loaded", "saved", "-n", status=1))) == [
        "incomplete-group"
    ]


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "of_next_year"}, "of_next_year"),
        ({"architectures": ["MixtralForChess"]}, "MixtralForChess"),
        ({"eyes": {"model_type": "swin"}}, "swin of eyes"),
        ({"model_type": None}, "model_type"),
    ],
)
def test_what_the_table_lacks_is_refused_by_name(bench, changes, named):
    saved(bench, MIXTRAL)
    edit_config(bench, **changes)
    assert named in bench.run("transformers-saved", "saved", "-n", status=1).stderr


def test_a_quantized_folder_is_refused_until_it_is_dequantized(bench):
    saved(bench, MIXTRAL)
    bench.run(bench.recipe("rules: [{quantize: int8}]"), "saved", "-o", "small")
    assert list(codes(bench.json("transformers-loaded", "small", "-n", status=1))) == ["quantized"]
    assert "quantized" in bench.run("describe", "small", "--from-config", status=2).stderr
    bench.run(
        bench.recipe("rules: [use: dequantize, use: transformers-loaded]"), "small", "-o", "a"
    )
    torch.testing.assert_close(bench.load("a"), bench.load("loaded"), rtol=0, atol=0.02)


@pytest.mark.parametrize("name", [MIXTRAL, NEOX, GEMMA, LLAVA])
def test_load_into_finds_the_loaded_names(bench, name):
    model, fresh = saved(bench, name), made(name)
    report = regraft.load_into(fresh, NOTHING, bench / "saved/model.safetensors", strict=True)
    assert_bits(fresh.state_dict(), model.state_dict())
    assert "transformers-names" in str(report)


@pytest.mark.parametrize("rule", [{"use": "as-load-state-dict"}, {"copy-if-shape-equal": True}])
def test_rules_that_look_at_the_model_see_its_names(bench, rule):
    model, fresh = saved(bench, MIXTRAL), made(MIXTRAL).double()
    doubling = {"match": r"\.w2\.", "compute": "x * 2"}
    regraft.load_into(fresh, {"version": 1, "rules": [doubling, rule]}, bench / "saved")
    want = {k: v * 2 if "down_proj" in k else v for k, v in model.double().state_dict().items()}
    assert_bits(fresh.state_dict(), want)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (GEMMA, {"target_modules": ["k_proj", "up_proj"]}),
        (NOMIC, {"target_modules": ["k_proj"]}),
        (NEOX, {"target_modules": ["dense"], "modules_to_save": ["lm_head"]}),
        (MIXTRAL, {"target_modules": ["o_proj"]}),
    ],
)
def test_a_merged_folder_keeps_its_names(bench, name, options):
    model = saved(bench, name)
    edit_tensors(bench, as_transformers_4)
    tuned = peft.get_peft_model(model, peft.LoraConfig(r=3, init_lora_weights=False, **options))
    for parameter in tuned.parameters():
        parameter.data += 0.1 * parameter.requires_grad
    tuned.save_pretrained(bench / "lora")
    bench.run("merge-lora", "saved", "--input", "lora=lora", "-o", "out", "--strict")
    assert set(bench.load("out")) == set(bench.load("saved"))
    merged = type(model).from_pretrained(bench / "out")
    torch.testing.assert_close(merged.state_dict(), tuned.merge_and_unload().state_dict())


def test_trainer_s_optimizer_follows_in_the_loaded_names(bench):
    def trainer(model):
        settings = {"max_steps": 2, "save_steps": 2, "use_cpu": True, "disable_tqdm": True}
        rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(23, (16, 9))]
        arguments = transformers.TrainingArguments(bench / "run", **settings)
        return transformers.Trainer(model, arguments, train_dataset=rows)

    def moments(run):
        return {k: run.optimizer.state[v]["exp_avg"] for k, v in run.model.named_parameters()}

    old = trainer(made(MIXTRAL))
    old.train()
    job = bench.write("migrate.yaml", PRUNING), "run/checkpoint-2", "--follow=optimizer.pt"
    bench.run(*job, "-o", "new", "--strict")
    new = trainer(type(old.model).from_pretrained(bench / "new"))
    new.create_optimizer()
    new.optimizer.load_state_dict(bench.load("new/optimizer.pt"))
    assert_bits(moments(new), pruned(moments(old)))

    live = trainer(made(MIXTRAL))
    live.create_optimizer()
    regraft.load_into(live.model, NOTHING, bench / "run/checkpoint-2", optimizer=live.optimizer)
    assert_bits(moments(live), moments(old))


def test_describing_a_config_imports_nothing_from_the_current_folder(bench):
    made(MIXTRAL).save_pretrained(bench / "saved")
    for module in ["json", "torch"]:
        bench.write(f"{module}.py", "raise SystemExit")
    assert "embed_tokens" in bench.run("describe", "saved", "--from-config").stdout


def test_a_config_is_described_as_its_folder_would_be(bench):
    made(LLAVA).half().save_pretrained(bench / "saved")
    want = json.loads(bench.run("describe", "saved", "--json").stdout)
    (bench / "saved/model.safetensors").unlink()
    got = json.loads(bench.run("describe", "saved", "--from-config", "--json").stdout)
    assert (got["tensors"], got["config"]) == (want["tensors"], want["config"])

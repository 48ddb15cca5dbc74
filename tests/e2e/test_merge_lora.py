"""The library set merge-lora, against PEFT's merge and against the adapted model."""

import copy
import json

import peft
import pytest
import torch
import transformers
from adapted_models import (
    ALL,
    EXPERTS,
    GPT2,
    GPT_OSS,
    MIXTRAL,
    TIED,
    assert_same_logits,
    base_model,
    config_of,
    edit_settings,
    loaded,
    trained,
)
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel
from transformers.pytorch_utils import Conv1D
from workbench import codes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MERGE = "merge-lora", "old.pt", "--input", "lora=lora", "-o", "new.pt"


def save_adapter(bench, config, **options):
    """Saves a model and a trained adapter for it, and returns PEFT's merge of the two."""
    body = {
        "words": nn.Embedding(8, 8),
        "square": nn.Linear(8, 8),
        "wide": nn.Linear(8, 12),
        "conv": nn.Conv2d(4, 6, (3, 2)),
        "turned_square": Conv1D(8, 8),
        "turned_wide": Conv1D(12, 8),
        "norm": nn.LayerNorm(8),
    }
    base = nn.ModuleDict({"body": nn.ModuleDict(body), "head": nn.Linear(8, 3)})
    bench.save(base.state_dict())
    model = peft.get_peft_model(copy.deepcopy(base), config)
    for parameter in model.parameters():
        if parameter.requires_grad:
            nn.init.normal_(parameter)
    model.save_pretrained(bench / "lora", **options)
    return model.merge_and_unload().state_dict()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_rslora": True},
        {"rank_pattern": {"wide": 2}},
        {"bias": "all"},
        {"modules_to_save": ["head", "norm"]},
        {"modules_to_save": ["head"], "bias": "all"},
        {"target_modules": ["words", "conv"]},
        {"target_modules": ["turned_square", "turned_wide"], "fan_in_fan_out": True},
        {"alpha_pattern": {r"body\.w.*": 2, "ide": 9}},
        {"lora_bias": True, "target_modules": ["wide", "conv"]},
        {"use_dora": True, "target_modules": ["square", "conv", "words"]},
        {"trainable_token_indices": {"words": [5, 1]}},
    ],
    ids=str,
)
def test_merges_as_peft_does(bench, settings):
    usual = {"r": 4, "lora_alpha": 6, "target_modules": ["square", "wide"]}
    wanted = save_adapter(bench, peft.LoraConfig(**usual | settings))
    bench.run(*MERGE, "--strict")
    torch.testing.assert_close(bench.load(), wanted)


def test_strength_and_an_adapter_in_a_torch_file(bench):
    merged = save_adapter(bench, peft.LoraConfig(target_modules=["wide"]), safe_serialization=False)
    bench.run(*MERGE, "--set", "strength=0.25")
    wanted = {name: base.lerp(merged[name], 0.25) for name, base in bench.load("old.pt").items()}
    torch.testing.assert_close(bench.load(), wanted)


@pytest.mark.parametrize(
    ("settings", "word"),
    [
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"alora_invocation_tokens": [1]}, "alora_invocation_tokens"),
        ({"layer_replication": [[0, 1]]}, "layer_replication"),
        ({"use_dora": True}, "no magnitudes"),
        ({"lora_alpha": None}, "must be a number"),
        ({"alpha_pattern": {"(?<!a)b": 1}}, "alpha_pattern"),
    ],
)
def test_what_it_cannot_merge_is_an_error(bench, settings, word):
    save_adapter(bench, peft.LoraConfig(r=2, target_modules=["wide"]))
    edit_settings(bench, **settings)
    assert word in bench.run(*MERGE, status=1).stderr
    assert not (bench / "new.pt").exists()


def test_an_adapter_of_another_kind_or_model_is_an_error(bench):
    save_adapter(bench, peft.IA3Config(target_modules=["wide"], feedforward_modules=[]))
    assert "no LoRA" in bench.run(*MERGE, status=1).stderr

    save_adapter(bench, peft.LoraConfig(target_modules=["wide"], modules_to_save=["head"]))
    base = bench.load("old.pt")
    for name, shape in ("body.wide.weight", (12, 9)), ("body.wide.weight", (6, 16)):
        bench.save(base | {name: torch.zeros(shape)})
        assert list(codes(bench.json(*MERGE, status=1))) == ["adapter"]
    del base["body.wide.weight"]
    bench.save(base)
    assert "body.wide.weight" in json.dumps(bench.json(*MERGE, status=1)["diagnostics"])


def test_a_folder_with_a_tied_head_and_shorter_names(bench):
    size = GPT2Config(vocab_size=20, n_embd=8, n_head=2, n_layer=1, bos_token_id=0, eos_token_id=0)
    base = GPT2LMHeadModel(size).eval()
    base.save_pretrained(bench / "base")
    bench.save(base.transformer.state_dict(), "base/model.safetensors")
    merge = "merge-lora", "base", "--input", "lora=lora", "-o", "merged"

    def adapt(**settings):
        config = peft.LoraConfig(target_modules=["c_fc"], init_lora_weights=False, **settings)
        model = peft.get_peft_model(copy.deepcopy(base), config)
        model.save_pretrained(bench / "lora")
        return model.merge_and_unload().transformer.state_dict()

    wanted = adapt(modules_to_save=["ln_f"], bias="all")
    bench.run(*merge, "--strict")
    torch.testing.assert_close(bench.load("merged"), wanted)


FOLDERS = "merge-lora", "base", "--input", "lora=lora", "-o", "out"
KINDS = {
    "dora on conv1d": (GPT2, {"target_modules": ["c_proj"], "use_dora": True}),
    # PEFT saves the fan_in_fan_out of the head, which comes last.
    "conv1d beside a head": (GPT2, {"target_modules": ["attn.c_proj", "lm_head"]}),
    "tied tokens": (TIED, {"trainable_token_indices": [7, 2]}),
    "tied embedding": (TIED, {"target_modules": ["embed_tokens"]}),
    "tied, both saved": (TIED, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    "a head of another name": ({"kind": "biogpt"} | TIED, {"modules_to_save": ["embed_tokens"]}),
    "grown and tied": (TIED, {"vocabulary": 27}),
    "grown, with a saved head": (TIED, {"vocabulary": 27, "modules_to_save": ["lm_head"]}),
    "all of mixtral": (MIXTRAL, ALL),
    "square experts": (MIXTRAL | {"intermediate_size": 16}, EXPERTS),
    "transposed experts": (GPT_OSS, EXPERTS),
    "square transposed experts": (GPT_OSS, {"target_parameters": ["experts.down_proj"]}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_folder_computes_what_the_adapted_model_did(bench, kind):
    base, options = KINDS[kind]
    adapted = trained(bench, base_model(bench, **base), **options)
    bench.run(*FOLDERS, "--strict")
    assert_same_logits(loaded(bench / "out"), adapted)
    if kind in ("tied tokens", "grown and tied"):
        assert config_of(bench / "out")["tie_word_embeddings"]
        assert set(bench.load("out")) == set(bench.load("base"))


def test_an_adapter_of_the_model_without_its_head(bench):
    model = base_model(bench)
    trained(bench, model.model)
    bench.run(*FOLDERS, "--strict")
    assert_same_logits(loaded(bench / "out"), model)


def test_what_is_not_known_is_a_warning(bench):
    trained(bench, base_model(bench, **TIED), target_modules=["embed_tokens"])
    edit_settings(bench, unset=None, use_another_kind=True)
    bench.write("base/config.json", json.dumps({"model_type": "from_the_hub"}))
    printed = bench.run(*FOLDERS).stderr
    assert "use_another_kind" in printed and "unset" not in printed
    assert "a head that is tied to it" in printed

    save_adapter(bench, peft.LoraConfig(target_modules=["wide", "turned_square"]))
    assert codes(bench.json(*MERGE), "warning") == {"adapter": ["body.turned_square.weight"]}


def test_a_table_that_encoder_and_decoder_share_is_not_changed_alone(bench):
    config = transformers.T5Config(vocab_size=9, d_model=8, d_kv=2, d_ff=4, num_layers=1)
    model = transformers.T5ForConditionalGeneration(config)
    model.save_pretrained(bench / "base")
    trained(bench, model, target_modules=["shared"])
    assert "encoder, decoder and head" in bench.run(*FOLDERS, status=1).stderr


@pytest.mark.parametrize(
    ("stem", "ends", "metadata", "scale"),
    [
        ("lora_unet_mid_0_to_out_0", (".lora_down.weight", ".lora_up.weight"), {}, 1.5),
        ("unet.mid.0.to_out.0", (".lora_A.weight", ".lora_B.weight"), {"unet.lora_alpha": 8}, 4),
        ("mid.0.to_out.0", (".lora_A.weight", ".lora_B.weight"), {"lora_alpha": 1}, 0.5),
        ("unet.mid.0.processor.to_out_lora", (".down.weight", ".up.weight"), {}, 1),
    ],
)
def test_the_files_of_kohya_and_diffusers(bench, stem, ends, metadata, scale):
    weight, a, b = torch.randn(4, 4), torch.randn(2, 4), torch.randn(4, 2)
    tensors = {stem + ends[0]: a, stem + ends[1]: b, "lora_te_fc.lora_up.weight": b.clone()}
    if stem.startswith("lora_unet"):
        tensors[f"{stem}.alpha"] = torch.tensor(3)
    header = {"lora_adapter_metadata": json.dumps(metadata)} if metadata else None
    file = bench.save(tensors, "style.safetensors", metadata=header)
    base = bench.save({"mid.0.to_out.0.weight": weight})
    report = bench.json("merge-lora", base, "--input", f"lora={file}", "-o", "new.pt", "--strict")
    torch.testing.assert_close(bench.load()["mid.0.to_out.0.weight"], weight + scale * b @ a)
    assert [row["name"] for row in report["dropped"]] == ["lora:lora_te_fc.lora_up.weight"]


def test_a_tie_that_is_not_known_is_a_warning(bench):
    model = base_model(bench, **TIED)
    model.model.save_pretrained(bench / "base")
    trained(bench, model, target_modules=["embed_tokens"])
    assert "a head that is tied to it" in bench.run(*FOLDERS, "-n").stderr


def test_bart_s_bias_grows_with_its_vocabulary(bench):
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "vocab_size": 24}
    model = transformers.BartForConditionalGeneration(transformers.BartConfig(**sizes))
    model.save_pretrained(bench / "base")
    adapted = trained(bench, loaded(bench / "base"), vocabulary=27)
    bench.run(*FOLDERS, "--strict")
    assert_same_logits(loaded(bench / "out"), adapted)


def test_an_adapter_in_the_base_s_own_folder_does_not_stay(bench):
    adapted = trained(bench, base_model(bench))
    adapted.save_pretrained(bench / "base")
    bench.run("merge-lora", "base", "--input", "lora=base", "-o", "out", "--strict")
    assert_same_logits(loaded(bench / "out"), adapted)

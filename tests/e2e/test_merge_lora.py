"""The library set merge-lora, against PEFT's merge_and_unload."""

import copy
import json

import peft
import pytest
import torch
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel
from transformers.pytorch_utils import Conv1D
from workbench import codes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MERGE = "merge-lora", "old.pt", "--input", "lora=adapter", "-o", "new.pt"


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
    model.save_pretrained(bench / "adapter", **options)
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
        {"target_modules": ["wide", "turned_square", "turned_wide"], "fan_in_fan_out": True},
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
        ({"use_dora": True}, "DoRA"),
        ({"alpha_pattern": {"wide": 2}}, "alpha_pattern"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"lora_bias": True}, "lora_B.bias"),
        ({"trainable_token_indices": {"words": [1]}}, "trainable_tokens"),
    ],
)
def test_what_it_cannot_merge_is_an_error(bench, settings, word):
    save_adapter(bench, peft.LoraConfig(r=2, target_modules=["wide"], **settings))
    assert word in bench.run(*MERGE, status=1).stderr
    assert not (bench / "new.pt").exists()


def test_an_adapter_of_another_kind_or_model_is_an_error(bench):
    save_adapter(bench, peft.IA3Config(target_modules=["wide"], feedforward_modules=[]))
    assert "no LoRA" in bench.run(*MERGE, status=1).stderr

    save_adapter(bench, peft.LoraConfig(target_modules=["wide"], modules_to_save=["head"]))
    base = bench.load("old.pt")
    for name, shape in ("body.wide.weight", (12, 9)), ("body.wide.weight", (6, 16)):
        bench.save(base | {name: torch.zeros(shape)})
        assert list(codes(bench.json(*MERGE, status=1))) == ["bad-argument"]
    del base["body.wide.weight"]
    bench.save(base)
    assert "body.wide.weight" in json.dumps(bench.json(*MERGE, status=1)["diagnostics"])


def test_a_folder_with_a_tied_head_and_shorter_names(bench):
    size = GPT2Config(vocab_size=20, n_embd=8, n_head=2, n_layer=1, bos_token_id=0, eos_token_id=0)
    base = GPT2LMHeadModel(size).eval()
    base.save_pretrained(bench / "base")
    bench.save(base.transformer.state_dict(), "base/model.safetensors")
    merge = "merge-lora", "base", "--input", "lora=adapter", "-o", "merged"

    def adapt(**settings):
        config = peft.LoraConfig(target_modules=["c_fc"], init_lora_weights=False, **settings)
        model = peft.get_peft_model(copy.deepcopy(base), config)
        model.save_pretrained(bench / "adapter")
        return model.merge_and_unload().transformer.state_dict()

    adapt(modules_to_save=["wte"])
    assert "tied" in bench.run(*merge, status=1).stderr
    wanted = adapt(modules_to_save=["ln_f"], bias="all")
    bench.run(*merge, "--strict")
    torch.testing.assert_close(bench.load("merged"), wanted)

"""Extracted adapters, judged by PEFT and by an exact SVD."""

import json
import re
import shlex

import jsonschema
import pytest
import torch
import transformers
from example_runner import command_lines
from peft import PeftModel
from regraft._extract import command, low_rank
from workbench import ROOT, codes

SIZES = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
IDS = torch.arange(3, 27).view(2, 12)
EXTRACT = ["extract-lora", "tuned", "--input=base=base", "-o", "lora"]


def shake(parameters):
    for parameter in parameters:
        parameter.data += 0.1 * torch.randn_like(parameter)


def make(bench, name="base", kind="llama", auto="AutoModelForCausalLM", **options):
    config = transformers.AutoConfig.for_model(kind, **SIZES | options)
    model = getattr(transformers, auto).from_config(config).eval()
    shake(model.parameters())
    model.save_pretrained(bench / name)
    return model


def tune(model):
    """Changes matrices in layers by a rank of 3, and all else freely."""
    for name, parameter in model.named_parameters():
        if parameter.ndim == 2 and re.search(r"\.\d+\.", name):
            rows, columns = parameter.shape
            parameter.data += 0.05 * torch.randn(rows, 3) @ torch.randn(3, columns)
        else:
            shake([parameter])
    return model


def extract_here(bench, model, rank):
    """As the command does, but in this process, which has imported transformers already."""
    model.save_pretrained(bench / "tuned")
    paths = {"tuned": bench / "tuned", "base": bench / "base", "output": bench / "lora"}
    config = json.loads((bench / "tuned/config.json").read_text())
    flags = {"dry_run": False, "force": False, "strict": True, "warnings": []}
    request = {key: str(path) for key, path in paths.items()} | flags
    return command.serve(request | {"config": config, "rank": rank})


def assert_adapter_gives(bench, tuned, **inputs):
    adapted = PeftModel.from_pretrained(type(tuned).from_pretrained(bench / "base"), bench / "lora")
    problems = adapted.load_adapter(bench / "lora", "default")
    assert not problems.missing_keys and not problems.unexpected_keys
    got, want = (model.eval()(input_ids=IDS, **inputs).logits for model in (adapted, tuned))
    torch.testing.assert_close(got, want, atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "llama", "tie_word_embeddings": True},
        {"kind": "gpt2"},
        {"kind": "qwen2"},
        {"kind": "gpt_neox"},
        {"kind": "gemma2", "head_dim": 8},
        {"kind": "mixtral", "num_local_experts": 3},
        {"kind": "falcon"},
        {"kind": "bert", "auto": "AutoModelForMaskedLM"},
        {"kind": "t5", "auto": "AutoModelForSeq2SeqLM", "d_ff": 48, "d_kv": 8},
    ],
    ids=lambda options: options["kind"],
)
def test_a_change_of_low_rank_is_kept_whole(bench, options):
    tuned = tune(make(bench, **options))
    report = extract_here(bench, tuned, 32 if options["kind"] == "bert" else 4)
    assert report["ok"] and report["kept_share"] == pytest.approx(1), report["diagnostics"]
    inputs = {"decoder_input_ids": IDS} if options["kind"] == "t5" else {}
    assert_adapter_gives(bench, tuned, **inputs)


def test_a_new_head_is_saved_whole(bench):
    make(bench)
    tuned = transformers.LlamaForSequenceClassification.from_pretrained(bench / "base")
    assert extract_here(bench, tune(tuned), 3)["ok"]
    base = transformers.LlamaForSequenceClassification.from_pretrained(bench / "base")
    adapted = PeftModel.from_pretrained(base, bench / "lora")
    torch.testing.assert_close(adapted(IDS[:1]).logits, tuned(IDS[:1]).logits, atol=2e-4, rtol=0)


def test_a_base_without_its_head_and_the_way_back(bench):
    model = make(bench, kind="gpt2")
    bench.save(model.transformer.state_dict(), "base/model.safetensors")
    assert extract_here(bench, tune(model), 3)["ok"]
    assert_adapter_gives(bench, model)
    bench.run("merge-lora", "base", "--input=lora=lora", "-o", "merged", "--strict")
    merged = type(model).from_pretrained(bench / "merged")
    torch.testing.assert_close(merged(IDS).logits, model(IDS).logits, atol=2e-4, rtol=0)


def test_a_head_for_other_classes_is_saved_whole(bench):
    model = make(bench, kind="bert", auto="AutoModelForSequenceClassification")
    model = type(model).from_pretrained(bench / "base", num_labels=5, ignore_mismatched_sizes=True)
    assert extract_here(bench, tune(model), 3)["ok"]
    assert bench.load("lora")["base_model.model.classifier.weight"].shape == (5, 32)


def test_only_what_has_changed_is_stored_and_the_kept_share_is_true(bench):
    tuned = make(bench)
    change = torch.randn(48, 32)
    tuned.model.layers[1].mlp.up_proj.weight.data += change
    squares = torch.linalg.svdvals(change).square()
    share = extract_here(bench, tuned, 5)["kept_share"]
    assert share == pytest.approx((squares[:5].sum() / squares.sum()).item(), abs=1e-4)
    layer = "base_model.model.model.layers.1.mlp.up_proj"
    assert sorted(bench.load("lora")) == [f"{layer}.lora_{part}.weight" for part in "AB"]


SPECTRA = {
    "flat": torch.ones_like,
    "slow": lambda k: k**-0.2,
    "fast": lambda k: 0.9**k,
    "a step": lambda k: torch.where(k <= 16, 1.0, 0.7),
    "one giant": lambda k: torch.where(k == 1, 3000.0, k**-0.5),
    "tiny": lambda k: 1e-12 / k,
}


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("shape", [(300, 120), (250, 400), (20, 90)])
def test_the_error_is_within_a_hundredth_of_the_least(shape, spectrum):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = SPECTRA[spectrum](torch.arange(1.0, min(shape) + 1))
    matrix = left * values @ right
    for rank in 1, 4, 16:
        b, a, _ = low_rank.factors(matrix, rank)
        assert (matrix - b @ a).norm() <= 1.01 * values[rank:].norm()


def test_models_that_do_not_fit_are_refused(bench):
    model = make(bench)
    assert list(codes(extract_here(bench, model, 4))) == ["no-effect"]
    model.model.layers[0].mlp.up_proj.weight.data[0, 0] = torch.nan
    assert list(codes(extract_here(bench, model, 4))) == ["overflow"]
    grown = make(bench, "tuned", vocab_size=60)
    assert list(codes(extract_here(bench, grown, 4))) == ["shape"]
    assert list(codes(extract_here(bench, tune(make(bench, kind="mamba")), 4))) == ["adapter"]
    assert not (bench / "lora").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (EXTRACT[:3], "give -o FOLDER"),
        (["extract-lora", "tuned", "-o", "lora"], "--input base=PATH"),
        ([*EXTRACT, "--set=rank=0"], "from 1 up"),
        ([*EXTRACT, "--set=alpha=4"], "takes only rank"),
        ([*EXTRACT[:4], "base", "--force"], "a folder of its own"),
        (EXTRACT, "has no config.json"),
    ],
)
def test_bad_usage_names_the_fix(bench, arguments, words):
    for name in "base", "tuned":
        bench.save({"w": torch.ones(2, 2)}, f"{name}/model.safetensors")
    before = bench.contents()
    assert words in bench.run(*arguments, status=2).stderr
    assert bench.contents() == before


def test_the_command_reports_other_configs_and_keeps_an_existing_output(bench):
    make(bench)
    make(bench, "tuned", rms_norm_eps=0.1)
    report = bench.json(*EXTRACT)
    jsonschema.validate(report, json.loads((ROOT / "schemas/report.schema.json").read_text()))
    assert list(codes(report, "warning")) == ["source-mismatch"]
    assert 0.5 < report["kept_share"] < 1
    before = bench.contents()
    assert "--force" in bench.run(*EXTRACT, "--set=rank=2", status=2).stderr
    assert bench.contents() == before


def test_the_manual_s_commands(bench):
    model = make(bench, "pretrained")
    for name in "cba":
        tune(model).save_pretrained(bench / name)
    for line in command_lines((ROOT / "docs/merging.md").read_text()):
        bench.run(*shlex.split(line)[1:], "--strict")
    bench.run("merge-lora", "pretrained", "--input=lora=lora", "-o", "back", "--strict")
    torch.testing.assert_close(bench.load("back"), bench.load("a"))

"""transformers' Trainer resumes from a migrated checkpoint, with `follow: [optimizer.pt]` alone."""

import json
from typing import NamedTuple

import pytest
import regraft
import torch
import transformers
from judging import assert_stale, complaints
from workbench import codes

OLD = "old/checkpoint-3"
IDS = torch.randint(3, 30, (24, 6), generator=torch.Generator().manual_seed(0))
TOKENS = {"vocab_size": 30, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
LLAMA = TOKENS | {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 8,
    "rms_norm_eps": 1e-6,
}
PHI3 = LLAMA | {"original_max_position_embeddings": 8}
GPT2 = TOKENS | {
    "n_embd": 16,
    "n_layer": 2,
    "n_head": 2,
    "n_positions": 8,
    "activation_function": "gelu",
    "attn_pdrop": 0,
    "embd_pdrop": 0,
    "resid_pdrop": 0,
}
TIED = {"tie_word_embeddings": True}

FUSE = r"""
  - {match: '\.([qkv])_proj\.', concat: {into: .qkv_proj., order: [q, k, v]}}
  - {match: '\.(gate|up)_proj\.', concat: {into: .gate_up_proj., order: [gate, up]}}"""
SPLIT = r"""
  - {match: '\.qkv_proj\.', split: {into: [.q_proj., .k_proj., .v_proj.]}}
  - {match: '\.gate_up_proj\.', split: {into: [.gate_proj., .up_proj.]}}"""
TRANSPOSE = r"""
  - {match: '\.c_\w+\.weight$', transpose: true}
  - match: '\.c_attn\.'
    rearrange: {pattern: '(part head d) ... -> (head part d) ...', axes: {part: 3, head: 2}}"""


class Change(NamedTuple):
    old: tuple[str, dict]
    new: tuple[str, dict]
    rules: str


CHANGES = {
    "fuse": Change(("llama", LLAMA), ("phi3", PHI3), FUSE),
    "fuse-tied": Change(("llama", LLAMA | TIED), ("phi3", PHI3 | TIED), FUSE),
    "split": Change(("phi3", PHI3), ("llama", LLAMA), SPLIT),
    "transpose": Change(("gpt2", GPT2), ("gpt_bigcode", GPT2 | {"multi_query": False}), TRANSPOSE),
}


def build(kind, settings):
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).double()


def fit(bench, model, folder, resume=None, optimizer="adamw_torch"):
    """Six steps. A run from the start leaves a checkpoint after the third."""
    arguments = transformers.TrainingArguments(
        bench / folder,
        max_steps=6,
        save_steps=3,
        per_device_train_batch_size=4,
        optim=optimizer,
        learning_rate=0.01,
        weight_decay=0.1,
        warmup_steps=2,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
    )
    # The first label is never predicted, and the Trainer counts it for some models only.
    rows = [{"input_ids": ids, "labels": [-100, *ids[1:]]} for ids in IDS.tolist()]
    trainer = transformers.Trainer(model, arguments, train_dataset=rows)
    trainer.train(resume_from_checkpoint=resume and str(bench / resume))


def prepare(bench, change, follow="optimizer.pt", optimizer="adamw_torch"):
    """The unbroken run's model and an untrained new one. The recipe sets the keys that differ."""
    old, new = build(*change.old), build(*change.new)
    fit(bench, old, "old", optimizer=optimizer)
    kind, settings = change.new
    config = {key: value for key, value in settings.items() if key not in change.old[1]}
    config |= {"model_type": kind, "architectures": [type(new).__name__]}
    output = json.dumps({"config": config})
    bench.recipe(f"source: {{follow: [{follow}]}}\noutput: {output}\nrules:{change.rules}")
    return old, new


def assert_resumes(bench, change, old, new, *arguments):
    """The outputs judge the rules, which then serve to compare every weight."""
    bench.run("migrate.yaml", OLD, "-o", "migrated", "--strict", *arguments)
    fit(bench, new, "new", resume="migrated")
    torch.testing.assert_close(new.eval()(IDS).logits, old.eval()(IDS).logits, rtol=0, atol=1e-5)
    want = build(*change.new)
    regraft.load_into(want, bench / bench.recipe(f"rules:{change.rules}", "weights.yaml"), old)
    torch.testing.assert_close(new.state_dict(), want.state_dict(), rtol=0, atol=1e-5)


each_change = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


def test_the_trainer_resumes_with_no_target_if_the_names_stay(bench):
    assert_resumes(bench, CHANGES["transpose"], *prepare(bench, CHANGES["transpose"]))


def test_a_fusion_with_no_target_warns_that_the_order_is_a_guess(bench):
    """Phi-3 lists o_proj before qkv_proj, which no rule shows."""
    prepare(bench, CHANGES["fuse"])
    assert list(complaints(bench.json("migrate.yaml", OLD, "-n"))) == ["assumed-order"]


@each_change
def test_the_trainer_resumes_with_a_description_as_the_target(bench, change):
    old, new = prepare(bench, change)
    assert_resumes(bench, change, old, new, "-t", bench.write("new.yaml", regraft.describe(new)))


def test_the_trainer_resumes_with_a_saved_model_as_the_target(bench):
    old, new = prepare(bench, CHANGES["fuse"])
    new.save_pretrained(bench / "target")
    assert_resumes(bench, CHANGES["fuse"], old, new, "-t", "target")


@each_change
def test_an_optimizer_that_is_not_followed_is_reported(bench, change):
    prepare(bench, change, follow="")
    report = bench.json("migrate.yaml", OLD, "-o", "migrated", status=1)
    assert_stale(complaints(report), "optimizer.pt")


@pytest.mark.parametrize("name", ["fuse", "transpose"])
def test_the_factors_of_adafactor_are_refused(bench, name):
    prepare(bench, CHANGES[name], optimizer="adafactor")
    report = bench.json("migrate.yaml", OLD, "-o", "migrated", status=1)
    assert list(codes(report)) == ["ambiguous-state"]

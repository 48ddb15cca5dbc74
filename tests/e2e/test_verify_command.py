"""`migrate verify` and `migrate suggest --models`."""

import json

import jsonschema
import pytest
import torch
import transformers
import yaml
from model_pairs import gap, mlp, noise
from workbench import ROOT, codes

MODELS = """
import torch
from torch import nn
print("models may print")
def old():
    return nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
new = old
def example():
    return torch.randn(4, 8)
"""
WRONG = "params: {turn: true}\nrules:\n  - {match: '2.weight', transpose: true, when: turn}"
SCHEMA = json.loads((ROOT / "schemas/report.schema.json").read_text())


@pytest.fixture
def project(bench):
    bench.write("models.py", MODELS)
    bench.recipe(WRONG)
    return bench


def test_the_report_fits_its_schema_and_an_annotation_has_the_rule(project):
    before = project.contents()
    report = project.json("verify", status=1)
    jsonschema.validate(report, SCHEMA)
    assert report["repairs"] == [{"match": r"^2\.weight$", "transpose": True}]
    assert [(row["tensor"], row["line"]) for row in report["diagnostics"]] == [("2.weight", 4)]
    annotation = project.run("verify", "--report=github", status=1).stdout
    assert annotation.startswith("::error file=migrate.yaml,line=4") and "transpose" in annotation
    assert project.contents() == before


def test_fix_says_what_it_did_and_for_which_params(project):
    shown = project.run("verify", "--fix", "--set", "turn=true", "--report=markdown").stdout
    assert "Added 1 rule to migrate.yaml" in shown and "proven only with turn=true" in shown
    assert gap(project / "migrate.yaml", mlp(), mlp(), noise(4, 8)) == 0


def test_own_values_and_a_checkpoint(project):
    project.write(
        "models.py", MODELS + "model = new()\nnn.init.eye_(model[2].weight)\nold = lambda: model"
    )
    project.run("verify", "--own-values")
    project.run("verify", "--source", project.save(mlp().state_dict()), status=1)


def test_bad_input_names_its_cause(project):
    project.write("raises.py", MODELS.replace("torch.randn(4, 8)", "1 / 0"))
    said = project.run("verify", "--models", "raises.py", status=2).stderr
    assert "ZeroDivisionError" in said and "raises.py:8" in said
    for arguments, cause in [
        (["--models", "absent.py"], "absent.py does not exist"),
        ([project.recipe("rules: [{tranpose: true}]", "typo.yaml")], "did you mean transpose"),
        (["migrate.yaml", "old.pt"], "--source PATH"),
        (["a", "b", "--fix"], "two folders have none"),
        (["half", "--fix"], "cannot edit"),
    ]:
        assert cause in project.run("verify", *arguments, status=2).stderr


def test_suggest_exits_1_unless_its_draft_is_proven(project):
    text = project.run("suggest", "--models", "models.py").stdout
    assert text.startswith("# Verified") and yaml.safe_load(text)["rules"] == []
    project.write("models.py", MODELS + "new = lambda: old().append(nn.ReLU())")
    said = project.run("suggest", "--models", "models.py", "-o", "draft.yaml", status=1).stdout
    assert "Not proven" in said and (project / "draft.yaml").exists()


def test_two_folders(bench):
    sizes = {
        "vocab_size": 20,
        "d_model": 16,
        "d_ff": 24,
        "d_kv": 8,
        "num_heads": 2,
        "num_layers": 1,
    }
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes))
    model.save_pretrained(bench / "old")
    model.to(torch.float16).save_pretrained(bench / "half")
    assert 0 < bench.json("verify", "old", "half")["difference"] < 1e-2

    tensors, name = bench.load("half"), "decoder.block.0.layer.1.EncDecAttention.o.weight"
    bench.save(tensors | {name: tensors[name].T.contiguous()}, "half/model.safetensors")
    assert name in bench.json("verify", "old", "half", status=1)["suspects"]
    del tensors[name]
    bench.save(tensors, "half/model.safetensors")
    assert codes(bench.json("verify", "half", "half", status=1)) == {"missing": [name, name]}

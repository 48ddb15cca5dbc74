"""A description gives the dry run that its checkpoint gives."""

import argparse
import json
import random

import jsonschema
import numpy as np
import pytest
import torch
import yaml
from torch import nn
from workbench import ROOT, codes, numbered

SCHEMA = json.loads((ROOT / "schemas/description.schema.json").read_text())


def assert_same_dry_run(bench, source, recipe, *arguments, status=0):
    """Returns the description, which is tried in YAML and in JSON."""
    bench.recipe(recipe)
    real = bench.json("migrate.yaml", source, "-n", *arguments, status=status)
    for name, flags in [("old.yaml", []), ("old.json", ["--json"])]:
        text = bench.run("describe", source, "--recipe", "migrate.yaml", *flags).stdout
        described = bench.json(
            "migrate.yaml", bench.write(name, text), "-n", *arguments, status=status
        )
        for key in ["tensors", "dropped", "summary"]:
            assert described[key] == real[key]
        for severity in ["error", "warning"]:
            assert codes(described, severity) == codes(real, severity)
    description = json.loads(text)
    assert yaml.safe_load((bench / "old.yaml").read_text()) == description
    jsonschema.validate(description, SCHEMA)
    return description


def training_checkpoint():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    model[2].weight = model[0].weight
    optimizer = torch.optim.Adam(model.parameters())
    model(numbered(2, 3)).sum().backward()
    optimizer.step()
    return {
        "model": model,
        "ema": {name: tensor.clone() for name, tensor in model.state_dict().items()},
        "optimizers": [optimizer.state_dict()],
        "args": argparse.Namespace(
            heads=np.int32(3), eps=1e-5, size=torch.Size([4]), best=np.float16(0.5)
        ),
        "losses": [0.5] * 5000,
        "rng": random.getstate(),
    }


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (
            "rules: [{rename: 'h${entries.args.heads * entries.args.size[0]}.${name}'}]\n"
            "output: {drop: [ema]}",
            0,
        ),
        ("rules: [{match: ^0.weight, transpose: true}]", 1),
        ("rules: [{expect: {that: entries.args.best == 0.5 and entries.args.eps < 1}}]", 0),
    ],
)
def test_a_training_checkpoint(bench, body, status):
    source = bench.save(training_checkpoint())
    description = assert_same_dry_run(
        bench, source, "source: {weights: model}\n" + body, status=status
    )
    assert description["tensors"]["2.weight"] == {"tied": "0.weight"}
    assert description["tensors"]["1.running_var"]["buffer"]
    assert description["entries"]["losses"] == {"$omitted": "5000 items"}
    assert len((bench / "old.yaml").read_text()) < 3000


def test_a_folder_with_its_config_and_stamp(bench):
    bench.save({"w": numbered(2, 4)}, "first/model.safetensors", metadata={"author": "a"})
    bench.write(
        "first/config.json", '{"dtype": "float32", "heads": 2, "limit": Infinity, "😀": "no"}'
    )
    bench.write("first/params.yaml", "heads: 4\n")
    bench.write("first/onnx/model.onnx", "")
    recipe = "rules: [{reshape: ['${config.heads}', 2, -1]}, {cast: float16}]"
    assert_same_dry_run(bench, "first", recipe)
    assert_same_dry_run(
        bench, "first", "source: {config: params.yaml}\n" + recipe, "--format", "npz"
    )
    bench.run(bench.recipe("rules: [{transpose: true}]"), "first", "-o", "second")
    description = assert_same_dry_run(bench, "second", "rules: [{transpose: true}]", status=1)
    assert description["stamp"][0]["recipe"] == "migrate.yaml"


def test_random_names_and_values_that_are_no_tensors(bench):
    pick = random.Random(2)
    parts = [
        "{",
        "}",
        ",",
        "..",
        "\\",
        "1",
        "no",
        " ",
        ": ",
        "#",
        "'",
        '"',
        "\n",
        "$",
        "😀",
        "~",
        "<<",
    ]
    names = {"".join(pick.choices(parts, k=pick.randrange(5))) for _ in range(300)}
    weights = {name: numbered(1) for name in sorted(names)} | {
        "w" * 2000: numbered(1),
        "_extra_state": 1,
    }
    entries = {name: name for name in sorted(names) if name != "model"}
    source = bench.save({"model": weights, "notes": entries})
    assert_same_dry_run(bench, source, "rules: []", "--format", "safetensors")


def test_a_model_on_the_meta_device(bench):
    with torch.device("meta"):
        model = nn.Sequential(
            nn.Embedding(4, 2), nn.BatchNorm1d(2, affine=False), nn.Linear(2, 4, False)
        )
    model[2].weight = model[0].weight
    text = bench.run("describe", bench.save(model.state_dict(keep_vars=True))).stdout
    assert yaml.safe_load(text)["tensors"] == {
        "0.weight": {"dtype": "float", "shape": [4, 2]},
        "1.running_mean": {"dtype": "float", "shape": [2], "buffer": True},
        "1.running_var": {"dtype": "float", "shape": [2], "buffer": True},
        "1.num_batches_tracked": {"dtype": "int64", "shape": [], "buffer": True},
        "2.weight": {"tied": "0.weight"},
    }
    bench.run(bench.recipe("rules: []"), "old.pt", "-o", "new.pt", status=2)


def test_weights_too_deep_to_read_back_are_not_described(bench):
    nested = {"w": numbered(2, 3)}
    for _ in range(50):
        nested = [nested]
    assert_same_dry_run(bench, bench.save(nested), "rules: []")
    refusal = bench.run("describe", bench.save([nested]), "-o", "deep.yaml", status=2)
    assert "limit of 50 levels" in refusal.stderr
    assert not (bench / "deep.yaml").exists()


def test_the_schema_has_the_keys_that_the_reader_has(bench):
    def known_keys(text):
        error = bench.run("describe", bench.write("old.yaml", text), status=2).stderr
        return set(error.split("expected one of: ")[1].strip().split(", "))

    assert known_keys("version: 1\ntensors: {}\nzzzzzzzzz: 1\n") == set(SCHEMA["properties"])
    row = SCHEMA["$defs"]["table"]["additionalProperties"]["properties"]
    assert known_keys("version: 1\ntensors: {w: {zzzzzzzzz: 1}}\n") == set(row)
    assert all("description" in help for help in SCHEMA["properties"].values())


def test_the_example_in_the_docs(bench):
    page = (ROOT / "docs/formats.md").read_text()
    for block in page.split("```yaml\n")[1:]:
        text = block.split("```")[0]
        jsonschema.validate(yaml.safe_load(text), SCHEMA)
        assert "tensors:" in bench.run("describe", bench.write("old.yaml", text)).stdout

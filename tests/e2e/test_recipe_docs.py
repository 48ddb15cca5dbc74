"""The schema, the parser, the manual and every committed recipe agree."""

import json
import re

import jsonschema
import pytest
import yaml
from workbench import ROOT

SCHEMA = json.loads((ROOT / "schemas/recipe.schema.json").read_text())
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)
MANUAL = "".join(
    (ROOT / f"docs/{page}.md").read_text()
    for page in ("recipes", "state", "lifecycle", "quantized", "merging")
)
BLOCKS = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
RECIPES = [
    path
    for folder in ["examples", "rules/library"]
    for path in sorted((ROOT / folder).rglob("*.yaml"))
    if re.search("^rules:", path.read_text(), re.MULTILINE)
]


def properties(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", {}).items()
        schema = list(schema.values())
    for inner in schema if isinstance(schema, list) else []:
        yield from properties(inner)


def test_every_key_has_help_and_is_in_the_manual():
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    code = " ".join(re.findall("`([^`]+)`", MANUAL.replace("```", "`")))
    words = set(re.findall(r"[\w-]+", code))
    keys = list(properties(SCHEMA))
    assert len(keys) > 100
    assert [name for name, key in keys if name not in words or not key["description"]] == []


def test_every_code_is_in_the_manual():
    header = (ROOT / "engine/core/diagnostic.h").read_text()
    names = [name.replace("_", "-") for name in re.findall(r"ROW\((\w+), 1,", header)]
    assert len(names) > 30
    assert [name for name in names if f"`{name}`" not in MANUAL] == []


@pytest.mark.parametrize("block", BLOCKS, ids=range(len(BLOCKS)))
def test_the_manual_s_examples_are_valid(bench, block):
    if "tensors:" in block:
        assert "blocks.7.v.weight" in bench.run("describe", bench.write("d.yaml", block)).stdout
        return
    text = block if block.startswith("version") else "version: 1\n" + block
    VALIDATOR.validate(yaml.safe_load(text))
    bench.write("migrate.yaml", re.sub("source: {like.*\n", "", text))
    assert "unchecked" in bench.run("check", "migrate.yaml").stderr


def test_the_manual_s_first_recipe_runs(bench):
    kept = {"encoder.0.qkv.weight": (12, 4), "encoder.0.up.kernel": (4, 8)}
    bench.describe(kept | {"head.weight": (10, 4)}, "old.yaml")
    new = {f"blocks.0.{part}.weight": (4, 4) for part in "qkv"} | {"blocks.0.up.weight": (8, 4)}
    bench.describe(new | {"head.weight": (3, 4)}, "new.yaml")
    bench.write("migrate.yaml", BLOCKS[0])
    summary = bench.json("-n", "--strict")["summary"]
    assert summary == {"kept": 0, "renamed": 0, "changed": 4, "initialized": 1, "dropped": 1}


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: str(path.relative_to(ROOT)))
def test_committed_recipes_fit_the_schema(path):
    VALIDATOR.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    "rule",
    [
        "{match: w, renmae: v}",
        "{drop: false}",
        "{transpose: sideways}",
        "{slice: {dim: x}}",
        "{split: {dim: 0}}",
        "{initialize: zero}",
        "{use: strip}",
        "{resize: {shape: [1], at: middle}}",
    ],
)
def test_the_schema_and_the_parser_refuse_alike(bench, rule):
    recipe = bench.recipe(f"rules: [{rule}]")
    assert not VALIDATOR.is_valid(yaml.safe_load((bench / recipe).read_text()))
    bench.run("check", recipe, status=2)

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
        assert "head.weight" in bench.run("describe", bench.write("d.yaml", block)).stdout
        return
    text = block if re.search("^version:", block, re.MULTILINE) else "version: 1\n" + block
    VALIDATOR.validate(yaml.safe_load(text))
    bench.write("migrate.yaml", re.sub("source: {like.*\n", "", text))
    assert "unchecked" in bench.run("check", "migrate.yaml").stderr


def test_the_manual_gives_each_limit_of_the_engine():
    header = (ROOT / "engine/core/limits.h").read_text()
    table = (ROOT / "docs/guarantees.md").read_text().partition("## Limits")[2]
    limits = re.findall(r"= (?:int64_t\{(\d+)\} << (\d+)|([\d']+));", header)
    assert len(limits) == header.count("constexpr")
    for size, shift, count in limits:
        unit = {"20": "MiB", "30": "GiB"}.get(shift)
        figure = f"{size} {unit}" if unit else count.replace("'", ",")
        assert re.search(f" {figure},? ", table), figure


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

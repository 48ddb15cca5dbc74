"""Reports in every form, `migrate check`, and the hook and workflow that call it."""

import json
import os
import shlex
import shutil
import subprocess

import jsonschema
import pytest
import yaml
from markdown_it import MarkdownIt
from workbench import ROOT, codes, numbered

SCHEMA = json.loads((ROOT / "schemas/report.schema.json").read_text())
RECIPE = r"""
    description: Version 1 to 2
    source: {like: old.yaml}
    target: new.yaml
    rules:
      - {match: '^h\.', rename: blocks.}
      - {match: '\.qkv\.', split: {into: [.q., .k., .v.]}}
      - {match: '^pos$', slice: {stop: 4}}
      - {match: '^critic', drop: true}
      - {match: '^head', initialize: zeros}
"""


def model_folder(bench, folder=".", last=11):
    old = {f"h.{{0..{last}}}.qkv.w": (12, 4), f"h.{{0..{last}}}.ln": (4,)}
    new = {f"blocks.{{0..{last}}}.{{q,k,v}}.w": (4, 4), f"blocks.{{0..{last}}}.ln": (4,)}
    bench.describe(old | {"pos": (8, 4), "critic.{0..3}": (2,)}, f"{folder}/old.yaml")
    bench.describe(new | {"pos": (4, 4), "head": (2, 4)}, f"{folder}/new.yaml")
    return bench.recipe(RECIPE, f"{folder}/migrate.yaml")


def checked_json(bench, *arguments, status=0):
    report = bench.json(*arguments, status=status)
    jsonschema.validate(report, SCHEMA)
    assert report["ok"] == (status == 0)
    return report


def test_the_manual_shows_the_real_diff(bench):
    model_folder(bench)
    diff, _, _ = bench.run("-n").stdout.partition(" Writes ")  # Memory depends on the cores.
    assert "blocks" in diff and diff in (ROOT / "docs/review.md").read_text()


def test_the_diff_is_as_long_for_thousands_of_layers(bench):
    model_folder(bench)
    short = bench.run("-n").stdout
    model_folder(bench, last=2999)
    long = bench.run("-n").stdout
    assert "blocks.{0..2999}.{q,k,v}.w" in long and long.count("\n") == short.count("\n")


def test_verbose_follows_a_tensor_rule_by_rule(bench):
    model_folder(bench)
    lines = [line.split()[:3] for line in bench.run("-n", "-v").stdout.splitlines()]
    start = lines.index(["~", "blocks.7.k.w", "float32"])
    assert lines[start + 1 : start + 4] == [
        ["from", "h.7.qkv.w", "float32"],
        ["rename", ":6", "blocks.7.qkv.w"],
        ["split", ":7", "blocks.7.k.w"],
    ]


QKV = {"a.qkv": (12, 4)}
PARTS = {"a.{q,k,v}": (4, 4)}
SPLIT = "{match: qkv, split: {into: [k, q, v]}}"
JOIN = r"{match: '\.(\w)$', concat: {into: .qkv, order: [%s]}}"


@pytest.mark.parametrize(
    ("old", "new", "rules", "shown"),
    [
        (QKV, PARTS, SPLIT, "-> a.{k,q,v} "),
        (QKV, PARTS, "{compute: x * 2}, " + SPLIT, "-> a.{k,q,v} "),
        (QKV, PARTS, SPLIT + ", {match: q, flip: [0]}", "split, flip, part 2 of 3"),
        (QKV, {"a.{v,k}": (4, 4)}, SPLIT + ", {match: q, drop: true}", ", part {1,3} of 3"),
        (QKV, {"a.{k,v,q.w}": (4, 4)}, SPLIT.replace(" q,", " q.w,"), "-> a.k, a.q.w, a.v "),
        (QKV, {"a.{0..11}": (4,)}, "{match: qkv, unstack: {into: '${11 - index}'}}", "a.{11..0} "),
        (PARTS, QKV, JOIN % "v, q, k", "~ a.{v,q,k} "),
        (QKV, QKV, f"{SPLIT}, {JOIN % 'q, k, v'}", "split, concat (2 of 3, 1 of 3, 3 of 3) "),
    ],
)
def test_the_diff_shows_the_order_of_parts_and_not_the_target_s(bench, old, new, rules, shown):
    files = bench.recipe(f"rules: [{rules}]"), bench.describe(old, "old.yaml")
    assert shown in bench.run(*files, "-t", bench.describe(new), "-n").stdout


def test_every_json_report_fits_the_schema(bench):
    model_folder(bench)
    rows = {row["name"]: row for row in checked_json(bench, "-n", "-v")["tensors"]}
    assert rows["pos"]["partial"] == ["pos"] and "partial" not in rows["blocks.0.q.w"]
    assert len(checked_json(bench, "check")["reports"]) == 1
    checked_json(bench, "diff", "old.yaml", "new.yaml", status=1)
    checked_json(bench, "-n", "-t", "old.yaml", status=1)
    checked_json(bench, "absent.yaml", "-n", status=2)
    checked_json(bench, "--nonsense", status=2)
    source = bench.save({"model": {"w": numbered(2)}, "epoch": 1})
    recipe = bench.recipe("rules: []\noutput: {drop: [epoch]}")
    assert checked_json(bench, recipe, source, "-o", "new.pt")["written"]


def test_like_errors_fold_in_text_but_not_in_json(bench):
    bench.describe({"w": (1,)}, "old.yaml")
    bench.describe({"w": (1,), "l.{0..999}.b": (1,)})
    bench.recipe("source: {like: old.yaml}\ntarget: target.yaml\nrules: []")
    text = bench.run("-n", status=1).stderr
    assert "l.{1..999}.b" in text and text.count("\n") < 10
    assert len(codes(bench.json("-n", status=1))["missing"]) == 1000


NAMES = ["a|b`c", "x\n```\n<img src=x> @all", "\n::error::y", "\x1b[2J\u202e", "[a](b)\r%0A"]


@pytest.mark.parametrize("rule", ["{rename: 'n.${name}'}", "{transpose: true}"])
def test_names_stay_text_in_every_form(bench, rule):
    status = int("transpose" in rule)
    recipe = bench.recipe(f'description: "```\\n# <b>"\nrules: [{rule}]', "`<i>`.yaml")
    run = [recipe, bench.save({name: numbered(2) for name in NAMES}), "-n"]
    for form in ["text", "markdown", "github"]:
        result = bench.run(*run, "-v", "--report", form, status=status)
        text = result.stdout + result.stderr
        assert not set(text) & set("\x1b\r\u202e") and "\n::error::y" not in text
    tokens = MarkdownIt().parse(bench.run(*run, "--report", "markdown", status=status).stdout)
    assert {token.type for token in tokens} == {"heading_open", "inline", "heading_close", "fence"}
    assert [child.type for child in tokens[1].children] == ["text", "code_inline", "text"]
    report = checked_json(bench, *run, status=status)
    named = codes(report)["bad-argument"] if status else [r["from"][0] for r in report["tensors"]]
    assert named == NAMES


def test_check_finds_recipes_and_only_those(bench):
    for folder in ["a", "deep/b", ".hidden"]:
        model_folder(bench, folder)
    bench.write("alerts.yaml", "rules: [1]\ngroups: {version: 2}\n")
    bench.write("chart.yml", "name: {{ .Release\n")
    (bench / "loop").symlink_to(".")
    reports = checked_json(bench, "check", ".", "a")["reports"]
    assert [report["recipe"] for report in reports] == ["a/migrate.yaml", "deep/b/migrate.yaml"]
    assert "no recipe" in bench.run("check", "alerts.yaml", status=2).stderr
    assert "typo" in bench.run("check", "typo", status=2).stderr


def test_check_does_not_skip_a_broken_recipe(bench):
    model_folder(bench, "a")
    bench.recipe("rules:\n  - match: 'open\n    drop: true", "b/broken.YML")
    result = bench.run("check", status=2)
    assert "b/broken.YML:3" in result.stderr and "a/migrate.yaml" in result.stdout
    annotation = "::error file=b/broken.YML,line=3,col=12,endColumn=12,title=invalid-recipe::"
    assert annotation in bench.run("check", "--report", "github", status=2).stdout
    assert bench.run("check", "--report", "markdown", status=2).stdout.startswith("### ❌ `b/")


def test_the_hook_notices_an_edited_description(bench):
    hook, _ = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    arguments = shlex.split(hook["entry"])[1:]
    model_folder(bench, "m")
    assert bench.run(*arguments).stdout == ""
    bench.describe({"other": (1,)}, "m/new.yaml")
    assert "m/migrate.yaml" in bench.run(*arguments, status=1).stderr


# Lists comments.json through the given filter, and prints any other request.
GH = """#!/bin/bash
if [ "$2" = --paginate ]; then jq -r "$5" comments.json; else echo "$4 $5"; cat "${7#body=@}"; fi
"""


@pytest.mark.skipif(not shutil.which("jq"), reason="the stand-in for gh needs jq")
def test_the_workflow_updates_its_own_comment_and_no_other(bench):
    text = (ROOT / "docs/review-workflow.yml").read_text()
    assert "vars." not in text and "secrets." not in text  # A fork gets neither.
    (step,) = (s for s in yaml.safe_load(text)["jobs"]["review"]["steps"] if "if" in s)
    (bench / bench.write("gh", GH)).chmod(0o755)
    bench.write("diff.md", "the diff\n")
    env = step["env"] | {"NUMBER": "7", "GITHUB_REPOSITORY": "o/r", "RUNNER_TEMP": "."}
    env["PATH"] = f"{bench.folder}:{os.environ['PATH']}"

    def post(*comments):
        rows = [{"id": i, "user": {"login": who}, "body": b} for i, (who, b) in enumerate(comments)]
        bench.write("comments.json", json.dumps(rows))
        command = ["bash", "-ec", step["run"]]
        return subprocess.check_output(command, cwd=bench.folder, env=env, text=True).split("\n", 1)

    request, body = post()
    assert request == "POST repos/o/r/issues/7/comments" and body.endswith("the diff\n")
    others = [("github-actions[bot]", "Coverage"), ("someone", body)]
    assert post(*others) == [request, body]
    assert post(("github-actions[bot]", body), *others)[0] == "PATCH repos/o/r/issues/comments/0"

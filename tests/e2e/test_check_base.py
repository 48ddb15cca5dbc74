"""`check --base` shows what a branch changes, and what would lock out the base's checkpoints."""

import json
import os
import re
import shutil
import subprocess

import pytest
import regraft
from chains import after, gathered, help_of, renames, step, turn, turns
from training import messages, said

BASE = "check", "--base=main"


def git(bench, *arguments):
    alone = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
    who = "-c", "user.name=Test", "-c", "user.email=test@example.com"
    command = ["git", *who, *arguments]
    subprocess.run(command, cwd=bench.folder, env=os.environ | alone, check=True)


def commit(bench):
    git(bench, "init", "--quiet", "--initial-branch=main")
    git(bench, "add", ".")
    git(bench, "commit", "--quiet", "--message=Base")


def shown(bench, *arguments, status=0, **options):
    """The reports by the recipe's name."""
    reports = gathered(bench, *BASE, *arguments, status=status, **options)
    return {os.path.basename(report["recipe"]): report for report in reports}


def found(reports):
    return sorted({code for report in reports.values() for code in said(report)})


def edit(bench, name, **keys):
    path = bench / f"migrations/{name}.yaml"
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def test_only_what_the_branch_changes_is_shown(bench):
    renames(bench, "abc")
    commit(bench)
    assert shown(bench) == {}
    for form in "text", "markdown":
        assert "No recipe differs" in bench.run(*BASE, f"--report={form}").stdout
    renames(bench, "abcd")
    edit(bench, "1-b", description="Only words")
    reports = shown(bench)
    assert list(reports) == ["1-b.yaml", "3-d.yaml"] and found(reports) == []
    assert reports["1-b.yaml"]["plan_changes"] == [] and "plan_changes" not in reports["3-d.yaml"]
    assert list(shown(bench, cwd="migrations")) == list(reports)
    for form in "text", "markdown":
        text = bench.run(*BASE, f"--report={form}").stdout
        assert re.search(r"~ c +-> d", text) and "2-c" not in text


def test_an_edited_recipe_shows_the_lines_of_its_diff_that_changed(bench):
    bench.describe({"x": (2, 3), "y": (4,), "z": (5,)}, "old.yaml")
    rules = (
        "source: {like: old.yaml}\nrules:\n%s  - {match: x, rename: %s}\n  - {match: y, flip: [0]}"
    )
    bench.recipe(rules % ("", "p"))
    commit(bench)
    bench.recipe(rules % ("  # The lines below move.\n", "q"))
    reports = shown(bench)
    assert found(reports) == []  # It is no step.
    changes = [line.split()[:5] for line in reports["migrate.yaml"]["plan_changes"]]
    assert changes == [["-", ">", "x", "->", "p"], ["+", ">", "x", "->", "q"]]


@pytest.mark.parametrize("edited", ["old.yaml", "shared/rules.yml"])
def test_a_recipe_is_shown_if_a_file_that_it_reads_changes_its_plan(bench, edited):
    bench.describe({"x": (2, 3)}, "old.yaml")
    bench.recipe("rules: [{transpose: true}]\nallow: [unchecked]", "shared/rules.yml")
    bench.recipe("source: {like: old.yaml}\nrules: [{use: ./shared/rules.yml}]")
    commit(bench)
    text = (bench / edited).read_text()
    bench.write(edited, text.replace("[2, 3]", "[2, 4]").replace("transpose: true", "flip: [0]"))
    assert len(shown(bench)["migrate.yaml"]["plan_changes"]) == 2


def test_a_recipe_that_fails_is_shown_although_it_did_not_change(bench):
    renames(bench, "abc")
    bench.describe({"other": (1,)}, "migrations/c.yaml")
    commit(bench)
    assert "missing" in said(shown(bench, status=1)["2-c.yaml"])


@pytest.mark.parametrize("chain", ["migrations", "steps"])
def test_an_edited_step_is_warned_of_until_its_line_is_pasted(bench, chain):
    turns(bench, 1, 2, chain=chain)
    commit(bench)
    turns(bench, 1, chain=chain, seed=4)
    (report,) = shown(bench, f"--chain={chain}").values()
    assert said(report) == ["changed-recipe"]
    shown(bench, f"--chain={chain}", "--strict", status=1)
    assert bench.run(*BASE, f"--chain={chain}", "--report=github").stdout.startswith("::warning")
    hashes = re.findall("[0-9a-f]{32}", help_of(report, "changed-recipe"))
    turns(bench, 1, chain=chain, seed=4, replaces=hashes)
    assert found(shown(bench, f"--chain={chain}", "--strict")) == []
    commit(bench)
    turns(
        bench, 1, chain=chain, seed=4
    )  # The same hash, but the oldest checkpoints are locked out.
    assert found(shown(bench, f"--chain={chain}")) == ["changed-recipe"]


def remove(bench, name):
    (bench / f"migrations/{name}.yaml").unlink()


def move(bench, name, to):
    (bench / f"migrations/{name}.yaml").rename(bench / f"migrations/{to}.yaml")


CHANGES = {
    "a step at the end": (lambda bench: turns(bench, 5), []),
    "a step renamed": (lambda bench: move(bench, "3-turn", "3-other"), []),
    "a step in the middle": (lambda bench: turns(bench, 2), ["skipped-step"]),
    "the last step gone": (lambda bench: remove(bench, "4-turn"), ["unknown-step"]),
    "a middle step gone": (lambda bench: remove(bench, "3-turn"), ["unknown-step"]),
    "renamed and edited": (
        lambda bench: (edit(bench, "4-turn", seed=1), move(bench, "4-turn", "4-other")),
        ["unknown-step"],
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_it_warns_of_what_a_checkpoint_of_the_base_would_meet(bench, change):
    stamp = turns(bench, 1, 3, 4)
    commit(bench)
    act, expected = CHANGES[change]
    act(bench)
    assert found(shown(bench)) == expected
    source = {"model": after(), "regraft": stamp}
    assert said(regraft.plan(bench / "migrations", source)) == expected


def test_two_steps_that_change_places_do_not_pass_in_silence(bench):
    # A checkpoint with both has them in the other order, and so other values than a later one.
    turns(bench, 1, 2, 3)
    commit(bench)
    move(bench, "2-turn", "4-turn")
    text = "".join(messages(report, "changed-recipe") for report in shown(bench).values())
    assert "3-turn.yaml now comes before 4-turn.yaml" in text


def test_two_branches_that_start_from_one_version_are_told_so(bench):
    renames(bench, "abc")
    commit(bench)
    bench.describe(after(name="d"), "migrations/d.yaml")
    step(bench, "2-d", turn(3) | {"rename": "d"}, source={"like": "b.yaml"}, target="d.yaml")
    for reports in shown(bench, status=1).values(), gathered(bench, "check", status=1):
        text = "".join(messages(report, "source-mismatch") for report in reports)
        assert "2-c.yaml and 2-d.yaml both start from one version" in text
    remove(bench, "2-d")  # As the help says.
    bench.run("new", "d", "-t", "migrations/d.yaml")
    assert list(shown(bench, "--strict")) == ["3-d.yaml"]


def test_a_chain_that_the_base_lacks_or_has_empty(bench):
    bench.write("README", "words")
    commit(bench)
    turns(bench)
    assert shown(bench) == {}
    turns(bench, 1)
    assert list(shown(bench, "--strict")) == ["1-turn.yaml"]
    remove(bench, "1-turn")
    commit(bench)
    turns(bench, 1)
    assert list(shown(bench, "--strict")) == ["1-turn.yaml"]


def test_a_revision_that_git_does_not_know_is_an_error(bench, monkeypatch):
    turns(bench, 1)
    commit(bench)
    assert "trunk" in bench.run("check", "--base=trunk", status=2).stderr
    shutil.rmtree(bench / ".git")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(bench.folder.parent))
    assert "inside the repository" in bench.run(*BASE, status=2).stderr

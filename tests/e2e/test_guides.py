"""The commands that the guides show with their output, each in the example that it names."""

import os
import re
import sys

import pytest
from example_runner import copy_example
from page_runner import assert_shown, follow, manual, run_python, section
from workbench import MIGRATE, ROOT, Workbench, numbered


@pytest.fixture(autouse=True)
def package_for_subprocesses(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(MIGRATE.parent / "python"), prepend=os.pathsep)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@pytest.mark.parametrize(
    ("page", "example"),
    [("adapters", "adapter"), ("state", "resume"), ("suggest", "suggest"), ("verify", "demo")],
)
def test_a_guide_with_one_example(bench, page, example):
    follow(copy_example(bench, example), manual(f"{page}.md"))


def test_checking_a_repository():
    follow(Workbench(ROOT / "examples"), section("review.md", "Checking a repository"))


def test_keeping_checkpoints_up_to_date(bench):
    team = copy_example(bench, "chain")
    run_python(team, ["first_version.py", "10", "runs/a.pt"])
    team.run("migrations", "runs/a.pt", "-o", "runs/b.pt", "--to", "0002-rotate-halves")
    team.run("migrations", "runs/a.pt", "-o", "runs/c.pt")
    follow(team, manual("lifecycle.md").partition("## Reverse")[0])


def test_reverse(bench):
    example = copy_example(bench, "reverse")
    run_python(example, ["make_model.py", "out/old.pt"])
    example.run("out/old.pt", "-o", "out/new.pt")
    follow(example, section("lifecycle.md", "Reverse"))


def test_the_diff_of_a_merge(bench):
    models = [bench.save({"model.norm.weight": numbered(32) + i}, f"{i}.pt") for i in range(2)]
    (line,) = re.findall(r"^~ .*\n", manual("merging.md"), re.MULTILINE)
    printed = bench.run("merge", *models, "--set=method=slerp", "--set=t=0.3", "--dry-run").stdout
    assert_shown(f"...\n{line}...", printed)

"""Holds the README to the product, and every page's links to the files."""

import re
import shlex

import pytest
from example_runner import copy_example
from workbench import ROOT, assert_bits, numbered

BLOCKS = re.findall(r"```\w*\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/README.md")]


def block_with(text):
    (block,) = [block for block in BLOCKS if text in block]
    return block


def test_the_recipe_and_its_diff_are_the_demos(bench):
    demo = ROOT / "examples/demo"
    assert block_with("rules:") == (demo / "migrate.yaml").read_text()
    shown = {" ".join(line.split()) for line in block_with(" -> blocks").splitlines()} - {"..."}
    printed = bench.run("--dry-run", cwd=demo).stdout
    assert shown <= {" ".join(line.split()) for line in printed.splitlines()}


def test_the_mistake_is_caught_and_mended_as_shown(bench):
    demo = copy_example(bench, "demo")

    def without_figures(text):
        return re.sub(r"(by|to) [\d.e-]+", "", text)

    error = demo.run("verify", status=1).stderr
    assert without_figures(error) == without_figures(block_with("diverges"))
    demo.run("verify", "--fix")
    assert (demo / "migrate.yaml").read_text() == (demo / "mended.yaml").read_text()


def test_the_steps_for_a_model_of_ones_own(bench):
    old = {f"encoder.{i}.dense.kernel": numbered(2, 3) + i for i in range(3)}
    new = {f"blocks.{i}.dense.weight": numbered(2, 3).T + i for i in range(3)}
    bench.save(old, "old.pt")
    bench.save({name: tensor * 0 for name, tensor in new.items()}, "new.pt")
    for line in block_with("migrate suggest").splitlines():
        bench.run(*shlex.split(line, comments=True)[1:])
    assert_bits(bench.load("migrated.pt"), new)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert anchor in slugs, f"{path}#{anchor}"

"""The memory cap holds while planning too, and input past a limit is refused before it is made."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from workbench import MIGRATE, codes

REFUSAL = "planning needs more memory than the 64 MiB that --max-memory allows"
TRANSPOSE = "rules: [{transpose: true}]"


def measured(bench, *arguments, status=0):
    """What `migrate` prints, and its peak in MiB.

    A small process starts it, since a child's peak counts its parent's.
    """
    script = (
        "import os, sys; _, status, usage = os.wait4(os.spawnv(1, sys.argv[1], sys.argv[1:]), 0);"
        "print(status >> 8, usage.ru_maxrss, file=sys.stderr)"
    )
    command = [sys.executable, "-S", "-c", script, MIGRATE, *arguments]
    result = subprocess.run(command, cwd=bench.folder, capture_output=True, text=True, check=True)
    *errors, figures = result.stderr.splitlines()
    text = result.stdout + "\n".join(errors)
    exit_code, peak_kib = map(int, figures.split())
    assert exit_code == status, text[-3000:]
    return text, peak_kib / 1024


def many_tensors(bench, count):
    row = {"dtype": "U8", "shape": [2, 3]}
    rows = {f"layers.{i}.weight": row | {"data_offsets": [6 * i, 6 * i + 6]} for i in range(count)}
    header = json.dumps(rows).encode()
    data = bytes(6 * count)
    (bench / "old.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)
    return "old.safetensors"


@pytest.mark.parametrize("form", ["text", "json", "markdown", "github"])
def test_planning_is_refused_before_it_passes_the_cap(bench, form):
    files = bench.recipe(TRANSPOSE), many_tensors(bench, 60_000), "-o", "new.safetensors"
    before = bench.contents()
    text, peak = measured(bench, *files, "--max-memory=64MiB", f"--report={form}", status=2)
    assert peak <= 64
    assert text.count(REFUSAL) == 1
    assert "pass a larger --max-memory" in text
    assert bench.contents() == before
    if form == "json":
        assert codes(json.loads(text)) == {"bad-input": [None]}


def test_a_large_pickle_is_refused_within_the_cap(bench):
    source = bench.save({"model": {"w": torch.zeros(2, 3)}, "losses": [0.5] * 1_000_000})
    files = bench.recipe(TRANSPOSE), source, "--dry-run"
    text, peak = measured(bench, *files, "--max-memory=64MiB", status=2)
    assert REFUSAL in text
    assert peak <= 64
    assert measured(bench, *files, "--max-memory=320MiB")[1] <= 320


def test_the_diff_counts_towards_the_cap(bench):
    """Its text is far larger than the plan, since it shows a long name for each step."""
    rules = ", ".join(["{transpose: true}"] * 100)
    source = bench.save({f"{i}{'w' * 2000}": torch.zeros(2, 3) for i in range(80)})
    files = bench.recipe(f"rules: [{rules}]"), source, "--dry-run", "--max-memory=64MiB"
    bench.run(*files)
    text, peak = measured(bench, *files, "--verbose", status=2)
    assert text.startswith("error[bad-input]: " + REFUSAL)
    assert peak <= 64


def test_the_process_keeps_its_huge_pages(bench, monkeypatch):
    """Direct writes need them, and a child inherits the setting."""
    bench.write("bin/git", "#!/bin/sh\ngrep THP_enabled /proc/self/status > $0.seen\nexit 1\n")
    (bench / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", str(bench / "bin"), prepend=":")
    bench.run("check", bench.recipe(TRANSPOSE), "--base=HEAD", status=2)
    assert (bench / "bin/git.seen").read_text() in Path("/proc/self/status").read_text()


def test_a_small_job_under_a_tiny_cap_says_what_it_needs(bench):
    report = bench.fail(TRANSPOSE, {"w": torch.zeros(2, 3)}, "--max-memory=1MiB", status=2)
    assert report["diagnostics"][0]["message"].startswith("this plan needs ")


@pytest.mark.parametrize(
    ("action", "shape"),
    [
        ("unstack: {into: '${name}.${index}'}", [1001]),
        (f"split: {{into: {[f'${{name}}.{i}' for i in range(1001)]}}}", [1001]),
        # With the 999 tensors that the rule does not select, this is one too many.
        ("where: name == 'w0', unstack: {into: '${name}.${index}'}", [999_002]),
    ],
    ids=["unstack", "split", "unselected"],
)
def test_too_many_tensors_are_refused_before_they_are_made(bench, action, shape):
    source = bench.describe({f"w{i}": shape for i in range(1000)}, "old.yaml")
    recipe = bench.recipe(f"rules: [{{{action}}}]")
    report = bench.json(recipe, source, "--dry-run", "--max-memory=64MiB", status=2)
    assert [(row["code"], row["message"]) for row in report["diagnostics"]] == [
        ("invalid-recipe", "this would make more than 1000000 tensors")
    ]


def test_too_many_copies_end_the_run_at_their_rule(bench):
    source = bench.write(
        "old.yaml", "version: 1\ntensors:\n  w{0..500000}: {dtype: int8, shape: [1]}\n"
    )
    recipe = bench.recipe("rules:\n- {copy: '${name}.a'}\n- {copy: '${name}.b'}")
    result = bench.run(recipe, source, "--dry-run", status=2)
    assert result.stderr.count("this would make more than 1000000 tensors") == 1
    assert "migrate.yaml:3:" in result.stderr

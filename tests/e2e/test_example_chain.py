"""examples/chain: the guide for teams, and the repository that it is about."""

import os
import re
import shlex
import subprocess
import sys

import pytest
import torch
import yaml
from example_runner import command_lines, copy_example, run_script
from workbench import MIGRATE, ROOT, assert_bits, codes

FOLDER = ROOT / "examples/chain"
GUIDE = (FOLDER / "README.md").read_text()
SECTIONS = {part.split("\n")[0]: part for part in re.split(r"^#+ ", GUIDE, flags=re.MULTILINE)[1:]}
STEPS = ["0001-rename-layers", "0002-rotate-halves", "0003-fuse-qkv", "0004-move-heads"]


@pytest.fixture
def team(bench, monkeypatch):
    """A copy of the example, committed to the branch `main` of a repository of its own."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    config = bench.write("gitconfig", "[user]\nname = A\nemail = a@example.com\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(bench / config))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("REGRAFT_PYTHON", sys.executable)
    monkeypatch.setenv("PYTHONPATH", str(MIGRATE.parent / "python"), prepend=os.pathsep)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    example = copy_example(bench, "chain")
    run(example, "git init -b main", "git add .", "git commit -m Start")
    return example


def run(team, *lines):
    """Runs lines of a shell, whose comments say if they fail. Returns what `migrate` printed."""
    printed = ""
    for line in lines:
        program, *arguments = shlex.split(line, comments=True)
        if program == "migrate":
            result = team.run(*arguments, status=int("# Exits 1" in line))
            assert result.returncode or not result.stderr, result.stderr
            printed += result.stdout + result.stderr
        elif program == "python":
            try:
                run_script(team, *arguments)
            finally:  # The next script must see the code as it is then.
                for script in FOLDER.glob("*.py"):
                    sys.modules.pop(script.stem, None)
        else:
            subprocess.run([program, *arguments], cwd=team.folder, check=True)
    return printed


def tensors(checkpoint):
    moments = checkpoint["optimizer"]["state"]
    tables = {"model": checkpoint["model"], "ema": checkpoint["ema"], **moments}
    return {f"{key}/{name}": value for key in tables for name, value in tables[key].items()}


def assert_same_run(got, want):
    assert_bits(tensors(got), tensors(want))
    assert got["optimizer"]["param_groups"] == want["optimizer"]["param_groups"]
    assert got.keys() - {"regraft"} == want.keys() - {"regraft"}
    assert (got["step"], got["config"]) == (want["step"], want["config"])


def test_the_guide_from_top_to_bottom(team):
    unread = dict(SECTIONS)

    def follow(title):
        assert title == next(iter(unread))
        return run(team, *command_lines(unread.pop(title)))

    assert ".yaml, ".join(STEPS) in follow("A guide for teams")
    assert "is the chain's last version" in follow("Start a chain")
    follow("Let training stamp")
    assert "Wrote migrations/0005-rename-head.yaml" in follow("Change the model and add a step")
    review = follow("Review")
    assert "-> readout.weight" in review and "0003-fuse-qkv.yaml" not in review
    assert "2 upgraded" in follow("Bring old runs up to date")

    run(
        team,
        "git switch main",
        r"sed -i 's/self\.norm\b/self.ln/' model.py",
        "migrate new rename-norm",
        "git add .",
        "git commit -m 'Rename the norms'",
        "git switch rename-head",
    )
    merge = follow("When two branches each add a step")
    assert "both start from one version" in merge and "0006-rename-head.yaml" in merge
    kept, before = (tensors(team.load(f"out/{name}")) for name in ["kept.pt", "run.pt"])
    assert_bits(kept, {name.replace(".norm.", ".ln."): value for name, value in before.items()})

    (replaces,) = re.findall(r"`(replaces: .*?)`", follow("When a released step was edited"))
    (report,) = team.json("status", "out/kept.pt", status=1)["reports"]
    assert list(codes(report)) == ["changed-recipe"]
    step = team / "migrations/0003-fuse-qkv.yaml"
    step.write_text(f"{step.read_text()}{replaces}\n")
    run(team, "migrate check --base main --strict", "migrate status out/kept.pt")
    run(team, "python train.py 21 out/kept.pt")
    assert not unread


def test_a_chain_starts_from_models_py_alone(team):
    for path in team.folder.glob("migrations/*.yaml"):
        path.unlink()
    run(team, *command_lines(SECTIONS["Start a chain"]))
    last_version = (FOLDER / "migrations/0003-fuse-qkv.model.yaml").read_text()
    assert (team / "migrations/0000-first.model.yaml").read_text() == last_version


def test_the_upgraded_model_computes_what_the_old_one_did(team):
    run(team, "python first_version.py 10 old.pt", "migrate migrations old.pt -o new.pt")
    run(team, "python compare.py old.pt new.pt")

    # Without the step that changes only values, everything still loads.
    run(team, "rm migrations/0002-rotate-halves.yaml", "migrate migrations old.pt -o wrong.pt")
    with pytest.raises(AssertionError, match="not close"):
        run(team, "python compare.py old.pt wrong.pt")


def test_training_goes_on_as_the_old_code_would_have(team):
    run(team, "python first_version.py 10 resumed.pt", "python train.py 20 resumed.pt")
    run(team, "python first_version.py 20 unbroken.pt", "migrate upgrade unbroken.pt")
    resumed, unbroken = (tensors(team.load(name)) for name in ["resumed.pt", "unbroken.pt"])
    torch.testing.assert_close(resumed, unbroken)


@pytest.mark.parametrize("last_step", [None, *STEPS])
def test_resuming_again_and_again_changes_nothing(team, last_step):
    run(team, "python first_version.py 10 run.pt", "migrate migrations run.pt -o upgraded.pt")
    if last_step:
        run(team, f"migrate migrations run.pt -o run.pt --force --to {last_step}")
    for _ in range(3):
        run(team, "python train.py 10 run.pt")
        assert_same_run(team.load("run.pt"), team.load("upgraded.pt"))
    assert "1 up to date" in run(team, "migrate upgrade run.pt")

    run(team, *(f"python train.py {stop} run.pt" for stop in [11, 12, 13]))
    run(team, "python train.py 13 upgraded.pt")
    assert_same_run(team.load("run.pt"), team.load("upgraded.pt"))


def test_a_checkpoint_that_lost_its_stamp_needs_at(team):
    run(team, "python first_version.py 10 old.pt", "migrate migrations old.pt -o upgraded.pt")
    run(team, "migrate migrations old.pt -o run.pt --to 0003-fuse-qkv")
    team.save(team.load("run.pt"), "run.pt")
    assert "ambiguous-start" in run(team, "migrate upgrade run.pt  # Exits 1")
    (advice,) = re.findall(r"`(migrate upgrade FILE .*?)`", GUIDE)
    run(team, advice.replace("FILE", "run.pt"))
    assert_same_run(team.load("run.pt"), team.load("upgraded.pt"))


def test_the_guides_python_is_train_pys():
    (block,) = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
    script = [line.strip() for line in (FOLDER / "train.py").read_text().splitlines()]
    assert set(block.splitlines()) <= set(script)


def test_the_review_workflow_is_the_manuals():
    paths = [FOLDER / ".github/workflows/review.yml", ROOT / "docs/review-workflow.yml"]
    ours, manuals = (path.read_text().splitlines()[1:] for path in paths)
    assert ours == manuals


def hook_commands():
    offered = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    entries = {hook["id"]: hook["entry"].replace("regraft", "migrate") for hook in offered}
    (repo,) = yaml.safe_load((FOLDER / ".pre-commit-config.yaml").read_text())["repos"]
    return [entries[hook["id"]] for hook in repo["hooks"]]


def workflow_commands():
    workflow = yaml.safe_load((FOLDER / ".github/workflows/model.yml").read_text())
    scripts = [step.get("run", "") for step in workflow["jobs"]["check"]["steps"]]
    return [script for script in scripts if script.startswith("migrate")]


@pytest.mark.parametrize("checks", [hook_commands, workflow_commands])
def test_the_checks_refuse_a_broken_step_and_a_model_without_one(team, checks):
    of_steps, of_model = checks()
    run(team, of_steps, of_model)
    run(team, r"sed -i 's/self\.head\b/self.readout/' model.py")
    assert "source-mismatch" in run(team, f"{of_model}  # Exits 1")
    run(team, "sed -i s/[.]qkv[.]/.qvk./ migrations/0003-fuse-qkv.yaml")
    assert "qvk" in run(team, f"{of_steps}  # Exits 1")

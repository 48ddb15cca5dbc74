"""What the judges share: training, migrating with no warning, and comparing two runs."""

import pytest
import regraft
import torch
from networks import BATCHES, FUSE, REORDER, SPLIT

each_change = pytest.mark.parametrize(
    "change", [FUSE, SPLIT, REORDER], ids=["fuse", "split", "reorder"]
)


def train(model, *optimizers, after_step=()):
    """One epoch. `after_step` has the functions to call after each step."""
    for batch in BATCHES:
        model.zero_grad()
        model(batch).backward()
        for optimizer in optimizers:
            optimizer.step()
        for function in after_step:
            function()


def save(bench, **objects):
    bench.save({name: value.state_dict() for name, value in objects.items()})


def load(bench, **objects):
    checkpoint = bench.load()
    for name, value in objects.items():
        value.load_state_dict(checkpoint[name])


def write_recipe(bench, source, rules, target):
    """`source` is what the recipe has under that key, and `target` is a model."""
    bench.write("target.yaml", regraft.describe(target))
    return bench.recipe(f"source: {{{source}}}\ntarget: target.yaml\nrules:{rules}")


def migrate(bench, source, rules, target, old="old.pt", new="new.pt"):
    """Fails on any warning."""
    bench.run(write_recipe(bench, source, rules, target), old, "-o", new, "--strict")


def refusal(bench, source, rules, target, old="old.pt"):
    """The errors of a migration that has to fail and write nothing, as `complaints` gives them."""
    recipe = write_recipe(bench, source, rules, target)
    before = bench.contents()
    report = bench.json(recipe, old, "-o", "refused", "--strict", status=1)
    assert bench.contents() == before
    return complaints(report)


def complaints(report):
    """A report's diagnostics, as {code: their messages}."""
    grouped = {}
    for row in report["diagnostics"]:
        grouped.setdefault(row["code"], []).append(row["message"])
    return grouped


def assert_stale(errors, *entries):
    """These entries are reported as stale, and nothing else is wrong."""
    assert list(errors) == ["stale-entry"], errors
    named = [message.split(" would ")[0].split()[-1] for message in errors["stale-entry"]]
    assert sorted(named) == sorted(entries), errors


def assert_same_weights(got, want):
    """A fused product rounds differently, so the bits may differ."""
    tolerance = 1e-9 if want.parts()["mix"].dtype == torch.float64 else 1e-5
    torch.testing.assert_close(dict(got.parts()), dict(want.parts()), rtol=0, atol=tolerance)

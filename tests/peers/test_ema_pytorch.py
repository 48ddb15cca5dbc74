"""The averages of ema-pytorch go on from a migrated checkpoint."""

from functools import partial

import pytest
from ema_pytorch import EMA, KarrasEMA, PostHocEMA
from judging import (
    assert_same_weights,
    assert_stale,
    each_change,
    load,
    migrate,
    refusal,
    save,
    train,
)
from torch import optim

OPTIMIZER = "{entry: optimizer, groups: ['.']}"
ema = partial(EMA, beta=0.8, update_after_step=1, update_every=1)
KINDS = {
    "with-online-model": lambda model, folder: ema(model),
    "alone": lambda model, folder: ema(model, include_online_model=False),
    "karras": lambda model, folder: KarrasEMA(model, sigma_rel=0.2, update_every=1),
    "post-hoc": lambda model, folder: PostHocEMA(
        model, sigma_rels=(0.1, 0.2), update_every=1, checkpoint_folder=folder
    ),
}


def start(bench, network, kind):
    model = network()
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    return {"model": model, "optimizer": optimizer, "ema": KINDS[kind](model, bench / "snapshots")}


def go_on(model, optimizer, ema):
    train(model, optimizer, after_step=[ema.update])


def averages(ema):
    return [each.ema_model for each in getattr(ema, "ema_models", [ema])]


def assert_same_run(got, want):
    assert_same_weights(got["model"], want["model"])
    for one, other in zip(averages(got["ema"]), averages(want["ema"]), strict=True):
        assert_same_weights(one, other)


@each_change
@pytest.mark.parametrize("kind", KINDS)
def test_an_average_resumes(bench, kind, change):
    old, new = start(bench, change.old, kind), start(bench, change.new, kind)
    go_on(**old)
    save(bench, **old)
    migrate(bench, f"weights: model, follow: [{OPTIMIZER}, ema]", change.rules, new["model"])
    load(bench, **new)
    go_on(**old)
    go_on(**new)
    assert_same_run(new, old)


@each_change
@pytest.mark.parametrize("kind", KINDS)
def test_an_average_that_is_not_followed_is_reported(bench, kind, change):
    old = start(bench, change.old, kind)
    go_on(**old)
    save(bench, **old)
    source = f"weights: model, follow: [{OPTIMIZER}]"
    assert_stale(refusal(bench, source, change.rules, change.new()), "ema")


@each_change
def test_the_average_may_hold_the_only_copy_of_the_model(bench, change):
    """Its state dict has both models, so the rules see both, and the optimizer only one."""
    old, new = (start(bench, network, "with-online-model") for network in (change.old, change.new))
    go_on(**old)
    save(bench, ema=old["ema"], optimizer=old["optimizer"])
    source = r"weights: ema, follow: [{entry: optimizer, groups: ['^online_model\.']}]"
    migrate(bench, source, change.rules, new["ema"])
    load(bench, ema=new["ema"], optimizer=new["optimizer"])
    go_on(**old)
    go_on(**new)
    assert_same_run(new, old)

"""mmengine's Runner resumes from a migrated checkpoint."""

import re

import pytest
import regraft
from judging import (
    assert_same_weights,
    assert_stale,
    complaints,
    each_change,
    migrate,
    refusal,
    write_recipe,
)
from mmengine.model import BaseModel
from mmengine.runner import Runner
from networks import BATCHES, FUSE, SPLIT
from torch.utils.data import DataLoader

OLD = "old/epoch_2.pth"
EACH = "{entry: optimizer, groups: each}"
# With this, every parameter has a group of its own.
PARAMWISE = {"bias_lr_mult": 0.3, "norm_decay_mult": 0.0, "bias_decay_mult": 0.0}
SCHEDULES = {
    "warmup-and-steps": [
        {"type": "LinearLR", "start_factor": 0.1, "by_epoch": False, "end": 12},
        {"type": "MultiStepLR", "milestones": [1, 3], "gamma": 0.5},
    ],
    "cosine": [
        {"type": "CosineAnnealingLR", "eta_min_ratio": 0.1, "by_epoch": False},
        {"type": "CosineAnnealingMomentum", "eta_min": 0.8, "by_epoch": False},
    ],
    "one-cycle": [{"type": "OneCycleLR", "eta_max": 0.02, "total_steps": 16, "by_epoch": False}],
}


@pytest.fixture(autouse=True)
def load_whole_pickles(monkeypatch):
    """mmengine stores objects of its own, and calls torch.load with its defaults."""
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")


class Model(BaseModel):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, inputs, mode):
        return {"loss": self.net(inputs)}


def fit(bench, model, schedule="cosine", paramwise=PARAMWISE, ema=False, resume=None):
    """Four epochs. A run from the start leaves OLD after the second."""
    runner = Runner(
        model,
        work_dir=str(bench / ("new" if resume else "old")),
        train_dataloader=DataLoader([{"inputs": row} for batch in BATCHES for row in batch], 16),
        train_cfg={"by_epoch": True, "max_epochs": 4},
        optim_wrapper={
            "optimizer": {"type": "AdamW", "lr": 0.01, "weight_decay": 0.1},
            "paramwise_cfg": paramwise,
        },
        param_scheduler=SCHEDULES[schedule],
        custom_hooks=[{"type": "EMAHook", "momentum": 0.2}] if ema else [],
        randomness={"seed": 0},
        log_level="ERROR",
        load_from=resume and str(bench / resume),
        resume=bool(resume),
    )
    runner.train()
    return runner


def averaged(runner):
    [hook] = (hook for hook in runner.hooks if hasattr(hook, "ema_model"))
    return hook.ema_model.module.net


@each_change
def test_one_group_resumes(bench, change):
    old, new = Model(change.old()), Model(change.new())
    fit(bench, old, paramwise=None)
    source = "follow: [{entry: optimizer, groups: ['.']}]"
    migrate(bench, source, change.rules, new, OLD, "new.pth")
    fit(bench, new, paramwise=None, resume="new.pth")
    assert_same_weights(new.net, old.net)


@each_change
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_group_for_each_parameter_resumes(bench, schedule, change):
    old, new = Model(change.old()), Model(change.new())
    fit(bench, old, schedule)
    migrate(bench, f"follow: [{EACH}]", change.rules, new, OLD, "new.pth")
    fit(bench, new, schedule, resume="new.pth")
    assert_same_weights(new.net, old.net)


def test_a_frozen_parameter_is_told_by_its_shape_with_a_warning(bench):
    """mmengine gives it no group, and the checkpoint does not say which one it is."""
    old, new = Model(SPLIT.old()), Model(SPLIT.new())
    old.net.out.requires_grad_(False)
    new.net.mix.requires_grad_(False)
    fit(bench, old)
    recipe = write_recipe(bench, f"follow: [{EACH}]", SPLIT.rules, new)
    assert list(complaints(bench.json(recipe, OLD, "-o", "new.pth"))) == ["assumed-order"]
    fit(bench, new, resume="new.pth")
    assert_same_weights(new.net, old.net)


def test_a_frozen_parameter_that_shapes_cannot_tell_is_refused_with_a_way_out(bench):
    old, new = Model(FUSE.old()), Model(FUSE.new())
    old.net.norm.weight.requires_grad_(False)
    fit(bench, old)
    recipe = write_recipe(bench, f"follow: [{EACH}]", FUSE.rules, new)
    [error] = bench.json(recipe, OLD, "-n", status=1)["diagnostics"]
    assert error["code"] == "ambiguous-state"
    # The recipe says that already, and patterns cannot make groups come and go.
    assert "or `groups: each` if" not in error["help"]


def test_frozen_parameters_may_be_described_as_buffers(bench):
    old, new = Model(FUSE.old()), Model(FUSE.new())
    for model, norm, file in (old, old.net.norm, "old.yaml"), (new, new.net.bn, "new.yaml"):
        norm.weight.requires_grad_(False)
        text = regraft.describe(model)
        bench.write(file, re.sub(r"((norm|bn)\.weight: .*)}", r"\1, buffer: true}", text))
    fit(bench, old)
    bench.recipe(f"source: {{like: old.yaml, follow: [{EACH}]}}\nrules:{FUSE.rules}")
    bench.run(OLD, "-t", "new.yaml", "-o", "new.pth", "--strict")
    fit(bench, new, resume="new.pth")
    assert_same_weights(new.net, old.net)


@each_change
def test_the_ema_hook_resumes(bench, change):
    old, new = Model(change.old()), Model(change.new())
    unbroken = fit(bench, old, ema=True)
    source = f"weights: state_dict, follow: [{EACH}, ema_state_dict]"
    migrate(bench, source, change.rules, new, OLD, "new.pth")
    resumed = fit(bench, new, ema=True, resume="new.pth")
    assert_same_weights(new.net, old.net)
    assert_same_weights(averaged(resumed), averaged(unbroken))


def test_what_is_not_followed_is_reported(bench):
    fit(bench, Model(FUSE.old()), ema=True)
    errors = refusal(bench, "weights: state_dict", FUSE.rules, Model(FUSE.new()), OLD)
    assert_stale(errors, "optimizer", "ema_state_dict")

"""Accelerate's `load_state` resumes from a migrated `save_state` folder."""

import pytest
import regraft
from accelerate import Accelerator
from judging import assert_same_weights, assert_stale, each_change, migrate, refusal
from networks import BATCHES, FUSE, MATRICES, VECTORS, matrices, vectors
from torch import nn, optim
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader
from workbench import assert_bits

OPTIMIZERS = (
    f"{{entry: optimizer.bin, groups: [{MATRICES}]}}, "
    f"{{entry: optimizer_1.bin, groups: [{VECTORS}]}}"
)


class Run:
    """Two optimizers, a scheduler, and an EMA that is "registered", "prepared" or not saved."""

    def __init__(self, model, ema=None):
        self.accelerator = Accelerator(cpu=True)
        self.ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.8))
        first = optim.AdamW(matrices(model), lr=0.01)
        second = optim.SGD(vectors(model), lr=0.01, momentum=0.9)
        scheduler = optim.lr_scheduler.CosineAnnealingLR(first, 10)
        self.model, self.loader, *self.stepped = self.accelerator.prepare(
            model, DataLoader(BATCHES, None), first, second, scheduler
        )
        if ema == "registered":
            self.accelerator.register_for_checkpointing(self.ema)
        if ema == "prepared":
            self.ema = self.accelerator.prepare(self.ema)

    def train(self):
        for batch in self.loader:
            self.model.zero_grad()
            self.accelerator.backward(self.model(batch))
            for each in self.stepped:
                each.step()
            self.ema.update_parameters(self.model)


def saved_run(bench, change, ema=None, safetensors=False):
    """Also describes the old model, for the order that safetensors loses."""
    run = Run(change.old(), ema)
    run.train()
    run.accelerator.save_state(bench / "old", safe_serialization=safetensors)
    bench.write("old.yaml", regraft.describe(run.model))
    return run


def resumed_run(bench, change, source, ema=None):
    run = Run(change.new(), ema)
    migrate(bench, source, change.rules, run.model, "old", "new")
    run.accelerator.load_state(bench / "new")
    return run


@each_change
@pytest.mark.parametrize("safetensors", [False, True], ids=["bin", "safetensors"])
def test_optimizers_and_a_scheduler_resume(bench, change, safetensors):
    old = saved_run(bench, change, safetensors=safetensors)
    like = "like: old.yaml, " if safetensors else ""
    new = resumed_run(bench, change, f"{like}follow: [{OPTIMIZERS}]")
    old.train()
    new.train()
    assert_same_weights(new.model, old.model)


each_ema = pytest.mark.parametrize(
    ("ema", "file"),
    [
        ("registered", "custom_checkpoint_0.pkl"),
        ("prepared", "pytorch_model_1.bin"),
        ("prepared", "model_1.safetensors"),
    ],
)


@each_ema
def test_an_ema_resumes(bench, ema, file):
    old = saved_run(bench, FUSE, ema, file.endswith(".safetensors"))
    new = resumed_run(bench, FUSE, f"like: old.yaml, follow: [{OPTIMIZERS}, {file}]", ema)
    old.train()
    new.train()
    assert_same_weights(new.ema.module, old.ema.module)


@each_ema
def test_an_ema_that_is_not_followed_is_reported(bench, ema, file):
    saved_run(bench, FUSE, ema, file.endswith(".safetensors"))
    source = f"like: old.yaml, follow: [{OPTIMIZERS}]"
    assert file in str(refusal(bench, source, FUSE.rules, FUSE.new(), "old"))


@pytest.mark.parametrize("safetensors", [False, True], ids=["bin", "safetensors"])
def test_optimizers_that_are_not_followed_are_reported(bench, safetensors):
    saved_run(bench, FUSE, safetensors=safetensors)
    errors = refusal(bench, "", FUSE.rules, FUSE.new(), "old")
    assert_stale(errors, "optimizer.bin", "optimizer_1.bin")


def test_another_network_is_kept(bench):
    accelerator = Accelerator(cpu=True)
    _, critic = accelerator.prepare(FUSE.old(), nn.Linear(3, 5))
    accelerator.save_state(bench / "old", safe_serialization=False)
    migrate(bench, "", FUSE.rules, FUSE.new(), "old", "new")
    assert_bits(bench.load("new/pytorch_model_1.bin"), critic.state_dict())


def test_safetensors_without_a_description_of_its_order_is_refused(bench):
    saved_run(bench, FUSE, safetensors=True)
    errors = refusal(bench, f"follow: [{OPTIMIZERS}]", FUSE.rules, FUSE.new(), "old")
    assert list(errors) == ["ambiguous-state"]

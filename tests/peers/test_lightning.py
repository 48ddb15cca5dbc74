"""Lightning resumes from a migrated checkpoint with `ckpt_path`."""

import copy

import lightning
import pytest
from judging import assert_same_weights, assert_stale, each_change, migrate, refusal
from lightning.pytorch import callbacks
from networks import BATCHES, FUSE, MATRICES, VECTORS, WIDTH, matrices, two_groups, vectors
from torch import nn, optim
from torch.utils.data import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

OLD = "old/epoch=1.ckpt"
OPTIMIZER = f"{{entry: optimizer_states, groups: [{MATRICES}, {VECTORS}]}}"


class OneOptimizer(lightning.LightningModule):
    def __init__(self, net, lr=0.01):
        super().__init__()
        self.save_hyperparameters(ignore="net")
        self.net = net

    def training_step(self, batch):
        loss = self.net(batch)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        optimizer = optim.AdamW(two_groups(self), lr=self.hparams.lr)
        return [optimizer], [optim.lr_scheduler.MultiStepLR(optimizer, [1, 3], 0.5)]


class TwoOptimizers(lightning.LightningModule):
    def __init__(self, net):
        super().__init__()
        self.automatic_optimization = False
        self.net = net

    def training_step(self, batch):
        self.zero_grad()
        loss = self.net(batch)
        self.log("loss", loss)
        self.manual_backward(loss)
        for optimizer in self.optimizers():
            optimizer.step()

    def configure_optimizers(self):
        return optim.Adam(matrices(self), lr=0.01), optim.SGD(vectors(self), 0.01, momentum=0.9)


class TwoNetworks(lightning.LightningModule):
    """An optimizer for each network, as a GAN has."""

    def __init__(self, net):
        super().__init__()
        self.automatic_optimization = False
        self.net = net
        self.critic = nn.Sequential(nn.Linear(WIDTH, 5), nn.Linear(5, WIDTH, bias=False)).double()

    def training_step(self, batch):
        self.zero_grad()
        loss = self.net(self.critic(batch))
        self.log("loss", loss)
        self.manual_backward(loss)
        for optimizer in self.optimizers():
            optimizer.step()

    def configure_optimizers(self):
        return [optim.Adam(m.parameters(), lr=0.01) for m in (self.net, self.critic)]


def fit(bench, module, *more_callbacks, resume=None):
    """Four epochs. A run from the start leaves OLD after the second."""
    keep = callbacks.ModelCheckpoint(bench / "old", "{epoch}", monitor="loss", save_top_k=-1)
    trainer = lightning.Trainer(
        max_epochs=4,
        accelerator="cpu",
        precision="64-true",
        callbacks=[keep, callbacks.EarlyStopping("loss", patience=9), *more_callbacks],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, DataLoader(BATCHES, None), ckpt_path=resume and bench / resume)


def resume(bench, source, change, new, *more_callbacks):
    migrate(bench, source, change.rules, new, OLD, "new.ckpt")
    fit(bench, new, *more_callbacks, resume="new.ckpt")


@each_change
def test_an_optimizer_and_its_scheduler_resume(bench, change):
    old, new = OneOptimizer(change.old()), OneOptimizer(change.new())
    fit(bench, old)
    resume(bench, f"follow: [{OPTIMIZER}]", change, new)
    assert_same_weights(new.net, old.net)


@each_change
def test_two_optimizers_of_one_network_resume(bench, change):
    old, new = TwoOptimizers(change.old()), TwoOptimizers(change.new())
    fit(bench, old)
    first = f"{{entry: optimizer_states/0, groups: [{MATRICES}]}}"
    second = f"{{entry: optimizer_states/1, groups: [{VECTORS}]}}"
    resume(bench, f"follow: [{first}, {second}]", change, new)
    assert_same_weights(new.net, old.net)


@each_change
def test_the_optimizers_of_two_networks_resume(bench, change):
    old, new = TwoNetworks(change.old()), TwoNetworks(change.new())
    fit(bench, old)
    first = r"{entry: optimizer_states/0, groups: ['^net\.']}"
    second = r"{entry: optimizer_states/1, groups: ['^critic\.']}"
    resume(bench, f"follow: [{first}, {second}]", change, new)
    assert_same_weights(new.net, old.net)


@pytest.mark.parametrize(
    ("module", "stale"), [(OneOptimizer, [0]), (TwoOptimizers, [0, 1]), (TwoNetworks, [0])]
)
def test_optimizers_that_are_not_followed_are_reported(bench, module, stale):
    fit(bench, module(FUSE.old()))
    errors = refusal(bench, "", FUSE.rules, module(FUSE.new()), OLD)
    assert_stale(errors, *(f"optimizer_states/{index}" for index in stale))


# For each callback, the entry that holds the second copy of the weights.
AVERAGES = {
    "equal": (callbacks.WeightAveraging(), "current_model_state"),
    "ema": (callbacks.EMAWeightAveraging(decay=0.8), "current_model_state"),
    "swa": (
        callbacks.StochasticWeightAveraging(0.005, swa_epoch_start=1, annealing_epochs=2),
        "callbacks/StochasticWeightAveraging/average_model_state",
    ),
}


@each_change
@pytest.mark.parametrize("kind", AVERAGES)
def test_weight_averaging_resumes(bench, kind, change):
    """Each of these callbacks ends a run by giving the model the averaged weights."""
    callback, entry = AVERAGES[kind]
    old, new = OneOptimizer(change.old()), OneOptimizer(change.new())
    fit(bench, old, copy.deepcopy(callback))
    source = f"weights: state_dict, follow: [{OPTIMIZER}, {entry}]"
    resume(bench, source, change, new, copy.deepcopy(callback))
    assert_same_weights(new.net, old.net)


@pytest.mark.parametrize("kind", AVERAGES)
def test_an_average_that_is_not_followed_is_reported(bench, kind):
    callback, entry = AVERAGES[kind]
    fit(bench, OneOptimizer(FUSE.old()), copy.deepcopy(callback))
    source = f"weights: state_dict, follow: [{OPTIMIZER}]"
    assert_stale(refusal(bench, source, FUSE.rules, OneOptimizer(FUSE.new()), OLD), entry)

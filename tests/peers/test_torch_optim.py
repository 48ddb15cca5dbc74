"""Every optimizer and scheduler of torch.optim resumes as if the run had not been broken."""

from functools import partial

import pytest
import regraft
import torch
from judging import (
    assert_same_weights,
    assert_stale,
    each_change,
    load,
    migrate,
    refusal,
    save,
    train,
    write_recipe,
)
from networks import (
    BATCHES,
    FUSE,
    MATRICES,
    REORDER,
    SPLIT,
    VECTORS,
    WIDTH,
    Fused,
    Reordered,
    Separate,
    matrices,
    two_groups,
    vectors,
)
from torch import nn, optim
from torch.optim import lr_scheduler, swa_utils


def sparse_adam(parameters, lr):
    def sparsify(optimizer, *_):
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.grad = parameter.grad.to_sparse()

    optimizer = optim.SparseAdam(parameters, lr)
    optimizer.register_step_pre_hook(sparsify)
    return optimizer


# These treat each element by itself, so no layout changes their steps. The options add state.
ELEMENTWISE = {
    "Adadelta": optim.Adadelta,
    "Adagrad": partial(optim.Adagrad, lr_decay=0.1, initial_accumulator_value=0.5),
    "Adam": partial(optim.Adam, amsgrad=True),
    "Adamax": optim.Adamax,
    "AdamW": optim.AdamW,
    "ASGD": partial(optim.ASGD, lambd=0.5, t0=1),
    "NAdam": optim.NAdam,
    "RAdam": optim.RAdam,
    "RMSprop": partial(optim.RMSprop, momentum=0.9, centered=True),
    "Rprop": optim.Rprop,
    "SGD": partial(optim.SGD, momentum=0.9, dampening=0.5),
    "SparseAdam": sparse_adam,
}
SCHEDULERS = {
    "ChainedScheduler": lambda o: lr_scheduler.ChainedScheduler(
        [lr_scheduler.LinearLR(o), lr_scheduler.CosineAnnealingLR(o, 10)]
    ),
    "ConstantLR": partial(lr_scheduler.ConstantLR, total_iters=6),
    "CosineAnnealingLR": partial(lr_scheduler.CosineAnnealingLR, T_max=10),
    "CosineAnnealingWarmRestarts": partial(lr_scheduler.CosineAnnealingWarmRestarts, T_0=3),
    "CyclicLR": partial(lr_scheduler.CyclicLR, base_lr=0.001, max_lr=0.02, step_size_up=3),
    "ExponentialLR": partial(lr_scheduler.ExponentialLR, gamma=0.8),
    "LambdaLR": partial(lr_scheduler.LambdaLR, lr_lambda=lambda step: 1 / (1 + step)),
    "LinearLR": partial(lr_scheduler.LinearLR, total_iters=6),
    "MultiplicativeLR": partial(lr_scheduler.MultiplicativeLR, lr_lambda=lambda step: 0.8),
    "MultiStepLR": partial(lr_scheduler.MultiStepLR, milestones=[2, 6]),
    "OneCycleLR": partial(lr_scheduler.OneCycleLR, max_lr=0.02, total_steps=10),
    "PolynomialLR": partial(lr_scheduler.PolynomialLR, total_iters=10),
    "ReduceLROnPlateau": partial(lr_scheduler.ReduceLROnPlateau, patience=2),
    "SequentialLR": lambda o: lr_scheduler.SequentialLR(
        o, [lr_scheduler.LinearLR(o), lr_scheduler.CosineAnnealingLR(o, 10)], milestones=[6]
    ),
    "StepLR": partial(lr_scheduler.StepLR, step_size=3),
    "SWALR": partial(swa_utils.SWALR, swa_lr=0.001),
}
ONE_GROUP = "weights: model, follow: [{entry: optimizer, groups: ['.']}]"
TWO_GROUPS = f"weights: model, follow: [{{entry: optimizer, groups: [{MATRICES}, {VECTORS}]}}]"


def subclasses(base, *modules):
    members = (value for module in modules for value in vars(module).values())
    return {c.__name__ for c in members if isinstance(c, type) and issubclass(c, base)} - {
        base.__name__
    }


def test_no_optimizer_or_scheduler_is_left_out():
    assert subclasses(optim.Optimizer, optim) == {*ELEMENTWISE, "Adafactor", "LBFGS", "Muon"}
    schedulers = subclasses(lr_scheduler.LRScheduler, lr_scheduler, swa_utils)
    assert schedulers - {"_LRScheduler"} == set(SCHEDULERS)


def assert_resumes(bench, change, source, make):
    old, new = change.old(), change.new()
    optimizer, resumed = make(old), make(new)
    train(old, optimizer)
    save(bench, model=old, optimizer=optimizer)
    migrate(bench, source, change.rules, new)
    load(bench, model=new, optimizer=resumed)
    train(old, optimizer)
    train(new, resumed)
    assert_same_weights(new, old)


@each_change
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_an_optimizer_resumes(bench, name, change):
    assert_resumes(bench, change, TWO_GROUPS, lambda m: ELEMENTWISE[name](two_groups(m), lr=0.01))


@each_change
def test_named_parameters_need_no_groups(bench, change):
    source = "follow: [optimizer]"
    assert_resumes(bench, change, source, lambda m: optim.AdamW(m.named_parameters(), lr=0.01))


def test_state_that_is_carried_loads_and_spoils_the_run(bench):
    """The other tests would prove nothing if it did not."""
    old, new = Separate(), Reordered()
    optimizer, resumed = optim.Adam(old.parameters()), optim.Adam(new.parameters())
    train(old, optimizer)
    save(bench, model=old, optimizer=optimizer)
    bench.run(
        write_recipe(bench, "", REORDER.rules, new), "old.pt", "-o", "new.pt", "--carry=optimizer"
    )
    load(bench, model=new, optimizer=resumed)
    assert_same_weights(new, old)
    train(old, optimizer)
    train(new, resumed)
    with pytest.raises(AssertionError, match="not close"):
        assert_same_weights(new, old)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_a_live_optimizer_resumes(bench, name):
    old, new = Separate(), Fused()
    optimizer, resumed = (ELEMENTWISE[name](two_groups(m), lr=0.01) for m in (old, new))
    train(old, optimizer)
    save(bench, model=old, optimizer=optimizer)
    recipe = write_recipe(bench, TWO_GROUPS, FUSE.rules, new)
    regraft.load_into(new, bench / recipe, bench / "old.pt", optimizer=resumed, strict=True)
    train(old, optimizer)
    train(new, resumed)
    assert_same_weights(new, old)


class Shifted(Fused):
    """Has one more parameter, which at zero changes nothing."""

    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(WIDTH, dtype=torch.float64))

    def normalize(self, x):
        return self.bn(x) + self.shift

    def parts(self):
        return super().parts() | {"shift": self.shift}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_a_new_parameter_trains_as_one_that_was_frozen_until_now(bench, name):
    old, unbroken, new = Fused(), Shifted(), Shifted()
    unbroken.load_state_dict(old.state_dict(), strict=False)
    optimizer, whole, resumed = (
        ELEMENTWISE[name](list(m.parameters()), lr=0.01) for m in (old, unbroken, new)
    )
    train(old, optimizer)
    save(bench, model=old, optimizer=optimizer)
    migrate(bench, ONE_GROUP, " [{match: shift, initialize: zeros}]", new)
    load(bench, model=new, optimizer=resumed)
    train(new, resumed)

    for trained in False, True:
        unbroken.shift.requires_grad_(trained)
        train(unbroken, whole)
    assert_same_weights(new, unbroken)


@pytest.mark.parametrize("name", [*ELEMENTWISE, "Adafactor", "Muon"])
def test_an_optimizer_that_is_not_followed_is_reported(bench, name):
    old = Separate()
    make = ELEMENTWISE.get(name) or getattr(optim, name)
    optimizer = make(matrices(old) if name == "Muon" else list(old.parameters()), lr=0.01)
    train(old, optimizer)
    save(bench, model=old, optimizer=optimizer)
    for change in FUSE, REORDER:
        assert_stale(refusal(bench, "", change.rules, change.new()), "optimizer")


def group_each(model):
    return [{"params": [p], "lr": 0.01 if p.ndim == 2 else 0.003} for p in model.parameters()]


def assert_schedule_resumes(bench, change, source, groups, name):
    def start(model):
        optimizer = optim.AdamW(groups(model), lr=0.01)
        return {"model": model, "optimizer": optimizer, "scheduler": SCHEDULERS[name](optimizer)}

    def go_on(model, optimizer, scheduler):
        metric = [1.0] if name == "ReduceLROnPlateau" else []
        train(model, optimizer, after_step=[partial(scheduler.step, *metric)])

    old, new = start(change.old()), start(change.new())
    go_on(**old)
    save(bench, **old)
    migrate(bench, source, change.rules, new["model"])
    load(bench, **new)
    go_on(**old)
    go_on(**new)
    assert_same_weights(new["model"], old["model"])


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_scheduler_resumes(bench, name):
    assert_schedule_resumes(bench, FUSE, TWO_GROUPS, two_groups, name)


@each_change
@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_scheduler_resumes_with_a_group_for_each_parameter(bench, name, change):
    source = "follow: [{entry: optimizer, groups: each}]"
    assert_schedule_resumes(bench, change, source, group_each, name)


def test_adafactor_resumes_after_a_reorder(bench):
    assert_resumes(bench, REORDER, ONE_GROUP, lambda m: optim.Adafactor(m.parameters()))


@pytest.mark.parametrize("change", [FUSE, SPLIT], ids=["fuse", "split"])
def test_the_factors_of_adafactor_are_refused_a_new_layout(bench, change):
    old = change.old()
    optimizer = optim.Adafactor(old.parameters())
    train(old, optimizer)
    save(bench, model=old, optimizer=optimizer)
    assert list(refusal(bench, ONE_GROUP, change.rules, change.new())) == ["ambiguous-state"]


def test_muon_resumes_beside_adamw(bench):
    """Muon's step depends on a whole matrix, so after a fusion no run could be the same."""
    old, new = Separate(), Reordered()
    optimizers, resumed = (
        {"muon": optim.Muon(matrices(m), lr=0.01), "adamw": optim.AdamW(vectors(m), lr=0.01)}
        for m in (old, new)
    )
    train(old, *optimizers.values())
    save(bench, model=old, **optimizers)
    follow = f"{{entry: muon, groups: [{MATRICES}]}}, {{entry: adamw, groups: [{VECTORS}]}}"
    migrate(bench, f"follow: [{follow}]", REORDER.rules, new)
    load(bench, model=new, **resumed)
    train(old, *optimizers.values())
    train(new, *resumed.values())
    assert_same_weights(new, old)


def train_lbfgs(model, optimizer):
    def closure():
        model.zero_grad()
        loss = model(BATCHES[0])
        loss.backward()
        return loss

    optimizer.step(closure)


@pytest.mark.parametrize("source", ["", ONE_GROUP], ids=["unnamed", "followed"])
def test_lbfgs_resumes_after_a_rename(bench, source):
    old, new = Separate(), nn.Sequential(Separate())
    optimizer, resumed = (optim.LBFGS(m.parameters(), lr=0.1, max_iter=4) for m in (old, new))
    train_lbfgs(old, optimizer)
    save(bench, model=old, optimizer=optimizer)
    migrate(bench, source, " [{rename: '0.${name}'}]", new)
    load(bench, model=new, optimizer=resumed)
    train_lbfgs(old, optimizer)
    train_lbfgs(new, resumed)
    assert_same_weights(new[0], old)


@each_change
def test_the_flat_history_of_lbfgs_is_refused_a_new_order(bench, change):
    """It is stored under the first parameter, and runs through all of them."""
    old = change.old()
    optimizer = optim.LBFGS(old.parameters(), lr=0.1, max_iter=4)
    train_lbfgs(old, optimizer)
    save(bench, model=old, optimizer=optimizer)
    assert list(refusal(bench, "", change.rules, change.new())) == ["stale-entry"]
    assert list(refusal(bench, ONE_GROUP, change.rules, change.new())) == ["ambiguous-state"]


@each_change
def test_an_averaged_model_resumes(bench, change):
    def start(model):
        decay = swa_utils.get_ema_multi_avg_fn(0.8)
        average = swa_utils.AveragedModel(model, multi_avg_fn=decay)
        return {"model": model, "optimizer": optim.Adam(model.parameters()), "ema": average}

    def go_on(model, optimizer, ema):
        train(model, optimizer, after_step=[partial(ema.update_parameters, model)])

    old, new = start(change.old()), start(change.new())
    go_on(**old)
    save(bench, **old)
    assert_stale(refusal(bench, ONE_GROUP, change.rules, new["model"]), "ema")
    source = "weights: model, follow: [ema, {entry: optimizer, groups: ['.']}]"
    migrate(bench, source, change.rules, new["model"])
    load(bench, **new)
    go_on(**old)
    go_on(**new)
    assert_same_weights(new["ema"].module, old["ema"].module)

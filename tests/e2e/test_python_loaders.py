"""`load_into` leaves a model as `load_state_dict` would, whatever code of its own that runs."""

import copy
from collections import Counter
from fractions import Fraction

import pytest
import regraft
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from training import assert_equal, chain, messages, recipe, said, stepped
from workbench import assert_bits

TRANSFER = recipe({"copy-if-shape-equal": True})


class Clamping(nn.Linear):
    def _load_from_state_dict(self, state, prefix, *rest):
        state[prefix + "weight"] = state[prefix + "weight"].clamp(min=0)
        super()._load_from_state_dict(state, prefix, *rest)


class Caching(nn.Linear):
    def _load_from_state_dict(self, *arguments):
        super()._load_from_state_dict(*arguments)
        self.cache = self.weight.detach().sum(0)


class Overriding(nn.Sequential):
    def load_state_dict(self, state):
        result = super().load_state_dict({name: -value for name, value in state.items()})
        self.cache = self[0].weight.detach().sum(0)
        return result


def double_bias(module, state, prefix, *rest):
    state[prefix + "bias"] = state[prefix + "bias"] * 2


def shift_in_place(module, state, prefix, *rest):
    state[prefix + "0.bias"].add_(1)


def fill_cache(module, keys):
    module.cache = next(module.parameters()).detach().sum(0)


def hooked(module, pre=None, post=None):
    if pre:
        module.register_load_state_dict_pre_hook(pre)
    if post:
        module.register_load_state_dict_post_hook(post)
    return module


def around(first, kind=nn.Sequential):
    return kind(first, nn.BatchNorm1d(3))


LOADERS = {
    "none": lambda: around(nn.Linear(2, 3)),
    "loader before": lambda: around(Clamping(2, 3)),
    "loader after": lambda: around(Caching(2, 3)),
    "pre-hook": lambda: around(hooked(nn.Linear(2, 3), pre=double_bias)),
    "pre-hook of a parent": lambda: hooked(around(nn.Linear(2, 3)), pre=shift_in_place),
    "post-hook": lambda: around(hooked(nn.Linear(2, 3), post=fill_cache)),
    "post-hook of a parent": lambda: hooked(around(nn.Linear(2, 3)), post=fill_cache),
    "load_state_dict": lambda: around(nn.Linear(2, 3), Overriding),
}


def caches(model):
    return {path: module.cache for path, module in model.named_modules() if "cache" in vars(module)}


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("origin", ["file", "memory"])
@pytest.mark.parametrize("kind", LOADERS)
def test_a_model_s_own_code_runs_once(bench, kind, origin, device):
    source, want = around(nn.Linear(2, 3)).state_dict(), LOADERS[kind]()
    before = copy.deepcopy(source)
    want.load_state_dict(copy.deepcopy(source))
    with torch.device(device):
        model = LOADERS[kind]()
    parameters = list(model.parameters())
    given = source if origin == "memory" else bench / bench.save(source)
    assert said(regraft.load_into(model, recipe(), given)) == []
    assert_bits(model.state_dict(), want.state_dict())
    assert_bits(caches(model), caches(want))
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert_bits(source, before)


@pytest.mark.parametrize("kind", LOADERS)
def test_none_of_it_runs_in_a_dry_run_or_after_an_error(kind):
    model, source = LOADERS[kind](), around(nn.Linear(2, 3)).state_dict()
    before = copy.deepcopy(model.state_dict())
    regraft.load_into(model, recipe(), source, dry_run=True)
    with pytest.raises(regraft.MigrationError, match="overflow"):
        regraft.load_into(model, recipe({"match": "weight", "compute": "x * 1e38 * 1e38"}), source)
    assert_bits(model.state_dict(), before)
    assert caches(model) == {}


@pytest.mark.parametrize("kind", ["loader before", "pre-hook", "post-hook"])
def test_it_runs_inside_wrappers_in_any_nesting(kind):
    source, want, model = around(nn.Linear(2, 3)).state_dict(), LOADERS[kind](), LOADERS[kind]()
    want.load_state_dict(source)
    inner = chain(_orig_mod=checkpoint_wrapper(chain(_fsdp_wrapped_module=model[0])))
    wrapped = nn.DataParallel(nn.Sequential(inner, model[1]))
    assert regraft.describe(wrapped) == regraft.describe(want)
    assert said(regraft.load_into(wrapped, recipe(), source)) == []
    assert_bits(model.state_dict(), want.state_dict())
    assert_bits(caches(model), caches(want))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.InstanceNorm1d(3, affine=True, track_running_stats=True),
        lambda: nn.MultiheadAttention(4, 2),
        lambda: nn.utils.spectral_norm(nn.Linear(2, 3)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(2, 3)),
    ],
    ids=["instance norm", "attention", "spectral norm", "weight norm"],
)
def test_pytorch_s_own_layers_give_no_warning(make):
    old, new = make(), make()
    assert said(regraft.load_into(new, recipe(), old.state_dict(), freeze=True)) == []
    assert_bits(new.state_dict(), old.state_dict())
    assert not any(parameter.requires_grad for parameter in new.parameters())


class Fused(nn.Module):
    """Holds one matrix, and saves it as two."""

    def __init__(self, saves):
        super().__init__()
        self.both = nn.Parameter(torch.randn(6, 2))
        self.bias = nn.Parameter(torch.randn(6))
        self.saves = saves
        self.register_state_dict_post_hook(Fused.split)
        self.register_load_state_dict_pre_hook(Fused.join)

    def split(self, state, prefix, metadata):
        for name, half in zip("kv", state.pop(prefix + "both").chunk(2), strict=True):
            state[prefix + name] = half if self.saves == "views" else half.clone()

    def join(self, state, prefix, *rest):
        state[prefix + "both"] = torch.cat([state.pop(prefix + name) for name in "kv"])


@pytest.mark.parametrize("saves", ["views", "copies"])
@pytest.mark.parametrize(
    ("lacking", "trained", "warnings"),
    [
        ([], [], []),
        (["kv.bias"], ["kv.bias"], []),
        (["kv.k", "kv.v"], ["kv.both"], []),
        (["kv.v"], ["kv.both"], ["no-effect"]),
    ],
    ids=["all", "no bias", "no half", "one half"],
)
def test_freeze_reaches_a_parameter_that_is_saved_in_parts(saves, lacking, trained, warnings):
    old, new = (chain(fc=nn.Linear(8, 8), kv=Fused(saves)) for _ in range(2))
    source = {name: value for name, value in old.state_dict().items() if name not in lacking}
    want = copy.deepcopy(new.state_dict()) | source
    report = regraft.load_into(new, TRANSFER, source, freeze=True)
    assert_bits(new.state_dict(), want)
    assert [name for name, p in new.named_parameters() if p.requires_grad] == trained
    assert said(report) == warnings
    assert ("kv.both" in messages(report, "no-effect")) == bool(warnings)


class Counting(nn.Linear):
    def __init__(self, extra):
        super().__init__(8, 8)
        self.extra = extra

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        self.extra = state


@pytest.mark.parametrize(
    "rule", [{"match": "_extra_state", "initialize": "target"}, {"copy-if-shape-equal": True}]
)
@pytest.mark.parametrize(
    "extra",
    [Fraction(2, 7), {"seen": {3, 5}}, {"dtype": torch.int8}, Counter(a=2), torch.arange(4), None],
    ids=["object", "set", "dtype", "counter", "tensor", "none"],
)
def test_a_model_keeps_its_own_extra_state_of_any_kind(rule, extra):
    old, new = nn.Linear(8, 8), Counting(copy.deepcopy(extra))
    assert said(regraft.load_into(new, recipe(rule), old)) == []
    assert_bits(new.weight, old.weight)
    assert type(new.extra) is type(extra) and repr(new.extra) == repr(extra)


def test_a_model_does_not_fix_the_length_of_its_extra_state():
    old, new = Counting(torch.arange(9)), Counting(torch.arange(2))
    assert said(regraft.load_into(new, recipe(), old.state_dict())) == []
    assert_bits(new.extra, torch.arange(9))


@pytest.mark.parametrize("origin", ["file", "memory"])
def test_a_scheduler_resumes_from_the_report(bench, origin):
    def training(milestones):
        model = nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters(), lr=1, momentum=0.5)
        return model, optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, milestones, 0.5)

    def rates(optimizer, scheduler, epochs):
        for _ in range(epochs):
            stepped(optimizer, 1)
            scheduler.step()
            yield optimizer.param_groups[0]["lr"]

    old, new = training([1, 4, 4]), training([99])
    assert list(rates(*old[1:], 2)) == [0.5, 0.5]
    source = {key: x.state_dict() for key, x in zip(["model", "opt", "lr"], old, strict=True)}
    source = source if origin == "memory" else bench / bench.save(source)
    report = regraft.load_into(new[0], recipe(), source, optimizer=new[1])
    milestones = report.entries["lr"]["milestones"]
    assert type(milestones) is Counter and milestones == {1: 1, 4: 2}
    new[2].load_state_dict(report.entries["lr"])
    assert list(rates(*new[1:], 3)) == list(rates(*old[1:], 3)) == [0.5, 0.125, 0.125]


def test_a_counter_in_memory_is_written_as_one(bench):
    source = {"model": nn.Linear(2, 2).state_dict(), "milestones": Counter([3, 8, 8])}
    regraft.migrate(recipe(), source, bench / "new.pt")
    milestones = bench.load()["milestones"]
    assert type(milestones) is Counter and milestones == source["milestones"]


# As `os.fsdecode` gives for a file name that is no UTF-8.
SURROGATE = "runs/caf\udce9"


def test_a_lone_surrogate_in_memory_stops_nothing_and_is_written(bench):
    old, new = nn.Linear(2, 2), nn.Linear(2, 2)
    source = {"model": old.state_dict(), "path": SURROGATE, "sizes": {SURROGATE: 3}, "epoch": 4}
    assert regraft.load_into(new, recipe(), source).entries["epoch"] == 4
    assert_bits(new.state_dict(), old.state_dict())
    regraft.migrate(recipe(), source, bench / "new.pt")
    out = bench.load()
    assert (out["path"], out["sizes"]) == (SURROGATE, {SURROGATE: 3})


def test_a_lone_surrogate_reaches_set_extra_state():
    model = Counting(None)
    regraft.load_into(model, recipe(), Counting({"path": SURROGATE}))
    assert model.extra == {"path": SURROGATE}


@pytest.mark.parametrize("weights", ["maker", "judge"])
def test_the_optimizer_that_fits_the_model_is_taken(weights):
    def make(name):
        model = nn.Linear(*{"maker": (3, 5), "judge": (5, 2)}[name])
        return model, torch.optim.Adam(model.parameters())

    source = {}
    for name in "maker", "judge":
        model, optimizer = make(name)
        source |= {name: model.state_dict(), f"{name}_opt": stepped(optimizer).state_dict()}
    model, optimizer = make(weights)
    regraft.load_into(model, recipe(), source, weights=weights, optimizer=optimizer)
    assert_equal(optimizer.state_dict()["state"], source[f"{weights}_opt"]["state"])

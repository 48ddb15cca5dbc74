"""Training resumes through a chain: the model, its optimizer and its EMA."""

import copy

import pytest
import regraft
import torch
from chains import step
from torch import nn
from torch.optim.swa_utils import AveragedModel
from training import chain, said, stepped
from workbench import assert_bits

VERSIONS = [
    lambda: chain(left=nn.Linear(3, 2), right=nn.Linear(3, 2), out=nn.Linear(5, 4)),
    lambda: chain(both=nn.Linear(3, 4), out=nn.Linear(5, 4)),
    lambda: chain(both=nn.Linear(3, 4), out=nn.Linear(5, 4)),
    lambda: chain(head=nn.Linear(5, 4), both=nn.Linear(3, 4)),
]
RULES = [
    {"match": r"^(left|right)\.", "concat": {"into": "both.", "order": ["right", "left"]}},
    {"match": r"^out\.", "take": {"indices": [2, 0, 3, 1]}},
    {"match": r"^out\.", "rename": "head."},
]
EMAS = {
    "deep copy": (copy.deepcopy, lambda ema: ema.state_dict()),
    "averaged": (AveragedModel, lambda ema: ema.state_dict()),
    "list": (copy.deepcopy, lambda ema: [p.detach() for p in ema.parameters()]),
}


def by_hand(tensors, version):
    new = dict(tensors)
    for kind in "weight", "bias":
        if version < 1:
            new[f"both.{kind}"] = torch.cat([new.pop(f"right.{kind}"), new.pop(f"left.{kind}")])
        if version < 2:
            new[f"out.{kind}"] = new[f"out.{kind}"][[2, 0, 3, 1]]
        if version < 3:
            new[f"head.{kind}"] = new.pop(f"out.{kind}")
    return new


def grow(bench, count, follow=("optimizer", "ema")):
    for version in range(count + 1):
        bench.write(f"migrations/v{version}.yaml", regraft.describe(VERSIONS[version]()))
    for number, rule in enumerate(RULES[:count]):
        source = {"like": f"v{number}.yaml", "weights": "model", "follow": list(follow)}
        step(bench, str(number + 1), rule, source=source, target=f"v{number + 1}.yaml")
    return regraft.stamp(bench / "migrations")


def moments(model, optimizer, key):
    return {name: optimizer.state[p][key] for name, p in model.named_parameters()}


def bare(ema):
    return getattr(ema, "module", ema).state_dict()


def trained(bench, version, kind="deep copy", **options):
    model = VERSIONS[version]()
    ema = EMAS[kind][0](model)
    optimizer = stepped(torch.optim.AdamW(model.parameters(), lr=0.25), 3)
    if kind == "averaged":
        ema.update_parameters(VERSIONS[version]())
    saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    saved |= {"ema": EMAS[kind][1](ema), "regraft": grow(bench, version, **options)}
    grow(bench, 3, **options)
    return bench / bench.save(saved), model, optimizer, ema


@pytest.mark.parametrize("kind", EMAS)
@pytest.mark.parametrize("version", range(4))
def test_the_optimizer_and_the_ema_pass_through_every_step_that_is_left(bench, version, kind):
    path, old, old_optimizer, old_ema = trained(bench, version, kind)
    model = VERSIONS[-1]()
    optimizer, ema = torch.optim.AdamW(model.parameters()), EMAS[kind][0](model)
    report = regraft.load_into(model, bench / "migrations", path, optimizer=optimizer, ema=ema)
    assert set(said(report)) <= {"assumed-order"}
    assert_bits(model.state_dict(), by_hand(old.state_dict(), version))
    assert_bits(bare(ema), by_hand(bare(old_ema), version))
    for key in "exp_avg", "exp_avg_sq":
        want = by_hand(moments(old, old_optimizer, key), version)
        assert_bits(moments(model, optimizer, key), want)
    assert {float(count) for count in moments(model, optimizer, "step").values()} == {3}
    assert optimizer.param_groups[0]["lr"] == 0.25
    assert kind != "averaged" or ema.n_averaged == 1


@pytest.mark.parametrize("version", [0, 3])
def test_an_optimizer_needs_no_follow_but_an_ema_does(bench, version):
    path, old, old_optimizer, _ = trained(bench, version, follow=())
    model = VERSIONS[-1]()
    optimizer, before = torch.optim.AdamW(model.parameters()), copy.deepcopy(model)
    with pytest.raises(regraft.MigrationError, match=r"source\.follow"):
        regraft.load_into(model, bench / "migrations", path, ema=copy.deepcopy(model))
    assert_bits(model.state_dict(), before.state_dict())
    regraft.load_into(model, bench / "migrations", path, optimizer=optimizer)
    want = by_hand(moments(old, old_optimizer, "exp_avg"), version)
    assert_bits(moments(model, optimizer, "exp_avg"), want)


def test_an_ema_that_one_step_does_not_follow_is_refused(bench):
    path, *_ = trained(bench, 0)
    step(bench, "2", RULES[1], source={"weights": "model"})
    model = VERSIONS[-1]()
    with pytest.raises(regraft.MigrationError, match="every step"):
        regraft.load_into(model, bench / "migrations", path, ema=copy.deepcopy(model))


@pytest.mark.parametrize(
    ("make", "found"),
    [
        (VERSIONS[1], ["missing", "unexpected"]),
        (lambda: chain(head=nn.Linear(6, 4), both=nn.Linear(3, 4)), ["shape"]),
        (lambda: VERSIONS[-1]().half(), ["dtype"]),
        (lambda: AveragedModel(VERSIONS[-1]()), ["missing"]),
    ],
)
def test_an_ema_of_another_kind_leaves_everything_untouched(bench, make, found):
    path, *_ = trained(bench, 1)
    live = nn.ModuleList([VERSIONS[-1](), make()])
    before = copy.deepcopy(live)
    with pytest.raises(regraft.MigrationError) as error:
        regraft.load_into(live[0], bench / "migrations", path, ema=live[1])
    assert said(error.value.report) == found
    assert_bits(live.state_dict(), before.state_dict())


@pytest.mark.parametrize("kind", EMAS)
def test_the_first_days_of_a_chain_resume_too(bench, kind):
    """The manual's three lines, before there is any step."""
    model = VERSIONS[0]()
    ema = EMAS[kind][0](VERSIONS[0]())
    optimizer = stepped(torch.optim.AdamW(model.parameters()))
    saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    path = bench / bench.save(saved | {"ema": EMAS[kind][1](ema), "regraft": grow(bench, 0)})
    new = VERSIONS[0]()
    resumed, new_ema = torch.optim.AdamW(new.parameters()), EMAS[kind][0](new)
    live = {"optimizer": resumed, "ema": new_ema, "weights": "model", "follow": ["ema"]}
    regraft.load_into(new, bench / "migrations", path, **live)
    assert_bits(new.state_dict(), model.state_dict())
    assert_bits(bare(new_ema), bare(ema))
    assert_bits(moments(new, resumed, "exp_avg"), moments(model, optimizer, "exp_avg"))

"""No entry with tensors is carried unexamined, and none that is unaffected gives a warning."""

import argparse
import copy

import numpy as np
import pytest
import regraft
import torch
from torch import nn
from training import apply, assert_equal, chain, messages, recipe, said, stepped
from workbench import assert_bits

RENAME = {"match": r"^enc\.", "rename": "stem."}
TURN = {"match": r"^mid\.weight", "transpose": True}
EDITS = {
    "cast": {"cast": "float64"},
    "rename": RENAME,
    "scale": {"match": r"^mid\.weight", "compute": "x * 3"},
    "turn": TURN,
    "drop": {"match": r"^out\.", "drop": True},
}
MAYBE, STALE = "maybe-stale", "stale-entry"


def network():
    return chain(enc=nn.Linear(5, 7), mid=nn.Linear(7, 7), out=nn.Linear(7, 3))


def adam(parameters):
    return stepped(torch.optim.Adam(parameters)).state_dict()


def of_model(*rules, follow=(), **keys):
    return recipe(*rules, source={"weights": "model", "follow": list(follow)}, **keys)


def flat(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def detached(model):
    return [parameter.detach() + 1 for parameter in model.parameters()]


# What an entry is made of, and what it gives under each of EDITS.
# fmt: off
ENTRIES = {
    "optimizer": (lambda m: adam(m.parameters()), [None, None, MAYBE, STALE, STALE]),
    "named optimizer": (lambda m: adam(m.named_parameters()), [None, STALE, MAYBE, STALE, STALE]),
    "nested optimizer": (lambda m: {"a": [{"b": adam(m.parameters())}]},
                         [None, None, MAYBE, STALE, STALE]),
    "copy": (lambda m: network().state_dict(), [None, STALE, MAYBE, STALE, STALE]),
    "list": (detached, [None, None, MAYBE, STALE, STALE]),
    "unknown table": (lambda m: {"fisher": torch.rand(7, 7)}, [None, None, MAYBE, MAYBE, MAYBE]),
    "array": (lambda m: {"mask": np.ones((7, 7))}, [None, None, MAYBE, MAYBE, MAYBE]),
    "object": (lambda m: argparse.Namespace(slow=torch.rand(7, 7)),
               [None, None, MAYBE, MAYBE, MAYBE]),
    "flat": (lambda m: {"partition": flat(m)}, [None, MAYBE, MAYBE, MAYBE, MAYBE]),
    "generator": (lambda m: {"cpu": torch.get_rng_state()}, [None] * 5),
    "scalars": (lambda m: {"best": torch.tensor(0.5), "scale": torch.ones(1)}, [None] * 5),
    "history": (lambda m: {"losses": torch.rand(11)}, [None] * 5),
}
# fmt: on


@pytest.mark.parametrize("kind", ENTRIES)
def test_an_entry_is_judged_by_what_changes(bench, kind):
    make, verdicts = ENTRIES[kind]
    model = network()
    source = bench / bench.save({"model": model.state_dict(), "other": make(model)})
    got = {name: said(regraft.plan(of_model(rule), source)) for name, rule in EDITS.items()}
    assert got == {name: [v] if v else [] for name, v in zip(EDITS, verdicts, strict=True)}


def test_a_warning_gives_its_evidence(bench):
    model = network()
    source = {"model": model.state_dict(), "prior": [torch.rand(7, 7)], "zero": [flat(model)]}
    prior, zero = messages(apply(bench, of_model(TURN), source), MAYBE).splitlines()
    assert "prior" in prior and "mid.weight" in prior
    assert "zero" in zero and f"{len(flat(model))} elements" in zero


def test_a_target_in_another_order_makes_an_optimizer_stale(bench):
    model = network()
    source = {"model": model.state_dict(), "optimizer": adam(model.parameters())}
    target = bench.save(chain(enc=model.enc, out=model.out, mid=model.mid).state_dict(), "fresh.pt")
    assert said(apply(bench, of_model(), source, "-t", target, status=1)) == [STALE]


def test_with_no_target_a_renumbering_makes_it_doubtful(bench):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    source = {"model": model.state_dict(), "optimizer": adam(model.parameters())}
    swap = {"match": r"^(\d)", "rename": "${1 - $1}"}
    assert said(apply(bench, of_model(swap), source)) == [MAYBE]


@pytest.mark.parametrize("way", ["keys", "options", "both", "python"])
def test_entries_are_followed_dropped_and_carried_as_named(bench, way):
    model = network()
    copies = {name: network().state_dict() for name in ("ema", "swa", "best", "last", "teacher")}
    source = bench.save({"model": model.state_dict()} | copies)
    named = {"follow": ["ema", "swa"], "drop": ["best", "last"], "carry": ["teacher"]}
    in_keys = {"keys": 2, "both": 1}.get(way, 0)
    keys = {fate: names[:in_keys] for fate, names in named.items()}
    others = {fate: names[in_keys:] for fate, names in named.items()}
    table = of_model(TURN, follow=keys.pop("follow"), output=keys)
    if way == "python":
        assert not regraft.plan(table, bench / source).ok
        assert said(regraft.plan(table, bench / source, **others)) == []
        diff = str(regraft.migrate(table, bench / source, bench / "new.pt", strict=True, **others))
    else:
        options = [f"--{fate}={name}" for fate, names in others.items() for name in names]
        assert said(apply(bench, table, source, *options)) == []
        diff = bench.run("migrate.yaml", source, "-n", *options).stdout
    out = bench.load()
    assert list(out) == ["model", "ema", "swa", "teacher"]
    assert_bits(out["teacher"], copies["teacher"])
    for name in named["follow"]:
        assert_bits(out[name], copies[name] | {"mid.weight": copies[name]["mid.weight"].T})
    assert all(diff.count(f"entry {name}") == 1 for name in copies)


def test_python_follows_drops_and_carries_what_is_in_memory(bench):
    source = {name: network().state_dict() for name in ("model", "ema", "best", "teacher")}
    named = {"follow": ["ema"], "drop": ["best"], "carry": ["teacher"]}
    regraft.migrate(of_model(RENAME), source, bench / "new.pt", strict=True, **named)
    out = bench.load()
    assert list(out) == ["model", "ema", "teacher"]
    assert_bits(out["ema"]["stem.bias"], source["ema"]["enc.bias"])
    assert_bits(out["teacher"], source["teacher"])


def test_an_absent_name_gets_a_note(bench):
    report = apply(bench, of_model(TURN), {"model": network().state_dict()}, "--follow=ema")
    assert said(report) == [] and ["ema" in note for note in report["notes"]] == [True]


def gan(critic):
    generator = network()
    return {
        "model": generator.state_dict(),
        "critic": critic.state_dict(),
        "opt_g": adam(generator.parameters()),
        "opt_d": adam(critic.parameters()),
    }


OPT_G = {"entry": "opt_g", "groups": ["."]}
CRITICS = {
    "convolutions": lambda: nn.Sequential(nn.Conv1d(3, 6, 2), nn.Conv1d(6, 1, 2)),
    # Its biases and norm have the shapes of the generator's.
    "as wide": lambda: nn.Sequential(nn.Linear(3, 7), nn.BatchNorm1d(7), nn.Linear(7, 1)),
    "same names": lambda: chain(enc=nn.Linear(3, 7), out=nn.Linear(7, 1)),
}


@pytest.mark.parametrize("critic", CRITICS)
@pytest.mark.parametrize("rule", [TURN, {"rename": "g.${name}"}, EDITS["drop"]], ids=str)
def test_a_discriminator_and_its_optimizer_give_no_warning(bench, critic, rule):
    source = gan(CRITICS[critic]())
    assert said(apply(bench, of_model(rule, follow=[OPT_G]), source)) == []
    out = bench.load()
    assert_bits(out["critic"], source["critic"])
    assert_equal(out["opt_d"]["state"], source["opt_d"]["state"])


@pytest.mark.parametrize("migrated", ["model", "critic"])
def test_of_tells_twin_networks_apart(bench, migrated):
    source = gan(network())
    owners = {"opt_g": "model", "opt_d": "critic"}
    follow = [{"entry": entry, "of": of, "groups": ["."]} for entry, of in owners.items()]
    report = apply(bench, of_model(TURN, follow=follow), source, "--weights", migrated)
    assert said(report) == []
    out, want = bench.load(), copy.deepcopy(source)
    for entry, of in owners.items():
        if of == migrated:
            want[of]["mid.weight"].t_()
            want[entry]["state"][2]["exp_avg"].t_()
            want[entry]["state"][2]["exp_avg_sq"].t_()
        assert_bits(out[of], want[of])
        assert_equal(out[entry]["state"], want[entry]["state"])


def test_an_of_that_names_an_absent_entry_hides_no_stale_optimizer(bench):
    model = network()
    source = {"model": model.state_dict(), "opt_g": adam(model.parameters())}
    report = apply(bench, of_model(TURN, follow=[OPT_G | {"of": "modle"}]), source, status=1)
    assert "opt_g" in messages(report, STALE) and "modle" in str(report["notes"])


COPIES = {
    "prefix": lambda state: {f"shadow.{k}": v for k, v in state.items()},
    "wrappers": lambda state: {
        "module._orig_mod." + k.replace(".", "._checkpoint_wrapped_module."): v
        for k, v in state.items()
    },
    "scalars": lambda state: {"decay": 0.99, "updates": torch.tensor(8)} | state,
    "dtype": lambda state: {k: v.bfloat16() for k, v in state.items()},
    "part": lambda state: {k: v for k, v in state.items() if not k.startswith("out")},
    "nested": lambda state: {"decay": 0.99, "weights": dict(state)},
}


@pytest.mark.parametrize("form", COPIES)
def test_a_copy_gets_every_rule_and_keeps_its_form(bench, form):
    average = network()
    source = {"model": network().state_dict(), "ema": COPIES[form](average.state_dict())}
    table = of_model(TURN, EDITS["scale"], RENAME, follow=["ema"])
    assert said(apply(bench, table, source)) == []
    want = COPIES[form](chain(stem=average.enc, mid=average.mid, out=average.out).state_dict())
    table = want.get("weights", want)
    (key,) = (name for name in table if "mid." in name and name.endswith("weight"))
    table[key] = table[key].T * 3
    assert_equal(bench.load()["ema"], want)


@pytest.mark.parametrize("kept", [["out", "enc"], ["out"]], ids=["reordered", "dropped"])
def test_a_copy_of_the_parameters_names_a_tie_as_the_new_model_does(bench, kept):
    def parameters(model):
        return {name: parameter.detach() + 1 for name, parameter in model.named_parameters()}

    old = chain(enc=nn.Linear(4, 4), out=nn.Linear(4, 4))
    old.out.weight = old.enc.weight
    new = chain(**{name: old.get_submodule(name) for name in kept})
    source = {"model": old.state_dict(), "ema": parameters(old)}
    rules = [] if "enc" in kept else [{"match": "^enc", "drop": True}]
    target = bench.save(new.state_dict(), "fresh.pt")
    assert said(apply(bench, of_model(*rules, follow=["ema"]), source, "-t", target)) == []
    assert_bits(bench.load()["ema"], parameters(new))

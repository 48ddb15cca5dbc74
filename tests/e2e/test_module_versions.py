"""A module's loader upgrades old weights once, and never twice."""

from collections import OrderedDict

import pytest
import regraft
import torch
from torch import nn
from training import apply, chain, messages, recipe, said
from workbench import assert_bits


class Percent(nn.Module):
    _version = 2

    def __init__(self):
        super().__init__()
        self.rate = nn.Parameter(torch.rand(3) * 100)


class Fraction(Percent):
    _version = 3

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        if metadata.get("version", 0) < 3:
            state[prefix + "rate"] = state[prefix + "rate"] / 100
        super()._load_from_state_dict(state, prefix, metadata, *rest)


RENAME = {"match": "^gate", "rename": "block.gate"}
UPGRADE = {"match": "rate", "compute": "x / 100"}


def load(bench, route, new, table, source):
    """Returns the report, once `new` has the result."""
    if route.startswith("load_into"):
        source = source if route.endswith("memory") else bench / bench.save(source)
        return regraft.load_into(new, table, source)
    if route == "memory":
        report = regraft.migrate(table, source, bench / "new.pt", target=new)
    else:
        bench.save(new.state_dict(), "fresh.pt")
        bench.write("fresh.yaml", regraft.describe(new))
        report = apply(bench, table, source, *([] if route == "no target" else ["-t", route]))
    new.load_state_dict(bench.load())
    return report


WITH_TARGET = ["fresh.pt", "fresh.yaml", "memory", "load_into file", "load_into memory"]


@pytest.mark.parametrize("route", ["no target", *WITH_TARGET])
@pytest.mark.parametrize("kind", [Percent, Fraction])
def test_a_module_that_is_renamed_whole_or_cast_keeps_its_version(bench, route, kind):
    old, new = chain(gate=kind()), chain(block=chain(gate=Fraction())).double()
    table = recipe(RENAME, {"cast": "float64"})
    assert said(load(bench, route, new, table, old.state_dict())) == []
    assert_bits(new.block.gate.rate, old.gate.rate.double() / (100 if kind is Percent else 1))


@pytest.mark.parametrize("route", WITH_TARGET)
def test_a_module_that_the_rules_change_takes_the_target_s_version(bench, route):
    old, new = chain(gate=Percent()), chain(gate=Fraction())
    report = load(bench, route, new, recipe(UPGRADE), old.state_dict())
    assert said(report) == ["assumed-version"] and "gate" in messages(report, "assumed-version")
    assert_bits(new.gate.rate, old.gate.rate / 100)


@pytest.mark.parametrize("route", WITH_TARGET)
def test_so_does_one_with_no_version_in_the_source(bench, route):
    old, new = chain(gate=Fraction()), chain(gate=Fraction())
    assert said(load(bench, route, new, recipe(), dict(old.state_dict()))) == []
    assert_bits(new.gate.rate, old.gate.rate)


def test_a_followed_copy_is_upgraded_as_the_weights_are(bench):
    source = {name: chain(gate=Percent()).state_dict() for name in ("model", "ema")}
    new = chain(gate=Fraction())
    table = recipe(UPGRADE, source={"weights": "model", "follow": ["ema"]})
    apply(bench, table, source, "-t", bench.save(new.state_dict(), "fresh.pt"))
    new.load_state_dict(bench.load()["ema"])
    assert_bits(new.gate.rate, source["ema"]["gate.rate"] / 100)


def test_versions_that_do_not_matter_give_no_warning(bench):
    class Marker(nn.Identity):
        _version = 6

    model = chain(fc=nn.Linear(2, 3), norm=nn.BatchNorm1d(3), marker=Marker())
    assert "module-versions" not in regraft.describe(model)
    assert said(apply(bench, recipe(), model.state_dict(), output="new.safetensors")) == []
    source = model.state_dict()
    source._metadata["norm"]["version"] = 1
    table = recipe({"match": "weight", "compute": "x * 2"})
    assert said(load(bench, "fresh.pt", model, table, source)) == []


@pytest.mark.parametrize("name", ["safetensors", "npz", "huggingface", "tensorflow", "dcp"])
def test_a_format_that_loses_a_version_says_so(bench, name):
    source = chain(gate=Fraction()).state_dict()
    report = apply(bench, recipe(), source, "--format", name, output="new")
    assert said(report) == ["not-stored"] and "gate" in messages(report, "not-stored")


def test_a_description_records_versions_and_plans_as_its_checkpoint(bench):
    source = bench.save(chain(gate=Percent(), fc=nn.Linear(2, 2)).state_dict())
    bench.run("describe", source, "-o", "old.yaml")
    new = chain(gate=Fraction(), fc=nn.Linear(2, 2))
    for each in source, "old.yaml":
        assert said(regraft.plan(recipe(UPGRADE), bench / each, new)) == ["assumed-version"]
        assert said(regraft.plan(recipe(), bench / each, new)) == []


def test_versions_pass_through_wrappers(bench):
    old, new = chain(gate=Percent()), chain(gate=Fraction())
    wrapped = chain(module=chain(gate=chain(_checkpoint_wrapped_module=old.gate)))
    table = recipe({"use": "strip-wrappers"})
    assert said(load(bench, "fresh.pt", new, table, wrapped.state_dict())) == []
    assert_bits(new.gate.rate, old.gate.rate / 100)

    wrapped = chain(_orig_mod=chain(gate=chain(_fsdp_wrapped_module=Fraction())))
    table = recipe(target={"path": bench.save(wrapped.state_dict(), "fresh.pt"), "unwrap": True})
    assert said(apply(bench, table, OrderedDict(new.state_dict()))) == []
    wrapped.load_state_dict(bench.load())
    assert_bits(next(wrapped.parameters()), new.gate.rate)

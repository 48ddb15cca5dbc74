"""If the command exits 0 with no warning, all that it wrote loads, and is right.

REGRAFT_TEST_CASES=5000 makes a longer search.
"""

import copy
import json
import os
import random
import shutil
import subprocess
import traceback
from collections import Counter

import numpy as np
import pytest
import regraft
import torch
from random_models import EDITS, RandomModel, blank, build, step
from torch import nn
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.optim.swa_utils import AveragedModel
from workbench import MIGRATE, Workbench

CASES = int(os.getenv("REGRAFT_TEST_CASES", "300"))
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

OUTPUTS = {
    "torch": ["new.pt"],
    "dcp": ["new", "--format=dcp"],
    "side files": ["new", "--format=huggingface"],
    "huggingface": ["new", "--format=huggingface"],
    "safetensors": ["new.safetensors"],
    "npz": ["new.npz"],
}
WITH_ENTRIES = "torch", "dcp", "side files"


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


def ties_in(state):
    names = {}
    for name, value in state.items():
        if torch.is_tensor(value):
            names.setdefault(value.data_ptr(), set()).add(name)
    return sorted(sorted(each) for each in names.values() if len(each) > 1)


def rekeyed(saved, key_of):
    groups = [g | {"params": [key_of[key] for key in g["params"]]} for g in saved["param_groups"]]
    return {"state": {key_of[k]: v for k, v in saved["state"].items()}, "param_groups": groups}


class Case:
    def __init__(self, seed, folder):
        self.bench = Workbench(folder)
        self.draw = draw = random.Random(seed)
        self.format = draw.choices(list(OUTPUTS), [8, 2, 3, 1, 1, 1])[0]
        odds = [7, 1, 2] if self.format in WITH_ENTRIES else [1, 12, 1]
        self.fates = {
            entry: draw.choices(["follow", "drop", "unnamed"], odds)[0]
            for entry in ("optimizer", "ema")
        }
        # Only the recipe can tell that an optimizer sorts its parameters by name.
        self.model = model = RandomModel(draw, may_sort=self.fates["optimizer"] != "unnamed")
        if self.format == "npz":
            model.dtypes.remove("bfloat16")
        self.ema_form = draw.choice(["state dict", "AveragedModel", "parameters", "list"])
        count = draw.randint(1, 4)
        # Further edits could make the two sides of a tie alike again, and so keep it.
        while len(model.edits) < count and not model.has_untied:
            model.edit()
        self.target = draw.choice([None, "fresh.pt", "fresh.yaml"])
        if self.target and draw.random() < 0.5:  # Only a target can tell of another order.
            model.items = dict(draw.sample(list(model.items.items()), len(model.items)))
        self.write_source()
        self.write_recipe()

    def entry(self, name):
        return f"{name}.pt" if self.format == "side files" else name

    def ema_of(self, average):
        if self.ema_form == "AveragedModel":
            return AveragedModel(average).state_dict()
        if self.ema_form == "state dict":
            return average.state_dict()
        named = {name: parameter.detach() for name, parameter in average.named_parameters()}
        return named if self.ema_form == "parameters" else {"shadow": list(named.values())}

    def write_source(self):
        model = self.model
        optimizer = model.old_optimizer.state_dict()
        if model.naming == "keys":
            optimizer = rekeyed(optimizer, [n for g in model.groups_of(model.old) for n in g])
        entries = {"optimizer": optimizer, "ema": self.ema_of(model.old_average)}
        if self.format == "side files":
            self.bench.save(model.old.state_dict(), "old/pytorch_model.bin")
            for name, value in entries.items():
                self.bench.save(value, f"old/{name}.pt")
        else:
            self.bench.save({"model": model.old.state_dict()} | entries, "old")

    def write_recipe(self):
        model, draw = self.model, self.draw
        items = {name: {"entry": self.entry(name)} for name in self.fates}
        if draw.random() < 0.9:
            items["optimizer"]["groups"] = {
                "one": [draw.choice(["(weight|kernel|bias)$"] * 3 + ["."])],
                "two": ["(weight|kernel)$", "bias$"],
                "each": "each",
            }[model.grouping]
        if model.naming != "none" and draw.random() < 0.5:
            items["optimizer"].pop("groups", None)
        if model.is_sorted:
            items["optimizer"]["order"] = "sorted"
        source = {"follow": [items[name] for name, fate in self.fates.items() if fate == "follow"]}
        if self.format != "side files":
            source["weights"] = "model"
        if draw.random() < 0.4:
            source["like"] = self.bench.write("old.yaml", regraft.describe(model.old))
        dropped = [self.entry(name) for name, fate in self.fates.items() if fate == "drop"]
        self.recipe = {"version": 1, "source": source, "rules": model.rules}
        # Padding always warns, and would never be checked.
        self.recipe |= {"output": {"drop": dropped}, "allow": ["padded-state"]}
        if self.target:
            fresh = build(model.items, blank)
            self.bench.save(fresh.state_dict(), "fresh.pt")
            self.bench.write("fresh.yaml", regraft.describe(fresh))
            self.recipe["target"] = self.target
        self.bench.write("migrate.yaml", json.dumps(self.recipe))

    def __str__(self):
        model = self.model
        traits = [self.format, self.ema_form, model.grouping, f"names: {model.naming}"]
        return f"{traits} {list(model.old.state_dict())}\n{json.dumps(self.recipe)}"

    def run(self):
        """The diagnostics. Any exit code but 0 and 1 is a fault, since every recipe is valid."""
        command = [MIGRATE, "migrate.yaml", "old", "--report=json", "-o", *OUTPUTS[self.format]]
        done = subprocess.run(command, cwd=self.bench.folder, capture_output=True, timeout=240)
        assert done.returncode in (0, 1), (done.stdout[-2000:], done.stderr[-2000:])
        diagnostics = json.loads(done.stdout)["diagnostics"]
        assert done.returncode == any(row["severity"] == "error" for row in diagnostics)
        return diagnostics

    def read(self):
        bench, name = self.bench, OUTPUTS[self.format][0]
        if self.format == "dcp":
            dcp_to_torch_save(bench / name, bench / "new.pt")
        if self.format in ("torch", "dcp"):
            return bench.load("new.pt")
        if self.format == "npz":
            with np.load(bench / name) as arrays:
                return {"model": {key: torch.from_numpy(arrays[key]) for key in arrays}}
        files = {path.stem: torch.load(path) for path in (bench / name).glob("*.pt")}
        return {"model": bench.load(name)} | files

    def check(self):
        out = self.read()
        assert set(out) == {"model"} | {name for name, fate in self.fates.items() if fate != "drop"}
        self.check_weights(out["model"])
        if "ema" in out:
            self.check_ema(out["ema"])
        if "optimizer" in out:
            self.check_optimizer(out["optimizer"])

    def check_weights(self, stored):
        want, loaded = build(self.model.items).state_dict(), build(self.model.items, blank)
        if self.format == "torch":
            assert ties_in(stored) == ties_in(want)
        if self.format in ("huggingface", "side files"):  # The model's code makes the tie again.
            for names in ties_in(want):
                kept = next(stored[name] for name in names if name in stored)
                stored = dict.fromkeys(names, kept) | stored
        assert_same(dict(stored), dict(want))
        loaded.load_state_dict(stored)
        assert_same(loaded.state_dict(), want)

    def check_ema(self, stored):
        want = build(self.model.items, lambda item: item.average)
        loaded = build(self.model.items, blank)
        if self.ema_form == "AveragedModel":
            want, loaded = AveragedModel(want), AveragedModel(loaded)
        elif self.ema_form != "state dict":
            if self.ema_form == "list":
                stored = dict(zip(dict(want.named_parameters()), stored["shadow"], strict=True))
            # An average of the parameters alone has a name for each, and only one.
            stored = {name.replace(".", "/"): value for name, value in stored.items()}
            want, loaded = (
                nn.ParameterDict({n.replace(".", "/"): p for n, p in each.named_parameters()})
                for each in (want, loaded)
            )
        loaded.load_state_dict(stored)
        assert_same(loaded.state_dict(), want.state_dict())

    def check_optimizer(self, stored):
        drawn = self.model
        models = build(drawn.items), build(drawn.items)
        want, loaded = drawn.optimizer_of(models[0]), drawn.optimizer_of(models[1], False)
        names = [name for group in drawn.groups_of(models[0]) for name in group]
        edited = want.state_dict()
        items = [drawn.items[name] for name in names]
        kept = {
            i: item.state for i, item in enumerate(items) if item.state and not item.is_computed
        }
        edited["state"] |= {index: copy.deepcopy(state) for index, state in kept.items()}
        want.load_state_dict(edited)
        if drawn.naming == "keys":
            stored = self.by_position(stored, names, drawn.groups_of(models[0]))
        loaded.load_state_dict(stored)
        # After a step, state that was left out equals state that was written as it starts.
        for model, optimizer in zip(models, (want, loaded), strict=True):
            step(model, optimizer, 9)
        got, wanted = loaded.state_dict(), want.state_dict()
        assert got["param_groups"] == wanted["param_groups"]
        for index, name in enumerate(names):
            if items[index].is_frozen:
                continue
            pair = {name: got["state"][index]}, {name: wanted["state"][index]}
            if index in kept:
                assert_same(*pair)
            else:  # Loading rounds a first value to its parameter's dtype.
                torch.testing.assert_close(
                    *pair, rtol=0.02, atol=0, check_dtype=False, equal_nan=True
                )

    @staticmethod
    def by_position(stored, names, groups):
        """State that is keyed by name is loaded by name, in whatever order it comes."""
        by_members = {frozenset(group["params"]): group for group in stored["param_groups"]}
        assert set(by_members) == set(map(frozenset, groups))
        ordered = [by_members[frozenset(group)] | {"params": group} for group in groups]
        return rekeyed(stored | {"param_groups": ordered}, {n: i for i, n in enumerate(names)})


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """The faults, and how often each trait was in a case that was silent and right."""
    folder, faults, silent = tmp_path_factory.mktemp("promise"), [], Counter()
    for seed in range(CASES):
        case = Case(seed, folder / str(seed))
        try:
            if not case.run():
                case.check()
                silent.update(["all", case.format, case.target or "no target"])
                silent.update(f"{entry}: {fate}" for entry, fate in case.fates.items())
                silent.update(case.model.edits if case.fates["optimizer"] == "follow" else [])
        except Exception:
            faults.append(f"seed {seed}: {case}\n{traceback.format_exc(-2)}")
        else:
            shutil.rmtree(case.bench.folder)
    return faults, silent


def test_what_passes_in_silence_is_right(outcome):
    faults, _ = outcome
    assert not faults, f"{len(faults)} of {CASES} cases:\n" + "\n".join(faults[:5])


def test_a_fair_share_of_every_kind_passes_in_silence(outcome):
    _, silent = outcome
    assert silent["all"] >= CASES / 3
    fates = [f"{e}: {fate}" for e in ("optimizer", "ema") for fate in ("follow", "drop", "unnamed")]
    assert not {*EDITS, *OUTPUTS, *fates, "no target", "fresh.pt", "fresh.yaml"} - set(silent)

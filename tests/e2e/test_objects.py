"""Hyperparameters and classes in a pickle, judged by the code that loads them."""

import argparse
import copy
import dataclasses
import enum
import json
import sys
import types
from collections import OrderedDict, defaultdict

import lightning
import pytest
import torch
import yaml
from chains import after, gathered, step, turn, turns
from lightning.fabric.utilities.data import AttributeDict
from omegaconf import DictConfig, OmegaConf
from torch import nn
from training import apply, messages, recipe, said
from workbench import assert_bits, codes, numbered


@dataclasses.dataclass
class Plain:
    lr: object
    depth: object
    data: object


@dataclasses.dataclass(slots=True)
class Slotted:
    lr: object
    depth: object
    data: object


@dataclasses.dataclass(slots=True, frozen=True)
class Frozen:
    lr: object
    depth: object
    data: object


class Mirrored(dict):
    """As EasyDict: each item is an attribute too."""

    def __init__(self, **items):
        for key, value in items.items():
            self[key] = value

    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        super().__setattr__(key, value)

    __setattr__ = __setitem__


class Itself(dict):
    """Its attributes are its items."""

    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


def nested(kind):
    return lambda **items: kind(**items | {"data": kind(**items["data"])})


def flat(kind):
    return lambda **items: kind(**items | {"data": argparse.Namespace(**items["data"])})


HOLDERS = {
    "Namespace": nested(argparse.Namespace),
    "SimpleNamespace": nested(types.SimpleNamespace),
    "OrderedDict": nested(OrderedDict),
    "defaultdict": lambda **items: defaultdict(list, items),
    "AttributeDict": nested(AttributeDict),
    "mirrored": nested(Mirrored),
    "itself": nested(Itself),
    "dataclass": flat(Plain),
    "slots": flat(Slotted),
    "OmegaConf": lambda **items: OmegaConf.create(items),
}


def plain(value):
    """An object's class and contents, at any depth. Mirrored attributes must agree with items."""
    if isinstance(value, DictConfig):
        return DictConfig, OmegaConf.to_container(value, resolve=True)
    if isinstance(value, Mirrored | Itself):
        assert vars(value) == dict(value)
    if dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):
        items = {key: getattr(value, key) for key in value.__slots__ if hasattr(value, key)}
    elif isinstance(value, dict) or hasattr(value, "__dict__"):
        items = value if isinstance(value, dict) else vars(value)
    else:
        return value
    return type(value), {key: plain(item) for key, item in items.items()}


def edited(bench, entries, *rules, protocol=2, **output):
    """Also holds the dry run from a description to the real one."""
    bench.save({"model": after()} | entries, pickle_protocol=protocol)
    table = recipe(*rules, source={"weights": "model"}, output=output)
    real = apply(bench, table, "old.pt")
    bench.run("describe", "old.pt", "--weights=model", "-o", "old.yaml")
    described = bench.json("migrate.yaml", "old.yaml", "-n")
    for key in "tensors", "entry_changes", "notes", "diagnostics":
        assert described.get(key) == real.get(key)
    assert said(real) == []
    return bench.load(weights_only=False)


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("kind", HOLDERS)
def test_an_object_is_read_and_edited_as_a_dict_and_keeps_its_class(bench, kind, protocol):
    make = HOLDERS[kind]
    entries = {"hp": make(lr=0.5, depth=6, data={"size": 8, "crop": "wide", "old": True})}
    new = edited(
        bench,
        entries,
        {"rename": "w${entries.hp.depth * entries.hp.data.size}"},
        protocol=protocol,
        set={"hp/depth": "${entries.hp.depth + 1}", "hp/data/mean": 0.25},
        move={"hp/data/crop": "hp/data/cut"},
        drop=["hp/data/old"],
    )
    assert list(new["model"]) == ["w48"]
    want = make(lr=0.5, depth=7, data={"size": 8, "cut": "wide", "mean": 0.25})
    assert plain(new["hp"]) == plain(want)


@pytest.mark.parametrize("kind", HOLDERS)
def test_a_field_moves_out_of_an_object_and_back(bench, kind):
    old = HOLDERS[kind](lr=0.5, depth=6, data={"size": 8})
    new = edited(bench, {"hp": old}, move={"hp/lr": "lr", "hp/data": "data"})
    assert new["lr"] == 0.5 and list(plain(new["hp"])[1]) == ["depth"]
    assert plain(new["data"])[1] == {"size": 8}
    table = json.loads((bench / "migrate.yaml").read_text())
    table["source"]["like"] = "old.yaml"
    apply(bench, table, "old.pt")
    assert said(apply(bench, table, "new.pt", "--reverse", output="back.pt")) == []
    assert plain(bench.load("back.pt", weights_only=False)["hp"]) == plain(old)


def test_a_mirrored_dict_that_is_emptied_and_filled_again_stays_mirrored(bench):
    new = edited(bench, {"hp": Mirrored(lr=0.5)}, move={"hp/lr": "hp/rate"}, set={"hp/depth": 2})
    assert plain(new["hp"]) == plain(Mirrored(rate=0.5, depth=2))


def test_an_object_that_is_saved_without_names_is_refused(bench):
    entries = {"model": after(), "hp": Frozen(0.5, 6, None)}
    report = apply(bench, recipe(output={"drop": ["hp/lr"]}), entries, status=1)
    assert "no names for what it holds" in messages(report, "bad-argument")


def test_omegaconf_works_on_what_was_edited(bench):
    config = OmegaConf.create(
        {
            "width": 8,
            "lr": 0.5,
            "net": {"hidden": "${width}", "sizes": [1, 2, 3], "norm": {"of": "${..hidden}"}},
            "train": {"rate": "${.cost}", "cost": 1, "seed": "???", "swa": {"start": 3}},
        }
    )
    OmegaConf.set_struct(config, True)
    new = edited(
        bench,
        {"config": config},
        {"expect": {"that": "entries.config.net.hidden == '$' + '{width}'"}},
        {"rename": "w${entries.config.net.sizes[2]}"},
        set={"config/width": 16, "config/net/sizes/1": 5, "config/train/again": "$${width}"},
        move={"config/lr": "config/train/lr", "config/train/swa": "config/net/swa"},
    )["config"]
    assert OmegaConf.to_container(new, resolve=True) == {
        "width": 16,
        "net": {"hidden": 16, "sizes": [1, 5, 3], "norm": {"of": 16}, "swa": {"start": 3}},
        "train": {"rate": 1, "cost": 1, "seed": "???", "lr": 0.5, "again": 16},
    }
    assert copy.deepcopy(new) == OmegaConf.create(OmegaConf.to_yaml(new))
    merged = OmegaConf.merge(new, {"width": 2, "train": {"cost": 3}})
    assert (merged.train.again, merged.train.rate) == (2, 3)
    # It is still strict, and the table knows its new place.
    with pytest.raises(AttributeError, match=r"net\.swa\.typo"):
        new.net.swa.typo = 1


@dataclasses.dataclass
class Typed:
    depth: int = 6
    name: str = "small"


def test_a_typed_omegaconf_field_keeps_its_type(bench):
    new = edited(bench, {"config": OmegaConf.structured(Typed)}, set={"config/depth": 9})["config"]
    assert OmegaConf.to_object(new) == Typed(depth=9)
    with pytest.raises(ValueError, match="depth"):
        new.depth = "deep"


@pytest.mark.parametrize(
    ("output", "code", "advice"),
    [
        ({"set": {"config/net": {"a": 1}}}, "bad-argument", "each scalar"),
        ({"set": {"config/new/a": 1}}, "bad-argument", "each scalar"),
        ({"move": {"stats": "config/stats"}}, "bad-argument", "each scalar"),
        ({"set": {"copy": "${entries.stats}"}}, "bad-argument", "move"),
        ({"move": {"stats": "epoch"}}, "collision", "drop"),
        ({"move": {"stats": "x", "epoch": "x"}}, "collision", ""),
        ({"move": {"model": "net"}}, "bad-argument", "output.weights"),
        ({"classes": {"omegaconf": "no name"}}, "bad-argument", "dotted name"),
        ({"classes": {"omegaconf.dictconfig.DictConfig": "Bare"}}, "bad-argument", "in full"),
    ],
)
def test_what_cannot_be_done_is_refused(bench, output, code, advice):
    entries = {"config": OmegaConf.create({"net": {}}), "stats": {"mean": numbered(3)}, "epoch": 1}
    table = recipe(source={"weights": "model"}, output=output)
    report = apply(bench, table, {"model": after()} | entries, status=1)
    assert list(codes(report)) == [code] and advice in (report["diagnostics"][0]["help"] or "")
    assert not (bench / "new.pt").exists()


def test_move_takes_an_entry_whole_even_below_itself(bench):
    stats = {"mean": numbered(3), "range": range(4), "args": argparse.Namespace(a=1)}
    entries = {"stats": stats, "a": 1, "b": 2, "args": argparse.Namespace(a=(1, 2))}
    moves = {"stats": "stats/data", "a": "b", "b": "a", "absent": "nowhere"}
    new = edited(bench, entries, move=moves, set={"plain": "${entries.args}"})
    assert_bits(new["stats"]["data"].pop("mean"), stats.pop("mean"))
    assert new["stats"] == {"data": stats} and (new["a"], new["b"]) == (2, 1)
    assert new["plain"] == {"a": [1, 2]} and "nowhere" not in new


def test_a_moved_entry_follows_by_its_old_path_and_moves_back(bench):
    old = bench.save({"model": after(), "ema": after(5), "regraft": turns(bench)})
    source = {"like": "w.yaml", "weights": "model", "follow": ["ema"]}
    step(bench, "1-move", turn(1), source=source, output={"move": {"ema": "extra/ema"}})
    step(bench, "2-turn", turn(2), source=source | {"follow": ["extra/ema"]})
    assert said(bench.json("migrations", old, "-o", "new.pt")) == []
    assert_bits(bench.load()["extra"]["ema"], after(5, 1, 2))
    assert said(bench.json("migrations", "new.pt", "--reverse", "-o", "back.pt")) == []
    assert_bits(bench.load("back.pt")["ema"], after(5))
    assert not bench.load("back.pt").get("extra")


@pytest.mark.parametrize("output", [{"set": {"epoch": 0}}, {"classes": {"a": "b"}}])
def test_reverse_warns_of_what_it_does_not_undo(bench, output):
    old = bench.save({"model": after(), "epoch": 3, "regraft": turns(bench)})
    turns(bench, 1, output=output)
    bench.run("migrations", old, "-o", "new.pt")
    report = bench.json("migrations", "new.pt", "--reverse", "-o", "back.pt")
    assert f"output.{next(iter(output))}" in messages(report, "irreversible")
    assert_bits(bench.load("back.pt")["model"], after())


@pytest.fixture
def package(monkeypatch):
    """Makes a module of copies of these classes, and takes away the one that was made before."""
    made = []

    def make(*paths, **bases):
        for name in made:
            monkeypatch.delitem(sys.modules, name, raising=False)
        classes = []
        for path in paths:
            module, _, name = path.rpartition(".")
            base = bases.get(name, object)
            if base is enum.Enum:
                classes.append(enum.Enum(name, "FAST SLOW", module=module))
            else:
                classes.append(type(name, (base,), {"__module__": module}))
            for each in {module, module.split(".")[0]} - set(sys.modules):
                monkeypatch.setitem(sys.modules, each, types.ModuleType(each))
                made.append(each)
            setattr(sys.modules[module], name, classes[-1])
        return classes

    return make


@pytest.mark.parametrize("protocol", [1, 2, 4])
def test_classes_are_renamed_by_the_longest_prefix(bench, package, protocol):
    bases = {"Mode": enum.Enum, "Table": dict, "Lost": dict}
    old = ["was.Box", "was.deep.Mode", "was.Table", "was.Gone", "was.Lost", "wasp.Nest"]
    box, mode, table, gone, lost, nest = package(*old, **bases)
    holder = box()
    holder.mode, holder.kind, holder.mean, holder.gone = mode.SLOW, box, numbered(3), gone()
    entries = {"box": holder, "twice": [holder], "table": table(a=lost(b=1)), "nest": nest()}
    classes = {"was": "now", "was.Box": "now.deep.Crate", "was.Gone": None, "was.Lost": None}
    bench.save({"model": after()} | entries, pickle_protocol=protocol)
    assert yaml.safe_load(bench.run("describe", "old.pt", "-o", "-").stdout)["classes"] == sorted(
        old
    )
    report = apply(bench, recipe(output={"classes": classes | {"never": "ever"}}), "old.pt")
    assert {row["name"] for row in report["entry_changes"]} == set(old[:5])
    assert said(report) == [] and "never" in report["notes"][0]
    bench.run("describe", "old.pt", "-o", "old.yaml")
    described = bench.json("migrate.yaml", "old.yaml", "-n")
    assert [described[key] for key in ("entry_changes", "notes")] == [
        report[key] for key in ("entry_changes", "notes")
    ]

    now = "now.deep.Crate", "now.deep.Mode", "now.Table", "wasp.Nest"
    crate, mode, table, nest = package(*now, **bases)
    new = bench.load(weights_only=False)
    assert_bits(vars(new["box"]).pop("mean"), numbered(3))
    assert type(new["box"]) is crate and new["twice"][0] is new["box"]
    assert vars(new["box"]) == {"mode": mode.SLOW, "kind": crate, "gone": None}
    assert plain(new["table"]) == (table, {"a": None}) and type(new["nest"]) is nest


def whole(kind):
    model = kind(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    model[2].weight = model[0].weight
    model[0].bias.requires_grad_(False)
    return model.eval()


@pytest.mark.parametrize("entry", ["model", None])
def test_a_whole_module_stays_one_under_classes(bench, package, entry):
    old = whole(*package("was.Net", Net=nn.Sequential))
    bench.save({entry: old, "epoch": 1} if entry else old)
    bench.run("describe", "old.pt", "-o", "migrations/first.yaml")
    flip, like = {"match": r"[02]\.", "flip": [0]}, {"like": "first.yaml"}
    step(bench, "1-move", flip, source=like, output={"classes": {"was": "now"}})
    step(bench, "2-widen", {"cast": "float64"}, output={"classes": {}})
    real = bench.json("migrations", "old.pt", "--from=1-move", "-o", "new.pt")
    described = bench.json("migrations", "-n")
    assert said(real) == said(described) == []
    assert real["entry_changes"] == described["entry_changes"] != []

    (kind,) = package("now.Net", Net=nn.Sequential)
    new = bench.load(weights_only=False)
    new = new[entry] if entry else new
    assert type(new) is kind and not new.training and new[2].weight is new[0].weight
    assert [p.requires_grad for p in new.parameters()] == [
        p.requires_grad for p in old.parameters()
    ]
    want = {n: t if n[0] == "1" else t.flip(0) for n, t in old.double().state_dict().items()}
    assert_bits(new.state_dict(), want)
    assert new(numbered(2, 3).double()).shape == (2, 3)
    # With no step left, it is copied as it is.
    assert said(bench.json("migrations", "new.pt", "-o", "again.pt")) == []
    assert (bench / "again.pt").read_bytes() == (bench / "new.pt").read_bytes()


def test_a_module_whose_names_change_becomes_a_state_dict_and_says_so(bench):
    table = recipe({"rename": "net.${name}"}, output={"classes": {}})
    old = whole(nn.Sequential)
    assert said(apply(bench, table, old)) == ["not-stored"]
    assert_bits(bench.load(), old.state_dict(prefix="net."))


def test_objects_that_become_none_need_consent_in_place(bench, package):
    (gone,) = package("was.Gone")
    old = bench.save({"model": after(), "hook": gone(), "regraft": turns(bench)})
    turns(bench, 1, output={"classes": {"was.Gone": None}})
    (report,) = gathered(bench, "upgrade", old, status=1)
    assert "was.Gone" in messages(report, "irreversible")
    gathered(bench, "upgrade", old, "--force")
    assert bench.load(old)["hook"] is None


class Earlier(lightning.LightningModule):
    def __init__(self, config, width, system, swa=False):
        super().__init__()
        self.save_hyperparameters()
        self.fc = nn.Linear(width, 2)

    def training_step(self, batch):
        return self.fc(batch).square().sum()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


class Later(lightning.LightningModule):
    def __init__(self, config, features, system, dropout):
        super().__init__()
        self.save_hyperparameters()
        self.head3 = nn.Linear(features, 2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [OmegaConf.create, dict])
def test_lightning_builds_the_new_model_from_an_upgraded_checkpoint(bench, package, kind):
    (hardware,) = package("was.Hardware")
    old = Earlier(kind({"lr": 0.5, "depth": 3, "train": {"epochs": 1}}), 4, hardware())
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", **quiet)
    trainer.fit(old, torch.utils.data.DataLoader(torch.randn(2, 4)))
    trainer.save_checkpoint(bench / "last.ckpt", weights_only=False)
    bench.run("describe", "last.ckpt", "-o", "migrations/first.yaml")
    hp = "hyper_parameters"
    step(
        bench,
        "1-later",
        {"match": "^fc", "rename": "head${entries.hyper_parameters.config.depth}"},
        source={"like": "first.yaml", "follow": ["optimizer_states"]},
        output={
            "move": {f"{hp}/width": f"{hp}/features", f"{hp}/config/lr": f"{hp}/config/train/lr"},
            "set": {f"{hp}/dropout": 0.125, f"{hp}/config/train/average": "mean"},
            "drop": [f"{hp}/swa"],
            "classes": {"was.Hardware": "now.System"},
        },
    )
    (real,) = gathered(bench, "upgrade", "last.ckpt", "--backup=.old")
    assert real["entry_changes"] == bench.json("migrations", "-n")["entry_changes"]

    (system,) = package("now.System")
    new = Later.load_from_checkpoint(bench / "last.ckpt", weights_only=False)
    assert_bits(new.head3.state_dict(), old.fc.state_dict())
    assert type(new.hparams.pop("system")) is system
    config = {"depth": 3, "train": {"epochs": 1, "lr": 0.5, "average": "mean"}}
    assert dict(new.hparams) == {"config": kind(config), "features": 4, "dropout": 0.125}
    assert type(new.hparams.config) is type(old.hparams.config)

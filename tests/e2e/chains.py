"""What tests of a model's history share: steps whose order shows, and every place for a stamp."""

import json
import warnings
from itertools import pairwise

import jsonschema
import regraft
import torch
import torch.distributed.checkpoint as dcp
from safetensors import safe_open
from torch import nn
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from workbench import ROOT, numbered

ROWS = 7
SCHEMA = jsonschema.Draft202012Validator(
    json.loads((ROOT / "schemas/report.schema.json").read_text())
)
# Where training may put a stamp, and the name of such a checkpoint.
PLACES = {
    "entry": "run.pt",
    "beside the weights": "run.pth",
    "metadata": "run.safetensors",
    "config": "run",
    "dcp": "run.dcp",
}


def rows_of(number):
    """Three rows go round. No two steps commute, and none undoes itself."""
    rows = list(range(ROWS))
    rows[0], rows[1], rows[number + 1] = 1, number + 1, 0
    return rows


def turn(number):
    return {"take": {"indices": rows_of(number)}}


def after(*numbers, name="w"):
    tensor = numbered(ROWS, 2)
    for number in numbers:
        tensor = tensor[rows_of(number)]
    return {name: tensor}


def step(bench, name, *rules, chain="migrations", **keys):
    table = {"version": 1, **keys, "rules": list(rules)}
    return bench.write(f"{chain}/{name}.yaml", json.dumps(table))


def turns(bench, *numbers, chain="migrations", **keys):
    """Steps that change only values, so only a stamp can tell them apart. Returns the stamp."""
    bench.describe(after(), f"{chain}/w.yaml")
    for number in numbers:
        table = {"source": {"like": "w.yaml"}, "target": "w.yaml"} | keys
        step(bench, f"{number}-turn", turn(number), chain=chain, **table)
    return regraft.stamp(bench / chain)


def renames(bench, names, **keys):
    """Steps that give the one tensor each name in turn, so its name tells the version."""
    for name in names:
        bench.describe(after(name=name), f"migrations/{name}.yaml")
    for number, (old, new) in enumerate(pairwise(names), 1):
        table = {"source": {"like": f"{old}.yaml"}, "target": f"{new}.yaml"} | keys
        step(bench, f"{number}-{new}", turn(number) | {"rename": new}, **table)
    return regraft.stamp(bench / "migrations")


def save(bench, weights, stamp=None, place="entry", name=None):
    """As training would, with no help from Regraft."""
    name, entry = name or PLACES[place], {"regraft": stamp} if stamp else {}
    if place == "metadata":
        bench.save(weights, name, metadata=entry or None)
    elif place == "config":
        bench.save(weights, f"{name}/model.safetensors")
        bench.write(f"{name}/config.json", json.dumps({"model_type": "toy"} | entry))
    elif place == "dcp":
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            dcp.save({"model": weights, "epoch": 3} | entry, checkpoint_id=bench / name)
    else:
        bench.save(({"model": weights, "epoch": 3} if place == "entry" else weights) | entry, name)
    return name


def read(bench, name):
    """The weights, and the stamp that lies where training had put it."""
    path = bench / name
    if (path / ".metadata").exists():
        dcp_to_torch_save(path, bench / (name := ".unsharded.pt"))
    loaded = bench.load(name)
    (bench / ".unsharded.pt").unlink(missing_ok=True)
    if (path / "config.json").exists():
        return loaded, json.loads((path / "config.json").read_text()).get("regraft")
    if path.suffix == ".safetensors":
        with safe_open(path, "pt") as file:
            return loaded, (file.metadata() or {}).get("regraft")
    stamp = loaded.pop("regraft", None)
    return loaded.get("model", loaded), stamp


def weights_of(bench, name):
    return read(bench, name)[0]


def listed(stamp):
    return [row["recipe"].removesuffix(".yaml") for row in json.loads(stamp)["recipes"]]


def holder(weights):
    """A module of zeros with these names and shapes."""
    module = nn.Module()
    for name, tensor in weights.items():
        module.register_parameter(name, nn.Parameter(torch.zeros_like(tensor)))
    return module


def gathered(bench, *arguments, status=0, **options):
    """The reports of `status`, `upgrade` or `check`, which must fit the schema."""
    whole = bench.json(*arguments, status=status, **options)
    SCHEMA.validate(whole)
    assert whole["ok"] == (status == 0)
    return whole["reports"]


def standing(bench, name, *arguments, status=0):
    """The last step that a checkpoint has, which `status` must tell with no diagnostic."""
    (report,) = gathered(bench, "status", name, *arguments, status=status)
    assert report["diagnostics"] == []
    return report["position"]["at"]


def help_of(report, code):
    return next(row["help"] for row in report["diagnostics"] if row["code"] == code)

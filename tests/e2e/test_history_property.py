"""Over a model's whole life, a run that passes in silence has applied each step exactly once.

A case is a chain that grows and is edited, and checkpoints that are saved and migrated meanwhile.
Each checkpoint descends from weights of the first version, so the right result is the chain, as
it is now, applied to those by PyTorch. REGRAFT_TEST_CASES=5000 makes a longer search.
"""

import json
import os
import random
import shutil
import subprocess
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import pytest
import regraft
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from workbench import MIGRATE, Workbench, assert_bits

CASES = int(os.getenv("REGRAFT_TEST_CASES", "50"))
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

FIRST = {"a": (8, 6), "b": (8, 6), "c": (6, 6)}
ENDINGS = {"torch": ".pt", "flat": ".pt", "safetensors": ".safetensors", "hub": "", "dcp": ""}
RUNS = {"migrate": 4, "upgrade": 3, "resume": 3, "reverse": 2, "status": 1}
OTHERS = {"grow": 5, "train": 4, "alone": 2, "library": 1, "resave": 1}
EDITS = {"harmless": 1, "harmful": 0.3, "rename": 0.6, "renumber": 0.4, "insert": 0.3}


@dataclass(frozen=True)
class Step:
    rules: str
    judge: Callable  # What the rules do, in PyTorch.
    keys: str = "{}"
    name: str = ""
    replaces: tuple = ()  # Pairs of an earlier form and its hash.

    @property
    def form(self):
        return self.rules, self.keys

    def has_form(self, form):
        return form == self.form or form in dict(self.replaces)

    def apply(self, state):
        new = {part: self.judge(tensors) for part, tensors in state.items()}
        if "compute" in self.rules and "moment" in new:
            new["moment"] = {name: torch.zeros(t.shape) for name, t in new["moment"].items()}
        return new


@dataclass(frozen=True)
class Saved:
    path: str
    format: str
    origin: dict
    steps: tuple  # What it has truly had.
    stamped: tuple | None  # The last of those, as its stamp knows them. None is no stamp.
    is_whole: bool  # Whether the stamp vouches for all that came before.
    has_entry: bool
    alone: tuple = ()  # The rules of the steps that were applied by themselves.


def through(steps, state):
    for step in steps:
        state = step.apply(state)
    return state


def step_of(rules, judge):
    return Step(json.dumps(rules), judge)


def renamed(tensors, names):
    return {names.get(name, name): tensor for name, tensor in tensors.items()}


def value_step(draw, shapes):
    """No two of these commute, and none undoes itself."""
    if draw.random() < 0.15:  # Seldom, since a run with arithmetic starts slowly.
        shift = draw.randrange(1, 1000)
        rules = [{"compute": f"x * 2 + {shift}"}]
        return step_of(rules, lambda old: {name: t * 2 + shift for name, t in old.items()})
    orders = {}
    for name, shape in shapes.items():
        cycle = draw.sample(range(shape[0]), shape[0])
        orders[name] = [cycle[cycle.index(row) - 1] for row in range(shape[0])]
    rules = [{"match": f"^{name}$", "take": {"indices": rows}} for name, rows in orders.items()]
    return step_of(rules, lambda old: {name: t[orders[name]] for name, t in old.items()})


def structure_step(draw, shapes):
    one = draw.choice(sorted(shapes))
    # Few names, so that a version's names and shapes may come back.
    new, newer = draw.sample(sorted(set("abcdefgh") - set(shapes)), 2)
    twins = [name for name in sorted(shapes) if name != one and shapes[name] == shapes[one]]
    kinds = ["rename", "transpose"] + ["concat", "swap"] * bool(twins)
    kind = draw.choice(kinds + ["split"] * (shapes[one][0] >= 8 and len(shapes) < 6))
    pick, twin = {"match": f"^{one}$"}, twins[0] if twins else None

    def others(old, *names):
        return {name: tensor for name, tensor in old.items() if name not in names}

    if kind == "rename":
        return step_of([pick | {"rename": new}], lambda old: renamed(old, {one: new}))
    if kind == "transpose":
        return step_of([pick | {"transpose": True}], lambda old: old | {one: old[one].T})
    if kind == "swap":
        rules = [{"rename": {f"^{one}$": new, f"^{twin}$": one, f"^{new}$": twin}}]
        return step_of(rules, lambda old: renamed(old, {one: twin, twin: one}))
    if kind == "split":
        return step_of(
            [pick | {"split": {"into": [new, newer]}}],
            lambda old: others(old, one) | dict(zip((new, newer), old[one].chunk(2), strict=True)),
        )
    return step_of(
        [{"match": f"^({one}|{twin})$", "concat": {"into": new, "order": [one, twin]}}],
        lambda old: others(old, one, twin) | {new: torch.cat([old[one], old[twin]])},
    )


def module_of(shapes):
    module = nn.Module()
    for name, shape in shapes.items():
        module.register_parameter(name, nn.Parameter(torch.zeros(shape)))
    return module


class Case:
    def __init__(self, seed, folder, tally):
        self.bench, self.tally = Workbench(folder), tally
        self.draw = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.chain, self.revisions, self.saved, self.log = [], [], [], []
        self.written, self.descriptions, self.count = [], {}, 0
        self.described = self.draw.choice([1, 1, 0.6, 0.2])
        self.describe(FIRST)

    def live(self):
        weights = RUNS | OTHERS | EDITS
        for event in ["train", *self.draw.choices(list(weights), list(weights.values()), k=40)]:
            latest = self.chain
            if event not in {"grow", *EDITS} and self.revisions and self.draw.random() < 0.12:
                self.chain = self.draw.choice(self.revisions)
                self.log.append(f"an older checkout: {[step.name for step in self.chain]}")
            self.check_out()
            if event in {"grow", *EDITS}:
                self.revisions.append(latest)
                self.chain = list(latest)
                if self.chain or event == "grow":
                    getattr(self, event)()
                    self.log.append(f"{event}: {[step.name for step in self.chain]}")
                continue
            if event == "train":
                self.train()
            elif told := [saved for saved in self.saved if self.can_be_told(saved)]:
                getattr(self, event)(self.draw.choice(told[-4:] + told))
            self.chain = latest

    def fresh(self):
        self.count += 1
        return self.count

    def shapes(self, version=None):
        state = {"model": {name: torch.zeros(shape) for name, shape in FIRST.items()}}
        tensors = through(self.chain[:version], state)["model"]
        return {name: tuple(tensors[name].shape) for name in sorted(tensors)}

    def describe(self, shapes):
        key = str(shapes)
        if key not in self.descriptions:
            # A chain with no step stands at its last description, which must be the first made.
            name = self.descriptions[key] = f"v{999 - len(self.descriptions)}.yaml"
            self.bench.describe(shapes, f"migrations/{name}")
        return self.descriptions[key]

    def check_out(self):
        for step in self.written:
            if step not in self.chain:
                (self.bench / f"migrations/{step.name}.yaml").unlink()
        for step in self.chain:
            if step in self.written:
                continue
            table = {"version": 1, "rules": json.loads(step.rules), **json.loads(step.keys)}
            table |= {"replaces": [h for _, h in step.replaces]} if step.replaces else {}
            self.bench.write(f"migrations/{step.name}.yaml", json.dumps(table))
        self.written = list(self.chain)

    # What happens to the chain.

    def add(self, step, place, number):
        self.chain.insert(place, step)
        source = {"weights": ["model", "/"], "follow": ["optimizer", "ema"]}
        keys = {"source": source, "allow": ["assumed-order", "stale-config"]}
        if self.draw.random() < self.described or (place == 0 and self.draw.random() < 0.8):
            source["like"] = self.describe(self.shapes(place))
        if self.draw.random() < self.described:
            keys["target"] = self.describe(self.shapes(place + 1))
        self.chain[place] = replace(step, keys=json.dumps(keys), name=f"{number}-s{self.fresh()}")

    def number(self, place):
        return int(self.chain[place].name.split("-")[0]) if self.chain and place >= 0 else 0

    def grow(self):
        end, choice = len(self.chain), self.draw.random()
        make = value_step if choice < 0.45 else structure_step
        step = make(self.draw, self.shapes())
        if choice < 0.15 and end and self.shapes(end - 1) == self.shapes():
            step = replace(self.chain[-1], replaces=())  # The same once more.
        self.add(step, end, self.number(end - 1) + 1024)

    def insert(self):
        place = self.draw.randrange(len(self.chain))
        number = (self.number(place - 1) + self.number(place)) // 2
        self.add(value_step(self.draw, self.shapes(place)), place, number)

    def harmless(self):
        place = self.draw.randrange(len(self.chain))
        old = self.chain[place]
        new = replace(old, keys=json.dumps(json.loads(old.keys) | {"seed": self.fresh()}))
        if self.draw.random() < 0.75:
            known = json.loads(self.stamp())["recipes"][place]["hash"]
            new = replace(new, replaces=(*old.replaces, (old.form, known)))
        self.chain[place] = new

    def harmful(self):
        place = self.draw.randrange(len(self.chain))
        old, more = self.chain[place], value_step(self.draw, self.shapes(place + 1))
        rules = json.dumps(json.loads(old.rules) + json.loads(more.rules))
        self.chain[place] = Step(rules, lambda t: more.judge(old.judge(t)), old.keys, old.name)

    def rename(self):
        place = self.draw.randrange(len(self.chain))
        name = f"{self.number(place)}-s{self.fresh()}"
        self.chain[place] = replace(self.chain[place], name=name)

    def renumber(self):
        for place, step in enumerate(self.chain):
            name = f"{self.number(place) * 2}-{step.name.split('-')[1]}"
            self.chain[place] = replace(step, name=name)

    # What is known of a checkpoint.

    def stamp(self):
        return regraft.stamp(self.bench / "migrations")

    def leads(self, steps):
        return [s.rules for s in steps] == [s.rules for s in self.chain[: len(steps)]]

    def knows(self, had):
        return any(step.name == had.name or step.has_form(had.form) for step in self.chain)

    def can_be_told(self, saved):
        """Nothing can show that the chain has changed under steps that a stamp does not list."""
        listed = saved.stamped or ()
        # An unknown recipe is passed over if it ran by itself, or if no known step comes before it.
        if any(had.rules in saved.alone and not self.knows(had) for had in listed):
            return False
        if listed and not self.knows(listed[0]):
            return self.leads(saved.steps)
        unlisted = len(saved.steps) - len(listed)
        return saved.is_whole or self.leads(saved.steps[: unlisted + bool(listed)])

    def must_pass(self, saved):
        """Its stamp is true and whole, and each step in it is still the chain's."""
        pairs = zip(self.chain, saved.stamped or (), strict=False)
        is_kept = all(step.has_form(had.form) for step, had in pairs)
        return saved.is_whole and is_kept and self.leads(saved.steps)

    def read(self, saved):
        path = saved.path
        if saved.format == "dcp":
            dcp_to_torch_save(self.bench / path, self.bench / (path := "unsharded.pt"))
        loaded = self.bench.load(path)
        if "ema" not in saved.origin:
            return {"model": {name: t for name, t in loaded.items() if name != "regraft"}}
        state, group = loaded["optimizer"]["state"], loaded["optimizer"]["param_groups"][0]
        names = zip(group.get("param_names", group["params"]), group["params"], strict=True)
        moment = {name: state.get(key, {}).get("exp_avg") for name, key in names}
        return {"model": loaded["model"], "ema": loaded["ema"], "moment": moment}

    def assert_is(self, got, saved, steps):
        for part, want in through(steps, saved.origin).items():
            # State that is left out equals state that is written as it starts.
            own = {n: torch.zeros(want[n].shape) if t is None else t for n, t in got[part].items()}
            assert_bits(own, want)

    def is_silent(self, event, saved, diagnostics, must_pass):
        found = sorted({(row["code"], row["message"]) for row in diagnostics})
        self.log.append(f"  {found or 'in silence'}")
        assert not (found and must_pass), "a sound run was refused, or warned"
        self.tally.update(["runs", *{code for code, _ in found}])
        if not found:
            self.tally.update(["silent", event, saved.format])
            self.tally["stamped" if saved.is_whole else "placed"] += 1
        return not found

    def command(self, *arguments):
        self.log.append("migrate " + " ".join(arguments))
        done = subprocess.run(
            [MIGRATE, *arguments, "--report=json"], cwd=self.bench.folder, capture_output=True
        )
        assert done.returncode in (0, 1, 2), done.stderr
        report = json.loads(done.stdout)
        assert report["ok"] == (done.returncode == 0)
        return report

    def write_from(self, event, saved, *arguments, must_pass=False):
        """The output's path, if the run was silent."""
        path = f"runs/{self.fresh()}{ENDINGS[saved.format]}"
        report = self.command(arguments[0], saved.path, "-o", path, *arguments[1:])
        assert (self.bench / path).exists() == report["ok"]
        return self.is_silent(event, saved, report["diagnostics"], must_pass) and path

    def keep(self, saved, path, end):
        steps = tuple(self.chain[:end])
        new = replace(saved, path=path, steps=steps, stamped=steps, is_whole=True)
        self.assert_is(self.read(new), saved, steps)
        self.saved.append(new)

    def weights_option(self, saved):
        """With no step, nothing else says which copy is the weights."""
        return ["--weights=model"] * ("ema" in saved.origin and not self.chain)

    def some_end(self, saved):
        if not self.chain or self.draw.random() < 0.6:
            return len(self.chain), self.weights_option(saved)
        end = self.draw.randrange(len(self.chain)) + 1
        return end, ["--to", self.chain[end - 1].name]

    # What happens to checkpoints.

    def train(self):
        (kind,) = self.draw.choices(list(ENDINGS), [5, 1, 2, 2, 1])
        parts = ["model", "ema", "moment"] if kind in ("torch", "dcp") else ["model"]
        origin = {
            part: {name: torch.rand(s, generator=self.generator) for name, s in FIRST.items()}
            for part in parts
        }
        steps, has_stamp = tuple(self.chain), self.draw.random() < 0.65
        path, stamp = f"runs/{self.fresh()}{ENDINGS[kind]}", {}
        if has_stamp:
            stamp = {"regraft": self.stamp()}
        state = {
            part: {name: tensors[name].contiguous().clone() for name in sorted(tensors)}
            for part, tensors in through(steps, origin).items()
        }
        self.log.append(f"train: {path} ({kind}), {'with a' if has_stamp else 'no'} stamp")
        self.saved.append(
            Saved(path, kind, origin, steps, steps if has_stamp else None, has_stamp, has_stamp)
        )
        if kind == "safetensors":
            self.bench.save(state["model"], path, metadata=stamp or None)
        elif kind == "hub":
            self.bench.save(state["model"], f"{path}/model.safetensors")
            self.bench.write(f"{path}/config.json", json.dumps({"model_type": "toy"} | stamp))
        elif kind == "flat":
            self.bench.save(state["model"] | stamp, path)
        else:
            whole = {"optimizer": self.optimizer_of(state.pop("moment"), kind)} | state | stamp
            if kind == "dcp":
                dcp.save(whole, checkpoint_id=self.bench / path, no_dist=True)
            else:
                self.bench.save(whole, path)

    def optimizer_of(self, moment, kind):
        module = module_of({name: tensor.shape for name, tensor in moment.items()})
        optimizer = torch.optim.Adam(module.named_parameters())
        for name, parameter in module.named_parameters():
            moments = {"exp_avg": moment[name], "exp_avg_sq": moment[name].square()}
            optimizer.state[parameter] = {"step": torch.tensor(5.0)} | moments
        saved = optimizer.state_dict()
        if kind == "torch":
            return saved
        group = saved["param_groups"][0]
        group["params"] = group.pop("param_names")
        return saved | {"state": dict(zip(moment, saved["state"].values(), strict=True))}

    def resave(self, saved):
        if saved.format not in ("torch", "flat"):
            return
        path = self.bench.save(self.bench.load(saved.path), f"runs/{self.fresh()}.pt")
        self.log.append(f"torch.load({saved.path}), saved as {path}")
        lost = {} if saved.has_entry else {"stamped": None, "is_whole": False}
        self.saved.append(replace(saved, path=path, **lost))

    def migrate(self, saved):
        end, options = self.some_end(saved)
        must_pass = self.must_pass(saved) and len(saved.steps) <= end
        if path := self.write_from("migrate", saved, "migrations", *options, must_pass=must_pass):
            self.keep(saved, path, end)

    def upgrade(self, saved):
        end, options = self.some_end(saved)
        is_forced = self.draw.random() < 0.7
        (report,) = self.command("upgrade", saved.path, *options, *["--force"] * is_forced)[
            "reports"
        ]
        must_pass = self.must_pass(saved) and is_forced
        is_silent = self.is_silent("upgrade", saved, report["diagnostics"], must_pass)
        if report["written"]:
            self.saved.remove(saved)
            if is_silent:
                self.keep(saved, saved.path, end)
            return
        self.assert_is(self.read(saved), saved, saved.steps)
        if is_silent:
            self.assert_is(self.read(saved), saved, self.chain[: max(end, len(saved.steps))])

    def status(self, saved):
        (report,) = self.command("status", saved.path, *self.weights_option(saved))["reports"]
        if self.is_silent("status", saved, report["diagnostics"], self.must_pass(saved)):
            pending = report["position"]["pending"]
            assert report["ok"] == (not pending)
            self.assert_is(self.read(saved), saved, self.chain[: len(self.chain) - len(pending)])

    def resume(self, saved):
        model, ema = module_of(self.shapes()), module_of(self.shapes())
        # State must arrive by name, so the live optimizer has another order.
        optimizer = torch.optim.Adam(reversed(list(model.parameters())))
        more = {"optimizer": optimizer, "ema": ema} if "ema" in saved.origin else {}
        source = self.bench / saved.path
        if saved.format == "torch" and saved.has_entry and self.draw.random() < 0.3:
            source = self.bench.load(saved.path)
        if self.weights_option(saved):
            more |= {"weights": "model", "follow": ["ema"]}
        self.log.append(f"load_into {saved.path} as {type(source).__name__}, with {list(more)}")
        try:
            report = regraft.load_into(model, self.bench / "migrations", source, **more)
        except regraft.MigrationError as error:
            report = error.report
            assert not any(parameter.any() for parameter in model.parameters())
        if self.is_silent("resume", saved, report.diagnostics, self.must_pass(saved)):
            moment = {n: optimizer.state[p].get("exp_avg") for n, p in model.named_parameters()}
            got = {"model": model.state_dict(), "ema": ema.state_dict(), "moment": moment}
            self.assert_is(got, saved, self.chain)

    def reverse(self, saved):
        if not (had := min(len(saved.steps), len(self.chain))):
            return
        end = self.draw.choice([had - 1, self.draw.randrange(had)])
        options = "--reverse", "--from", self.chain[end].name
        if path := self.write_from("reverse", saved, "migrations", *options):
            self.keep(saved, path, end)

    def alone(self, saved):
        """The next step, or any: a stamp that is whole shows one that is repeated or left out."""
        place = len(saved.steps)
        if self.must_pass(saved) and self.draw.random() < 0.4:
            place = self.draw.randrange(place + 2)
        if place >= len(self.chain) or not self.leads(saved.steps):
            return
        step = self.chain[place]
        if self.shapes(place) != self.shapes(len(saved.steps)):
            return
        if place > len(saved.steps) and step.rules == self.chain[len(saved.steps)].rules:
            return  # A twin in the place of the next step: right by its values, and yet a skip.
        if path := self.write_from("alone", saved, f"migrations/{step.name}.yaml"):
            assert place >= len(saved.steps), "a step ran twice"
            steps, stamped = (*saved.steps, step), (*(saved.stamped or ()), step)
            alone = (*saved.alone, step.rules)
            self.saved.append(replace(saved, path=path, steps=steps, stamped=stamped, alone=alone))
            self.assert_is(self.read(self.saved[-1]), saved, steps)

    def library(self, saved):
        options = ["--weights=model"] * ("ema" in saved.origin)
        if path := self.write_from("library", saved, "float32", *options):
            self.saved.append(replace(saved, path=path))
            self.assert_is(self.read(self.saved[-1]), saved, saved.steps)


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """The faults, and how often each kind of run was silent or each code was given."""
    folder, faults, tally = tmp_path_factory.mktemp("history"), [], Counter()
    for seed in range(CASES):
        case = Case(seed, folder / str(seed), tally)
        try:
            case.live()
        except Exception:
            faults.append("\n".join([f"seed {seed}:", *case.log, traceback.format_exc(-3)]))
        else:
            shutil.rmtree(case.bench.folder)
    return faults, tally


def test_each_step_is_applied_once_or_the_run_says_otherwise(outcome):
    faults, _ = outcome
    assert not faults, f"{len(faults)} of {CASES} cases:\n" + "\n".join(faults[:3])


def test_a_fair_share_of_every_kind_passes_in_silence(outcome):
    _, tally = outcome
    assert tally["silent"] >= tally["runs"] / 2
    assert tally["placed"] >= tally["runs"] / 20
    refusals = "ambiguous-start changed-recipe unknown-step skipped-step already-applied"
    assert not {*RUNS, *ENDINGS, "alone", "library", *refusals.split()} - set(tally)

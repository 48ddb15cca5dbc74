"""Draws a model in training and edits to it, each as a rule and as the same edit in PyTorch."""

import re
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import nn, optim

OPTIMIZERS = [
    partial(optim.SGD, momentum=0.8),
    partial(optim.Adam, amsgrad=True),
    partial(optim.RMSprop, centered=True, momentum=0.5),
    partial(optim.Adagrad, initial_accumulator_value=0.25),
    optim.AdamW,
    optim.Adamax,
    optim.Adadelta,
    optim.NAdam,
    optim.Rprop,
]
# The last part of a name tells what it is. The optimizer is not given `fixed`.
TRAINED = "weight", "kernel", "bias"
PARAMETERS = *TRAINED, "fixed"
EXTRA = "_extra_state"
RATES = {"weight": 0.02, "kernel": 0.02, "bias": 0.005}


def leaf(name):
    return name.rpartition(".")[2]


def parent(name):
    return name.rpartition(".")[0]


def sibling(name, other):
    return f"{parent(name)}.{other}".lstrip(".")


def exactly(names):
    return f"^({'|'.join(map(re.escape, names))})$"


@dataclass(eq=False)
class Item:
    """A value of the state dict, and all that belongs to it. Tied names share one."""

    value: object
    average: object
    state: dict = field(default_factory=dict)
    is_frozen: bool = False
    is_computed: bool = False


class WithExtraState(nn.Module):
    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        self.extra = state


def build(items, value_of=lambda item: item.value):
    """Children come in the order of their first names, and numbered ones as in a ModuleList."""
    made = {}

    def module(items):
        result = WithExtraState() if EXTRA in items else nn.Module()
        children = {}
        for name, item in items.items():
            first, _, rest = name.partition(".")
            if rest:
                children.setdefault(first, {})[rest] = item
            elif name == EXTRA:
                result.extra = value_of(item)
            elif name in PARAMETERS:
                parameter = nn.Parameter(value_of(item).clone(), not item.is_frozen)
                result.register_parameter(name, made.setdefault(item, parameter))
            else:
                result.register_buffer(name, value_of(item).clone())
        for name in sorted(children, key=int) if all(map(str.isdigit, children)) else children:
            result.add_module(name, module(children[name]))
        return result

    return module(items)


def blank(item):
    return torch.zeros_like(item.value) if torch.is_tensor(item.value) else {}


def step(model, optimizer, seed):
    generator = torch.Generator().manual_seed(seed)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.grad = torch.randn(parameter.shape, generator=generator).to(parameter.dtype)
    optimizer.step()


class RandomModel:
    """`items` and `rules` change together, edit by edit."""

    def __init__(self, draw, may_sort):
        self.draw = draw
        self.generator = torch.Generator().manual_seed(draw.getrandbits(32))
        self.kind = draw.choice(OPTIMIZERS)
        self.grouping = draw.choice(["one", "two", "each"])
        self.naming = draw.choice(["none", "none", "param_names", "keys"])
        self.is_sorted = may_sort and self.naming == "none" and draw.random() < 0.25
        self.items, self.rules, self.edits, self.names_made = {}, [], [], 0
        self.dtypes = ["float64", "float16", "bfloat16"]
        self.has_untied = False
        self.add_layers()
        self.old = build(self.items)
        self.old_optimizer = self.optimizer_of(self.old)
        for seed in range(draw.randint(1, 3)):
            step(self.old, self.old_optimizer, seed)
        for name, parameter in self.old.named_parameters():
            self.items[name].value = parameter.detach().clone()
            self.items[name].state = dict(self.old_optimizer.state.get(parameter, {}))
        self.items = {name: self.items[name] for name in self.old.state_dict()}
        self.old_average = build(self.items, lambda item: item.average)

    def tensor(self, *shape, **options):
        return Item(*(torch.randn(shape, generator=self.generator) for _ in range(2)), **options)

    def add_layers(self):
        draw = self.draw
        # Few sizes, so that state on the wrong parameter would often load.
        sizes = draw.choice([[4], [2, 4], [3, 4], [2, 3, 4]])
        layers = draw.sample(["stem", "head", "mix", "neck.up", "neck.down"], draw.randint(1, 3))
        layers += [f"blocks.{i}" for i in range(draw.choice([0, 2, 3]))]
        draw.shuffle(layers)
        for layer in layers:
            rows, is_first = draw.choice(sizes), not self.items
            is_frozen = not is_first and draw.random() < 0.1
            weight = self.tensor(rows, draw.choice(sizes), is_frozen=is_frozen)
            if not is_first and draw.random() < 0.15:
                weight = self.items[draw.choice(self.names("weight"))]
                rows = len(weight.value)
            count = torch.tensor(draw.randrange(99))
            extras = [self.tensor(5), Item({"calls": int(count)}, {"calls": -1})]
            for name, chance, item in [
                ("weight", 1, weight),
                ("bias", 1 if is_first else 0.6, self.tensor(rows, is_frozen=is_frozen)),
                ("fixed", 0.07, self.tensor(rows, is_frozen=True)),
                ("table", 0.15, self.tensor(*draw.choice([[rows], weight.value.shape]))),
                ("running_mean", 0.15, self.tensor(rows)),
                ("count", 0.1, Item(count, count + 1)),
                (EXTRA, 0.12, draw.choice(extras)),
            ]:
                if draw.random() < chance:
                    self.items[f"{layer}.{name}"] = item

    def rate_of(self, name):
        return 0.01 if self.grouping == "one" else RATES[leaf(name)]

    def groups_of(self, model):
        """The names in each parameter group."""
        names = [name for name, _ in model.named_parameters() if leaf(name) in TRAINED]
        names = sorted(names) if self.is_sorted else names
        if self.grouping == "two":
            return [[n for n in names if (leaf(n) == "bias") == second] for second in (False, True)]
        return [names] if self.grouping == "one" else [[name] for name in names]

    def optimizer_of(self, model, with_rates=True):
        groups = []
        for names in self.groups_of(model):
            group = {"params": [model.get_parameter(name) for name in names]}
            if self.naming == "param_names":
                group["params"] = list(zip(names, group["params"], strict=True))
            groups.append(group | ({"lr": self.rate_of(names[0])} if with_rates else {}))
        return self.kind(groups, lr=0.5)

    def names(self, *leaves, layer=None):
        found = [name for name in self.items if leaf(name) in leaves]
        return [name for name in found if layer in (None, parent(name))]

    def twins(self, name):
        return [other for other, item in self.items.items() if item is self.items[name]]

    def layer(self):
        return parent(self.draw.choice(self.names("weight", "kernel")))

    def new_layer(self, near):
        """A name beside another. A list holds only numbers."""
        self.names_made += 1
        place = parent(near) if leaf(near).isdigit() else near
        return sibling(place, f"{self.draw.choice('anz')}{self.names_made}")

    def substitute(self, pattern, template):
        self.items = {re.sub(pattern, template, name): item for name, item in self.items.items()}

    def put(self, changes):
        """Each name in `changes` makes way for the names and items that it maps to."""
        tables = [changes.get(name, {name: item}) for name, item in self.items.items()]
        self.items = {name: item for table in tables for name, item in table.items()}

    def moved(self, function, *names):
        """Scalar state comes from the first member."""
        items = [self.items[name] for name in names]
        state = {
            key: function(*(item.state[key] for item in items)) if first.ndim else first
            for key, first in items[0].state.items()
        }
        value, average = (function(*(getattr(i, a) for i in items)) for a in ("value", "average"))
        return replace(items[0], value=value, average=average, state=state)

    def change(self, name, item, action):
        """Mostly under all of its names. Under one alone, a tie ends."""
        names = self.twins(name) if self.draw.random() < 0.9 else [name]
        self.has_untied |= names != self.twins(name)
        self.rules.append({"match": exactly(names)} | action)
        self.put({each: {each: item} for each in names})

    def edit(self):
        name = self.draw.choice(EDITS)
        count = len(self.rules)
        getattr(self, name)()
        if len(self.rules) > count:
            self.edits.append(name)

    def rename(self):
        layer, other = self.layer(), self.layer()
        own = rf"^{re.escape(layer)}\.(\w+)$"
        choices = [
            (own, rf"{self.new_layer(layer)}.\1"),
            (own, rf"{self.new_layer(other + '.inner')}.\1"),
            (r"^(\w)", r"net.\1"),
        ]
        if self.names("weight"):
            choices.append((r"\.weight$", ".kernel"))
        pattern, template = self.draw.choice(choices)
        self.rules.append({"match": pattern, "rename": template})
        self.substitute(pattern, template)

    def renumber(self):
        pattern = r"blocks\.(?P<i>\d+)\."
        found = sorted({int(i) for name in self.items for i in re.findall(pattern, name)})
        if not found:
            return
        template, function = self.draw.choice(
            [
                ("i + 1", lambda i: i + 1),
                (f"{found[-1]} - i", lambda i: found[-1] - i),
                (f"(i + 1) % {found[-1] + 1}", lambda i: (i + 1) % (found[-1] + 1)),
                ("ordinal(i)", found.index),
            ]
        )
        self.rules.append({"match": pattern, "rename": f"blocks.${{{template}}}."})
        self.substitute(pattern, lambda match: f"blocks.{function(int(match['i']))}.")

    def transpose(self):
        name = self.draw.choice(self.names("weight", "kernel"))
        self.change(name, self.moved(torch.t, name), {"transpose": True})

    def split(self):
        layer = self.layer()
        parts = [self.new_layer(layer), self.new_layer(layer)]
        for name in self.names(*TRAINED, layer=layer):
            if len(self.items[name].value) < 2 or len(self.twins(name)) > 1:
                continue
            into = [f"{part}.{leaf(name)}" for part in parts]
            self.rules.append({"match": exactly([name]), "split": {"into": into, "sizes": [1, -1]}})
            halves = [self.moved(lambda x: x[:1], name), self.moved(lambda x: x[1:], name)]
            self.put({name: dict(zip(into, halves, strict=True))})

    def join(self):
        def traits(name):
            item = self.items[name]
            kind = item.is_frozen, item.is_computed, bool(item.state)
            return *kind, item.value.dtype, item.value.shape[1:], len(self.twins(name))

        layers = self.layer(), self.layer()
        into = self.new_layer(layers[0])
        for last in TRAINED if layers[0] != layers[1] else []:
            names = [f"{layer}.{last}" for layer in layers]
            if not set(names) <= set(self.items) or traits(names[0]) != traits(names[1]):
                continue
            if len(self.twins(names[0])) == 1:
                joined = {f"{into}.{last}": self.moved(lambda *x: torch.cat(x), *names)}
                action = {"concat": {"into": f"{into}.{last}", "order": names}}
                self.rules.append({"match": exactly(names)} | action)
                first, second = sorted(names, key=list(self.items).index)
                self.put({first: joined, second: {}})

    def drop(self):
        layer = self.layer()
        whole = [name for name in self.items if parent(name) == layer]
        names = self.draw.choice([whole, [self.draw.choice(whole)]])
        left = {leaf(name) for name in self.items if name not in names}
        if "bias" in left and left & {"weight", "kernel"}:  # No group may be left empty.
            self.rules.append({"match": exactly(names), "drop": True})
            self.put({name: {} for name in names})

    def add(self):
        layer = self.layer()
        layer = self.new_layer(layer) if f"{layer}.bias" in self.items else layer
        name, value = f"{layer}.bias", torch.full([self.draw.choice([2, 4])], 0.75)
        constant = {"method": "constant", "value": 0.75, "dtype": "float32"}
        self.rules.append({"add": {"name": name, "shape": list(value.shape)} | constant})
        pairs = list(self.items.items())
        after = [i for i, (other, _) in enumerate(pairs) if parent(other) == layer]
        place = after[-1] + 1 if after else self.draw.randint(0, len(pairs))
        pairs.insert(place, (name, Item(value, value)))
        self.items = dict(pairs)

    def resize(self):
        rows = self.draw.randint(2, 5)

        def resized(x, fill=0):
            return torch.cat([x, x.new_full([rows, *x.shape[1:]], fill)])[:rows]

        for name in self.names(*TRAINED, layer=self.layer()):
            old = self.items[name]
            if len(old.value) == rows:
                continue
            item = self.moved(resized, name)
            for key, start in {"sum": 0.25, "step_size": self.rate_of(name)}.items():
                if key in item.state:
                    item.state[key] = resized(old.state[key], start)
            self.change(name, item, {"resize": {"shape": [rows, -1][: old.value.ndim]}})

    def cast(self):
        if "cast" in self.edits:  # An average that is carried is rounded only once, on loading.
            return
        dtype = self.draw.choice(self.dtypes)
        chosen = self.names(*self.draw.choice([["bias"], [*PARAMETERS, "table", "running_mean"]]))
        self.rules.append({"match": exactly(chosen), "cast": dtype})
        for item in {self.items[name] for name in chosen}:
            item.value = item.value.to(getattr(torch, dtype))
            item.average = item.average.to(item.value.dtype)

    def compute(self):
        def formula(x):
            return (x.to(torch.promote_types(x.dtype, torch.float32)) * 0.5 + 1).to(x.dtype)

        name = self.draw.choice(self.names(*PARAMETERS, "table", "running_mean"))
        old = self.items[name]
        item = replace(old, value=formula(old.value), average=formula(old.average))
        self.change(name, replace(item, is_computed=True), {"compute": "x * 0.5 + 1"})


EDITS = [
    *["rename", "renumber", "transpose", "split", "join"],
    *["drop", "add", "resize", "cast", "compute"],
]

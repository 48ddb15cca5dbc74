"""The mistakes that keep every shape. Each row of REPAIRS proposes edits that would undo one.

A rule that depends on a size states all of its sizes, so that it fails on a model of another width.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations

from .edits import Edit, Rule
from .models import Weight

Repair = list[Edit]
Repairs = Iterator[Repair]
Axes = list[tuple[Weight, int]]  # Tensors, each with its axis that runs over the same features.

MOST_PARTNERS = 6
MOST_HEAD_SIZES = 5


def _module_name(weight: Weight) -> tuple[str, list[str]]:
    """An LSTM holds all of its layers, and tells them apart by a number."""
    path, _, leaf = weight.name.rpartition(".")
    return path or leaf, re.findall(r"\d+", leaf)


@dataclass
class Site:
    """Where the models part."""

    suspects: list[Weight]
    weights: list[Weight]  # All, in the order of use.
    cleared: int
    widths: list[int]  # Of activations, the commonest first.

    def __post_init__(self) -> None:
        self.sizes = {size for weight in self.weights for size in weight.shape if size > 1}
        self.by_module: dict[str, tuple[Weight, ...]] = {}
        for weight in sorted(self.weights, key=lambda one: one.name, reverse=True):
            key = repr(_module_name(weight))
            self.by_module[key] = (*self.by_module.get(key, ()), weight)

    def module_of(self, weight: Weight) -> tuple[Weight, ...]:
        return self.by_module[repr(_module_name(weight))]

    def modules(self) -> list[tuple[Weight, ...]]:
        return list(dict.fromkeys(map(self.module_of, self.suspects)))

    def head_sizes(self, *lengths: int) -> list[int]:
        fitting = [d for d in self.widths if d > 1 and all(n % d == 0 for n in lengths)]
        return fitting[:MOST_HEAD_SIZES]

    def features(self) -> Iterator[tuple[Axes, int]]:
        """Tensors whose features would move together, and how many those are."""
        everyone = [weight for module in self.modules() for weight in module]
        for weight in self.suspects:
            names = weight.name, weight.name.replace("weight", "bias")
            with_bias = [one for one in self.module_of(weight) if one.name in names]
            rank = len(weight.shape)
            for axis in range(rank if rank < 4 else 1):
                length = weight.shape[axis]
                for others in self.module_of(weight), with_bias, [weight], everyone:
                    axes = [(one, axis if one.is_matrix else len(one.shape) - 1) for one in others]
                    axes = [(one, i) for one, i in axes if one.shape[i : i + 1] == (length,)]
                    for chosen in axes, [a for a in axes if a[0].is_matrix == weight.is_matrix]:
                        if (weight, axis) in chosen:
                            yield chosen, length


def _rearrange(axis: int, before: str, after: str, **sizes: int) -> Rule:
    outer = "".join(f"{name} " for name in "ijk"[:axis])
    return {"rearrange": {"pattern": f"{outer}{before} ... -> {outer}{after} ...", "axes": sizes}}


def _take_blocks(axis: int, order: Sequence[int], **sizes: int) -> Rule:
    apart = _rearrange(axis, "(part n)", "part n", part=len(order), **sizes)
    together = _rearrange(axis, "part n", "(part n)", part=len(order))
    return {"do": [apart, {"take": {"dim": axis, "indices": list(order)}}, together]}


def _fusions(site: Site, length: int) -> Iterator[list[int]]:
    """The sizes of the parts that an axis may hold: equal ones, or q with a smaller k and v."""
    for parts in 3, 2, 4:
        if length % parts == 0 and length // parts in site.sizes:
            yield [length // parts] * parts
    for q in sorted(site.sizes):
        kv, odd = divmod(length - q, 2)
        if 0 < kv < q and not odd and q % kv == 0:
            yield [q, kv, kv]


def _other_orders(sizes: list[int], axis: int) -> Iterator[Rule]:
    block = math.gcd(*sizes)
    # The parts may be wanted in the usual order, or be there in it.
    for present in dict.fromkeys(permutations(sizes)):
        starts = [sum(present[:i]) // block for i in range(len(sizes) + 1)]
        for order in list(permutations(range(len(sizes))))[1:]:
            blocks = [b for i in order for b in range(starts[i], starts[i + 1])]
            yield _take_blocks(axis, blocks, **({} if len(set(sizes)) == 1 else {"n": block}))


def _interleavings(site: Site, sizes: list[int], axis: int) -> Iterator[Rule]:
    for d in [*site.head_sizes(*sizes), 1]:
        heads = sizes[-1] // d
        if heads > 1 and len(set(sizes)) == 1:
            for before, after in permutations(["(part head d)", "(head part d)"]):
                yield _rearrange(axis, before, after, part=len(sizes), head=heads, d=d)
        elif heads > 1:
            group = sizes[0] // sizes[1]
            q, k, v = 0, group * heads, (group + 1) * heads
            order = [
                block
                for h in range(heads)
                for block in (*range(q + h * group, q + (h + 1) * group), k + h, v + h)
            ]
            yield _take_blocks(axis, order, n=d)
            yield _take_blocks(axis, sorted(range(len(order)), key=order.__getitem__), n=d)


def _each(axes: Axes, actions: Callable[[int], Iterator[Rule]]) -> Repairs:
    for chosen in zip(*(actions(axis) for _, axis in axes), strict=True):
        yield [Edit((weight,), action) for (weight, _), action in zip(axes, chosen, strict=True)]


def _rotary_shuffles(length: int, d: int) -> list[Rule]:
    return [
        _rearrange(0, before, after, head=length // d, pair=d // 2, two=2)
        for before, after in permutations(["(head pair two)", "(head two pair)"])
    ]


def transposed(site: Site) -> Repairs:
    for weight in site.suspects:
        axes = [i for i, size in enumerate(weight.shape) if size > 1]
        for order in list(permutations(axes))[1:] if len(axes) <= 5 else []:
            full = [order[axes.index(i)] if i in axes else i for i in range(len(weight.shape))]
            if [weight.shape[i] for i in full] == list(weight.shape):
                yield [Edit((weight,), {"transpose": True if len(full) == 2 else full})]


def swapped(site: Site) -> Repairs:
    def layout(unit: Sequence[Weight]) -> list[object]:
        return [(weight.shape, weight.tensor.dtype, len(weight.names) == 1) for weight in unit]

    place = {weight: i for i, weight in enumerate(site.weights)}
    singles: list[tuple[Weight, ...]] = [(weight,) for weight in site.weights]
    for units in list(site.by_module.values()), singles:
        for unit in (one for one in units if set(one) & set(site.suspects)):
            others = [
                other
                for other in units
                if other != unit and layout(other) == layout(unit) and len(other[0].names) == 1
                if any(weight in site.suspects or not weight.bit & site.cleared for weight in other)
            ]
            others.sort(key=lambda other: abs(place[other[0]] - place[unit[0]]))
            role = re.sub(r"\d+", "", unit[0].name)
            layers = [other for other in others if re.sub(r"\d+", "", other[0].name) == role]
            cycles = [[unit, other] for other in others[:MOST_PARTNERS] + layers[:MOST_PARTNERS]]
            cycles += [[unit, *two] for two in permutations(others[:2], 2) if units is not singles]
            for cycle in cycles:
                first = cycle.index(min(cycle, key=lambda one: one[0].name))
                turned = cycle[first:] + cycle[:first]
                yield [Edit(weights, form="moved") for weights in zip(*turned, strict=True)]


def offset(site: Site) -> Repairs:
    for weight in site.suspects:
        for formula in ["x + 1", "x - 1"] if not weight.is_matrix else []:
            yield [Edit((weight,), {"compute": formula})]


def scaled(site: Site) -> Repairs:
    # A norm hides the scale of an embedding until its residual is added to something.
    first = [weight for weight in site.weights if weight.is_matrix][:2]
    for unit in [*((weight,) for weight in first + site.suspects), *site.modules()]:
        roots = ["sqrt(x.shape[-1])"] if len(unit) == 1 and unit[0].shape else []
        for factor in ["2", *roots]:
            for operator in "*/":
                yield [Edit((weight,), {"compute": f"x {operator} {factor}"}) for weight in unit]


def flipped(site: Site) -> Repairs:
    for weight in site.suspects:
        rank = len(weight.shape)
        if rank < 3:
            continue
        # A kernel's own axes come last in PyTorch, and first in Keras and Flax.
        for own in range(2, rank), range(rank - 2):
            for axes in [list(own), *([i] for i in own)]:
                if all(weight.shape[i] > 1 for i in axes):
                    yield [Edit((weight,), {"flip": axes})]
        if weight.shape[0] == weight.shape[1]:
            turn = {"transpose": [1, 0, *range(2, rank)]}
            yield [Edit((weight,), {"do": [{"flip": list(range(2, rank))}, turn]})]


def rotary(site: Site) -> Repairs:
    # A norm of q or k moves with its projection.
    for modules in [*combinations(site.modules(), 1), *combinations(site.modules(), 2)]:
        weights = [weight for module in modules for weight in module if weight.shape]
        for d in site.head_sizes(*(weight.shape[0] for weight in weights)):
            for way in (0, 1) if d % 2 == 0 and d > 2 and any(w.is_matrix for w in weights) else ():
                yield [Edit((w,), _rotary_shuffles(w.shape[0], d)[way]) for w in weights]


def reordered(site: Site) -> Repairs:
    for axes, length in site.features():
        for sizes in _fusions(site, length):
            yield from _each(axes, lambda axis: _other_orders(sizes, axis))  # noqa: B023


def interleaved(site: Site) -> Repairs:
    for axes, length in site.features():
        for sizes in _fusions(site, length):
            yield from _each(axes, lambda axis: _interleavings(site, sizes, axis))  # noqa: B023


def rotary_in_a_fusion(site: Site) -> Repairs:
    for axes, length in site.features():
        for sizes in _fusions(site, length) if all(axis == 0 for _, axis in axes) else []:
            rows = sum(sizes[:2])
            for d in site.head_sizes(*sizes) if len(sizes) == 3 else []:
                for action in _rotary_shuffles(rows, d) if d % 2 == 0 and d > 2 else []:
                    yield [Edit((weight,), action, "leading", rows=rows) for weight, _ in axes]


def split_wrongly(site: Site) -> Repairs:
    """Separate tensors that were cut from one, whose parts were interleaved or in another order."""
    modules = [module for module in site.modules() if module[0].is_matrix]
    for count in 3, 2:
        for start in range(len(modules) - count + 1):
            run = modules[start : start + count]
            if len({tuple((w.shape[1:], len(w.names)) for w in module) for module in run}) > 1:
                continue
            usual = tuple(range(count))
            for parts in permutations(run):
                sizes = [module[0].shape[0] for module in parts]
                ways: list[tuple[Rule, tuple[int, ...]]] = []
                if len(set(sizes)) > 1:
                    ways += [({}, other) for other in permutations(usual) if other != usual]
                if sizes in _fusions(site, sum(sizes)):
                    ways += [(action, usual) for action in _interleavings(site, sizes, 0)]
                for action, split in ways:
                    yield [Edit(each, action, "joined", split) for each in zip(*parts, strict=True)]


def flattened(site: Site) -> Repairs:
    """Between channels first and channels last."""
    for weight in site.suspects:
        for axis, length in reversed(
            list(enumerate(weight.shape if len(weight.shape) < 3 else []))
        ):
            for c in sorted(size for size in site.sizes if size < length and length % size == 0):
                for before, after in permutations(["(place c)", "(c place)"]):
                    action = _rearrange(axis, before, after, c=c, place=length // c)
                    yield [Edit((weight,), action)]


def reshaped(site: Site) -> Repairs:
    """A matrix that was reshaped where it had to be transposed."""
    for weight in site.suspects:
        if len(weight.shape) == 2 and weight.is_matrix and weight.shape[0] != weight.shape[1]:
            yield [Edit((weight,), {"do": [{"reshape": weight.shape[::-1]}, {"transpose": True}]})]


# The cheap and the likely come first.
REPAIRS: list[Callable[[Site], Repairs]] = [
    transposed,
    offset,
    swapped,
    rotary,
    scaled,
    reshaped,
    reordered,
    interleaved,
    flipped,
    rotary_in_a_fusion,
    flattened,
    split_wrongly,
]

"""Mistakes that keep every shape, as rules to add to a right recipe."""

import random
import re
from collections.abc import Callable, Iterator
from typing import Any

Rule = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]
# The module or tensor that it concerns, and the action for it.
Options = Iterator[tuple[str, Rule]]

FUSED = {
    r"qkv|in_proj_(weight|bias)|query_key_value|c_attn|attn\.attn\.": 3,
    r"gate_up|input_linear": 2,
    r"_ih|_hh": 0,  # As many gates as its state's matrix shows.
}


def _rearrange(before: str, after: str, **axes: int) -> Rule:
    return {"rearrange": {"pattern": f"{before} ... -> {after} ...", "axes": axes}}


def _with_bias(name: str) -> str:
    return re.escape(name).replace("weight", "(weight|bias)")


def _fused(shapes: Shapes) -> Iterator[tuple[str, list[int]]]:
    """Each fused matrix, with the rows of its parts."""
    for name, shape in shapes.items():
        for pattern, parts in FUSED.items():
            if not re.search(pattern, name) or len(shape) != 2:
                continue
            rows, columns = shape
            # The next matrix takes as many features as q has.
            later = list(shapes.values())[list(shapes).index(name) + 1 :]
            q = next((other[1] for other in later if len(other) == 2), columns)
            if parts == 3 and q < rows < 3 * q:
                yield name, [q, (rows - q) // 2, (rows - q) // 2]
            elif rows % (count := parts or rows // shapes[name.replace("_ih", "_hh")][1]) == 0:
                yield name, [rows // count] * count


def axes(shapes: Shapes, head: int, chance: random.Random) -> Options:
    for name, shape in shapes.items():
        for i in range(len(shape) - 1):
            if shape[i] == shape[i + 1] > 1:
                order = [*range(i), i + 1, i, *range(i + 2, len(shape))]
                yield re.escape(name), {"transpose": order}


def swap(shapes: Shapes, head: int, chance: random.Random) -> Options:
    for name in shapes:
        *start, own, leaf = ["", *name.split(".")]
        prefix = "".join(f"{part}." for part in start[1:])
        for other in shapes:
            match = re.fullmatch(rf"{re.escape(prefix)}(\w+)\.{leaf}", other)
            if not match or match[1] <= own:
                continue
            inside = [
                {n.removeprefix(p): s for n, s in shapes.items() if n.startswith(p)}
                for p in (f"{prefix}{own}.", f"{prefix}{match[1]}.")
            ]
            if inside[0] == inside[1]:
                rename = f'${{1}}${{"{own}" if $2 == "{match[1]}" else "{match[1]}"}}${{3}}'
                yield rf"({re.escape(prefix)})({own}|{match[1]})(\..*)", {"rename": rename}


def part_order(shapes: Shapes, head: int, chance: random.Random) -> Options:
    for name, sizes in _fused(shapes):
        parts = [list(range(sum(sizes[:i]), sum(sizes[: i + 1]))) for i in range(len(sizes))]
        chance.shuffle(parts)
        yield _with_bias(name), {"take": {"indices": [row for part in parts for row in part]}}
    for name, shape in shapes.items():
        if len(shape) == 3 and "gate_up" in name:
            down = shapes[name.replace("gate_up", "down")]
            dim = 1 if shape[1] == 2 * down[2] else 2
            rows = [*range(shape[dim] // 2, shape[dim]), *range(shape[dim] // 2)]
            yield re.escape(name), {"take": {"dim": dim, "indices": rows}}


def interleaving(shapes: Shapes, head: int, chance: random.Random) -> Options:
    for name, sizes in _fused(shapes):
        if len(sizes) != 3 or not head or sizes[-1] % head:
            continue
        groups, starts = sizes[-1] // head, [0, sizes[0], sizes[0] + sizes[1]]
        rows = [
            start + row
            for group in range(groups)
            for start, size in zip(starts, sizes, strict=True)
            for row in range(group * size // groups, (group + 1) * size // groups)
        ]
        back = sorted(range(len(rows)), key=rows.__getitem__)
        yield _with_bias(name), {"take": {"indices": chance.choice([rows, back])}}


def rotary(shapes: Shapes, head: int, chance: random.Random) -> Options:
    ways = ["(h pair two)", "(h two pair)"]
    for name, shape in shapes.items():
        if head and re.search(r"\bk_proj\.weight", name) and shape[0] % head == 0:
            chance.shuffle(ways)
            pattern = _with_bias(name).replace("k_proj", chance.choice(["[qk]_proj", "k_proj"]))
            yield pattern, _rearrange(*ways, pair=head // 2, two=2)


def flip(shapes: Shapes, head: int, chance: random.Random) -> Options:
    for name, shape in shapes.items():
        if len(shape) > 2 and shape[-1] > 1 and name.endswith("weight") and "expert" not in name:
            yield re.escape(name), {"flip": list(range(2, len(shape)))}


def flatten(shapes: Shapes, head: int, chance: random.Random) -> Options:
    for name, shape in shapes.items():
        if len(shape) == 2 and re.search(r"reduction|fc2|classifier", name):
            for places in 4, 9, 16, 49:
                if shape[1] / places in {other[0] for other in shapes.values() if other}:
                    yield re.escape(name), _rearrange("o (c n)", "o (n c)", n=places)


def offset(shapes: Shapes, head: int, chance: random.Random) -> Options:
    for name, shape in shapes.items():
        if len(shape) == 1 and name.endswith("weight"):
            yield re.escape(name), {"compute": chance.choice(["x + 1", "x - 1"])}


def factor(shapes: Shapes, head: int, chance: random.Random) -> Options:
    for name, shape in shapes.items():
        is_table = len(shape) == 2 and re.search("embed|wte", name)
        size = f"sqrt({shape[-1]})" if is_table else "2"
        yield re.escape(name), {"compute": f"x {chance.choice('*/')} {size}"}


def unknown(shapes: Shapes, head: int, chance: random.Random) -> Options:
    """No repair is meant for these."""
    for name in shapes:
        yield re.escape(name), {"compute": chance.choice(["x * 0", "x * 1.1", "abs(x)"])}


KINDS: list[Callable[[Shapes, int, random.Random], Options]] = [
    axes,
    swap,
    part_order,
    interleaving,
    rotary,
    flip,
    flatten,
    offset,
    factor,
    unknown,
]


def seeded(kind: Any, shapes: Shapes, head: int, chance: random.Random) -> Iterator[Rule]:
    """Mistakes of a kind in random order. Each comes for one layer, or for all where it fits."""
    options = list(kind(shapes, head, chance))
    chance.shuffle(options)
    for pattern, action in options:
        if chance.random() < 0.5:
            general = re.sub(r"\\\.\d+\\\.", lambda _: r"\.\d+\.", pattern, count=1)
            yield {"match": f"^{general}$", **action}
        yield {"match": f"^{pattern}$", **action}

"""Patterns for names, as a person would write them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable

GAP = "\0"  # Stands for the part in which some names differ.


def literal(text: str) -> str:
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def widest_pattern(name: str, alike: set[str], everyone: Iterable[str]) -> str:
    """With `\\d+` for as many numbers as it can have, while it matches only names in `alike`."""
    pieces = re.split(r"(\d+)", name)
    skeleton = pieces[::2]
    kin = {n: p for n in everyone if (p := re.split(r"(\d+)", n))[::2] == skeleton}
    # The 1 of `fc1` counts no layers, unless there is an `fc2`.
    places = [
        i
        for i in range(1, len(pieces), 2)
        if pieces[i - 1][-1:] in ("", ".") or any(p[i] != pieces[i] for p in kin.values())
    ]
    for count in range(len(places), 0, -1):
        for free in itertools.combinations(places, count):
            fixed = [i for i in range(1, len(pieces), 2) if i not in free]
            if all(n in alike or any(p[i] != pieces[i] for i in fixed) for n, p in kin.items()):
                return "".join(r"\d+" if i in free else literal(p) for i, p in enumerate(pieces))
    return literal(name)


def merged(patterns: Iterable[str], opening: str) -> list[str]:
    """Patterns that differ in one segment become one, with a group that starts with `opening`."""
    rows = [tuple(pattern.split(r"\.")) for pattern in dict.fromkeys(patterns)]
    for i in reversed(range(max(map(len, rows)))):
        alike: dict[object, list[tuple[str, ...]]] = {}
        for row in rows:
            may_vary = i < len(row) and GAP not in row[i]
            alike.setdefault((row[:i], row[i + 1 :]) if may_vary else row, []).append(row)
        rows = []
        for first, *others in alike.values():
            choices = "|".join(row[i] for row in [first, *others]) if others else ""
            rows.append((*first[:i], f"{opening}{choices})", *first[i + 1 :]) if others else first)
    return [r"\.".join(row) for row in rows]

"""Changes to single tensors of the new model, and the rules that make them in every like layer."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from .models import Weight
from .patterns import GAP, literal, merged, widest_pattern

Rule = dict[str, Any]


@dataclass
class Edit:
    """One of four forms:

    `plain` applies the action to a tensor, and `leading` to its first `rows` rows. `moved` gives
    the name of each tensor to the one before it. `joined` puts the tensors together, applies the
    action, and splits them again in `order`.
    """

    weights: tuple[Weight, ...]
    action: Rule = field(default_factory=dict)
    form: Literal["plain", "leading", "moved", "joined"] = "plain"
    order: tuple[int, ...] = ()
    rows: int = 0

    def name_and_parts(self) -> tuple[str, list[str]]:
        if len(self.weights) == 1:
            return self.weights[0].name, []
        names = [re.split(r"([._])", weight.name) for weight in self.weights]
        start = _common_length(names)
        end = _common_length([name[start:][::-1] for name in names])
        parts = ["".join(name[start : len(name) - end]) for name in names]
        return "".join([*names[0][:start], GAP, *names[0][len(names[0]) - end :]]), parts

    def kind(self) -> str:
        """Equal for edits that one rule can make."""
        sizes = [weight.shape[0] for weight in self.weights if self.form == "joined"]
        return repr(
            (self.form, self.action, self.order, self.rows, self.name_and_parts()[1], sizes)
        )


def _common_length(names: list[list[str]]) -> int:
    agree = [len(set(words)) == 1 for words in zip(*names, strict=False)]
    return [*agree, False].index(False)


def _in_template(text: str) -> str:
    return text.replace("\\", "\\\\").replace("$", "$$")


def _patterns(edits: list[Edit], weights: list[Weight], idle: list[Weight]) -> list[str]:
    parts = edits[0].name_and_parts()[1]
    patterns = []
    for edit in edits:
        first, name = edit.weights[0], edit.name_and_parts()[0]
        if len(first.names) > 1:
            patterns.append(f"({'|'.join(map(re.escape, first.names))})".replace(r"\.", "[.]"))
            continue
        # Each name is seen with a gap where this one has its own part.
        before, _, after = (re.sub(r"\d+", r"\\d+", literal(p)) for p in name.partition(GAP))
        view = re.compile(f"({before}){literal(parts[0]) if parts else ''}({after})")
        gap = GAP if parts else ""
        seen = {w: gap.join(m.groups()) for w in weights if (m := view.fullmatch(w.name))}
        chosen = [other.weights[0] for other in edits] + [w for w in idle if w.shape == first.shape]
        patterns.append(widest_pattern(name, {seen[w] for w in chosen if w in seen}, seen.values()))
    return merged(patterns, "(?:" if parts else "(")


def _rules(edit: Edit, patterns: list[str]) -> list[Rule]:
    parts = edit.name_and_parts()[1]

    def match(*choices: str) -> str | list[str]:
        middle = f")({'|'.join(map(literal, choices))})("
        whole = [f"^({p.replace(GAP, middle)})$" if choices else f"^{p}$" for p in patterns]
        return whole if len(whole) > 1 else whole[0]

    def named(part: str) -> str:
        return f"${{1}}{_in_template(part)}${{3}}"

    if edit.form == "plain":
        return [{"match": match(), **edit.action}]
    if edit.form == "leading":
        split = {"into": ["${name}.leading", "${name}.trailing"], "sizes": [edit.rows, -1]}
        concat = {"into": "", "order": ["leading", "trailing"]}
        return [
            {"match": match(), "split": split},
            {"match": r"\.leading$", **edit.action},
            {"match": r"\.(leading|trailing)$", "concat": concat},
        ]
    if edit.form == "moved":
        cases = [f'"{new}" if $2 == "{old}" else ' for old, new in itertools.pairwise(parts)]
        return [
            {"match": match(*parts), "rename": f'${{1}}${{{"".join(cases)}"{parts[0]}"}}${{3}}'}
        ]
    joined = "_".join([*parts, "joined"])
    split = {
        "into": [named(parts[i]) for i in edit.order],
        "sizes": [edit.weights[i].shape[0] for i in edit.order],
    }
    actions = edit.action.get("do", [edit.action] if edit.action else [])
    return [
        {"match": match(*parts), "concat": {"into": named(joined), "order": parts}},
        {"match": match(joined), "do": [*actions, {"split": split}]},
    ]


def _guards(groups: list[list[Edit]], weights: list[Weight]) -> list[Rule]:
    """If each stage has a rule with sizes of its own, a further stage would silently get none."""
    places: dict[Weight, list[int]] = {weight: [] for weight in weights}
    for place, group in enumerate(groups):
        for weight in (weight for edit in group for weight in edit.weights):
            places[weight].append(place)
    stages: dict[str, list[list[int]]] = {}
    for weight, its_places in places.items():
        pattern = re.sub(r"\d+", r"\\d+", literal(weight.name), count=1)
        stages.setdefault(pattern, []).append(its_places)
    message = "each of these has a rule of its own below"
    return [
        {"match": f"^{pattern}$", "expect": {"count": len(members), "message": message}}
        for pattern, members in stages.items()
        if all(members) and any(member != members[0] for member in members)
    ][:1]


def rules_for(edits: list[Edit], weights: list[Weight], idle: list[Weight]) -> list[Rule]:
    """A rule has `\\d+` where all such `weights` have its edit, or are `idle` and cannot tell."""
    groups: list[list[Edit]] = []
    last_group: dict[Weight, int] = {}
    for edit in edits:
        after = max(last_group.get(weight, -1) for weight in edit.weights) + 1
        kinds = [group[0].kind() for group in groups[after:]]
        if edit.kind() not in kinds:
            groups.append([])
        place = after + [*kinds, edit.kind()].index(edit.kind())
        groups[place].append(edit)
        last_group |= dict.fromkeys(edit.weights, place)
    rules = [rule for group in groups for rule in _rules(group[0], _patterns(group, weights, idle))]
    return _guards(groups, weights) + rules

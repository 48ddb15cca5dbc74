"""Drafts a recipe from two models that run, and verifies and mends it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from .. import _live, _native
from .._report import Report
from .edits import Edit, Rule, rules_for
from .models import Model
from .proof import Comparison, Proof, advice, yaml_line
from .search import Search
from .trace import Trace
from .values import randomize


def _in_order_of_use(model: Model) -> dict[str, Any]:
    trace = Trace(model)
    model(trace)
    places: dict[str, int] = {}
    for place, (weight, _) in enumerate(trace.uses):
        # The names of a tie, such as an embedding and a head, stand for its kinds of use in turn.
        places.setdefault(next((n for n in weight.names if n not in places), weight.name), place)
    aliases = {name for weight in model.weights for name in weight.names[1:]} - set(places)
    # One that is not used, such as an idle expert, stays behind its neighbour.
    place = -1
    state = {name: value for name, value in model.state.items() if isinstance(value, Tensor)}
    for name in [name for name in state if name not in aliases]:
        place = places.setdefault(name, place)
    places |= dict.fromkeys(aliases, len(trace.uses))
    return {name: state[name] for name in sorted(state, key=places.__getitem__)}


def _is_layout(edit: Edit) -> bool:
    """Whether the writer of rules can find it from values, and say it as part of a pairing."""
    return edit.form == "moved" or "transpose" in edit.action


@dataclass
class Draft:
    rules: str
    proof: Proof
    report: Report
    comparison: Comparison | None
    search: Search | None


class Deriver:
    def __init__(self, old: Model, new: Model) -> None:
        self.old, self.new = old, new
        randomize(old, old.seed)
        self.sides = [_in_order_of_use(old), _in_order_of_use(new)]

    def rules(self, evidence: str, proven: set[str], must_run: bool) -> str:
        source, target = map(_live.hold, self.sides)
        return _native.draft_rules(source, target, evidence, proven, must_run)

    def draft(self, rules: str) -> Draft:
        options = {"recipe_text": f"version: 1\n{rules}"}
        proof = Proof(self.old, self.new, options, seed=self.old.seed)
        migration, comparison = proof.attempt([])
        search = proof.search(comparison) if comparison and not comparison.problem else None
        return Draft(rules, proof, Report(*migration.rendered()), comparison, search)

    def finish(self, draft: Draft) -> tuple[list[Rule], Comparison] | None:
        if draft.comparison and draft.comparison.agrees:
            return [], draft.comparison
        # The models may hold another draft's values by now.
        if not draft.search or not draft.proof.attempt([])[1]:
            return None
        return draft.proof.mend(draft.search)

    def tidy(self, draft: Draft, proven: set[str]) -> tuple[str, list[Rule]] | None:
        """Drafts again from the values after swaps and transposes, which then need no rule."""
        edits = list(filter(_is_layout, draft.search.edits if draft.search else []))
        if not edits or not draft.proof.attempt(rules_for(edits, self.new.weights, []))[1]:
            return None
        again = self.draft(self.rules("values", proven, True))
        finished = self.finish(again)
        return finished and (again.rules, finished[0])

    def derive(self) -> str:
        drafts: dict[str, Draft] = {}
        for evidence in "order", "names":
            drafts[evidence] = self.draft(self.rules(evidence, set(), True))
        ranked = sorted(drafts.items(), key=lambda item: _promise(item[1]), reverse=True)
        if len({_pairings(draft) for draft in drafts.values()}) == 1:
            ranked = ranked[:1]
        for evidence, draft in ranked:
            if not (finished := self.finish(draft)):
                continue
            repairs, comparison = finished
            idle = [name for weight in comparison.idle() for name in weight.names]
            proven = set(self.sides[1]) - set(idle)
            plain = self.rules(evidence, proven, True), repairs
            rules, repairs = min(plain, self.tidy(draft, proven) or plain, key=_rule_count)
            head = f"Verified: the models agree to {comparison.difference:.1g} with random values."
            if idle:
                head += f"\n# No compared output depends on {len(idle)} of the tensors, such as "
                head += ascii(idle[0])
            lines = "".join(f"  - {yaml_line(rule)}\n" for rule in repairs)
            return f"# {head}\nversion: 1\n{rules}{lines}"
        evidence, draft = ranked[0]
        head = f"# Not proven: {ascii(_why_not(draft))[1:-1]}."
        return f"{head}\nversion: 1\n{self.rules(evidence, set(), False)}"


def _rule_count(recipe: tuple[str, list[Rule]]) -> int:
    return recipe[0].count("\n  - ") + len(recipe[1])


def _pairings(draft: Draft) -> str:
    return repr([row["from"] for row in draft.report.tensors])


def _promise(draft: Draft) -> tuple[object, ...]:
    progress = draft.search.parting.progress if draft.search else ()
    return progress[:1], -draft.report.summary["initialized"], progress, -len(draft.rules)


def _why_not(draft: Draft) -> str:
    if not draft.comparison:
        return next(d["message"] for d in draft.report.diagnostics if d["severity"] == "error")
    if not draft.search:
        return str(draft.comparison.problem)
    return f"the models part; {advice(draft.search.parting, True)}"

"""Drafts a recipe from two models that run, and verifies and mends it."""

from __future__ import annotations

from dataclasses import dataclass

from .. import _live, _native
from .._report import Report
from .edits import Edit, Rule, rules_for
from .models import Model
from .order import orders_of_use
from .proof import Comparison, Proof, report_of, yaml_line
from .search import Search
from .values import randomize

MOST_FINDINGS = 5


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
        randomize(old, old.seed, 1, set())
        in_time, by_flow = zip(orders_of_use(old), orders_of_use(new), strict=True)
        self.sides = {"order": in_time, "flow": by_flow, "names": in_time, "values": in_time}

    def rules(self, evidence: str, proven: set[str], must_run: bool) -> str:
        source, target = map(_live.hold, self.sides[evidence])
        pair_by = "order" if evidence == "flow" else evidence
        return _native.draft_rules(source, target, pair_by, proven, must_run)

    def draft(self, rules: str) -> Draft:
        options = {"recipe_text": f"version: 1\n{rules}"}
        proof = Proof(self.old, self.new, options, seed=self.old.seed)
        migration, comparison = proof.attempt([])
        search = proof.search(comparison) if comparison and not comparison.problem else None
        return Draft(rules, proof, report_of(migration), comparison, search)

    def mend(self, draft: Draft) -> list[Rule] | None:
        if draft.comparison and draft.comparison.agrees:
            return []
        # The models may hold another draft's values by now.
        if not draft.search or not draft.proof.attempt([])[1]:
            return None
        mended = draft.proof.mend(draft.search)
        return mended[0] if mended else None

    def tidy(self, draft: Draft, proven: set[str]) -> tuple[str, list[Rule]] | None:
        """Drafts again from the values after swaps and transposes, which then need no rule."""
        edits = list(filter(_is_layout, draft.search.edits if draft.search else []))
        if not edits or not draft.proof.attempt(rules_for(edits, self.new.weights, []))[1]:
            return None
        again = self.draft(self.rules("values", proven, True))
        repairs = self.mend(again)
        return None if repairs is None else (again.rules, repairs)

    def verified(self, evidence: str, draft: Draft) -> str | None:
        if (repairs := self.mend(draft)) is None:
            return None
        migration, comparison = draft.proof.attempt(repairs)
        if not comparison or not comparison.agrees:
            return None
        findings = comparison.blind_spots(report_of(migration))
        doubted = {finding.tensor for finding in findings}
        proven = set(self.new.state) - {
            name for weight in self.new.weights if weight.name in doubted for name in weight.names
        }
        plain = self.rules(evidence, proven, True), repairs
        rules, repairs = min(plain, self.tidy(draft, proven) or plain, key=_rule_count)
        lines = [f"Verified: the models agree to {comparison.difference:.1g} with random values."]
        lines += [f"But {finding.message}." for finding in findings[:MOST_FINDINGS]]
        if findings[MOST_FINDINGS:]:
            lines.append(f"`migrate verify` lists {len(findings) - MOST_FINDINGS} more.")
        rules += "".join(f"  - {yaml_line(rule)}\n" for rule in repairs)
        return _recipe(lines, rules if "\n  - " in rules else rules.replace(":", ": []", 1))

    def derive(self) -> str:
        drafts = [(e, self.draft(self.rules(e, set(), True))) for e in ("order", "flow", "names")]
        ranked = sorted(drafts, key=lambda item: _promise(item[1]), reverse=True)
        tried = set()
        for evidence, draft in ranked:
            if _pairings(draft) not in tried and (text := self.verified(evidence, draft)):
                return text
            tried.add(_pairings(draft))
        evidence, draft = ranked[0]
        return _recipe([f"Not proven: {_why_not(draft)}."], self.rules(evidence, set(), False))


def _recipe(comments: list[str], rules: str) -> str:
    head = "".join(f"# {line.encode('unicode_escape').decode()}\n" for line in comments)
    return f"{head}version: 1\n{rules}"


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
    return f"the models part, and no known repair mends it; {draft.search.parting.advice()}"

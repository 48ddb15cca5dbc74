"""Fills the new model by a recipe, runs both, and says what that shows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import _live, _native
from .._filling import Filling
from .._report import Report
from .._request import recipe_text, to_json
from . import blind_spots
from .blind_spots import Finding
from .edits import Rule, rules_for
from .models import Model, Weight
from .outputs import default_tolerance, differences, outputs_of, why_incomparable
from .parting import Recording
from .search import Search
from .trace import Trace
from .values import randomize, rounding_difference

# Smaller values tame a model that magnifies rounding errors, such as a long recurrence.
GAINS = 1, 0.5, 0.25


class Comparison:
    """One pass of each model."""

    def __init__(self, old: Model, new: Model, tolerance: float | None) -> None:
        self.old, self.new = Trace(old), Trace(new)
        self.expected = outputs_of(self.old)
        self.actual = outputs_of(self.new, self.expected)
        self.tolerance = default_tolerance(self.old, self.new) if tolerance is None else tolerance
        self.problem = why_incomparable(self.expected, self.actual)
        shares = [] if self.problem else differences(self.expected, self.actual)
        self.difference = max(shares, default=math.inf)
        self.agrees = self.difference <= self.tolerance and not self.problem

    def idle(self) -> list[Weight]:
        return blind_spots.idle_weights(self.new, self.actual)

    def blind_spots(self, plan: Report) -> list[Finding]:
        """The models must still hold the values that were compared."""
        fresh = _with_status(plan, "initialized")
        return [
            *blind_spots.unexercised(self.new, self.actual, self.tolerance, fresh),
            *blind_spots.dropped_state(self.old, self.expected, _dropped(plan)),
            *blind_spots.other_settings(self.old.model, self.new.model),
        ]


def report_of(migration: _native.Migration) -> Report:
    return Report(*migration.rendered())


def yaml_line(rule: Rule) -> str:
    return _native.yaml_line(to_json(rule))


def _with_status(plan: Report, status: str) -> set[str]:
    return {row["name"] for row in plan.tensors if row["status"] == status}


def _dropped(plan: Report) -> set[str]:
    return {row["name"] for row in plan.dropped}


@dataclass
class Proof:
    old: Model
    new: Model
    options: dict[str, Any]  # For the engine. Files among them go before the old model's state.
    tolerance: float | None = None
    seed: int | None = None  # None: the old model keeps its values.
    gain: float = 1

    def plan(self, repairs: list[Rule]) -> _native.Migration:
        # The engine borrows their memory.
        self.held = {"held_target": _live.hold(self.new.module)}
        if "sources" not in self.options:
            self.held["held_source"] = _live.hold(self.old.module)
        return _native.Migration(
            **self.options,
            **self.held,
            repairs=recipe_text({"version": 1, "rules": repairs}),
            with_optimizer=False,
            with_ema=False,
            device="cpu",
        )

    def fill(self, repairs: list[Rule], other_values: bool) -> _native.Migration:
        self.new.restore()
        migration = self.plan(repairs)
        if migration.is_ok() and self.seed is not None:
            dropped = _dropped(report_of(migration))
            randomize(self.old, self.seed + other_values, self.gain, dropped)
            # A state dict may hold copies, which a hook has made.
            migration = self.plan(repairs)
        if migration.is_ok():
            filling = Filling(migration, self.new.module, None, None)
            if migration.is_ok():
                filling.run()
        return migration

    def compare(self) -> Comparison:
        return Comparison(self.old, self.new, self.tolerance)

    def attempt(
        self, repairs: list[Rule], other_values: bool = False
    ) -> tuple[_native.Migration, Comparison | None]:
        """The comparison is None if the recipe does not fit."""
        while True:
            migration = self.fill(repairs, other_values)
            comparison = self.compare() if migration.is_ok() else None
            if (
                not comparison
                or comparison.agrees
                or self.seed is None
                or self.gain == GAINS[-1]
                or rounding_difference(self.old, comparison.expected) <= comparison.tolerance / 3
            ):
                return migration, comparison
            self.gain = GAINS[GAINS.index(self.gain) + 1]

    def search(self, comparison: Comparison) -> Search:
        return Search(self.new, Recording(self.old), comparison.tolerance)

    def mend(self, search: Search) -> tuple[list[Rule], Comparison] | None:
        """Rules count only if the recipe, with them at its end, holds for other values too."""
        if not search.run():
            return None
        rules = rules_for(search.edits, self.new.weights, self.compare().idle())
        _, mended = self.attempt(rules, other_values=True)
        return (rules, mended) if mended and mended.agrees else None

    def judge(
        self,
        migration: _native.Migration,
        comparison: Comparison | None,
        repair: bool,
        findings: Sequence[Finding] = (),
    ) -> Report:
        if comparison is None:
            return report_of(migration)
        suspects: list[str] = []
        repairs: list[Rule] = []
        if comparison.problem:
            help_ = "compare only what both models compute, with a `run` that returns just that"
            migration.refuse("diverges", comparison.problem, help_)
        elif comparison.agrees:
            for finding in [*findings, *comparison.blind_spots(report_of(migration))]:
                migration.warn(*finding)
        else:
            suspects, repairs = self.explain(migration, comparison, repair)
        report = report_of(migration)
        report.difference = comparison.difference if comparison.difference < math.inf else None
        report.suspects, report.repairs = suspects, repairs
        if comparison.agrees:
            report._conclusion = (
                f"The models agree to {comparison.difference:.1g} of the largest output "
                f"(tolerance: {comparison.tolerance:g})."
            )
        return report

    def explain(
        self, migration: _native.Migration, comparison: Comparison, repair: bool
    ) -> tuple[list[str], list[Rule]]:
        search = self.search(comparison)
        suspects, help_ = search.parting.suspects(), search.parting.advice()
        noise = rounding_difference(self.old, comparison.expected)
        is_noise = comparison.difference < 3 * noise < math.inf
        mended = self.mend(search) if repair and not is_noise else None
        blamed = [weight for edit in search.edits if mended for weight in edit.weights]
        if blamed and not set(blamed) & set(suspects):
            suspects.append(blamed[0])
        if mended:
            these = "this rule" if len(mended[0]) == 1 else "these rules"
            help_ = f"with {these} added, they agree to {mended[1].difference:.1g}:"
        elif is_noise:
            help_ = (
                f"from run to run, or by rounding, the old model's outputs move by {noise:.1g}: "
                "make it repeatable, or use a wider dtype, a shorter example or a larger tolerance"
            )
        elif search.gave_up:
            help_ = f"the search for repairs gave up at its limit, so try smaller models; {help_}"
        elif repair:
            help_ = f"no known repair mends it; {help_}"

        changed = _with_status(report_of(migration), "changed")
        culprit = max(
            suspects, key=lambda w: (w in blamed, w.name in changed, w.is_matrix), default=None
        )
        message = f"the models part at {culprit.name}" if culprit else "the models part"
        if comparison.difference < math.inf:
            message += f": the outputs differ by {comparison.difference:.2g} of the largest"
        else:
            message += ": the new model's outputs are not finite, or the old one's are zero"
        rules = mended[0] if mended else []
        name = culprit.name if culprit else None
        migration.refuse("diverges", message, help_, name, list(map(yaml_line, rules)))
        return [weight.name for weight in suspects], rules

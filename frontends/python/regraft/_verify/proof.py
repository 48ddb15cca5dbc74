"""Fills the new model by a recipe, runs both, and says what that shows."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from typing import Any

from .. import _live, _native
from .._filling import Filling
from .._report import Report
from .._request import recipe_text, to_json
from .edits import Rule, rules_for
from .models import Model, Weight
from .outputs import Output, default_tolerance, differences, outputs_of, why_incomparable
from .parting import Parting, Recording
from .search import Search
from .trace import Trace
from .values import randomize, rounding_difference

# Smaller values tame a model that magnifies rounding errors, such as a long recurrence.
GAINS = 1, 0.5, 0.25
WEIGHTS = "the weights"  # Their entry, where there are others.


@dataclass
class Comparison:
    """One pass of each model."""

    old: Trace
    new: Trace
    expected: list[Output]
    actual: list[Output]
    tolerance: float

    def __post_init__(self) -> None:
        self.problem = why_incomparable(self.expected, self.actual)
        shares = [] if self.problem else differences(self.expected, self.actual)
        self.difference = max(shares, default=math.inf)
        self.agrees = self.difference <= self.tolerance

    def idle(self) -> list[Weight]:
        return _idle(self.new, self.actual)


def _idle(trace: Trace, outputs: list[Output]) -> list[Weight]:
    exercised = trace.escaped
    for output in outputs:
        # Nothing but zeros would come of wrong weights too.
        exercised |= output.weights if output.values.any() else 0
    weights = trace.model.among(~exercised)
    return [w for w in weights if w.tensor.is_floating_point() or w.tensor.is_complex()]


def _module(weights: list[Weight]) -> str:
    return weights[0].name.rpartition(".")[0] or weights[0].name


def yaml_line(rule: Rule) -> str:
    return _native.yaml_line(to_json(rule))


@dataclass
class Proof:
    old: Model
    new: Model
    options: dict[str, Any]  # For the engine.
    config: dict[str, Any] = field(default_factory=dict)
    entries: dict[str, Any] = field(default_factory=dict)
    tolerance: float | None = None
    seed: int | None = None  # None: the old model keeps its values.
    gain: float = 1

    def fill(self, repairs: list[Rule]) -> _native.Migration:
        self.new.restore()
        self.new.module.train()
        source = _live.hold(self.old.module)
        if self.entries:
            source.root, source.is_weights = self.entries | {WEIGHTS: source.root}, False
        source.config = json.dumps(self.config, default=str)
        migration = _native.Migration(
            **self.options,
            weights=WEIGHTS,
            repairs=recipe_text({"version": 1, "rules": repairs}),
            held_source=source,
            held_target=_live.hold(self.new.module),
            with_optimizer=False,
            with_ema=False,
            device="cpu",
        )
        if migration.is_ok():
            filling = Filling(migration, self.new.module, None, None)
            if migration.is_ok():
                filling.run()
        return migration

    def compare(self) -> Comparison:
        old, new = Trace(self.old), Trace(self.new)
        expected, actual = outputs_of(old), outputs_of(new)
        tolerance = default_tolerance(old, new) if self.tolerance is None else self.tolerance
        return Comparison(old, new, expected, actual, tolerance)

    def attempt(
        self, repairs: list[Rule], other_values: bool = False
    ) -> tuple[_native.Migration, Comparison | None]:
        """The comparison is None if the recipe does not fit."""
        while True:
            if self.seed is not None:
                randomize(self.old, self.seed + other_values, self.gain)
            migration = self.fill(repairs)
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
        self, migration: _native.Migration, comparison: Comparison | None, repair: bool
    ) -> Report:
        if comparison is None:
            return Report(*migration.rendered())
        suspects: list[str] = []
        repairs: list[Rule] = []
        if comparison.problem:
            help_ = "have `run` return only what both models compute, and only finite values"
            migration.refuse("diverges", comparison.problem, help_)
        elif comparison.agrees:
            _warn_of_idle(migration, comparison)
        else:
            suspects, repairs = self.explain(migration, comparison, repair)
        report = Report(*migration.rendered())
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
        suspects, help_ = search.parting.suspects(), advice(search.parting, repair)
        noise = rounding_difference(self.old, comparison.expected)
        is_noise = comparison.difference < 3 * noise
        mended = self.mend(search) if repair and not is_noise else None
        blamed = [weight for edit in search.edits if mended for weight in edit.weights]
        if blamed and not set(blamed) & set(suspects):
            suspects.append(blamed[0])
        if mended:
            these = "this rule" if len(mended[0]) == 1 else "these rules"
            help_ = f"with {these} added, they agree to {mended[1].difference:.1g}:"
        elif is_noise:
            help_ = f"rounding alone moves the old model's outputs by {noise:.1g}: " + (
                "use a wider dtype, a shorter example or a larger tolerance"
            )
        elif search.gave_up:
            help_ = "the search for repairs gave up at its limit, so try smaller models; " + help_
        elif search.repairs:
            help_ = "repairs get further, but " + advice(search.parting, repair)

        changed = {
            r["name"] for r in Report(*migration.rendered()).tensors if r["status"] == "changed"
        }
        culprit = max(
            suspects, key=lambda w: (w in blamed, w.name in changed, w.is_matrix), default=None
        )
        message = f"the models part at {culprit.name}" if culprit else "the models part"
        if comparison.difference < math.inf:
            message += f": the outputs differ by {comparison.difference:.2g} of the largest"
        else:
            message += ": the new model's outputs are not finite, or the old one's are zero"
        rules = mended[0] if mended else []
        migration.refuse(
            "diverges", message, help_, culprit and culprit.name, list(map(yaml_line, rules))
        )
        return [weight.name for weight in suspects], rules


def advice(parting: Parting, has_searched: bool) -> str:
    suspects, stray = parting.suspects(), parting.first_stray
    before = suspects or parting.in_order_of_use(stray.weights)[-1:]
    start = _module(before) if before else "the input"
    end = _module(parting.model.among(stray.meets)) if stray.meets else "the output"
    names = ", ".join(weight.name for weight in suspects[:8]) + (", ..." if suspects[8:] else "")
    lead = "no known repair mends it: " if has_searched else ""
    check = f"check {names}, or " if suspects else ""
    code = f"the models' code may differ (an activation, an epsilon) between {start} and {end}"
    return lead + check + code


def _warn_of_idle(migration: _native.Migration, comparison: Comparison) -> None:
    help_ = "use an example that reaches it, or add `allow: [not-exercised]`"
    idle = {name for weight in comparison.idle() for name in weight.names}
    for weight in comparison.idle():
        message = f"no compared output depends on {weight.name}, so nothing is known of it"
        migration.warn("not-exercised", message, help_, weight.name)
    # A stack of experts is one tensor, of which the example may use only some.
    unused = {name for w in _idle(comparison.old, comparison.expected) for name in w.names}
    for row in Report(*migration.rendered()).tensors:
        parts = [name for name in row["from"] if name in unused]
        if parts and len(row["from"]) > 1 and row["name"] not in idle:
            message = f"no compared output depends on the part of {row['name']} from {parts[0]}"
            migration.warn("not-exercised", message, help_, row["name"])

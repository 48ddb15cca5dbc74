"""Tries repairs on the suspects, keeps the one after which the models part later, and goes on."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Iterable, Iterator

from .. import _live, _native
from .._request import recipe_text
from .edits import Edit, rules_for
from .keeping import overwrite
from .models import Model, Weight
from .parting import Parting, Recording
from .repairs import REPAIRS, Repair, Site

# For each step of the search.
MOST_TRIALS = 1500
MOST_SECONDS = 60
NEIGHBOURS = 4


def _apply(repair: Repair) -> bool:
    """By the engine, so that a trial does just what its rule will."""
    tensors = {name: w.tensor for edit in repair for w in edit.weights for name in w.names}
    weights = [weight for edit in repair for weight in edit.weights]
    held = _live.hold(tensors)
    migration = _native.Migration(
        recipe_text=recipe_text({"version": 1, "rules": rules_for(repair, weights, [])}),
        held_source=held,
        held_target=held,
        with_optimizer=False,
        with_ema=False,
        device="cpu",
    )
    if migration.is_ok():
        rows = migration.weights(migration.model())
        migration.fill([(i, _live.Memory(tensors[name])) for name, _, i in rows if i is not None])
    return migration.is_ok()


def _identity(repair: Repair) -> str:
    return repr(sorted(([w.name for w in edit.weights], edit.kind()) for edit in repair))


def _likeness(repair: Repair) -> str:
    """Equal for the same repair in another layer."""
    return re.sub(r"(?<=[.'_l])\d+(?=[.'])", "", _identity(repair))


class Search:
    def __init__(self, new: Model, recording: Recording, tolerance: float) -> None:
        self.new, self.recording, self.tolerance = new, recording, tolerance
        self.parting = Parting(new, recording, tolerance)
        self.repairs: list[Repair] = []
        self.gave_up = False

    @property
    def edits(self) -> list[Edit]:
        return [edit for repair in self.repairs for edit in repair]

    def run(self) -> bool:
        """Returns whether the models agree. The new one is left with all repairs made."""
        while not self.parting.agrees and (found := self.next_repair()):
            repair, self.parting = found
            _apply(repair)
            self.repairs.append(repair)
        return self.parting.agrees

    def sites(self) -> Iterator[Site]:
        """The suspects, and then their neighbours too, which may have been cleared wrongly."""
        used = self.parting.in_order_of_use()
        weights = list(dict.fromkeys(used + self.new.weights))
        weights = [weight for weight in weights if weight.is_inexact]
        suspects = [weight for weight in self.parting.suspects() if weight in weights]
        widths = [width for width, _ in self.recording.widths.most_common()]
        yield Site(suspects, weights, self.parting.cleared, widths)
        behind = self.parting.in_order_of_use(self.parting.first_stray.weights)
        ahead = used[used.index(behind[-1]) + 1 :] if behind else used
        wider: list[Weight] = behind[-len(suspects) - NEIGHBOURS :] + ahead[: NEIGHBOURS // 2]
        wider = [weight for weight in weights if weight in wider or weight in suspects]
        yield Site(wider, weights, 0, widths)

    def rounds(self) -> Iterator[tuple[Iterable[Repair], bool]]:
        """Each says whether a repair will do that clears nothing past the suspects, as when q is
        mended and k not yet. A wrong one can do that too, so it waits for all rows to be tried."""
        sites = list(self.sites())
        known = set(map(_likeness, self.repairs))
        for site in sites if known else []:
            for row in REPAIRS:
                yield from (([one], True) for one in row(site) if _likeness(one) in known)
        yield from ((row(site), row is REPAIRS[-1]) for site in sites for row in REPAIRS)

    def next_repair(self) -> tuple[Repair, Parting] | None:
        tried: set[str] = set()
        deadline = time.monotonic() + MOST_SECONDS
        best: tuple[Repair, Parting] = [], self.parting
        so_far = self.parting.cleared | self.parting.first_stray.weights
        for repairs, part_will_do in self.rounds():
            for repair in repairs:
                self.gave_up = len(tried) >= MOST_TRIALS or time.monotonic() > deadline
                if best[1].agrees or self.gave_up:
                    break
                if _identity(repair) not in tried:
                    tried.add(_identity(repair))
                    parting = self.trial(repair)
                    if parting and parting.progress > best[1].progress:
                        best = repair, parting
            is_sure = best[1].agrees or best[1].cleared & ~so_far
            if is_sure or (best[0] and part_will_do) or self.gave_up:
                break
        return best if best[0] else None

    def trial(self, repair: Repair) -> Parting | None:
        before = {w: w.tensor.detach().clone() for edit in repair for w in edit.weights}
        try:
            # Wrong values can make a model fail, as when they are no numbers any more.
            with contextlib.suppress(Exception):
                return Parting(self.new, self.recording, self.tolerance) if _apply(repair) else None
            return None
        finally:
            for weight, values in before.items():
                overwrite(weight.tensor, values)

"""Finds where two models part.

Each activation of the old model leaves a fingerprint that ignores layout, so the models' modules
need not correspond. An activation of the new model is right if it has a counterpart among those.
"""

from __future__ import annotations

import bisect
import contextlib
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .models import Model, Weight, is_inexact
from .outputs import Output, differences, outputs_of
from .trace import Flow, Operands, Trace, is_plain, weights_met

FREQUENCIES = 3.0, 4.7
MOST_SUSPECTS = 8
PATIENCE = 8  # After so many wrong layers on end, the rest of a pass tells nothing.


class Fingerprint(NamedTuple):
    """Each wave differs by about the relative error of the elements, however many those are."""

    size: int
    rms: float
    waves: tuple[float, ...]

    def distance(self, other: Fingerprint) -> float:
        return max(abs(self.rms / other.rms - 1), math.dist(self.waves, other.waves))


def fingerprint(tensor: Tensor) -> Fingerprint | None:
    real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    values, size = real.double(), real.numel()
    rms = torch.linalg.vector_norm(values).item() / math.sqrt(size or 1)
    if not 0 < rms < math.inf:
        return None
    sums = [values.mul(each / rms).sin_().sum().item() / each for each in FREQUENCIES]
    return Fingerprint(size, rms, tuple(total / math.sqrt(size) for total in sums))


def _activations(operands: Operands) -> list[tuple[Tensor, Flow, object]]:
    """Those that depend on a weight, each with what tells it from other parts of its storage."""
    return [
        (tensor, flow, (tensor.storage_offset(), tensor.numel()))
        for tensor, flow in operands
        if flow.is_activation and flow.weights and is_plain(tensor) and is_inexact(tensor)
    ]


class Recording(Trace):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.prints: list[Fingerprint] = []
        self.widths: Counter[int] = Counter()  # Of activations. That of a head is among them.
        self.outputs = outputs_of(self)
        self.prints.sort()

    def compute(self, op: Any, args: Any, kwargs: Any, operands: Operands) -> Any:
        for tensor, flow, part in _activations(operands):
            self.widths.update(tensor.shape[2:][-1:])
            if part not in flow.seen:
                flow.seen[part] = found = fingerprint(tensor)
                self.prints += [found] if found else []
        # The other model may run its experts one by one.
        if "grouped_mm" in op._schema.name and len(operands) > 2:
            rows, _, ends = (tensor for tensor, _ in operands[:3])
            self.prints += filter(None, map(fingerprint, rows.tensor_split(ends.tolist())))
        return op(*args, **kwargs)

    def counterpart(self, own: Fingerprint | None, within: float) -> Fingerprint | None:
        if own is None:
            return None
        start, end = (
            bisect.bisect(self.prints, (own.size, own.rms * (1 + side)))
            for side in (-within, within)
        )
        # The first, so that copies of one activation have one counterpart.
        return next((one for one in self.prints[start:end] if own.distance(one) <= within), None)


@dataclass
class Stray:
    """An activation with no counterpart."""

    weights: int  # Those that it depends on.
    meets: int  # 0 for an output.


class GivenUp(BaseException):
    """No `except Exception` in a model catches it."""


class Parting(Trace):
    """One pass of the new model, held against the old one's recording."""

    def __init__(self, model: Model, recording: Recording, tolerance: float) -> None:
        super().__init__(model)
        self.recording, self.within = recording, tolerance / 3
        self.strays: list[Stray] = []
        self.wrong_layers: list[int] = []  # Since the last right one, each feeding the next.
        # With the weights behind the first match of each. What adds nothing to that is not cleared.
        self.counterparts: dict[Fingerprint, int] = {}
        # A fingerprint cannot see that features are in the wrong order. The next weight does, so
        # only an activation that is right as it meets one clears the weights before it.
        self.cleared = 0
        self.plausible = 0
        self.last_met = 0
        self.agrees = False
        with contextlib.suppress(GivenUp):
            self.judge(outputs_of(self, recording.outputs), tolerance)

    def compute(self, op: Any, args: Any, kwargs: Any, operands: Operands) -> Any:
        met = weights_met(operands)
        self.last_met = met or self.last_met
        for tensor, flow, part in _activations(operands):
            if part not in flow.seen:
                flow.seen[part] = self.recording.counterpart(fingerprint(tensor), self.within)
            if flow.seen[part]:
                weights = self.counterparts.setdefault(flow.seen[part], flow.weights)
                self.plausible |= weights
                # A step of a sequence owes nothing to the later ones that share its storage.
                if tensor.nbytes < tensor.untyped_storage().nbytes():
                    operands[:] = [
                        (t, Flow(weights, True) if t is tensor else f) for t, f in operands
                    ]
                if met and weights & ~self.cleared:
                    self.cleared |= weights
                    self.wrong_layers.clear()
            # What meets a gain or a bias may lie inside an operation that the old model fuses.
            elif met and torch.Tag.pointwise not in op.tags:
                self.strays.append(Stray(flow.weights, met))
                last = self.wrong_layers[-1] if self.wrong_layers else flow.weights
                if flow.weights & last and not flow.weights & met:
                    self.wrong_layers.append(met)
        if len(self.wrong_layers) > PATIENCE:
            raise GivenUp
        return op(*args, **kwargs)

    def judge(self, outputs: list[Output], tolerance: float) -> None:
        shares = differences(self.recording.outputs, outputs)
        self.agrees = all(share <= tolerance for share in shares)
        for output, share in zip(outputs, shares, strict=True):
            if share <= tolerance:
                self.cleared |= output.weights
            else:
                self.strays.append(Stray(output.weights, 0))

    @property
    def progress(self) -> tuple[bool, int, int]:
        return self.agrees, self.cleared.bit_count(), len(self.counterparts)

    @property
    def first_stray(self) -> Stray:
        doubtful = [stray for stray in self.strays if stray.weights & ~self.cleared]
        return (doubtful or self.strays[-1:] or [Stray(0, 0)])[0]

    def in_order_of_use(self, bits: int = -1) -> list[Weight]:
        return [weight for weight in dict.fromkeys(w for w, _ in self.uses) if weight.bit & bits]

    def suspects(self) -> list[Weight]:
        bits = self.first_stray.weights & ~self.cleared
        if bits.bit_count() > MOST_SUSPECTS:
            bits = bits & ~self.plausible or bits
        # A head that is tied to the embedding has been cleared with that.
        return self.in_order_of_use(bits or self.last_met & self.first_stray.weights)

    def advice(self) -> str:
        suspects, stray = self.suspects(), self.first_stray
        ends = (suspects or self.in_order_of_use(stray.weights)[-1:]), self.model.among(stray.meets)
        start, end = (
            (weights[0].name.rpartition(".")[0] or weights[0].name) if weights else f"the {side}"
            for weights, side in zip(ends, ["input", "output"], strict=True)
        )
        names = [weight.name for weight in suspects[:MOST_SUSPECTS]]
        check = f"check {', '.join(names)}, or " if names else ""
        place = f"within {start}" if start == end else f"between {start} and {end}"
        return f"{check}the models' code may differ (an activation, an epsilon) {place}"

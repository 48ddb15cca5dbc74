"""What a model returns, and how far that is from what the other returns."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .models import is_inexact
from .trace import Trace

# By the coarsest dtype in use. Even float64 models tend to compute some steps in float32.
TOLERANCES = {torch.bfloat16: 5e-2, torch.float16: 1e-2}
FLOAT32_TOLERANCE = 1e-4


MASKED = -1e4  # Logits at or below it would dwarf the others, so they are compared apart.


@dataclass
class Output:
    path: str  # Its keys and indices within what the model returns.
    values: Tensor
    weights: int  # Those that it depends on.


def leaves(value: Any, path: str = "") -> list[tuple[str, Tensor]]:
    """Other objects, such as a cache of keys and values, are not compared."""
    if isinstance(value, Tensor | int | float):
        return [(path, torch.as_tensor(value))]
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, list | tuple):
        value = dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    items = value.items() if isinstance(value, Mapping) else []
    return [leaf for key, item in items for leaf in leaves(item, f"{path}/{key}")]


def widened(tensor: Tensor) -> Tensor:
    wide = torch.promote_types(tensor.dtype, torch.float32) if is_inexact(tensor) else torch.int64
    return tensor.to_dense().to(wide)


def outputs_of(trace: Trace, like: list[Output] | None = None) -> list[Output]:
    """In the order of `like`, if it has the same keys."""
    outputs = [
        Output(path, widened(leaf.detach()).to("cpu", copy=True), trace.flow_of(leaf).weights)
        for path, leaf in leaves(trace.model(trace))
    ]
    places = {output.path: i for i, output in enumerate(like or [])}
    if places.keys() == {output.path for output in outputs}:
        outputs.sort(key=lambda output: places[output.path])
    return outputs


def is_masked(values: Tensor) -> Tensor:
    masked = values.real <= MASKED
    return masked & ~masked.all()


def default_tolerance(*traces: Trace) -> float:
    return max(
        [FLOAT32_TOLERANCE, *(TOLERANCES.get(dtype, 0) for one in traces for dtype in one.dtypes)]
    )


def why_incomparable(old: list[Output], new: list[Output]) -> str | None:
    if len(old) != len(new) or not old:
        return f"the old model returns {len(old)} tensors, and the new one {len(new)}"
    for i, (ours, theirs) in enumerate(zip(old, new, strict=True)):
        before, after = list(ours.values.shape), list(theirs.values.shape)
        if before != after:
            return f"output {i} is {before} in the old model, and {after} in the new one"
        if not (ours.values.isfinite() | is_masked(ours.values)).all():
            return f"output {i} of the old model is not finite"
    return None


def _share(expected: Tensor, actual: Tensor) -> float:
    if expected.shape != actual.shape:
        return math.inf
    # The next token's number is no nearer than any other.
    if not is_inexact(expected):
        return 0 if torch.equal(expected, actual) else 1
    shares = [0.0]
    masked = is_masked(expected)
    for part in (masked, ~masked) if masked.any() else [...]:
        ours, theirs = expected[part], actual[part]
        # Any two such logits give a probability of zero.
        if not torch.equal(ours, theirs) and not (part is masked and _are_masks(ours, theirs)):
            shares.append(((theirs - ours).abs().max() / ours.abs().max()).item())
    return math.inf if any(map(math.isnan, shares)) else max(shares)


def _are_masks(*tensors: Tensor) -> bool:
    return all(tensor.real.max() == tensor.real.min() <= MASKED for tensor in tensors)


def differences(old: list[Output], new: list[Output]) -> list[float]:
    """For each output: the largest difference, as a share of the old one's largest value."""
    if len(old) != len(new):
        return [math.inf] * len(new)
    return [_share(ours.values, theirs.values) for ours, theirs in zip(old, new, strict=True)]

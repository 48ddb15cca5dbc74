"""What a model returns, and how far that is from what the other returns."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .trace import Trace

# By the coarsest dtype in use. Even float64 models tend to compute some steps in float32.
TOLERANCES = {torch.bfloat16: 5e-2, torch.float16: 1e-2}
FLOAT32_TOLERANCE = 1e-4


@dataclass
class Output:
    values: Tensor
    weights: int  # Those that it depends on.


def _leaves(value: Any) -> list[Tensor]:
    """Other objects, such as a cache of keys and values, are not compared."""
    if isinstance(value, Tensor | int | float):
        return [torch.as_tensor(value)]
    if isinstance(value, Mapping):
        value = list(value.values())
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    items = value if isinstance(value, list | tuple) else []
    return [leaf for item in items for leaf in _leaves(item)]


def outputs_of(trace: Trace) -> list[Output]:
    leaves = _leaves(trace.model(trace))
    return [
        Output(leaf.detach().to("cpu", copy=True), trace.flow_of(leaf).weights) for leaf in leaves
    ]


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
        if not ours.values.isfinite().all():
            return f"output {i} of the old model is not finite"
    return None


def _share(expected: Tensor, actual: Tensor) -> float:
    if expected.shape != actual.shape or not actual.isfinite().all():
        return math.inf
    if torch.equal(expected, actual):
        return 0
    wide = torch.promote_types(torch.promote_types(expected.dtype, actual.dtype), torch.float32)
    expected, actual = expected.to(wide), actual.to(wide)
    return ((actual - expected).abs().max() / expected.abs().max()).item()


def differences(old: list[Output], new: list[Output]) -> list[float]:
    """For each output: the largest difference, as a share of the old one's largest value."""
    if len(old) != len(new):
        return [math.inf] * len(new)
    return [_share(ours.values, theirs.values) for ours, theirs in zip(old, new, strict=True)]

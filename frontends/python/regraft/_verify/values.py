"""Random values that hide no mistake."""

from __future__ import annotations

import math
import re
from typing import Any

import torch
from torch import Tensor, nn

from .keeping import overwrite
from .models import Model, Weight
from .outputs import Output, differences, outputs_of
from .trace import Operands, Trace, tensors_in, weights_met

SPREAD = 0.3  # Of biases around 0, and of gains around 1.
STATISTIC = re.compile(r"(^|[._])(running|moving)_\w+$")


def is_blank_buffer(weight: Weight) -> bool:
    """One value throughout: a constant of the model's code, or state that training would fill."""
    tensor = weight.tensor
    if isinstance(tensor, nn.Parameter) or STATISTIC.search(weight.name):
        return False
    return bool((tensor == tensor[(0,) * tensor.ndim]).all())


def _is_learned(weight: Weight, dropped: set[str]) -> bool:
    """Any other buffer, such as a mask or a table of angles, is taken for a constant."""
    if is_blank_buffer(weight):
        return not dropped.issuperset(weight.names)
    return isinstance(weight.tensor, nn.Parameter) or bool(STATISTIC.search(weight.name))


def _random_like(weight: Weight, generator: torch.Generator) -> Tensor:
    dtype = torch.complex64 if weight.tensor.is_complex() else torch.float32
    noise = torch.randn(weight.shape, generator=generator, dtype=dtype, device="cpu")
    if is_blank_buffer(weight) and weight.tensor.any():
        return noise.mul_(SPREAD).exp_() * weight.tensor.cpu()
    is_variance = re.search(r"(^|[._])var(iance)?$", weight.name)
    if weight.is_matrix and not is_variance:
        return noise.div_(math.sqrt(noise.squeeze()[0].numel()))
    # Gains and layer scales start out positive, and some vectors must stay so.
    is_positive = is_variance or bool((weight.tensor.real > 0).all())
    return noise.mul_(SPREAD).exp_() if is_positive else noise.mul_(SPREAD)


def _rms(tensor: Tensor) -> float:
    return tensor.abs().float().square().mean().sqrt().item()


class Calibration(Trace):
    """Scales each matrix at its first use, so that what it adds to the result has a given size.

    So a deep model neither explodes nor fades, whatever its activations and its layouts.
    """

    def __init__(self, model: Model, matrices: set[Weight], gain: float) -> None:
        super().__init__(model)
        self.matrices, self.gain = matrices, gain

    def compute(self, op: Any, args: Any, kwargs: Any, operands: Operands) -> Any:
        result = op(*args, **kwargs)
        due = [(view, flow.weight) for view, flow in operands if flow.weight in self.matrices]
        is_product = torch.Tag.pointwise not in op.tags and not op._schema.is_mutable
        if len(due) != 1 or not is_product or not weights_met(operands):
            return result
        ((view, weight),) = due
        zeroed = [torch.zeros_like(view) if arg is view else arg for arg in args]
        rest = op(*zeroed, **kwargs)
        size = _rms(tensors_in([result])[0] - tensors_in([rest])[0])
        if weight is None or not 0 < size < math.inf:
            return result
        self.matrices.remove(weight)
        with torch.inference_mode():
            weight.tensor.data.mul_(self.gain / size)
        return op(*args, **kwargs)


def randomize(model: Model, seed: int, gain: float, dropped: set[str]) -> None:
    model.restore()
    generator = torch.Generator().manual_seed(seed)
    learned = [
        weight for weight in model.weights if weight.is_inexact and _is_learned(weight, dropped)
    ]
    for weight in learned:
        overwrite(weight.tensor, _random_like(weight, generator))
    model(Calibration(model, {weight for weight in learned if weight.is_matrix}, gain))


class Rounding(Trace):
    """Moves each result of a weight by a rounding error, as another implementation would."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.generator = torch.Generator().manual_seed(0)

    def compute(self, op: Any, args: Any, kwargs: Any, operands: Operands) -> Any:
        result = op(*args, **kwargs)
        for tensor in tensors_in([result])[:1] if weights_met(operands) else []:
            if tensor.is_floating_point():
                noise = torch.randn(tensor.shape, generator=self.generator, device="cpu")
                tensor.mul_(1 + noise.to(tensor.device) * (torch.finfo(tensor.dtype).eps / 2))
        return result


def rounding_difference(model: Model, outputs: list[Output]) -> float:
    """How far rounding alone moves the model's outputs."""
    return max(differences(outputs, outputs_of(Rounding(model))), default=0)

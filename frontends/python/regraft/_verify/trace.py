"""Follows each operation of a forward pass, and tracks which weights its results depend on."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from .models import Model, Weight


@dataclass
class Flow:
    """Where the values of a storage come from."""

    weights: int = 0
    is_activation: bool = False  # Else it is made of the model's own tensors alone.
    weight: Weight | None = None  # Set if it is that very tensor, or a view of it.
    seen: dict[object, Any] = field(default_factory=dict)  # For subclasses, until it is written.


Operands = list[tuple[Tensor, Flow]]


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found


def is_plain(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def weights_met(operands: Operands) -> int:
    """The weights that an operation brings together with an activation."""
    met = 0
    for _, flow in operands:
        met |= 0 if flow.is_activation else flow.weights
    return met if any(flow.is_activation for _, flow in operands) else 0


def _multiplies_zeros(op: Any, operands: Operands) -> bool:
    """As with the first state of a recurrence, which shows nothing of its matrix."""
    return op._schema.name in ("aten::mm", "aten::addmm", "aten::bmm") and any(
        flow.is_activation and not flow.weights and not tensor.any()
        for tensor, flow in operands[-2:]
    )


class Trace(TorchDispatchMode):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.flows = WeakIdKeyDictionary()
        # Each weight with each kind of operation, in order, and all weights behind that result.
        self.uses: dict[tuple[Weight, object], int] = {}
        self.escaped = 0  # Weights that were read as Python numbers.
        self.dtypes: set[torch.dtype] = set()

    def flow_of(self, tensor: Tensor) -> Flow:
        if not is_plain(tensor):
            return self.flows.get(tensor) or Flow(0, True)
        if weight := self.model.weight_under(tensor):
            return Flow(weight.bit, False, weight)
        return self.flows.get(tensor.untyped_storage()) or Flow(0, tensor.ndim > 0)

    def compute(self, op: Any, args: Any, kwargs: Any, operands: Operands) -> Any:
        """Runs an operation that is no view. It may give operands more exact flows."""
        return op(*args, **kwargs)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = op._schema.name
        reads_values = not (name.endswith("_like") or name.startswith("aten::new_"))
        given = tensors_in([*args, *kwargs.values()]) if reads_values else []
        operands = [(tensor, self.flow_of(tensor)) for tensor in given]
        is_void = _multiplies_zeros(op, operands)
        result = op(*args, **kwargs) if op.is_view else self.compute(op, args, kwargs, operands)

        weights = 0
        for tensor, flow in operands:
            weights |= 0 if is_void and flow.weight and flow.weight.is_matrix else flow.weights
            if flow.weights:
                self.dtypes.add(tensor.dtype)
        for _, flow in [] if op.is_view else operands:
            if flow.weight and flow.weights:
                self.uses.setdefault((flow.weight, op), weights)
        is_activation = any(flow.is_activation for _, flow in operands)
        if isinstance(result, int | float) and not is_activation:
            self.escaped |= weights
        for tensor in tensors_in([result]):
            key = tensor.untyped_storage() if is_plain(tensor) else tensor
            # Under inference mode, an operation that counts as a view may copy.
            if not (op.is_view and is_plain(given[0]) and key is given[0].untyped_storage()):
                self.flows[key] = Flow(weights, is_activation or (not given and tensor.ndim > 0))
        return result

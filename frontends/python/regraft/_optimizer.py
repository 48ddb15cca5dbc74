"""Hands the state that the engine has moved to a live optimizer, by the parameters' names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from . import _live, _native, _sharding

MEMBER_KEYS = "params", "param_names"


@dataclass
class Planned:
    """A tensor that has no memory yet."""

    tensor_id: int
    dtype: str
    shape: list[int]


class OptimizerLoad:
    """The live optimizer may hold other parameters than the saved one, or in another order."""

    def __init__(
        self,
        migration: _native.Migration,
        node: int,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
    ) -> None:
        self.migration = migration
        self.optimizer = optimizer
        self.parameters = [each for group in optimizer.param_groups for each in group["params"]]
        self.state: dict[int, Any] = {}
        self.groups: list[dict[str, Any]] = []

        saved = migration.value(node, Planned)
        named = _live.plain_state(model)
        found = {
            id(named[name]): (number, saved["state"].get(key))
            for number, group in enumerate(saved["param_groups"])
            for key, name in zip(group["params"], group["param_names"], strict=True)
            if name in named
        }
        if not any(id(parameter) in found for parameter in self.parameters):
            self.refuse(
                "the optimizer holds none of the parameters whose state was saved",
                "make it from the parameters of the model that is being filled",
            )
        for index, parameter in enumerate(self.parameters):
            if state := found.get(id(parameter), (0, None))[1]:
                self.state[index] = state
                self.check_sharding(state, parameter)
        # An optimizer may keep values of its own there too, such as a count of steps.
        members = {key for group in saved["param_groups"] for key in group["params"]}
        self.own_state = {key: item for key, item in saved["state"].items() if key not in members}
        first = 0
        for group in optimizer.param_groups:
            numbers = {found[id(each)][0] for each in group["params"] if id(each) in found}
            settings = self.settings_of([saved["param_groups"][n] for n in sorted(numbers)])
            indices = list(range(first, first + len(group["params"])))
            self.groups.append({**group, **settings, "params": indices})
            first += len(indices)

    def refuse(self, message: str, fix: str) -> None:
        self.migration.refuse("ambiguous-state", message, fix)

    def check_sharding(self, state: dict[str, Any], parameter: torch.Tensor) -> None:
        for key, value in state.items() if _sharding.is_dtensor(parameter) else ():
            if isinstance(value, Planned) and value.shape not in ([], list(parameter.shape)):
                self.refuse(
                    f"the optimizer's {key} has another shape than its sharded parameter, so how "
                    "to shard it is not known",
                    "migrate the checkpoint, and load that with torch.distributed.checkpoint",
                )

    def settings_of(self, groups: list[dict[str, Any]]) -> dict[str, Any]:
        """Those of the saved groups that one live group's parameters come from."""
        if len(groups) > 1:
            self.refuse(
                "a parameter group of the optimizer spans several of the saved groups",
                "group the parameters as before, or regroup them with `groups` in `source.follow`",
            )
        if not groups:
            return {}
        # Flags come and go between releases of PyTorch. Numbers tell the kind of optimizer.
        defaults = self.optimizer.defaults.items()
        lacking = [k for k, v in defaults if type(v) in (int, float, tuple) and k not in groups[0]]
        if lacking:
            self.refuse(
                f"the saved optimizer has no {', '.join(lacking)}, "
                f"so it is no {type(self.optimizer).__name__}",
                "use the kind of optimizer that was saved, or load the model alone",
            )
        return {key: value for key, value in groups[0].items() if key not in MEMBER_KEYS}

    def allocate(self, allocate: Callable[..., torch.Tensor], meta_becomes: torch.device) -> None:
        """Puts state where `load_state_dict` wants it, so that it makes no second copy."""

        def real(value: Any, device: torch.device | str, like: Any = None) -> Any:
            if isinstance(value, Planned):
                place = (device, like) if value.shape else ()
                return allocate(value.tensor_id, value.dtype, value.shape, *place)
            if isinstance(value, dict):
                return {key: real(item, device, like) for key, item in value.items()}
            if type(value) in (list, tuple):
                return type(value)(real(item, device, like) for item in value)
            return value

        for index, state in self.state.items():
            parameter = self.parameters[index]
            device = meta_becomes if parameter.is_meta else parameter.device
            self.state[index] = real(state, device, parameter)
        self.own_state = real(self.own_state, "cpu")
        self.groups = real(self.groups, "cpu")

    def load(self) -> None:
        state = self.state | self.own_state
        self.optimizer.load_state_dict({"state": state, "param_groups": self.groups})

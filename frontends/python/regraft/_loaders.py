"""What `load_state_dict` does beyond copying: hooks, and modules' own loaders."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

import torch
from torch import nn

from . import _live, _native
from ._report import Report


def is_from_torch(function: Any) -> bool:
    # PyTorch wraps a hook in an object of its own.
    function = getattr(function, "hook", function)
    return str(getattr(function, "__module__", "")).startswith("torch.")


def is_within(name: str, module: str) -> bool:
    return not module or name.startswith(module + ".")


class Loaders:
    """The code of a model's own that runs when it loads a state dict."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.is_overridden = not is_from_torch(model.load_state_dict)
        self.has_post_hooks = False
        # The modules that see values before they are copied, and may change or skip them.
        self.paths = {""} if self.is_overridden else set()
        for path, module in model.named_modules(remove_duplicate=False):
            loaders = [module._load_from_state_dict, *module._load_state_dict_pre_hooks.values()]
            if not all(map(is_from_torch, loaders)):
                self.paths.add(_live.plain_name(model, path))
            self.has_post_hooks |= bool(module._load_state_dict_post_hooks)

    def see(self, name: str) -> bool:
        while name not in self.paths:
            if not name:
                return False
            name = name.rpartition(".")[0]
        return True

    def run(self, values: dict[str, Any], own: dict[str, Any], versions: dict[str, int]) -> None:
        """`own` is the model's state dict. A tensor that is given itself is not copied again."""
        state: Any = OrderedDict(values)
        state._metadata = OrderedDict()
        for path, table in getattr(own, "_metadata", {}).items():
            version = versions.get(_live.plain_name(self.model, path))
            state._metadata[path] = table if version is None else {**table, "version": version}
        if self.is_overridden and len(values) == len(own):
            self.model.load_state_dict(state)
        else:
            self.model.load_state_dict(state, strict=False)


def copied_parameters(migration: _native.Migration, model: nn.Module) -> list[nn.Parameter]:
    """Those whose values come from the source."""
    rows = Report(*migration.rendered()).tensors
    copied = {row["name"] for row in rows if row["status"] != "initialized"}
    state = {k: v for k, v in _live.plain_state(model).items() if isinstance(v, torch.Tensor)}
    own = {id(tensor) for tensor in _live.own_tensors(model)}
    saved = {id(value) for value in state.values()}
    found = [v for name, v in state.items() if name in copied and isinstance(v, nn.Parameter)]
    # A hook may save a module's parameters as views or copies, under other names.
    computed = {name: value for name, value in state.items() if id(value) not in own}
    for path, module in model.named_modules():
        hidden = {k: v for k, v in module.named_parameters(path, False) if id(v) not in saved}
        if not hidden or not copied.intersection(computed):
            continue
        parts = [name for name in computed if is_within(name, _live.plain_name(model, path))]
        size = sum(computed[name].numel() for name in parts)
        is_whole = size == sum(parameter.numel() for parameter in hidden.values())
        if is_whole and copied.issuperset(parts):
            found += hidden.values()
        elif not is_whole or copied.intersection(parts):
            migration.warn(
                "no-effect",
                f"freeze leaves {', '.join(hidden)} as it is: a hook saves it under other names, "
                "so it is not known to come from the source as a whole",
                "turn off its `requires_grad` yourself",
            )
    return found

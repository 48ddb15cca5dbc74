"""Which modules of a model PEFT can adapt, and which it can save whole."""

from __future__ import annotations

import functools
import inspect
import re
from collections import Counter
from collections.abc import Iterable

from torch import nn

LINEAR_CLASSES = ("Linear", "Conv1D", "FalconLinear")


def is_transposed(layer: nn.Module) -> bool:
    return type(layer).__name__ == "Conv1D"


def is_within(name: str, modules: Iterable[str]) -> bool:
    return any(name.startswith(module + ".") for module in modules)


@functools.cache
def _bypassed(kind: type) -> set[str]:
    """The layers whose weight a class uses without calling them, and so without their adapter."""
    try:
        source = inspect.getsource(kind) if kind.__module__.startswith("transformers.") else ""
    except OSError:
        source = ""
    use = r"(?<!isinstance\()self\.(\w+)\.weight\b(?!\.(?:dtype|device|shape|size))"
    return set(re.findall(use, source))


def linear_layers(model: nn.Module) -> dict[str, nn.Module]:
    """All but the head, and those that share their weight with another module."""
    uses = Counter(id(each) for _, each in model.named_parameters(remove_duplicate=False))
    head = getattr(model, "get_output_embeddings", lambda: None)()
    layers = {}
    for name, module in model.named_modules():
        if type(module).__name__ not in LINEAR_CLASSES or module is head:
            continue
        parent, _, own = name.rpartition(".")
        kind: type = type(model.get_submodule(parent))
        if uses[id(module.weight)] == 1 and own not in _bypassed(kind):
            layers[name] = module
    return layers


def saved_module(model: nn.Module, tensor: str) -> str:
    """The smallest module around a tensor that PEFT can wrap. Empty if there is none."""
    containers = nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict
    name = tensor.rpartition(".")[0]
    while name and isinstance(model.get_submodule(name), containers):
        name = name.rpartition(".")[0]
    return name


def as_peft_finds(model: nn.Module, modules: Iterable[str]) -> list[str]:
    """PEFT saves each module whose name ends as a listed one does. Only the outermost count."""
    endings = tuple(modules)
    found: list[str] = []
    for name, _ in model.named_modules(remove_duplicate=False):
        if name.endswith(endings) and not is_within(name, found):
            found.append(name)
    return found


def targets_config(model: nn.Module, targets: list[str]) -> dict[str, object]:
    """The keys that select exactly these layers. PEFT goes by the ends of their names too."""
    endings = tuple(f".{name}" for name in targets)
    others = [name for name, _ in model.named_modules() if name.endswith(endings)]
    excluded = "|".join(re.escape(name) for name in others if name not in targets)
    return {"target_modules": targets, "exclude_modules": excluded or None}

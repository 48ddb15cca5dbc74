"""Makes the adapter, with one layer of each model in memory at a time."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from . import layers, low_rank
from .weights import Weights

PREFIX = "base_model.model."


class Refusal(Exception):
    """Its arguments are a diagnostic's code, message, help and tensor."""


class Adapter:
    def __init__(self, model: nn.Module, tuned: Weights, base: Weights, rank: int) -> None:
        self.model, self.tuned, self.base = model, tuned, base
        self.names = [name for name in model.state_dict() if name in tuned]
        linear = layers.linear_layers(model)
        self.linear = {
            name: layer
            for name, layer in linear.items()
            if all(key in base for key in layer.state_dict(prefix=f"{name}."))
        }
        sizes = [min(layer.get_parameter("weight").shape) for layer in self.linear.values()]
        self.rank = min(rank, max(sizes, default=rank))
        self.tensors: dict[str, Tensor] = {}
        self.saved: list[str] = []
        self.targets: list[str] = []
        self.has_biases = False
        self.squared_change = self.squared_kept = 0.0

    def extract(self) -> None:
        self._save_whole_modules()
        left = [name for name in self.linear if not layers.is_within(f"{name}.", self.saved)]
        if not left:
            message = "no linear layer is left to adapt, outside the modules that are saved whole"
            raise Refusal("adapter", message, "use the tuned model as it is", None)
        for name in left:
            # PEFT takes no adapter without a layer, even if none has changed.
            self._adapt(name, is_needed=name == left[-1] and not self.targets)

    def kept_share(self) -> float:
        return min(self.squared_kept / self.squared_change, 1.0) if self.squared_change else 1.0

    def config(self) -> dict[str, object]:
        return {
            "peft_type": "LORA",
            "r": self.rank,
            "lora_alpha": self.rank,
            **layers.targets_config(self.model, self.targets),
            "modules_to_save": self.saved or None,
            "bias": "lora_only" if self.has_biases else "none",
            "fan_in_fan_out": any(layers.is_transposed(self.linear[n]) for n in self.targets),
            "inference_mode": True,
        }

    def _has_changed(self, name: str) -> bool:
        return name not in self.base or not torch.equal(self.tuned.read(name), self.base.read(name))

    def _save_whole_modules(self) -> None:
        modules = []
        for name in self.names:
            if name.rpartition(".")[0] in self.linear or not self._has_changed(name):
                continue
            modules.append(layers.saved_module(self.model, name))
            if not modules[-1]:
                message = f"{name} has changed, and lies in no module that PEFT can save"
                raise Refusal("adapter", message, "give the base its new value first", name)
        self.saved = layers.as_peft_finds(self.model, modules)
        for name in self.names:
            if layers.is_within(name, self.saved):
                self.tensors[PREFIX + name] = _narrowed(self.tuned.read(name))

    def _adapt(self, name: str, *, is_needed: bool) -> None:
        weight, bias = f"{name}.weight", f"{name}.bias"
        change = self.tuned.read(weight).sub_(self.base.read(weight))
        squared = low_rank.squared_norm(change)
        if not math.isfinite(squared):
            message = f"the change of {weight} is not finite"
            raise Refusal("overflow", message, "look for a NaN or infinity in the models", weight)
        has_new_bias = bias in self.tuned and self._has_changed(bias)
        if not (squared or has_new_bias or is_needed):
            return
        is_transposed = layers.is_transposed(self.linear[name])
        b, a, kept = low_rank.factors(change.T if is_transposed else change, self.rank)
        self.tensors[f"{PREFIX}{name}.lora_A.weight"] = a
        self.tensors[f"{PREFIX}{name}.lora_B.weight"] = b
        if has_new_bias:
            self.tensors[f"{PREFIX}{name}.base_layer.bias"] = _narrowed(self.tuned.read(bias))
        self.has_biases |= has_new_bias
        self.targets.append(name)
        self.squared_change += squared
        self.squared_kept += kept


def _narrowed(tensor: Tensor) -> Tensor:
    """What was stored in half precision was read as float32, and goes back without loss."""
    for dtype in (torch.bfloat16, torch.float16) if tensor.is_floating_point() else ():
        if torch.equal((narrow := tensor.to(dtype)).float(), tensor):
            return narrow
    return tensor

"""Gives each planned tensor a place in a live model or optimizer, and has the engine fill them."""

from __future__ import annotations

import warnings
from collections.abc import Hashable

import torch
from torch import nn

from . import _live, _native
from ._loaders import Loaders
from ._optimizer import OptimizerLoad


class Filling:
    """Making one finds what stands in the way. Only `run` allocates, or touches the model."""

    def __init__(
        self,
        migration: _native.Migration,
        model: nn.Module,
        optimizer: torch.optim.Optimizer | None,
    ) -> None:
        self.migration = migration
        self.model = model
        self.state = model.state_dict(keep_vars=True)
        # The engine fills the model's own tensors by name, except for these.
        self.skipped: set[str] = set()
        self.on_meta: dict[Hashable, tuple[int, torch.Tensor]] = {}
        # What the model must take in itself: extra state, what a hook computed for the state dict,
        # and what its own loaders see.
        self.handed_over: dict[str, int] = {}
        self.places: list[tuple[int, torch.Tensor]] = []
        self.loaders = Loaders(model)
        self.loaded: list[str] = []

        names = {_live.plain_name(model, name): name for name in self.state}
        own = _live.identities(_live.own_tensors(model))
        for plain, node, tensor_id in migration.weights():
            if plain not in names:
                continue
            self.loaded.append(names[plain])
            value = self.state[names[plain]]
            is_own = isinstance(value, torch.Tensor) and _live.identity(value) in own
            if tensor_id is not None and is_own and value.is_meta:
                self.on_meta[_live.identity(value)] = tensor_id, value
                self.skipped.add(plain)
            if tensor_id is None or not is_own or self.loaders.see(plain):
                migration.value(node, lambda *_: None)
                self.handed_over[names[plain]] = node
                self.skipped.add(plain)

        saved = migration.optimizer()
        self.optimizer = None
        if optimizer is not None and saved is not None:
            self.optimizer = OptimizerLoad(migration, saved, model, optimizer)

    def allocate(
        self, tensor_id: int, dtype: str, shape: list[int], device: torch.device | str = "cpu"
    ) -> torch.Tensor:
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=device)
        self.places.append((tensor_id, tensor))
        return tensor

    def run(self) -> None:
        device = torch.get_default_device()
        device = torch.device("cpu") if device.type == "meta" else device
        made_real = {}
        for key, (tensor_id, tensor) in self.on_meta.items():
            made_real[key] = torch.empty_like(tensor, device=device)
            self.places.append((tensor_id, made_real[key]))
        values = {name: self.state[name] for name in self.loaded}
        for name, node in self.handed_over.items():
            values[name] = self.migration.value(node, self.allocate)
        if self.optimizer:
            self.optimizer.allocate(self.allocate, device)

        self.write()
        if not self.migration.is_ok():
            return
        self.leave_meta(made_real)
        if self.handed_over or self.loaders.paths or self.loaders.has_post_hooks:
            self.loaders.run(values, self.state, self.migration.module_versions())
        if self.optimizer:
            self.optimizer.load()

    def write(self) -> None:
        tensors = [value for value in self.state.values() if isinstance(value, torch.Tensor)]
        tensors += [tensor for _, tensor in self.places]
        places = [(tensor_id, _live.Memory(tensor)) for tensor_id, tensor in self.places]
        _live.wait_for_devices(tensors)
        try:
            self.migration.fill(places, self.skipped)
        except BaseException:
            if self.migration.is_partly_filled():
                warnings.warn("load_into was stopped: the model is partly filled", stacklevel=4)
            raise
        finally:
            # Autograd must learn of writes that went past it.
            torch.autograd.graph.increment_version([t for t in tensors if not t.is_inference()])

    def leave_meta(self, made_real: dict[Hashable, torch.Tensor]) -> None:
        """Swaps contents and not objects, so that ties and optimizers keep their hold."""
        on_meta = [tensor for tensor in _live.own_tensors(self.model) if tensor.is_meta]
        for tensor, key in [(tensor, _live.identity(tensor)) for tensor in on_meta]:
            if key in made_real:
                real = torch.Tensor._make_subclass(
                    type(tensor), made_real[key].detach(), tensor.requires_grad
                )
                # Not `swap_tensors`: it refuses weakly referenced tensors, such as an LSTM's.
                torch._C._swap_tensor_impl(tensor, real)
        named = [*self.model.named_parameters(), *self.model.named_buffers()]
        if left := [name for name, tensor in named if tensor.is_meta]:
            warnings.warn(
                f"{len(left)} of the model's tensors got no value and are still on the meta "
                f"device, such as {left[0]}: make them yourself",
                stacklevel=4,
            )

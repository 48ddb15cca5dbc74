"""Gives each planned tensor a place in a live model or optimizer, and has the engine fill them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from torch import nn

from . import _live, _native, _sharding
from ._loaders import Loaders
from ._optimizer import OptimizerLoad
from ._request import full_precision

Places = list[tuple[int, torch.Tensor]]


class ModuleLoad:
    """How one state dict of the plan reaches one module."""

    def __init__(self, migration: _native.Migration, node: int, module: nn.Module) -> None:
        self.migration = migration
        self.node = node
        self.module = module
        self.state = module.state_dict(keep_vars=True)
        self.loaders = Loaders(module)
        self.values: dict[str, Any] = {}
        # The module's own tensors, by their identity. A tied one is filled once.
        self.own: dict[Hashable, tuple[int, torch.Tensor]] = {}
        self.made_real: dict[Hashable, torch.Tensor] = {}
        # What the module must take in itself: extra state, what a hook computed for the state dict,
        # and what its own loaders see.
        self.handed_over: dict[str, int] = {}
        self.meta_warning = ""

    def take(self, names: dict[str, str]) -> None:
        """`names` gives the module's own name for each of the plan's."""
        own = _live.identities(_live.own_tensors(self.module))
        for planned, node, tensor_id in self.migration.weights(self.node):
            if (name := names.get(planned)) is None:
                continue
            value = self.values[name] = self.state[name]
            is_own = isinstance(value, torch.Tensor) and _live.identity(value) in own
            is_seen = self.loaders.see(_live.plain_name(self.module, name))
            if tensor_id is not None and is_own and (value.is_meta or not is_seen):
                self.own.setdefault(_live.identity(value), (tensor_id, value))
            if tensor_id is None or not is_own or is_seen:
                self.migration.value(node, lambda *_: None)
                self.handed_over[name] = node
        self.check_what_stays_on_meta()

    def check_what_stays_on_meta(self) -> None:
        for path, module in self.module.named_modules():
            if getattr(getattr(module, "_hf_hook", None), "offload", False):
                return self.migration.refuse(
                    "bad-input",
                    f"Accelerate has offloaded {path or 'the model'}, and would load old weights",
                    "fill the model before it is dispatched, or migrate the file",
                )
        named = [*self.module.named_parameters(), *self.module.named_buffers()]
        for name, tensor in named:
            if tensor.is_meta and _sharding.is_dtensor(tensor):
                return self.migration.refuse(
                    "bad-input",
                    f"{name} is sharded and on the meta device",
                    "give the model memory first, with `model.to_empty(device=...)`",
                )
        left = [
            name for name, each in named if each.is_meta and _live.identity(each) not in self.own
        ]
        if left:
            self.meta_warning = (
                f"{len(left)} of the model's tensors get no value and are still on the meta "
                f"device, such as {left[0]}"
            )
            self.migration.warn("missing", self.meta_warning, "make them yourself")

    def allocate(self, allocate: Callable[..., torch.Tensor], device: torch.device) -> Places:
        for name, node in self.handed_over.items():
            self.values[name] = self.migration.value(node, partial(allocate, like=self.state[name]))
        for key, (_, tensor) in self.own.items():
            if tensor.is_meta:
                self.made_real[key] = torch.empty_like(tensor, device=device)
        return [(number, self.made_real.get(key, own)) for key, (number, own) in self.own.items()]

    def load(self) -> None:
        self.leave_meta()
        if self.handed_over or self.loaders.paths or self.loaders.has_post_hooks:
            self.loaders.run(self.values, self.state, self.migration.module_versions(self.node))

    def leave_meta(self) -> None:
        """Swaps contents and not objects, so that ties and optimizers keep their hold."""
        on_meta = [tensor for tensor in _live.own_tensors(self.module) if tensor.is_meta]
        for tensor, key in [(tensor, _live.identity(tensor)) for tensor in on_meta]:
            if key in self.made_real:
                real = torch.Tensor._make_subclass(
                    type(tensor), self.made_real[key].detach(), tensor.requires_grad
                )
                # Not `swap_tensors`: it refuses weakly referenced tensors, such as an LSTM's.
                torch._C._swap_tensor_impl(tensor, real)
        if self.meta_warning:
            warnings.warn(f"{self.meta_warning}: make them yourself", stacklevel=5)


def ema_names(load: ModuleLoad) -> dict[str, str]:
    """The engine has held the model against the plan, but nothing has held the EMA's module."""

    def bare(name: str) -> str:
        return ".".join(part for part in name.split(".") if part not in ("module", *_live.WRAPPERS))

    migration = load.migration
    planned = {name: node for name, node, _ in migration.weights(load.node)}
    spell = str if planned.keys() == load.state.keys() else bare
    own = {spell(name): name for name in load.state}
    names = {name: own[spell(name)] for name in planned if spell(name) in own}
    fix = "give `ema` a module of the kind whose state dict was saved"
    for name in planned.keys() - names.keys():
        migration.refuse("unexpected", f"the module given as `ema` has no {name}", fix)
    for name in load.state.keys() - names.values():
        migration.refuse("missing", f"the saved EMA has no {name}", fix)
    for name, its_own in names.items():
        have = migration.value(planned[name], lambda _, dtype, shape: (dtype, shape))
        tensor = load.state[its_own]
        if not isinstance(tensor, torch.Tensor) or name.endswith("_extra_state"):
            continue
        want = str(tensor.dtype).removeprefix("torch."), list(tensor.shape)
        if have != want:
            code = "dtype" if isinstance(have, tuple) and have[1:] == want[1:] else "shape"
            migration.refuse(code, f"the saved EMA's {name} is {have}, and not {want}", fix)
    return names


class Filling:
    """Making one finds what stands in the way. Only `run` allocates, or touches the model."""

    def __init__(
        self,
        migration: _native.Migration,
        model: nn.Module,
        optimizer: torch.optim.Optimizer | None,
        ema: nn.Module | None,
    ) -> None:
        self.migration = migration
        self.places: Places = []
        self.modules = [load := ModuleLoad(migration, migration.model(), model)]
        load.take({_live.plain_name(model, name): name for name in load.state})
        if ema is not None and (saved := migration.ema()) is not None:
            self.modules.append(load := ModuleLoad(migration, saved, ema))
            load.take(ema_names(load))
        self.optimizer = None
        if optimizer is not None and (saved := migration.optimizer()) is not None:
            self.optimizer = OptimizerLoad(migration, saved, model, optimizer)

    def allocate(
        self,
        tensor_id: int,
        dtype: str,
        shape: list[int],
        device: torch.device | str = "cpu",
        like: Any = None,
    ) -> torch.Tensor:
        """If `like` is sharded, the tensor is sharded in the same way."""
        if _sharding.is_dtensor(like) and list(like.shape) == shape:
            tensor = torch.empty_like(like, dtype=getattr(torch, dtype))
        else:
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=device)
        self.places.append((tensor_id, tensor))
        return tensor

    def run(self) -> None:
        device = torch.get_default_device()
        device = torch.device("cpu") if device.type == "meta" else device
        for module in self.modules:
            self.places.extend(module.allocate(self.allocate, device))
        if self.optimizer:
            self.optimizer.allocate(self.allocate, device)

        self.write()
        if not self.migration.is_ok():
            return
        for module in self.modules:
            module.load()
        if self.optimizer:
            self.optimizer.load()

    def write(self) -> None:
        tensors = [tensor for _, tensor in self.places]
        places = [(tensor_id, _live.Memory(tensor)) for tensor_id, tensor in self.places]
        _live.wait_for_devices(tensors)
        try:
            with full_precision():
                self.migration.fill(places)
        except BaseException:
            if self.migration.is_partly_filled():
                warnings.warn("load_into was stopped: the model is partly filled", stacklevel=4)
            raise
        finally:
            # Autograd must learn of writes that went past it.
            written = [*tensors, *map(_sharding.local, filter(_sharding.is_dtensor, tensors))]
            torch.autograd.graph.increment_version([t for t in written if not t.is_inference()])

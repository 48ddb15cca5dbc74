"""Shows the engine what PyTorch holds in memory, without copying it."""

from __future__ import annotations

import argparse
import json
import types
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, cast

import torch
from torch import nn

from . import _arrays, _sharding

WRAPPERS = "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"


class Memory:
    """Where a tensor's elements lie. What the host cannot address goes through `transfer`."""

    def __init__(self, tensor: torch.Tensor, is_buffer: bool = False) -> None:
        self.shard = _sharding.shard(tensor)
        self.tensor = tensor = _sharding.local(tensor).detach()
        self.is_buffer = is_buffer
        self.dtype = str(tensor.dtype).removeprefix("torch.")
        self.shape = tuple(tensor.shape)
        self.strides = tensor.stride()
        self.address = 0 if tensor.is_meta else tensor.data_ptr()
        self.is_addressable = is_addressable(tensor)

    def transfer(self, start: list[int], size: list[int], data: memoryview, to_host: bool) -> None:
        """Copies a box to or from the engine's buffer. Called from the engine's threads."""
        with torch.inference_mode():
            box = self.tensor[tuple(slice(a, a + n) for a, n in zip(start, size, strict=True))]
            host = torch.frombuffer(data, dtype=torch.uint8).view(box.dtype).view(size)
            if to_host:
                host.copy_(box)
            else:
                # The engine's other threads read on meanwhile.
                box.copy_(host.pin_memory() if box.is_cuda else host)


@dataclass(eq=False)
class StandIn:
    """An object that is not plain data, by the name of what would build it."""

    module: str
    name: str
    state: object = None
    arguments: tuple[object, ...] = ()


@dataclass
class Held:
    """A model or a state dict: builtin values, with a `Memory` or a `StandIn` for all others."""

    name: str
    root: Any = None
    is_weights: bool = False
    stand_ins: list[str] = field(default_factory=list)


def is_addressable(tensor: torch.Tensor) -> bool:
    return tensor.is_meta or (tensor.is_cpu and not tensor.is_conj() and not tensor.is_neg())


def identity(tensor: torch.Tensor) -> Hashable:
    """Equal for tied tensors, also on the meta device, where none has an address."""
    if _sharding.is_dtensor(tensor):
        return identity(_sharding.local(tensor)), _sharding.shard(tensor)
    view = tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()
    return tensor.untyped_storage()._cdata, tensor.dtype, view


def unreadable_builder(tensor: torch.Tensor) -> str | None:
    """How a file would spell a tensor with no plain memory, by which the engine refuses it."""
    if _sharding.is_dtensor(tensor) and _sharding.is_one_box(tensor):
        tensor = _sharding.local(tensor)
    if tensor.is_nested:
        return "_rebuild_nested_tensor"
    if tensor.is_quantized:
        return "_rebuild_qtensor"
    if tensor.layout != torch.strided:
        return "_rebuild_sparse_tensor"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return "_rebuild_wrapper_subclass"
    return None


def identities(tensors: Iterable[torch.Tensor]) -> set[Hashable]:
    return {identity(tensor) for tensor in tensors if not unreadable_builder(tensor)}


def own_tensors(model: nn.Module) -> Iterable[torch.Tensor]:
    return chain(model.parameters(), model.buffers())


def child(module: nn.Module | None, name: str) -> nn.Module | None:
    # A scripted module's table of children has no `get`.
    return module._modules[name] if module is not None and name in module._modules else None


def inside_wrappers(module: nn.Module | None) -> nn.Module | None:
    for name in WRAPPERS:
        if (inner := child(module, name)) is not None:
            return inside_wrappers(inner)
    return module


def transformers_config(model: nn.Module) -> str:
    """As JSON, with the model's class as its architecture. `null` for any other kind of model."""
    inner: Any = inside_wrappers(model)
    if isinstance(inner, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return transformers_config(inner.module)
    for kind in type(inner).__mro__:
        if kind.__module__.startswith("transformers.models.") and hasattr(kind, "config_class"):
            config = inner.config.to_dict() | {"architectures": [kind.__name__]}
            return json.dumps(config, default=str, skipkeys=True)
    return "null"


def plain_name(model: nn.Module, name: str) -> str:
    """Without the segments that wrappers add. A part that is merely called `module` stays."""
    kept = []
    module = inside_wrappers(model)
    for segment in name.split("."):
        if segment in WRAPPERS:
            continue
        is_parallel = isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel)
        if not (is_parallel and segment == "module"):
            kept.append(segment)
        module = inside_wrappers(child(module, segment))
    return ".".join(kept)


def plain_state(model: nn.Module) -> dict[str, Any]:
    state = model.state_dict(keep_vars=True)
    plain: Any = OrderedDict((plain_name(model, name), value) for name, value in state.items())
    # A wrapper comes before what it wraps, so the latter's version stays.
    metadata = getattr(state, "_metadata", {})
    plain._metadata = {plain_name(model, path): table for path, table in metadata.items()}
    return cast(dict[str, Any], plain)


class Holder:
    def __init__(self, held: Held, parameters: set[Hashable] | None) -> None:
        self.held = held
        self.parameters = parameters
        self.memories: dict[Hashable, Memory] = {}
        self.open: set[int] = set()

    def convert(self, value: Any) -> object:
        if isinstance(value, torch.Tensor):
            return self.convert_tensor(value)
        if value is None or isinstance(value, bool | float | str | bytes):
            return value
        if isinstance(value, int) and -(2**63) <= value < 2**63:
            return value
        if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
            return self.convert(value.item())
        if id(value) in self.open:
            return self.stand_in(value)
        self.open.add(id(value))
        converted = self.convert_container(value)
        self.open.remove(id(value))
        return converted

    def convert_container(self, value: object) -> object:
        if isinstance(value, nn.Module):
            value = plain_state(value)
        if isinstance(value, Mapping):
            return self.convert_mapping(value)
        if isinstance(value, list):
            return [self.convert(item) for item in value]
        if isinstance(value, tuple):
            return tuple(self.convert(item) for item in value)
        if isinstance(value, argparse.Namespace | types.SimpleNamespace):
            return self.stand_in(value, self.convert(vars(value)))
        return self.stand_in(value)

    def convert_mapping(self, value: Mapping[Any, Any]) -> object:
        items: Any = OrderedDict((self.convert(k), self.convert(v)) for k, v in value.items())
        if isinstance(value, Counter):
            return StandIn("collections", "Counter", arguments=(items,))
        if isinstance(metadata := getattr(value, "_metadata", None), dict):
            items._metadata = self.convert(dict(metadata))
        return items

    def convert_tensor(self, tensor: torch.Tensor) -> object:
        if nn.parameter.is_lazy(tensor):
            return self.stand_in(tensor)
        if builder := unreadable_builder(tensor):
            self.held.stand_ins.append("tensor with no plain memory")
            return StandIn("torch._utils", builder)
        key = identity(tensor)
        if key not in self.memories:
            is_buffer = self.parameters is not None and key not in self.parameters
            self.memories[key] = Memory(tensor, is_buffer)
        return self.memories[key]

    def stand_in(self, value: object, state: object = None) -> StandIn:
        self.held.stand_ins.append(type(value).__name__)
        return StandIn(type(value).__module__, type(value).__name__, state)


def wait_for_devices(tensors: Iterable[torch.Tensor]) -> None:
    """The engine's threads use other streams than the caller's."""
    for device in {tensor.device for tensor in tensors if not tensor.is_cpu and not tensor.is_meta}:
        torch.accelerator.synchronize(device)


def hold(value: Any) -> Held:
    """Takes a model, a state dict, or a whole checkpoint as `torch.load` returns it."""
    if isinstance(value, nn.Module):
        if any(map(nn.parameter.is_lazy, own_tensors(value))):
            raise ValueError("the model has lazy parameters: run it once, so that they have shapes")
        # The state dict comes first: for it, FSDP2 puts the shards back in the parameters' places.
        value, parameters = plain_state(value), identities(value.parameters())
        holder = Holder(Held("the model", is_weights=True), parameters)
    elif isinstance(value, Mapping):
        value = _arrays.as_state_dict(value)
        is_weights = bool(value) and all(isinstance(item, torch.Tensor) for item in value.values())
        holder = Holder(Held("the state dict", is_weights=is_weights), None)
    else:
        raise TypeError(f"expected a path, a model or a state dict, not {type(value).__name__}")
    holder.held.root = holder.convert(value)
    wait_for_devices(memory.tensor for memory in holder.memories.values())
    return holder.held

"""A model under test: its tensors by name, how it is run, and how it is put back as it was."""

from __future__ import annotations

import argparse
import bisect
import contextlib
import copy
import dataclasses
import tempfile
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

import torch
from torch import Tensor, nn

from .. import _live
from .keeping import SavedValues, attributes_kept, own_random_state

Run = Callable[[Any], Any]


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


@dataclass(frozen=True, eq=False)
class Weight:
    """A parameter or a buffer. A set of weights is an integer, with a bit for each."""

    names: tuple[str, ...]  # Several if it is tied.
    tensor: Tensor
    bit: int  # 0 for a buffer that is not saved.

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def shape(self) -> torch.Size:
        return self.tensor.shape

    @property
    def is_inexact(self) -> bool:
        return is_inexact(self.tensor)

    @property
    def is_matrix(self) -> bool:
        return sum(size > 1 for size in self.shape) > 1


def _plain_tensors(module: nn.Module) -> list[tuple[str, Tensor]]:
    named = [*module.named_parameters(), *module.named_buffers()]
    return [(name, tensor) for name, tensor in named if not _live.unreadable_builder(tensor)]


class Model:
    def __init__(self, module: nn.Module, run: Run, seed: int, file: IO[bytes]) -> None:
        self.module, self.run, self.seed = module, run, seed
        self.state = _live.plain_state(module)
        names: dict[Hashable, list[str]] = {}
        for name, value in self.state.items():
            if isinstance(value, Tensor):
                names.setdefault(_live.identity(value), []).append(name)
        own: dict[Hashable, Weight] = {}
        for name, tensor in _plain_tensors(module):
            key = _live.identity(tensor)
            bit = (key in names or isinstance(tensor, nn.Parameter)) << len(own)
            if tensor.numel() and key not in own:
                own[key] = Weight(tuple(names.get(key, [name])), tensor, bit)
        self.weights = [weight for weight in own.values() if weight.bit]
        self.by_address = sorted(own.values(), key=lambda weight: weight.tensor.data_ptr())
        self.addresses = [weight.tensor.data_ptr() for weight in self.by_address]
        self.restore = SavedValues(module, [w.tensor for w in own.values()], file).restore

    def __call__(self, mode: contextlib.AbstractContextManager[Any], run: Run | None = None) -> Any:
        """Runs it from the same random state each time. It is in training mode in between, since
        some modules cache or merge weights when they leave that."""
        parts = self.module.modules()
        # oneDNN's LSTM is one operation, which would hide its steps.
        onednn = None if not any(isinstance(part, nn.LSTM) for part in parts) else False
        devices = {w.tensor.device for w in self.weights if not w.tensor.is_cpu}
        with attributes_kept(self.module), own_random_state(self.seed, devices), torch.no_grad():
            self.module.eval()
            try:
                with torch.backends.mkldnn.flags(onednn, None, None, None), mode:
                    return (run or self.run)(self.module)
            finally:
                self.module.train()
                torch.clear_autocast_cache()

    def config(self) -> dict[str, Any]:
        config: Any = getattr(_live.inside_wrappers(self.module), "config", None)
        if hasattr(config, "to_dict"):
            return config.to_dict()
        if isinstance(config, argparse.Namespace | types.SimpleNamespace):
            return vars(config)
        if dataclasses.is_dataclass(type(config)):
            return dataclasses.asdict(config)
        return dict(config) if isinstance(config, Mapping) else {}

    def weight_under(self, view: Tensor) -> Weight | None:
        place = bisect.bisect_right(self.addresses, view.data_ptr()) - 1
        if place < 0:
            return None
        storage = self.by_address[place].tensor.untyped_storage()
        return self.by_address[place] if storage is view.untyped_storage() else None

    def among(self, bits: int) -> list[Weight]:
        return [weight for weight in self.weights if weight.bit & bits]


def _runs(example: Any, run: Run | tuple[Run, Run] | None) -> tuple[Run, Run]:
    if (example is None) == (run is None):
        raise TypeError("give either an `example` for both models, or `run`")
    if run is not None:
        return (run, run) if callable(run) else run

    def call(model: nn.Module) -> Any:
        # A model may write into its input, or add to a cache in it.
        given = torch.utils._pytree.tree_map(
            lambda leaf: leaf.clone() if isinstance(leaf, Tensor) else copy.deepcopy(leaf), example
        )
        if isinstance(given, Mapping):
            return model(**given)
        return model(*given) if isinstance(given, tuple) else model(given)

    return call, call


def _check(role: str, module: object) -> None:
    if not isinstance(module, nn.Module):
        raise TypeError(f"the {role} model is a torch.nn.Module, not {type(module).__name__}")
    for name, tensor in [*module.state_dict(keep_vars=True).items(), *_plain_tensors(module)]:
        if not isinstance(tensor, Tensor):
            continue
        if nn.parameter.is_lazy(tensor) or tensor.is_meta or _live.unreadable_builder(tensor):
            raise ValueError(
                f"the {role} model's {name} has no plain values: it is lazy, on the meta device, "
                "sharded, sparse or quantized"
            )


@contextlib.contextmanager
def borrowed(
    old: nn.Module, new: nn.Module, example: Any, run: Run | tuple[Run, Run] | None, seed: int
) -> Iterator[tuple[Model, Model]]:
    """Both models, to do anything with. They are as they were found afterwards."""
    _check("old", old)
    _check("new", new)
    runs = _runs(example, run)
    storages = [{t.untyped_storage() for _, t in _plain_tensors(m)} for m in (old, new)]
    if storages[0] & storages[1]:
        new = copy.deepcopy(new)
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(tempfile.TemporaryFile())
        # Its fused operations would hide the activations that the other model shows.
        fast_path = torch.backends.mha.get_fastpath_enabled()
        stack.callback(torch.backends.mha.set_fastpath_enabled, fast_path)
        torch.backends.mha.set_fastpath_enabled(False)
        torch.clear_autocast_cache()
        models = []
        for module, its_run in zip((old, new), runs, strict=True):
            stack.enter_context(attributes_kept(module))
            models.append(Model(module, its_run, seed, file))
            stack.callback(models[-1].restore)
            module.train()
        yield models[0], models[1]

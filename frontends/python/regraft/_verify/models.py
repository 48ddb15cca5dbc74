"""A model under test: its tensors by name, how it is run, and how it is put back as it was."""

from __future__ import annotations

import bisect
import contextlib
import copy
import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .. import _live

Run = Callable[[Any], Any]
MOST_BYTES_KEPT_IN_MEMORY = 1 << 18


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
    def is_matrix(self) -> bool:
        return sum(size > 1 for size in self.shape) > 1


def overwrite(tensor: Tensor, values: Tensor) -> None:
    with torch.inference_mode():
        tensor.data.copy_(values)


class Model:
    def __init__(self, module: nn.Module, run: Run, seed: int, folder: Path) -> None:
        self.module, self.run, self.seed = module, run, seed
        self.state = _live.plain_state(module)
        names: dict[Hashable, list[str]] = {}
        for name, value in self.state.items():
            if isinstance(value, Tensor):
                names.setdefault(_live.identity(value), []).append(name)
        own: dict[Hashable, Weight] = {}
        for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
            key = _live.identity(tensor)
            bit = (key in names or isinstance(tensor, nn.Parameter)) << len(own)
            if tensor.numel() and key not in own:
                own[key] = Weight(tuple(names.get(key, [name])), tensor, bit)
        self.weights = [weight for weight in own.values() if weight.bit]
        self.by_address = sorted(own.values(), key=lambda weight: weight.tensor.data_ptr())
        self.addresses = [weight.tensor.data_ptr() for weight in self.by_address]
        self.saved = {w: _saved(w.tensor, folder / f"{id(w)}.pt") for w in self.by_address}
        self.extra_state = [
            (part, copy.deepcopy(part.get_extra_state()))
            for part in module.modules()
            if type(part).set_extra_state is not nn.Module.set_extra_state
        ]

    def __call__(self, mode: contextlib.AbstractContextManager[Any]) -> Any:
        """Runs it from the same random state each time. It is in training mode in between, since
        some modules cache or merge weights when they leave that."""
        parts = self.module.modules()
        # oneDNN's LSTM is one operation, which would hide its steps.
        onednn = None if not any(isinstance(part, nn.LSTM) for part in parts) else False
        devices = {w.tensor.device for w in self.weights if not w.tensor.is_cpu}
        with attributes_kept(self.module), torch.random.fork_rng(devices), torch.no_grad():
            torch.default_generator.manual_seed(self.seed)
            self.module.eval()
            try:
                with torch.backends.mkldnn.flags(onednn, None, None, None), mode:
                    return self.run(self.module)
            finally:
                self.module.train()

    def weight_under(self, view: Tensor) -> Weight | None:
        place = bisect.bisect_right(self.addresses, view.data_ptr()) - 1
        if place < 0:
            return None
        storage = self.by_address[place].tensor.untyped_storage()
        return self.by_address[place] if storage is view.untyped_storage() else None

    def among(self, bits: int) -> list[Weight]:
        return [weight for weight in self.weights if weight.bit & bits]

    def restore(self) -> None:
        for part, state in self.extra_state:
            part.set_extra_state(copy.deepcopy(state))
        for weight, saved in self.saved.items():
            values = saved if isinstance(saved, Tensor) else torch.load(saved, weights_only=True)
            if not torch.equal(weight.tensor, values):
                overwrite(weight.tensor, values)


def _saved(tensor: Tensor, path: Path) -> Tensor | Path:
    """Large tensors wait on the disk, so that memory holds no third model."""
    values = tensor.detach().clone()
    if values.nbytes <= MOST_BYTES_KEPT_IN_MEMORY:
        return values
    torch.save(values, path)
    return path


@contextlib.contextmanager
def attributes_kept(module: nn.Module) -> Iterator[None]:
    """Undoes what is assigned to the modules, such as their modes and their caches."""
    tables = [vars(part) for part in module.modules()]
    tables += [part._buffers for part in module.modules() if isinstance(part._buffers, dict)]
    copies = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, kept in zip(tables, copies, strict=True):
            table.clear()
            table.update(kept)


def _runs(example: Any, run: Run | tuple[Run, Run] | None) -> tuple[Run, Run]:
    if (example is None) == (run is None):
        raise TypeError("give either an `example` for both models, or `run`")
    if run is not None:
        return (run, run) if callable(run) else run

    def call(model: nn.Module) -> Any:
        # A model may write into its input.
        given = torch.utils._pytree.tree_map_only(Tensor, Tensor.clone, example)
        if isinstance(given, Mapping):
            return model(**given)
        return model(*given) if isinstance(given, tuple) else model(given)

    return call, call


def _check(role: str, module: object) -> None:
    if not isinstance(module, nn.Module):
        raise TypeError(f"the {role} model is a torch.nn.Module, not {type(module).__name__}")
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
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
    storages = [{t.untyped_storage() for t in _live.own_tensors(m)} for m in (old, new)]
    if storages[0] & storages[1]:
        new = copy.deepcopy(new)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # Its fused operations would hide the activations that the other model shows.
        fast_path = torch.backends.mha.get_fastpath_enabled()
        stack.callback(torch.backends.mha.set_fastpath_enabled, fast_path)
        torch.backends.mha.set_fastpath_enabled(False)
        models = []
        for module, its_run in zip((old, new), runs, strict=True):
            stack.enter_context(attributes_kept(module))
            models.append(Model(module, its_run, seed, folder))
            stack.callback(models[-1].restore)
            module.train()
        yield models[0], models[1]

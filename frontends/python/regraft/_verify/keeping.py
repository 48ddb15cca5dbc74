"""Puts a model, and the random generators, back as they were."""

from __future__ import annotations

import contextlib
import copy
import io
import os
import random
import sys
from collections.abc import Iterable, Iterator
from typing import IO, Any

import torch
from torch import Tensor, nn

MOST_BYTES_KEPT_IN_MEMORY = 1 << 18
PIECE_BYTES = 1 << 24


def overwrite(tensor: Tensor, values: Tensor) -> None:
    with torch.inference_mode():
        tensor.data.copy_(values)


class SavedValues:
    """Large tensors wait on the disk, in pieces, so that memory holds no third model."""

    def __init__(self, module: nn.Module, tensors: list[Tensor], file: IO[bytes]) -> None:
        self.file = file
        self.pieces: list[tuple[Tensor, Tensor | range]] = []
        for tensor in tensors:
            if tensor.nbytes <= MOST_BYTES_KEPT_IN_MEMORY:
                self.pieces.append((tensor, tensor.detach().clone()))
                continue
            for piece in tensor.detach().chunk(-(-tensor.nbytes // PIECE_BYTES)):
                torch.save(piece.clone(), saved := io.BytesIO())
                start = file.seek(0, os.SEEK_END)
                self.pieces.append((piece, range(start, start + file.write(saved.getbuffer()))))
        self.extra_state = [
            (part, copy.deepcopy(part.get_extra_state()))
            for part in module.modules()
            if type(part).set_extra_state is not nn.Module.set_extra_state
        ]

    def read(self, place: range) -> Tensor:
        self.file.seek(place.start)
        return torch.load(io.BytesIO(self.file.read(len(place))), weights_only=True)

    def restore(self) -> None:
        for part, state in self.extra_state:
            part.set_extra_state(copy.deepcopy(state))
        for piece, saved in self.pieces:
            values = saved if isinstance(saved, Tensor) else self.read(saved)
            if not torch.equal(piece, values):
                overwrite(piece, values)


@contextlib.contextmanager
def attributes_kept(module: nn.Module) -> Iterator[None]:
    """Undoes what is assigned to the modules and put into their dicts and lists: modes, caches."""
    tables = [vars(part) for part in module.modules()]
    inner = [value for table in tables for value in table.values()]
    containers: list[Any] = [*tables, *(one for one in inner if type(one) in (dict, list))]
    copies = [container.copy() for container in containers]
    parameters = [(one, one.grad, one.requires_grad) for one in module.parameters()]
    try:
        for parameter, _, _ in parameters:
            parameter.grad = None
        yield
    finally:
        for container, kept in zip(containers, copies, strict=True):
            if container or kept:
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(kept)
        for parameter, grad, requires_grad in parameters:
            parameter.grad = grad
            if parameter.requires_grad != requires_grad:
                parameter.requires_grad = requires_grad


@contextlib.contextmanager
def own_random_state(seed: int, devices: Iterable[torch.device]) -> Iterator[None]:
    with torch.random.fork_rng(devices), contextlib.ExitStack() as stack:
        torch.default_generator.manual_seed(seed)
        stack.callback(random.setstate, random.getstate())
        random.seed(seed)
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state())
            numpy.random.seed(seed % 2**32)
        yield

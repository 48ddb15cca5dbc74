"""Times `regraft.load_into` beside `load_state_dict`, in this process."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import regraft
import torch
from measure import Seconds, prepare_cache, take_turns, timed
from safetensors.torch import load_file
from torch import nn

Weights = dict[str, torch.Tensor]


def read(path: Path, transposed: bool, device: str) -> Weights:
    if path.suffix == ".pt":
        weights = torch.load(path, mmap=True, map_location=device)
    else:
        weights = load_file(path, device=device)
    return {name: w.T if transposed and w.ndim == 2 else w for name, w in weights.items()}


def model_like(weights: Weights, device: str) -> nn.Module:
    model = nn.Module()
    for name, weight in weights.items():
        module = model
        *parents, leaf = name.split(".")
        for parent in parents:
            if not hasattr(module, parent):
                module.add_module(parent, nn.Module())
            module = module.get_submodule(parent)
        module.register_parameter(leaf, nn.Parameter(torch.empty(weight.shape, device=device)))
    return model


def time_loading(path: Path, turns: int, transposed: bool = False, device: str = "cpu") -> Seconds:
    model = model_like(read(path, transposed, "cpu"), device)
    rules = [{"where": "ndim == 2", "transpose": True}] if transposed else []
    loaders: dict[str, Callable[[], object]] = {
        "ours": lambda: regraft.load_into(model, {"version": 1, "rules": rules}, path),
        "against": lambda: model.load_state_dict(read(path, transposed, device)),
    }

    def finish(load: Callable[[], object]) -> None:
        load()
        if device != "cpu":
            torch.cuda.synchronize(device)

    # An untimed turn checks the values, and touches the model's memory.
    prepare_cache([path], warm=True)
    for contender, load in loaders.items():
        for tensor in model.state_dict().values():
            tensor.zero_()
        finish(load)
        for name, expected in read(path, transposed, device).items():
            if not torch.equal(model.get_parameter(name), expected):
                sys.exit(f"{contender}: {name} differs from that of {path}")
    calls = {name: partial(timed, partial(finish, load)) for name, load in loaders.items()}
    return take_turns(calls, turns)

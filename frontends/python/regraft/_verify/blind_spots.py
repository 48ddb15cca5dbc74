"""What a pass cannot show, although the outputs agree."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .models import Model, Weight, is_inexact
from .outputs import Output, is_masked, leaves, widened
from .trace import Trace
from .values import is_blank_buffer

MOST_ELEMENTS = 1 << 25  # The gradients of a large tied embedding would take as much as the model.
EPSILONS = "eps", "epsilon", "variance_epsilon"
LONG_RANGE_KEYS = re.compile("window|rope|max_position|softcap")


class Finding(NamedTuple):
    code: str
    message: str
    help: str
    tensor: str | None = None


def idle_weights(trace: Trace, outputs: list[Output]) -> list[Weight]:
    exercised = trace.escaped
    for output in outputs:
        # Wrong weights may well give the same zeros, or the same class.
        exercised |= output.weights if output.values.any() and is_inexact(output.values) else 0
    return trace.model.among(~exercised)


def _projection(outputs: Any) -> Tensor:
    """Its gradient has the size of the change in the outputs, as a share of their largest."""
    generator = torch.Generator().manual_seed(0)
    total = torch.zeros(())
    for values in (widened(leaf) for _, leaf in leaves(outputs) if leaf.requires_grad):
        values = values[~is_masked(values)].cpu()
        if values.any():
            noise = torch.randn(values.shape, generator=generator, device="cpu")
            scale = values.detach().abs().max() * math.sqrt(values.numel())
            total = total + (values * noise).sum().real / scale
    return total


def _unused_part(weight: Weight, gradient: Tensor) -> str | None:
    if gradient.ndim == 3 and "expert" in weight.name:
        idle = (~gradient.flatten(1).any(1)).nonzero().flatten().tolist()
        return f"expert {idle[0]} in" if idle else None
    if weight.is_matrix and gradient.shape[1] > 1:
        least, most = gradient.real.aminmax(dim=1)
        if (most - least).max() < 1e-4 * most.abs().max():
            return "the order of the inputs, which are all alike, of"
    taps = gradient.flatten(2).any(1).any(0) if gradient.ndim > 2 else gradient.new_ones(1)
    return "more than one tap of" if len(taps) > 1 and taps.sum() == 1 else None


def _effects(model: Model) -> dict[Weight, tuple[float, str | None]]:
    """About how far other values of each parameter would move the outputs, by one backward pass.
    It lacks those that have no gradient."""
    effects = {}
    watched = [w for w in model.weights if isinstance(w.tensor, nn.Parameter) and w.is_inexact]
    watched = [weight for weight in watched if weight.tensor.numel() <= MOST_ELEMENTS]
    zeros = {weight: weight.tensor.new_zeros(()).expand(weight.shape) for weight in watched}

    def measure(weight: Weight, gradient: Tensor) -> Tensor:
        wide, values = widened(gradient), widened(weight.tensor.detach())
        spread = values.norm().item() / math.sqrt(values.numel())
        effects[weight] = wide.norm().item() * (spread or 1), _unused_part(weight, wide)
        # So that memory holds one gradient at a time.
        return gradient if gradient.is_sparse else zeros[weight]

    def run(module: nn.Module) -> None:
        alone = getattr(module, "no_sync", contextlib.nullcontext)
        with contextlib.ExitStack() as stack, torch.enable_grad(), alone():
            tensors = [weight.tensor.requires_grad_() for weight in watched]
            for weight in watched:
                stack.callback(weight.tensor.register_hook(partial(measure, weight)).remove)
            torch.autograd.grad(_projection(model.run(module)), tensors, allow_unused=True)

    # Not every model can be differentiated.
    with contextlib.suppress(RuntimeError):
        model(contextlib.nullcontext(), run)
    return {weight: effects[weight] for weight in watched if weight in effects}


def unexercised(
    trace: Trace, outputs: list[Output], tolerance: float, fresh: set[str]
) -> Iterator[Finding]:
    """`fresh` are the tensors that come from no source, so that a faint one proves nothing less."""
    help_ = "use an example that reaches it, or add `allow: [not-exercised]`"
    idle = [weight for weight in idle_weights(trace, outputs) if weight.is_inexact]
    for weight in idle:
        message = f"no floating output depends on {weight.name}, so nothing is known of it"
        yield Finding("not-exercised", message, help_, weight.name)
    effects = _effects(trace.model)
    # The largest change is a few times the typical one.
    felt = {weight for weight, (effect, _) in effects.items() if not 4 * effect <= tolerance}
    live_modules = {weight.name.rpartition(".")[0] for weight in felt}
    for weight, (effect, part) in effects.items():
        # A bias before a softmax or a norm has no effect with any example.
        is_moot = effect < tolerance / 100 and weight.name.rpartition(".")[0] in live_modules
        if weight in idle or weight.name in fresh or (is_moot and not weight.is_matrix):
            continue
        if weight not in felt:
            message = f"other values of {weight.name} would stay within the tolerance"
            remedy = "use another example or a lower tolerance, or add `allow: [not-exercised]`"
            yield Finding("not-exercised", message, remedy, weight.name)
        elif part:
            message = f"no floating output depends on {part} {weight.name}"
            yield Finding("not-exercised", message, help_, weight.name)


def dropped_state(trace: Trace, outputs: list[Output], dropped: set[str]) -> Iterator[Finding]:
    idle = idle_weights(trace, outputs)
    for weight in trace.model.weights:
        if dropped.issuperset(weight.names) and weight not in idle and is_blank_buffer(weight):
            yield Finding(
                "not-exercised",
                f"the old model uses {weight.name}, which is dropped, and was untrained here",
                "if training never changes it, add `allow: [not-exercised]`",
            )


def other_settings(old: Model, new: Model) -> Iterator[Finding]:
    """Those that show only with small activations, or with long inputs."""
    help_ = "make them agree, or add `allow: [stale-config]`"
    before, after = (
        {
            value
            for part in model.module.modules()
            for key, value in vars(part).items()
            if key in EPSILONS and isinstance(value, float)
        }
        for model in (old, new)
    )
    if before and after - before:
        message = f"the new model has an epsilon of {min(after - before):g}, and the old one "
        yield Finding(
            "stale-config", message + " or ".join(f"{e:g}" for e in sorted(before)), help_
        )
    configs = old.config(), new.config()
    for key, value in configs[0].items():
        if LONG_RANGE_KEYS.search(str(key)) and configs[1].get(key, value) != value:
            message = (
                f"`{key}` is {value} in the old model's config, and {configs[1][key]} in the new"
            )
            yield Finding("stale-config", message, help_)

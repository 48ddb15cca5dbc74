"""Lists a model's tensors in the order of their use."""

from __future__ import annotations

from torch import Tensor

from .models import Model, Weight
from .trace import Trace

State = dict[str, Tensor]


def _listed(model: Model, uses: list[Weight]) -> State:
    places: dict[str, int] = {}
    for place, weight in enumerate(uses):
        # The names of a tie, such as an embedding and a head, stand for its kinds of use in turn.
        places.setdefault(next((n for n in weight.names if n not in places), weight.name), place)
    aliases = {name for weight in model.weights for name in weight.names[1:]} - set(places)
    # One that is not used, such as an idle expert, stays behind its neighbour.
    place = -1
    state = {name: value for name, value in model.state.items() if isinstance(value, Tensor)}
    for name in [name for name in state if name not in aliases]:
        place = places.setdefault(name, place)
    places |= dict.fromkeys(aliases, len(uses))
    return {name: state[name] for name in sorted(state, key=places.__getitem__)}


def _by_flow(uses: list[tuple[Weight, int]]) -> list[Weight]:
    """By the matrices before each and then by those after it, whichever branch runs first."""
    behind: dict[Weight, int] = {}
    for weight, bits in uses:
        if weight.is_matrix:
            behind.setdefault(weight, bits & ~weight.bit)
    depth: dict[Weight, int] = {}
    for weight, bits in behind.items():
        depth[weight] = 1 + max((n for one, n in depth.items() if one.bit & bits), default=0)
    height: dict[Weight, int] = {}
    for weight in reversed(behind):
        after = (n for one, n in height.items() if behind[one] & weight.bit)
        height[weight] = 1 + max(after, default=0)
    places = {weight: (depth[weight], -height[weight], i) for i, weight in enumerate(behind)}

    def place(use: tuple[Weight, int]) -> tuple[int, ...]:
        """That of the last matrix that feeds it."""
        return max((at for one, at in places.items() if one.bit & use[1]), default=())

    return [weight for weight, _ in sorted(uses, key=place)]


def orders_of_use(model: Model) -> tuple[State, State]:
    """In time, and along the flow of data."""
    trace = Trace(model)
    model(trace)
    uses = [(weight, bits) for (weight, _), bits in trace.uses.items()]
    return _listed(model, [weight for weight, _ in uses]), _listed(model, _by_flow(uses))

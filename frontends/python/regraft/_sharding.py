"""What this rank holds of a DTensor, as FSDP2 and tensor parallelism make them.

It goes by attributes, since importing `torch.distributed.tensor` takes a second.
"""

from __future__ import annotations

import math
from typing import Any, cast

import torch


def is_dtensor(value: object) -> bool:
    return isinstance(value, torch.Tensor) and hasattr(value, "device_mesh")


def local(tensor: torch.Tensor) -> torch.Tensor:
    """The elements that are in this process."""
    if not is_dtensor(tensor):
        return tensor
    with torch.no_grad():
        return cast(torch.Tensor, cast(Any, tensor).to_local())


def shard(tensor: Any) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """The shape of the whole, and where `local` starts in it. None if all of it is here."""
    if not is_dtensor(tensor) or local(tensor).shape == tensor.shape:
        return None
    return tuple(tensor.shape), tuple(tensor.__create_chunk_list__()[0].offsets)


def is_one_box(tensor: Any) -> bool:
    """Whether this rank's elements are one box of the whole, and are where PyTorch expects them."""
    if tensor.device_mesh.get_coordinate() is None:
        return False
    dims = [getattr(placement, "dim", None) for placement in tensor.placements]
    for axis, placement in enumerate(tensor.placements):
        later = [
            tensor.device_mesh.size(i) for i in range(axis + 1, len(dims)) if dims[i] == dims[axis]
        ]
        # FSDP2 shards within the parts of tensor parallelism. Other factors leave gaps.
        if getattr(placement, "split_factor", math.prod(later)) != math.prod(later):
            return False
        if dims[axis] is None and not placement.is_replicate():
            return False
    return bool(tensor.__create_chunk_list__()[0].sizes == local(tensor).shape)

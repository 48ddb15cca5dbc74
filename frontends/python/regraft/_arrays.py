"""Takes a tree of NumPy or JAX arrays, such as Orbax restores, as a state dict."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch


def leaves(tree: object, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(tree, Mapping | list | tuple):
        for key, item in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves(item, f"{prefix}{key}/")
    else:
        yield prefix[:-1], tree


def is_array(value: object) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, torch.Tensor)


def as_tensor(value: Any) -> torch.Tensor:
    """It shares the array's memory, if PyTorch can address that."""
    array = value.__array__()
    if not array.dtype.isnative or min(array.strides, default=0) < 0:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    # PyTorch takes the dtypes of ml_dtypes, such as bfloat16, only as their bits.
    dtype = getattr(torch, array.dtype.name, None)
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"an array of {array.dtype} is no tensor that PyTorch has")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        bits = array.view(f"u{array.itemsize}") if array.itemsize <= 2 else array
        return torch.from_numpy(bits).view(dtype)


def as_state_dict(tree: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Named as a pickle's arrays are. Anything but a tree of arrays is returned as it is."""
    try:
        if not all(is_array(leaf) for _, leaf in leaves(tree)):
            return tree
    except RecursionError:
        return tree
    named = list(leaves(tree))
    if len(dict(named)) < len(named):
        raise ValueError("two arrays of the tree would have one name, since a key holds a slash")
    tensors = {id(leaf): as_tensor(leaf) for _, leaf in named}
    return {name: tensors[id(leaf)] for name, leaf in named} or tree

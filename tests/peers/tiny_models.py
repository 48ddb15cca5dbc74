"""Makes a tiny model of any class of transformers, by shrinking its default config."""

import copy
import functools
import re

import torch
from transformers_table import build, default_config, shallow

LARGEST = 40_000_000


def small(key, value):
    if isinstance(value, list):
        return [small(key, item) for item in value]
    if type(value) is not int:
        return value
    rules = [
        (r"(pad|bos|eos)_token_id", 1),
        (r"per_tok|top_?k|n_group|shared_experts$", 1),
        (r"experts$", 3),
        (r"heads$|depths", 2),
        (r"head_dim|head_size", 16),
        (r"vocab|buckets", 64),
        (r"intermediate|ffn|mlp_dim|feedforward", 24),
        (r"(?<!image|patch)_sizes?$|dims?$|d_model|channels|width|rank$|positions|embeddings$", 32),
    ]
    return next(
        (min(value, most) for pattern, most in rules if re.search(pattern, str(key))), value
    )


def edits(table, path=()):
    for key, value in table.items():
        if isinstance(value, dict):
            yield from edits(value, (*path, key))
        elif small(key, value) != value:
            yield (*path, key), small(key, value)


def edited(table, changes):
    table = copy.deepcopy(table)
    for (*path, key), value in changes:
        functools.reduce(dict.get, path, table)[key] = value
    return table


def size_of(kind, table):
    """None if it cannot be built."""
    try:
        with torch.device("meta"):
            return sum(tensor.numel() for tensor in build(kind, table).state_dict().values())
    except Exception:
        return None


def shrunk(kind, table, changes):
    """With as many of the changes as still build."""
    if size_of(kind, edited(table, changes)):
        return edited(table, changes)
    if len(changes) < 2:
        return table
    half = len(changes) // 2
    return shrunk(kind, shrunk(kind, table, changes[:half]), changes[half:])


def tiny_model(kind):
    """No two of its tensors are alike. None if this way gives no model, or no small one."""
    try:
        whole = default_config(kind)
    except Exception:
        return None
    for table in shallow(whole), whole:
        changes = list(edits(table))
        size = size_of(kind, tiny := edited(table, changes))
        if not size and size_of(kind, table):
            size = size_of(kind, tiny := shrunk(kind, table, changes))
        if size and size <= LARGEST:
            model = build(kind, tiny)
            for tensor in model.state_dict().values():
                if tensor.is_floating_point():
                    tensor.uniform_(0.1, 1)
            return model
    return None

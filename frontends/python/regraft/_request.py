"""Turns the arguments of a call into the options of the engine."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any


def is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def names(value: Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=_plain)


def _plain(value: Any) -> object:
    if is_path(value):
        return os.fsdecode(value)
    if isinstance(value, re.Pattern) and value.flags == re.UNICODE:
        return value.pattern
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        return str(value).removeprefix("torch.")
    raise TypeError(f"recipes and params are plain data, which {value!r} is not")


def recipe_text(recipe: Mapping[str, Any]) -> str:
    """A line for each key and each rule, so that a diagnostic quotes just the one at fault."""
    lines = []
    for key, value in recipe.items():
        if key == "rules" and isinstance(value, list | tuple) and value:
            lines += ["rules:", *(f"  - {to_json(rule)}" for rule in value)]
        else:
            lines.append(f"{to_json(key)}: {to_json(value)}")
    return "\n".join(lines) + "\n"


def options_of(
    recipe: Any,
    source: Any,
    target: Any,
    params: Mapping[str, Any] | None,
    inputs: Mapping[str, Any] | None,
    **others: object,
) -> dict[str, Any]:
    """The result holds live tensors, so keep it for as long as the migration is in use."""
    options: dict[str, Any] = {name: value for name, value in others.items() if value is not None}
    options["params"] = [(name, to_json(value)) for name, value in (params or {}).items()]
    options["inputs"] = [(name, os.fsencode(path)) for name, path in (inputs or {}).items()]
    if isinstance(recipe, Mapping):
        options["recipe_text"] = recipe_text(recipe)
    elif is_path(recipe):
        options["recipe"] = os.fsencode(recipe)
    else:
        raise TypeError(f"a recipe is a path, a library set or a dict, not {type(recipe).__name__}")

    paths = source if isinstance(source, list | tuple) else [source]
    if all(map(is_path, paths)):
        options["sources"] = [os.fsencode(path) for path in paths]
    elif source is not None:
        options["held_source"] = hold(source)
    if is_path(target):
        options["target"] = os.fsencode(target)
    elif target is not None:
        options["held_target"] = hold(target)
    return options


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """After `set_float32_matmul_precision`, some CPUs would do a recipe's products in bfloat16."""
    matmul: Any = getattr(sys.modules.get("torch.backends.mkldnn"), "matmul", None)
    asked = getattr(matmul, "fp32_precision", None)
    with contextlib.ExitStack() as stack:
        if asked in ("bf16", "tf32"):
            stack.callback(setattr, matmul, "fp32_precision", asked)
            matmul.fp32_precision = "ieee"
        yield


def hold(value: object) -> Any:
    if not isinstance(value, Mapping) and not hasattr(value, "state_dict"):
        raise TypeError(f"expected a path, a model or a state dict, not {type(value).__name__}")
    from . import _live

    return _live.hold(value)

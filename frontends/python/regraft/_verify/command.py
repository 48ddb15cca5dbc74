"""What the `migrate` command asks of Python, in a process of its own."""

from __future__ import annotations

import os
import sys
import types
from pathlib import Path
from typing import Any

from .. import _api


def _load(path: str) -> dict[str, Any]:
    """The file imports from the current folder, its own, and the one around that."""
    folder = Path(path).absolute().parent
    sys.path[:0] = ["", str(folder), str(folder.parent)]
    # Dataclasses and transformers look a class's module up by its name.
    module = sys.modules["__models__"] = types.ModuleType("__models__")
    module.__file__ = path
    exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    return vars(module)


def _function(file: dict[str, Any], name: str) -> Any:
    if not callable(file.get(name)):
        raise ValueError(f"the file defines no `{name}()`")
    return file[name]


def _arguments(path: str, seed: int) -> dict[str, Any]:
    import torch

    torch.manual_seed(seed)
    file = _load(path)
    models = {role: _function(file, role)() for role in ("old", "new")}
    if "run_old" in file or "run_new" in file:
        return models | {"run": (_function(file, "run_old"), _function(file, "run_new"))}
    if "run" in file:
        return models | {"run": _function(file, "run")}
    return models | {"example": _function(file, "example")()}


def serve(request: dict[str, Any]) -> object:
    if request["job"] == "describe":
        return _api.describe(_function(_load(request["models"]), "new")())
    if request["job"] == "derive":
        text = _api.suggest(**_arguments(request["models"], 0))
        return {"text": text, "ok": text.startswith("# Verified")}

    from .blind_spots import Finding
    from .folders import compare_folders
    from .recipes import verify

    seed, strict, tolerance = request["seed"], request["strict"], request["tolerance"]
    if request["job"] == "compare":
        report = compare_folders([request["old"], request["new"]], tolerance, seed, strict)
    else:
        arguments: dict[str, Any] = {"example": None, "run": None}
        arguments |= _arguments(request["models"], seed)
        options = {
            "recipe": os.fsencode(request["recipe"]),
            "typed_params": request["params"],
            "inputs": list(request["inputs"].items()),
            "strict": strict,
        }
        source = arguments["old"] if request["source"] is True else request["source"] or None
        arguments |= {"source": source, "tolerance": tolerance, "seed": seed}
        if request.get("is_mended") and request["params"]:
            given = ", ".join(f"{name}={value}" for name, value in request["params"])
            message = f"the added rules always run, but were proven only with {given}"
            help_ = "verify with the other values too, and give the rules a `when` if need be"
            arguments["findings"] = [Finding("not-exercised", message, help_)]
        report = verify(options, **arguments)
    return report._data | {
        "notes": [report._conclusion] if report._conclusion else [],
        "difference": report.difference,
        "suspects": report.suspects,
        "repairs": report.repairs,
    }

"""A checkpoint as a model of transformers would load it, read one tensor at a time."""

from __future__ import annotations

import json
from typing import Any

import torch
from torch import Tensor, nn

from .. import _live, _native
from .._report import Diagnostic, Report
from .._request import options_of


def empty_model(table: dict[str, Any]) -> nn.Module:
    """The config's model, in float32 and on the meta device."""
    import transformers

    name = (table.get("architectures") or [""])[0]
    kind: Any = getattr(transformers, name, None)
    if transformers.PreTrainedModel not in getattr(kind, "__mro__", ()):
        raise ValueError(f"`architectures` names no model of transformers: {name!r}")
    config = kind.config_class.from_dict(json.loads(json.dumps(table)), attn_implementation="eager")
    with torch.device("meta"):
        model: nn.Module = kind(config)
    return model.float()


def _head_rules(model: Any, is_base: bool) -> list[dict[str, Any]]:
    """A model may have been saved without its head, and a base with a head for other classes."""
    if model.base_model is model:
        return []
    prefix, tops = model.base_model_prefix, {name.split(".")[0] for name in model.state_dict()}
    body = "|".join({name.split(".")[0] for name in model.base_model.state_dict()} - tops)
    rules: list[dict[str, Any]] = [{"match": rf"^({body})\.", "rename": rf"{prefix}.\1."}]
    misfit = {"match": r"^(classifier|score)\.", "where": "in_target and shape != target.shape"}
    return [*rules, misfit | {"drop": True}] if is_base else rules


class Weights:
    """The engine finds each tensor under its loaded name, in any format and storage."""

    def __init__(self, path: str, model: nn.Module, *, is_base: bool, dry_run: bool) -> None:
        rules = [*_head_rules(model, is_base), {"where": "in_target", "cast": "target"}]
        recipe = {
            "version": 1,
            "rules": [rule | {"optional": True} for rule in rules],
            # A fine-tune may have another head than its base.
            "missing": "omit" if is_base else "error",
            "unexpected": "drop",
            "allow": ["missing", "unexpected"] if is_base else [],
        }
        self._options = options_of(recipe, path, model, None, None)
        self._migration = _native.Migration(
            **self._options,
            dry_run=dry_run,
            device="cpu",
            with_optimizer=False,
            with_ema=False,
            model_config=_live.transformers_config(model),
        )
        self._path = path
        self._rows = {row["name"]: row for row in self.report().tensors}
        listed = self._migration.weights(self._migration.model()) if self.is_ok() else []
        self._ids = {name: number for name, _, number in listed if number is not None}

    def __contains__(self, name: str) -> bool:
        return name in self._ids

    def is_ok(self) -> bool:
        return self._migration.is_ok()

    def report(self) -> Report:
        return Report(*self._migration.rendered())

    def diagnostics(self) -> list[Diagnostic]:
        """Without what refers to the recipe above, which the user has never seen."""
        rows = self.report().diagnostics
        for row in rows:
            message = row["message"].replace("the target", "the tuned model")
            row.update({"message": f"{self._path}: {message}", "help": None})
            row.update({"file": None, "line": None, "column": None})
        return rows

    def read(self, name: str) -> Tensor:
        row = self._rows[name]
        tensor = torch.empty(row["shape"], dtype=getattr(torch, row["dtype"]))
        self._migration.fill([(self._ids[name], _live.Memory(tensor))])
        if not self.is_ok():
            raise Unreadable
        return tensor


class Unreadable(Exception):
    """The reason is among the diagnostics of the weights."""

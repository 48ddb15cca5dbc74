"""Verifies a recipe, with values and a config for the old model."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import types
from collections.abc import Mapping
from typing import Any

from torch import nn

from .. import _live, _native
from .._api import load_into
from .._report import MigrationError, Report
from .._request import is_path
from .models import Run, borrowed
from .proof import Proof

AS_SAVED = {
    "version": 1,
    "target": {"unwrap": True},
    "rules": [{"use": "strip-wrappers"}, {"use": "as-load-state-dict"}],
}


def _config_of(model: nn.Module) -> dict[str, Any]:
    config: Any = getattr(_live.inside_wrappers(model), "config", None)
    if hasattr(config, "to_dict"):
        return config.to_dict()
    if isinstance(config, argparse.Namespace | types.SimpleNamespace):
        return vars(config)
    if dataclasses.is_dataclass(type(config)):
        return dataclasses.asdict(config)
    return dict(config) if isinstance(config, Mapping) else {}


def _load_checkpoint(model: nn.Module, path: str, options: dict[str, Any]) -> Report:
    """Loads the weights that the recipe would take from there."""
    planned = _native.Migration(**options, sources=[os.fsencode(path)], dry_run=True).rendered()
    rows = [row for row in json.loads(planned[0])["checkpoints"] if row["role"] == "source"]
    if not rows:
        return Report(*planned)
    try:
        return load_into(model, AS_SAVED, rows[0]["path"], weights=rows[0]["entry"] or "/")
    except MigrationError as error:
        return error.report


def verify(
    options: dict[str, Any],
    old: nn.Module,
    new: nn.Module,
    example: Any,
    run: Run | tuple[Run, Run] | None,
    source: Any,
    tolerance: float | None,
    seed: int,
    config: Mapping[str, Any] | None = None,
    repair: bool = True,
) -> Report:
    if not (source is None or source is old or is_path(source)):
        raise TypeError("`source` is None, the old model itself, or the path of a checkpoint")
    with borrowed(old, new, example, run, seed) as models:
        table = _config_of(old) if config is None else dict(config)
        proof = Proof(*models, options, table, {}, tolerance, seed if source is None else None)
        if is_path(source):
            loaded = _load_checkpoint(old, source, options)
            if not loaded.ok:
                return loaded
            proof.entries = {k: v for k, v in loaded.entries.items() if k != "regraft"}
        return proof.judge(*proof.attempt([]), repair)

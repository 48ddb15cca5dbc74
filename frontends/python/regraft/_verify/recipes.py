"""Verifies a recipe, with values and a config for the old model."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from .. import _native
from .._api import load_into
from .._report import MigrationError, Report
from .._request import is_path
from .blind_spots import Finding
from .models import Run, borrowed
from .proof import Proof

AS_SAVED = {
    "version": 1,
    "target": {"unwrap": True},
    "rules": [{"use": "strip-wrappers"}, {"use": "as-load-state-dict"}],
}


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
    findings: Sequence[Finding] = (),
) -> Report:
    if not (source is None or source is old or is_path(source)):
        raise TypeError("`source` is None, the old model itself, or the path of a checkpoint")
    if tolerance is not None and not tolerance >= 0:
        raise ValueError(f"`tolerance` is a number from 0 up, not {tolerance}")
    with borrowed(old, new, example, run, seed) as models:
        table = models[0].config() if config is None else dict(config)
        proof = Proof(*models, options, table, {}, tolerance, seed if source is None else None)
        if is_path(source):
            loaded = _load_checkpoint(old, source, options)
            if not loaded.ok:
                return loaded
            proof.entries = {k: v for k, v in loaded.entries.items() if k != "regraft"}
        return proof.judge(*proof.attempt([]), repair, findings)

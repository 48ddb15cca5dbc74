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
from .proof import Proof, report_of

AS_SAVED = {
    "version": 1,
    "target": {"unwrap": True},
    "unexpected": "drop",
    "rules": [{"use": "strip-wrappers"}, {"use": "as-load-state-dict"}],
}


def _load_checkpoint(proof: Proof, path: str) -> Report | None:
    """Makes the weights that the recipe takes from there its source, and loads them into the old
    model. Returns a report if that fails."""
    planned = _native.Migration(**proof.options, sources=[os.fsencode(path)], dry_run=True)
    rows = [row for row in report_of(planned)._data["checkpoints"] if row["role"] == "source"]
    if not rows:
        return report_of(planned)
    found, entry = rows[0]["path"], rows[0]["entry"] or "/"
    proof.options |= {"sources": [os.fsencode(found)], "weights": entry}
    try:
        load_into(proof.old.module, AS_SAVED, found, weights=entry)
    except MigrationError as error:
        cause = next(row for row in error.report.diagnostics if row["severity"] == "error")
        failed = proof.plan([])
        message = f"{found} does not load into the old model: {cause['message']}"
        failed.refuse("bad-input", message, "build the model that this checkpoint was saved from")
        return report_of(failed)
    return None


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
        if table := models[0].config() if config is None else dict(config):
            options = options | {"config": json.dumps(table, default=str)}
        proof = Proof(*models, options, tolerance, seed if source is None else None)
        if is_path(source) and (failure := _load_checkpoint(proof, source)):
            return failure
        return proof.judge(*proof.attempt([]), repair, findings)

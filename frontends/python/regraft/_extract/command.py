"""What `migrate extract-lora` asks of Python, in a process of its own."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._report import Report
from .._request import options_of
from .adapter import Adapter, Refusal
from .weights import Unreadable, Weights, empty_model


class Output:
    """The adapter's folder. The engine writes it, whole or not at all."""

    def __init__(self, request: dict[str, Any], tensors: dict[str, Tensor], config: Path) -> None:
        output = {"format": "huggingface", "files": {"adapter_config.json": config}}
        recipe = {"version": 1, "rules": [], "output": output}
        path = request["output"] and os.fsencode(request["output"])
        flags = {name: request[name] for name in ("dry_run", "force", "strict")}
        self._options = options_of(recipe, tensors, None, None, None, output=path, **flags)
        self.migration = _native.Migration(**self._options, device="cpu")
        for warning in request["warnings"]:
            self.migration.warn(*warning)


def _extract(request: dict[str, Any], adapter: Adapter, config: Path) -> tuple[Output, list[str]]:
    adapter.extract()
    table = adapter.config() | {"base_model_name_or_path": request["base"]}
    config.write_text(json.dumps(table, indent=2) + "\n")
    output = Output(request, adapter.tensors, config)
    if not adapter.squared_change:
        message = "no linear layer differs from the base's"
        output.migration.warn("no-effect", message, "check that these are the right two models")
    output.migration.write_files()
    share, layers = adapter.kept_share(), len(adapter.targets)
    notes = [f"Rank {adapter.rank} keeps {share:.1%} of the squared change (layers: {layers})"]
    if saved := adapter.saved:
        more = f" and {len(saved) - 4} more" if len(saved) > 4 else ""
        notes.append(f"Saved whole: {', '.join(saved[:4])}{more}")
    return output, notes


def serve(request: dict[str, Any]) -> object:
    model, dry_run = empty_model(request["config"]), request["dry_run"]
    tuned = Weights(request["tuned"], model, is_base=False, dry_run=dry_run)
    base = Weights(request["base"], model, is_base=True, dry_run=dry_run)
    adapter = Adapter(model, tuned, base, request["rank"])
    severities = ("error", "warning") if request["strict"] else ("error",)

    def has_errors() -> bool:
        return any(row["severity"] in severities for w in (tuned, base) for row in w.diagnostics())

    notes, kept_share = [], None
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "adapter_config.json")
        config.write_text("{}")
        # A stand-in finds an output that cannot be written, before the long work.
        output = Output(request, {"stand-in": torch.zeros(1)}, config)
        can_start = output.migration.is_ok() and not has_errors()
        if can_start and dry_run:
            notes = [f"The models fit: up to {len(adapter.linear)} layers get rank {adapter.rank}"]
        elif can_start:
            try:
                output, notes = _extract(request, adapter, config)
                kept_share = adapter.kept_share()
            except Refusal as refusal:
                output.migration.refuse(*refusal.args)
            except Unreadable:
                pass

    data = Report(*output.migration.rendered())._data
    if kept_share is None:
        data |= {"tensors": [], "summary": dict.fromkeys(data["summary"], 0), "output_bytes": 0}
    rows = [*tuned.diagnostics(), *base.diagnostics()]
    if request["strict"]:
        rows = [row | {"severity": "error"} for row in rows]
    return data | {
        "ok": data["ok"] and not has_errors(),
        "recipe": "extract-lora",
        "diagnostics": rows + data["diagnostics"],
        "notes": notes,
        "kept_share": kept_share,
    }

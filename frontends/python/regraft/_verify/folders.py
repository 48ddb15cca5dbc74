"""Compares two folders that transformers loads, each with its own values."""

from __future__ import annotations

import inspect
import json
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import _live, _native
from .._report import Report
from .models import borrowed
from .outputs import TOLERANCES
from .proof import Proof

TOKENS = 64
SAMPLES = 16000


def _load(folder: str) -> tuple[Any, dict[str, Any], Any]:
    """The model in float32, what did not load, and the dtype that it is stored in."""
    os.environ.update(HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="error")
    import transformers

    transformers.logging.disable_progress_bar()
    table = json.loads(Path(folder, "config.json").read_text(encoding="utf-8-sig"))
    name = (table.get("architectures") or [""])[0]
    kind: Any = getattr(transformers, name, None)
    if transformers.PreTrainedModel not in getattr(kind, "__mro__", ()):
        raise ValueError(
            f"the config of {folder} names no class of transformers under `architectures`, and "
            "no code in a folder is run: build the models in a models.py"
        )
    # A config could otherwise name a kernel to fetch and run.
    plain = {"attn_implementation": "eager", "experts_implementation": "eager"}
    model, info = kind.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, trust_remote_code=False, **plain
    )
    return model, info, getattr(torch, str(table.get("dtype") or table.get("torch_dtype")), None)


def _example(model: Any, words: int) -> dict[str, Tensor]:
    config = model.config
    vision = getattr(config, "vision_config", config)
    names = {model.main_input_name}
    takes = inspect.signature(model.forward).parameters
    # CLIP needs both. A chat model would need an image token in its text, so it gets text alone.
    if "return_loss" in takes:
        names |= {"input_ids", "pixel_values"} & set(takes)
    if config.is_encoder_decoder and "decoder_input_ids" in takes:
        names.add("decoder_input_ids")
    example = {}
    for name in sorted(names):
        if name in ("input_ids", "decoder_input_ids"):
            text = config.get_text_config()
            length = min(TOKENS, getattr(text, "max_position_embeddings", TOKENS) // 2 or TOKENS)
            example[name] = torch.randint(min(3, words - 1), words, (2, length))
        elif name == "pixel_values":
            size = getattr(vision, "image_size", 224)
            sides = (size, size) if isinstance(size, int) else size
            example[name] = torch.randn(1, getattr(vision, "num_channels", 3), *sides)
        elif name == "input_values":
            example[name] = torch.randn(1, SAMPLES)
        elif name == "input_features" and hasattr(config, "num_mel_bins"):
            example[name] = torch.randn(1, config.num_mel_bins, 2 * config.max_source_positions)
        else:
            raise ValueError(f"no example is known for `{name}`: give one in a models.py")
    return example


def compare_folders(paths: list[str], tolerance: float | None, seed: int, strict: bool) -> Report:
    (old, old_info, old_dtype), (new, new_info, new_dtype) = map(_load, paths)
    words = min(getattr(m.config.get_text_config(), "vocab_size", 0) or 0 for m in (old, new))
    if tolerance is None and old_dtype != new_dtype:
        tolerance = max(TOLERANCES.get(dtype, 0) for dtype in (old_dtype, new_dtype)) or None

    def run(model: Any) -> Any:
        outputs = model(**_example(model, words))
        return {k: v for k, v in outputs.items() if "logits" in k or "boxes" in k} or outputs

    held = _live.hold(new)
    migration = _native.Migration(
        recipe=os.fsencode(paths[1]),
        recipe_text="version: 1\nrules: []\n",
        held_source=held,
        dry_run=True,
        strict=strict,
    )
    for path, info in zip(paths, (old_info, new_info), strict=True):
        for name in sorted(info["missing_keys"]):
            help_ = "transformers would give it random values"
            migration.refuse("missing", f"{path} lacks {name}", help_, name)
    is_whole = migration.is_ok()
    for name in sorted(set(new_info["unexpected_keys"]) - set(old_info["unexpected_keys"])):
        migration.warn("unexpected", f"{paths[1]} has {name}, which its model ignores", "", name)
    with borrowed(old, new, None, run, seed) as models:
        proof = Proof(*models, {}, tolerance=tolerance)
        return proof.judge(migration, proof.compare() if is_whole else None, repair=False)

"""The package's functions. The engine does the work, as it does for the command."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _native
from ._report import MigrationError, Report
from ._request import full_precision, hold, names, options_of

if TYPE_CHECKING:
    import torch

Path: TypeAlias = str | os.PathLike[str]
Recipe: TypeAlias = Path | Mapping[str, Any]
Target: TypeAlias = "Path | Mapping[str, Any] | torch.nn.Module"
Source: TypeAlias = "Target | Sequence[Path]"
Run: TypeAlias = Callable[[Any], Any]


def load_into(
    model: torch.nn.Module,
    recipe: Recipe,
    source: Source,
    *,
    params: Mapping[str, Any] | None = None,
    optimizer: torch.optim.Optimizer | None = None,
    ema: torch.nn.Module | None = None,
    freeze: bool = False,
    dry_run: bool = False,
    inputs: Mapping[str, Path] | None = None,
    weights: str | None = None,
    seed: int | None = None,
    start: str | None = None,
    at: str | None = None,
    strict: bool = False,
    follow: Sequence[str] = (),
) -> Report:
    """Fills a model in place, with the model as the recipe's target.

    Each tensor is filled on the device where it lives, and ties are kept. Tensors on the meta
    device get memory on the default device.

    Args:
        model: It may be wrapped by DDP or `torch.compile`.
        recipe: A file, a folder of recipes, the name of a library set, or a dict.
        source: A checkpoint's path, several to combine, a state dict or a model.
        params: Values for the recipe's params.
        optimizer: Gets the state of the optimizer in `source.follow`, else of the only one.
        ema: Gets the copy of the weights that the recipe follows.
        freeze: Turns off `requires_grad` for the parameters that came from the source.
        dry_run: Plans, and changes nothing.
        inputs: The further checkpoints that the recipe declares, by name.
        weights: The source's entry that holds the weights.
        seed: For random initializers.
        start: The first recipe of a chain to run, where the source does not tell.
        at: The last recipe of a chain that the source has, whatever its stamp says.
        strict: Makes errors of warnings.
        follow: Further entries to move with the weights, as under `source.follow`.

    Raises:
        MigrationError: The model is untouched, unless the message says otherwise.
    """
    import torch

    from ._filling import Filling
    from ._live import transformers_config
    from ._loaders import copied_parameters

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"load_into takes a torch.nn.Module first, not {type(model).__name__}")
    if ema is not None and not isinstance(ema, torch.nn.Module):
        raise TypeError(f"`ema` is a torch.nn.Module, not {type(ema).__name__}")
    options = options_of(
        recipe, source, model, params, inputs, weights=weights, seed=seed, start=start, at=at
    )
    migration = _native.Migration(
        **options,
        strict=strict,
        dry_run=dry_run,
        device="cpu",
        follow=names(follow),
        with_optimizer=optimizer is not None,
        with_ema=ema is not None,
        model_config=transformers_config(model),
    )
    frozen = []
    if migration.is_ok():
        filling = Filling(migration, model, optimizer, ema)
        frozen = copied_parameters(migration, model) if freeze else []
        if migration.is_ok() and not dry_run:
            filling.run()
    report = _checked_report(migration)
    for parameter in [] if dry_run else frozen:
        parameter.requires_grad_(False)
    return report


def plan(
    recipe: Recipe,
    source: Source | None = None,
    target: Target | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Path] | None = None,
    weights: str | None = None,
    seed: int | None = None,
    start: str | None = None,
    at: str | None = None,
    strict: bool = False,
    follow: Sequence[str] = (),
    drop: Sequence[str] = (),
    carry: Sequence[str] = (),
) -> Report:
    """Tells what a recipe would do, from names and shapes alone, as `migrate --dry-run` does.

    The source defaults to the recipe's `source.like`, and either side may be a description. What is
    wrong is in the report, which is then not `ok`. See `load_into` and `migrate` for the
    arguments.
    """
    options = options_of(
        recipe, source, target, params, inputs, weights=weights, seed=seed, start=start, at=at
    )
    options |= {"follow": names(follow), "drop": names(drop), "carry": names(carry)}
    migration = _native.Migration(**options, strict=strict, dry_run=True, device="cpu")
    return Report(*migration.rendered())


def migrate(
    recipe: Recipe,
    source: Source,
    output: Path,
    *,
    target: Target | None = None,
    params: Mapping[str, Any] | None = None,
    force: bool = False,
    inputs: Mapping[str, Path] | None = None,
    weights: str | None = None,
    seed: int | None = None,
    start: str | None = None,
    at: str | None = None,
    strict: bool = False,
    device: str = "cpu",
    follow: Sequence[str] = (),
    drop: Sequence[str] = (),
    carry: Sequence[str] = (),
    adapter: Path | None = None,
) -> Report:
    """Applies a recipe and writes the result, as the command does.

    `force` replaces an existing output, and `device` is where arithmetic runs: "cpu", "cuda",
    "cuda:N" or "auto". `follow`, `drop` and `carry` name entries and side files, as the command's
    options do. With `adapter`, the source is that LoRA's old base, and the output is the LoRA for
    the new one. See `load_into` for the other arguments.

    Raises:
        MigrationError: The output is as it was.
    """
    options = options_of(
        recipe, source, target, params, inputs, weights=weights, seed=seed, start=start, at=at
    )
    options |= {"follow": names(follow), "drop": names(drop), "carry": names(carry)}
    if adapter is not None:
        options["adapter"] = os.fsencode(adapter)
    if "held_source" in options and options["held_source"].stand_ins:
        raise TypeError(
            f"the source holds a {options['held_source'].stand_ins[0]}, which cannot be written "
            "from memory: save the source with torch.save, and give its path"
        )
    if device != "cpu":
        _load_own_torch()
    migration = _native.Migration(
        **options, strict=strict, force=force, device=device, output=os.fsencode(output)
    )
    if migration.computes():
        _load_own_torch()
    with full_precision():
        migration.write_files()
    return _checked_report(migration)


def verify(
    recipe: Recipe,
    old: torch.nn.Module,
    new: torch.nn.Module,
    example: Any = None,
    *,
    run: Run | tuple[Run, Run] | None = None,
    source: Path | torch.nn.Module | None = None,
    params: Mapping[str, Any] | None = None,
    config: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    repair: bool = True,
    seed: int = 0,
    inputs: Mapping[str, Path] | None = None,
    strict: bool = False,
) -> Report:
    """Fills the new model from the old one by a recipe, runs both, and compares their outputs.

    What is wrong with the recipe is in the report, which is then not `ok`. Both models are left as
    they were found.

    Args:
        recipe: As for `load_into`. Its `source`, `target` and `output` play no part.
        old: The source, which may be far smaller than the one that the recipe is for.
        new: The target.
        example: A tensor, a tuple of arguments or a dict of keywords, for both.
        run: Instead, a function of the model, or one for each, that returns what to compare.
        source: None for random values, `old` for its own, or the path of a checkpoint.
        params: Values for the recipe's params.
        config: For the recipe's `config`. By default `old.config`.
        tolerance: As a share of each output's largest value. By default it suits the dtype.
        repair: Whether to search for the missing rules.
        seed: For the random values.
        inputs: The further checkpoints that the recipe declares, by name.
        strict: Makes errors of warnings.
    """
    from ._verify import recipes

    options = options_of(recipe, None, None, params, inputs, strict=strict)
    return recipes.verify(options, old, new, example, run, source, tolerance, seed, config, repair)


def suggest(
    old: torch.nn.Module,
    new: torch.nn.Module,
    example: Any = None,
    *,
    run: Run | tuple[Run, Run] | None = None,
) -> str:
    """Returns the text of a recipe that turns the old model's weights into the new one's.

    Its first line starts with "# Verified" if the models then agree, and else says where they
    part. See `verify` for the arguments.
    """
    from ._verify.derive import Deriver
    from ._verify.models import borrowed

    with borrowed(old, new, example, run, seed=0) as models:
        return Deriver(*models).derive()


def describe(model_or_path: Target, *, weights: str | None = None) -> str:
    """Returns the description of a model, a state dict or a checkpoint: YAML, with no values.

    That of a model marks its buffers and ties, and has none of the names that wrappers add.
    `weights` names the entry of a file that holds the weights.

    Raises:
        MigrationError: The checkpoint cannot be read.
    """
    if isinstance(model_or_path, str | os.PathLike):
        return _native.describe_path(os.fsencode(model_or_path), weights)
    if weights is not None:
        raise TypeError("`weights` is for a path: of a dict, give the entry itself")
    return _native.describe_held(hold(model_or_path))


def stamp(chain: Path = "migrations") -> str:
    """Returns the text that says that a checkpoint has every step of a chain.

    Call it once, when training starts, and save it under the top-level entry "regraft", in
    safetensors metadata, or under that key of config.json.

    Raises:
        MigrationError: The chain cannot be read.
    """
    return _native.stamp(os.fsencode(chain))


def _checked_report(migration: _native.Migration) -> Report:
    report = Report(*migration.rendered())
    if not report.ok:
        raise MigrationError(report)
    return report


def _load_own_torch() -> None:
    """A process has room for one LibTorch, so the engine must not find another one first."""
    with contextlib.suppress(ImportError):
        importlib.import_module("torch")

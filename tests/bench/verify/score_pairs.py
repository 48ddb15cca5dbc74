"""Measures `verify` and `suggest` on real pairs of models. The judge is their own forward pass."""

import argparse
import importlib
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import mistakes
import regraft
import torch
import yaml
from pair import Pair, gap

sys.path.append(str(Path(__file__).parents[1] / "suggest"))
from marks import marked_names

MIGRATE = os.getenv("MIGRATE") or Path(__file__).resolve().parents[3] / "build/migrate"
SETS = {"tuning": ["tuning_pairs", "more_tuning_pairs"], "held-out": ["held_out_pairs"]}
Rules = list[dict[str, Any]]
Results = dict[str, list[float]]


def recipe(rules: Rules) -> dict[str, Any]:
    return {"version": 1, "rules": rules}


def models(pair: Pair) -> tuple[torch.nn.Module, torch.nn.Module]:
    torch.manual_seed(0)
    return pair.old(), pair.new()


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def migrated(pair: Pair, document: Any) -> dict[str, torch.Tensor]:
    """What a recipe makes of values that all differ."""
    old, new = models(pair)
    for tensor in old.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(-1, 2)
    regraft.load_into(new, document, old.state_dict())
    return new.state_dict()


def differing(pair: Pair, document: Any, right: Rules) -> set[str]:
    ours, theirs = migrated(pair, document), migrated(pair, recipe(right))
    return {name for name in ours if not torch.allclose(ours[name], theirs[name], atol=0)}


def right_recipe(pair: Pair, right: Rules, results: Results) -> None:
    old, new = models(pair)
    for seed in range(3):
        verify = partial(regraft.verify, recipe(right), old, new, run=pair.run, seed=seed)
        report, seconds = timed(verify)
        note(results, "Right recipes that pass", report.ok, report.diagnostics)
    with torch.no_grad():
        both = [timed(lambda: (pair.run[0](old.eval()), pair.run[1](new.eval()))) for _ in range(5)]
    results["Seconds to verify"].append(seconds)
    results["The same, in forward passes of both models"].append(seconds / min(t for _, t in both))


def real_mistake(pair: Pair, right: Rules, kind: Any) -> Rules | None:
    """The first that fits, and that the judge sees."""
    state = models(pair)[1].state_dict()
    shapes = {name: tuple(t.shape) for name, t in state.items() if t.is_floating_point()}
    options = mistakes.seeded(kind, shapes, pair.heads, random.Random(pair.name + kind.__name__))
    for _, rule in zip(range(8), options, strict=False):
        try:
            if gap(pair, [*right, rule]) > 1e-3:
                return [*right, rule]
        except regraft.MigrationError:
            continue
    return None


def seeded_mistakes(pair: Pair, right: Rules, results: Results) -> None:
    for kind in mistakes.KINDS:
        if not (rules := real_mistake(pair, right, kind)):
            continue
        is_known = kind is not mistakes.unknown
        report = regraft.verify(recipe(rules), *models(pair), run=pair.run, repair=is_known)
        mistake = f"{kind.__name__} {rules[-1]['match']} {str(rules[-1])[-60:]}"
        note(results, "Seeded mistakes that fail", not report.ok, mistake)
        wrong = differing(pair, recipe(rules), right)
        is_named = bool(wrong & set(report.suspects)) and len(report.suspects) <= 8
        note(
            results,
            "A wrong tensor is among at most 8 suspects",
            is_named,
            mistake,
            report.suspects,
        )
        if is_known:
            is_mended = gap(pair, rules + report.repairs) < 1e-4
            note(results, "The repair is found", is_mended, mistake, report.diagnostics)


def derived(pair: Pair, right: Rules, results: Results) -> None:
    text, seconds = timed(lambda: regraft.suggest(*models(pair), run=pair.run))
    is_verified = text.startswith("# Verified")
    is_right = is_verified and gap(pair, yaml.safe_load(text)["rules"]) < 1e-4
    note(results, "Pairs derived and verified with no edit", is_right, text)
    note(results, "Drafts whose first line is true", is_right == is_verified, text)
    results["Seconds to derive"].append(seconds)


def from_shapes(pair: Pair, right: Rules, results: Results) -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("old.yaml", "new.yaml")]
        for path, model in zip(paths, models(pair), strict=True):
            path.write_text(regraft.describe(model))
        text = subprocess.check_output([MIGRATE, "suggest", *paths], text=True)
    names, marked = set(migrated(pair, recipe(right))), marked_names(text)
    try:
        wrong = differing(pair, recipe(yaml.safe_load(text)["rules"]) | {"missing": "omit"}, right)
    except regraft.MigrationError:
        wrong = marked = names  # A draft that fails its own run misleads nobody.
    if wrong - marked:
        print(f"  wrong and unmarked: {sorted(wrong - marked)}", file=sys.stderr)
    results["From shapes alone: tensors that are right"] += [n not in wrong for n in names]
    results["Those that are marked"] += [n in marked for n in names]
    results["Those that are wrong and not marked"] += [n in wrong - marked for n in names]


def note(results: Results, measure: str, holds: bool, *details: object) -> None:
    results[measure].append(holds)
    if not holds:
        print(f"  missed: {measure}:", *details, file=sys.stderr, flush=True)


def cell(values: list[float]) -> str:
    if values and isinstance(values[0], bool):
        return f"{sum(values):,} of {len(values):,} ({statistics.mean(values):.0%})"
    return f"{statistics.median(values):.2g}, at most {max(values):.2g}" if values else ""


def main() -> None:
    parts = {f.__name__: f for f in (right_recipe, seeded_mistakes, derived, from_shapes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the pairs' names")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    columns: list[Results] = []
    for name in arguments.sets:
        columns.append(defaultdict(list))
        for pair in [pair for file in SETS[name] for pair in importlib.import_module(file).PAIRS]:
            if re.search(arguments.only, pair.name):
                print(pair.name, file=sys.stderr, flush=True)
                for part in arguments.parts:
                    parts[part](pair, yaml.safe_load(pair.rules), columns[-1])
    print(f"| Measure | {' | '.join(arguments.sets)} |\n|---|{'---|' * len(columns)}")
    for measure in {measure: None for column in columns for measure in column}:
        print(f"| {measure} | {' | '.join(cell(column[measure]) for column in columns)} |")


if __name__ == "__main__":
    main()

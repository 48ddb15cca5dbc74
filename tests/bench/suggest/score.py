"""Measures `migrate suggest`: a draft has to give the bits that the written recipe gives.

The sources have real names and shapes, and random values, so that no two tensors are alike.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml
from marks import marked_names
from pairs import HERE, PAIRS, Pair, Side

MIGRATE = Path(os.getenv("MIGRATE") or HERE.parents[2] / "build/migrate").resolve()
LIBRARY = HERE.parents[2] / "rules/library"


@dataclass
class Score:
    tensors: int
    right: int
    marked: int
    wrong_unmarked: list[str]
    rules: int

    def cells(self) -> str:
        right, marked = self.right / self.tensors, self.marked / self.tensors
        return f"{right:.1%} | {marked:.0%} | {len(self.wrong_unmarked)} | {self.rules}"


def migrate(*arguments: object) -> dict[str, Any]:
    command = [str(MIGRATE), *map(str, arguments), "--report=json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    report = json.loads(result.stdout or '{"diagnostics": []}')
    errors = [row["message"] for row in report["diagnostics"] if row["severity"] == "error"]
    if errors:
        raise RuntimeError(f"{command}: {errors[:5]}")
    return report


def described(side: Side, path: Path) -> Path:
    if isinstance(side, Path):
        return side
    with torch.device("meta"):
        torch.save(side().state_dict(), path.with_suffix(".pt"))
    migrate("describe", path.with_suffix(".pt"), "-o", path)
    return path


def random_checkpoint(description: Path, folder: Path) -> Path:
    """A folder with the description's tensors and its config."""
    (folder / "copy.yaml").write_text("version: 1\nrules: []\n")
    tensors: dict[str, torch.Tensor] = {}
    for row in migrate(folder / "copy.yaml", description, "-n")["tensors"]:
        values = torch.randn(row["shape"])
        dtype = getattr(torch, row["dtype"])
        tensors[row["name"]] = (values if dtype.is_floating_point else values * 1e6).to(dtype)
    (folder / "source").mkdir()
    torch.save(tensors, folder / "source/pytorch_model.bin")
    config = yaml.safe_load(description.read_text()).get("config", {})
    (folder / "source/config.json").write_text(json.dumps(config))
    return folder / "source"


def count_rules(text: str) -> int:
    """A line of a `rename` table is a rule, and a library set counts as its own rules."""
    count = 0
    for rule in yaml.safe_load(text)["rules"]:
        if "use" in rule:
            count += count_rules((LIBRARY / f"{rule['use']}.yaml").read_text())
        else:
            count += len(rule["rename"]) if isinstance(rule.get("rename"), dict) else 1
    return count


def score(sides: list[Path], source: Path, truth: dict[str, Any], folder: Path) -> Score:
    draft, drafted = folder / "draft.yaml", folder / "drafted.pt"
    migrate("suggest", *sides, "-o", draft, "--force")
    text = draft.read_text()
    draft.write_text(text + "missing: omit\n")
    migrate(draft, source, "-o", drafted, "--format=torch", "--force")
    differences = migrate("diff", drafted, folder / "truth.pt")["differences"]
    wrong = {row["name"] for row in differences}
    # A tensor that the written recipe initializes is rightly left without a source.
    new = {row["name"] for row in truth["tensors"] if row["status"] == "initialized"}
    wrong -= {row["name"] for row in differences if row["a"] is None} & new
    marked = marked_names(text)
    count = len(truth["tensors"])
    rules = count_rules(text.replace("  # - ", "  - "))
    return Score(count, count - len(wrong), len(marked), sorted(wrong - marked), rules)


def measure(pair: Pair, folder: Path, show: bool) -> list[Score]:
    """From two descriptions, and from two checkpoints with the same values."""
    old, new, result = (
        described(pair.source, folder / "old.yaml"),
        folder / "new.yaml",
        folder / "truth.pt",
    )
    source = random_checkpoint(old, folder)
    target = ["-t", described(pair.target, folder / "target.yaml")] if pair.target else []
    truth = migrate(pair.recipe, source, *target, *pair.options, "-o", result, "--format=torch")
    migrate("describe", result, "-o", new)
    scores = []
    for sides in [old, new], [source, result]:
        scores.append(score(sides, source, truth, folder))
        if show:
            print((folder / "draft.yaml").read_text(), scores[-1].wrong_unmarked)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the pairs' names")
    parser.add_argument("--show", action="store_true", help="print the drafts")
    arguments = parser.parse_args()
    torch.manual_seed(0)

    columns = "right | marked | wrong, unmarked | rules"
    print(f"| Pair | Tensors | Written rules | Shapes: {columns} | Values: {columns} |")
    print("|---" * 11 + "|")
    rows = []
    for pair in PAIRS:
        if not re.search(arguments.only, pair.name):
            continue
        with tempfile.TemporaryDirectory() as folder:
            shapes, values = measure(pair, Path(folder), arguments.show)
        rows.append((pair.name, count_rules(pair.recipe.read_text()), shapes, values))
        print_row(*rows[-1])
    totals = [total([row[2] for row in rows]), total([row[3] for row in rows])]
    print_row("All", sum(row[1] for row in rows), *totals)


def total(scores: list[Score]) -> Score:
    return Score(
        sum(one.tensors for one in scores),
        sum(one.right for one in scores),
        sum(one.marked for one in scores),
        [name for one in scores for name in one.wrong_unmarked],
        sum(one.rules for one in scores),
    )


def print_row(name: str, written: int, shapes: Score, values: Score) -> None:
    print(
        f"| {name} | {shapes.tensors} | {written} | {shapes.cells()} | {values.cells()} |",
        flush=True,
    )


if __name__ == "__main__":
    main()

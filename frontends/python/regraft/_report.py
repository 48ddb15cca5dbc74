"""What a call has to say. Rows have the keys of the command's JSON report."""

from __future__ import annotations

import html
import json
from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal, TypedDict

MOST_HTML_ROWS = 200

Tensor = TypedDict(
    "Tensor",
    {
        "name": str,
        "dtype": str,
        "shape": list[int],
        "status": Literal["kept", "renamed", "changed", "initialized"],
        "from": list[str],
        "lines": list[int],
        "partial": list[str],
        "tied": str,
    },
    total=False,
)


class DroppedTensor(TypedDict):
    """A source tensor that reaches no output, and the rule that dropped it."""

    name: str
    dtype: str
    shape: list[int]
    file: str | None
    line: int | None
    action: str
    note: str | None


class Diagnostic(TypedDict):
    """An error or a warning, with its place in the recipe and its fix."""

    severity: Literal["error", "warning"]
    code: str
    message: str
    tensor: str | None
    file: str | None
    line: int | None
    column: int | None
    help: str | None


class Summary(TypedDict):
    """How many tensors met each fate."""

    kept: int
    renamed: int
    changed: int
    initialized: int
    dropped: int


class Report:
    """What a migration did, or would do. It prints as the diff.

    Attributes:
        ok: Whether there is no error.
        tensors: The output's tensors in order, each with its status and what it comes from.
        dropped: The source's tensors that reach no output.
        diagnostics: Errors and warnings.
        summary: The number of tensors of each status.
        entries: The source's plain data beside its weights, such as `epoch`.
        difference: From `verify`: the largest difference, as a share of its output's largest value.
        suspects: From `verify`: the tensors at which the models part.
        repairs: From `verify`: rules that make the recipe verify, if they are added to its end.
    """

    def __init__(self, report_json: str, entries_json: str, diff: str, diagnostics: str) -> None:
        data = json.loads(report_json)
        self.ok: bool = data["ok"]
        self.tensors: list[Tensor] = data["tensors"]
        self.dropped: list[DroppedTensor] = data["dropped"]
        self.diagnostics: list[Diagnostic] = data["diagnostics"]
        self.summary: Summary = data["summary"]
        self.entries: dict[str, Any] = json.loads(entries_json, object_hook=_with_counters)
        self.difference: float | None = None
        self.suspects: list[str] = []
        self.repairs: list[dict[str, Any]] = []
        self._data: dict[str, Any] = data
        self._conclusion = ""
        self._diff = diff.rstrip()
        self._diagnostics = diagnostics.rstrip()

    def __str__(self) -> str:
        return "\n\n".join(filter(None, (self._diff, self._diagnostics, self._conclusion)))

    def __repr__(self) -> str:
        return f"<regraft.Report {self._headline()}>"

    def _headline(self) -> str:
        counts = ", ".join(f"{count} {fate}" for fate, count in self.summary.items())
        return f"{'ok' if self.ok else 'failed'}: {counts}"

    def _repr_html_(self) -> str:
        rows: list[tuple[str, str, str, list[int], list[str]]]
        rows = [(t["status"], t["name"], t["dtype"], t["shape"], t["from"]) for t in self.tensors]
        rows += [("dropped", "", t["dtype"], t["shape"], [t["name"]]) for t in self.dropped]
        if len(rows) > MOST_HTML_ROWS:
            # What a long table has to cut is what a reader can best do without.
            rank = {"initialized": 0, "dropped": 0, "changed": 1, "renamed": 2, "kept": 3}
            rows.sort(key=lambda row: rank[row[0]])
        lines = [_html_row("th", ["status", "tensor", "dtype", "shape", "from"])]
        lines += [_html_row("td", [*row[:4], ", ".join(row[4])]) for row in rows[:MOST_HTML_ROWS]]
        if len(rows) > MOST_HTML_ROWS:
            lines.append(_html_row("td", ["", f"and {len(rows) - MOST_HTML_ROWS} more"]))
        table = f"<table><caption>{self._headline()}</caption>{''.join(lines)}</table>"
        return table + (f"<pre>{html.escape(self._diagnostics)}</pre>" if self._diagnostics else "")


class MigrationError(Exception):
    """A migration that failed. `report` has every diagnostic, and the diff as far as it got."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return self.report._diagnostics


def _with_counters(table: dict[str, Any]) -> Any:
    """A scheduler's milestones are a Counter with integer keys, which JSON cannot spell."""
    return Counter(dict(table["$counter"])) if list(table) == ["$counter"] else table


def _html_row(tag: str, cells: Iterable[object]) -> str:
    opening = f'<{tag} style="text-align: left">'
    return f"<tr>{''.join(f'{opening}{html.escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

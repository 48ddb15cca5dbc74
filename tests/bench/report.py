"""The benchmark's samples, as Markdown tables and one plot."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

Samples = dict[str, list[dict[str, float]]]
Results = dict[str, Samples]
CHECKPOINTS = 1000
STATUS_ROWS = {"torch": "torch, with Adam's state", "safetensors": "safetensors, weights alone"}
# The jobs of executor.py: a title, and the most that our time may be over the other's.
GOALS = {
    "load": ("`load_into` of 1.6 GB, over `load_state_dict(load_file(...))`", 1.1),
    "load-torch": ("The same from a torch file, over `mmap=True`", 1.3),
    "load-transposed": ("The same with every matrix transposed", 0.5),
    "products": ("Two products of 4096³, the whole command, over torch's products alone", 1.25),
    "extents": ("Renaming and dropping on XFS, over a durable copy", 0.02),
    "fused": ("Take, transpose and take, over the steps run apart", 1.5),
    "unstack": ("Unstacking columns, over rows", 3),
    "int4/write": ("Dequantizing int4 to 1.6 GB, over writing as many bytes", 1.3),
    "nf4/write": ("The same from NF4", 1.3),
    "gptq/write": ("The same from GPTQ, which is stored transposed", 1.3),
    "fp8-block/write": ("The same from FP8 blocks", 1.3),
    "int4/script": ("Dequantizing int4, over a script with compressed-tensors", 0.333),
    "nf4/script": ("Dequantizing NF4, over a script with bitsandbytes", 0.333),
    "fp8-block/script": ("Dequantizing FP8 blocks, over a script with transformers", 0.333),
    "q8_0/script": ("Writing 1.6 GB as q8_0, over a script with `gguf`", 0.333),
    "zero": ("Consolidating 0.8 GB from ZeRO stage 3, over `zero_to_fp32.py`", 0.333),
    "remote-dry": ("A dry run of 200 shards in S3, over 100 round trips", 1),
    "remote-transpose": ("Transposing and casting from S3 to S3, over boto3 and the script", 0.5),
}
COLORS = {
    "regraft": "#0969da",
    "dd": "#8c959f",
    "script": "#d4a72c",
    "brainsurgery": "#cf222e",
    "mergekit": "#8250df",
}


@dataclass
class Outcome:
    """Of a job in GOALS. If it has no times, the note says why."""

    seconds: dict[str, list[float]]  # Of "ours" and "against".
    note: str = ""


def middle(samples: Samples, contender: str, field: str = "seconds") -> float | None:
    return median(row[field] for row in samples[contender]) if contender in samples else None


def must(samples: Samples, contender: str, field: str = "seconds") -> float:
    return median(row[field] for row in samples[contender])


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def verdict(figure: str, met: bool) -> str:
    return figure if met else f"{figure} (missed)"


def times(results: Results, cache: str, contenders: list[str]) -> str:
    def cell(samples: Samples, contender: str) -> str:
        field = "unsynced_seconds" if "sync" in contender else "seconds"
        seconds = middle(samples, contender.split(",")[0] + cache, field)
        return "" if seconds is None else f"{seconds:.2f}"

    rows = [[title, *(cell(job, name) for name in contenders)] for title, job in results.items()]
    return table(["Seconds" + (cache or ", warm"), *contenders], rows)


def ratios(title: str, job: Samples, cache: str) -> Iterator[str]:
    ours = must(job, "regraft" + cache)
    to_copy = ours / min(filter(None, (middle(job, name + cache) for name in ["cp", "dd"])))
    renames = title.startswith("Rename")
    goal = 3 if renames else 2 if title.startswith(("Average", "Merge")) else 2.5
    gain = must(job, "script" + cache) / ours
    yield verdict(f"{to_copy:.2f}", to_copy <= 1.15 or not renames)
    yield verdict(f"{gain:.1f} of {goal}", gain >= goal or to_copy <= 1.3)


def ratio_table(results: Results) -> str:
    rows = []
    for title, job in results.items():
        row = [title, *ratios(title, job, ""), *ratios(title, job, ", cold")]
        for rival in ["brainsurgery", "mergekit"]:
            gain = (middle(job, rival) or 0) / must(job, "regraft")
            row.append(verdict(f"{gain:.1f} of 4", gain >= 4) if gain else "")
        rows.append(row)
    columns = ["time ÷ copy", "speed ÷ script", "time ÷ copy, cold", "speed ÷ script, cold"]
    return table(["Ratios", *columns, "speed ÷ brainsurgery", "speed ÷ mergekit"], rows)


def memory_table(results: Results) -> str:
    rows = []
    for title, job in results.items():
        full, tenth, script = (
            must(job, name, "peak_mib") for name in ["regraft", "regraft, tenth", "script"]
        )
        goal = 100 if title.startswith(("Rename", "Split", "5-D")) else 400
        growth = verdict(f"{full / tenth - 1:+.0%}", full <= 1.1 * tenth)
        peak = verdict(f"{full:.0f} of {goal}", full < goal)
        rows.append([title, peak, f"{tenth:.0f}", growth, f"{script:.0f}"])
    return table(["Peak MiB", "regraft", "at a tenth of the size", "growth", "script"], rows)


def dry_table(dry: Samples) -> str:
    python, few, many, most = (must(dry, n) for n in ["import torch", "300", "10000", "100000"])
    gain = verdict(f"{python / few:.0f} times faster, of 50", python / few >= 50)
    growth = verdict(f"{most / many:.1f} times the time, of 11", most / many <= 11)
    peak = must(dry, "100000", "peak_mib")
    rows = [
        ["300 tensors", f"{few:.3f}", f"`import torch`, {python:.2f} s", gain],
        ["100,000 tensors", verdict(f"{most:.2f}", most < 1.5), f"10,000, {many:.3f} s", growth],
    ]
    rows[0].append(f"{must(dry, '300', 'peak_mib'):.0f}")
    rows[1].append(verdict(f"{peak:.0f} of 128", peak <= 128))
    return table(["Dry run, 30 rules", "Seconds", "Against", "Ratio", "Peak MiB"], rows)


def goal_table(outcomes: dict[str, Outcome]) -> str:
    rows = []
    for job, outcome in outcomes.items():
        title, goal = GOALS[job]
        figures = ["", "", "not measured"]
        if outcome.seconds:
            ours, against = (median(outcome.seconds[name]) for name in ["ours", "against"])
            ratio = verdict(f"{ours / against:.3g}", ours / against <= goal)
            figures = [f"{ours:.3f} s", f"{against:.3f} s", ratio]
        rows.append([f"{title} ({outcome.note})" if outcome.note else title, *figures, str(goal)])
    return table(["Work", "ours", "against", "ratio", "goal"], rows)


def status_table(status: Samples) -> str:
    python = must(status, "import torch")
    rows = []
    for kind, title in STATUS_ROWS.items():
        ours = must(status, kind)
        ratio = f"{ours / python:.2f} times the time"
        rows.append([title, f"{ours:.2f}", f"`import torch`, {python:.2f} s", ratio])
    return table([f"`status` of {CHECKPOINTS:,} checkpoints", "Seconds", "Against", "Ratio"], rows)


def tables(results: Results, goals: dict[str, Outcome], dry: Samples, status: Samples) -> str:
    usual = ["regraft", "dd", "cp", "script", "script, no sync"]
    parts = [
        ratio_table(results),
        times(results, "", [*usual, "brainsurgery", "mergekit"]),
        times(results, ", cold", usual),
        memory_table(results),
    ]
    headers_only = [draw(rows) for draw, rows in [(dry_table, dry), (status_table, status)] if rows]
    return "\n\n".join(
        (parts if results else []) + ([goal_table(goals)] if goals else []) + headers_only
    )


def plot(results: Results) -> str:
    """Warm times, as bars in SVG."""
    times = [middle(job, name) or 0 for job in results.values() for name in COLORS]
    scale = 420 / max(times, default=1)
    shapes = ['<text x="10" y="20" font-weight="bold">Seconds until the output is on disk</text>']
    y = 34
    for title, job in results.items():
        shapes.append(f'<text x="10" y="{y + 11}">{title}</text>')
        for name, color in COLORS.items():
            if seconds := middle(job, name):
                width = round(seconds * scale)
                shapes.append(f'<rect x="200" y="{y}" width="{width}" height="12" fill="{color}"/>')
                shapes.append(f'<text x="{205 + width}" y="{y + 10}">{seconds:.1f} {name}</text>')
                y += 14
        y += 10
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{y}" font-size="12"'
    paper = ' font-family="sans-serif"><rect width="100%" height="100%" fill="white"/>'
    return "\n".join([head + paper, *shapes, "</svg>\n"])

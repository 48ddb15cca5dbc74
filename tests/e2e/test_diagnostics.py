"""Every diagnostic code, provoked through the command. A new code needs a row in CASES."""

import re
import resource
from dataclasses import dataclass, field

import pytest
import torch
from workbench import ROOT, numbered


@dataclass
class Case:
    """Runs `command` in a folder with FILES, `files`, and `recipe` as migrate.yaml."""

    code: str
    severity: str
    status: int
    says: str
    recipe: str = "rules: []"
    command: str = "migrate.yaml old.pt -o new.pt"
    # Text is the body of a recipe or description, or is JSON. Anything else is a checkpoint.
    files: dict = field(default_factory=dict)
    before: str = ""  # A command that runs first, and succeeds.
    options: dict = field(default_factory=dict)  # For subprocess.run.


def error(code, says, *recipe, status=1, **rest):
    return Case(code, "error", status, says, *recipe, **rest)


def warning(code, says, *recipe, **rest):
    return Case(code, "warning", 0, says, *recipe, **rest)


def old(value):
    return {"old.pt": value}


FP8 = old({"weight": numbered(4, 3).to(torch.float8_e4m3fn), "weight_scale": numbered(4, 1)})


def trained(**weights):
    """A checkpoint with the state of Adam after one step."""
    parameters = [torch.nn.Parameter(tensor.clone()) for tensor in weights.values()]
    optimizer = torch.optim.Adam(parameters)
    sum(parameter.sum() for parameter in parameters).backward()
    optimizer.step()
    return {"model": weights, "optimizer": optimizer.state_dict()}


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


WEIGHT, BIAS = numbered(4, 3), numbered(4)
WEIGHTS = {"fc.weight": WEIGHT, "fc.bias": BIAS}
MODELS = "import torch\nold = new = lambda: torch.nn.Linear(3, 3)\n"
TRAINED = trained(weight=WEIGHT, bias=BIAS)
FILES = {
    "old.pt": WEIGHTS,
    "same.yaml": """tensors:
      fc.weight: {dtype: float32, shape: [4, 3]}
      fc.bias: {dtype: float32, shape: [4]}""",
}
RENAME = "rules: [{match: fc, rename: head}]"
TURN = "rules: [{match: weight, transpose: true}]"
NO_BIAS = "rules: [{match: bias, drop: true}]"
COPY = "rules: [{match: bias, copy: gain}]"
HALVE = "rules: [{cast: float16}]"
NEW_WEIGHT = "rules: [{match: weight, initialize: zeros}]"
LIKE = "source: {like: same.yaml}\n"
TARGET = "target: same.yaml\n"
STEP = "source: {like: ../same.yaml}\n" + TURN
FOLLOW = "source: {follow: [optimizer]}\n"
VERSIONED = "module-versions: {fc: %d}\ntensors: {fc.weight: {dtype: float32, shape: %s}}"

# fmt: off
CASES = [
    error("usage", "has no param depth", status=2, command="old.pt -o new.pt --set depth=2"),
    error("invalid-recipe", "unknown key renam", "rules: [{match: fc, renam: head}]", status=2),
    error("bad-input", "gone.pt does not exist", status=2, command="gone.pt -o new.pt"),
    error("outside-failure", "File too large", status=3, options={"preexec_fn": limit_file_size}),

    # Rules.
    error("dead-rule", "selects no tensor", "rules: [{match: conv, drop: true}]"),
    error("collision", "fc.weight, which is taken", "rules: [{match: bias, rename: weight}]"),
    error("bad-argument", "needs a 2-D tensor", "rules: [{transpose: true}]"),
    error("incomplete-group", "has no member v",
          "rules: [{match: '(q|k|v)', concat: {into: qkv, order: [q, k, v]}}]",
          files=old({"q": WEIGHT, "k": WEIGHT + 1})),
    error("already-set", "has a value already", TARGET + NEW_WEIGHT),
    error("expectation", "selects 2 tensors, not 3", "rules: [{expect: {count: 3}}]"),
    warning("split-number", "inside a number of layers.10", "rules: [{match: layers.1, rename: a}]",
            files=old({"layers.1": WEIGHT, "layers.10": BIAS})),
    warning("no-effect", "reshape changes none", "rules: [{match: weight, reshape: [4, 3]}]"),
    warning("companion", "no longer in the same order", "rules: [{match: weight, flip: [0]}]"),
    warning("untied", "embed and head are tied", "rules: [{match: head, transpose: true}]",
            files=old({"embed": WEIGHT, "head": WEIGHT})),

    # The result, and the target.
    error("missing", "fc.bias [4] has no value", TARGET + NO_BIAS),
    warning("missing", "fc.bias [4] is left out", TARGET + "missing: omit\n" + NO_BIAS),
    error("unexpected", "the target has no fc.gain", TARGET + COPY),
    warning("unexpected", "fc.gain, so it is dropped", TARGET + "unexpected: drop\n" + COPY),
    error("shape", "[3, 4], but the target has [4, 3]", TARGET + TURN),
    error("dtype", "float16, but the target has float32", TARGET + HALVE),
    error("nothing-copied", "no output tensor comes from", "rules: [{initialize: zeros}]"),
    error("little-copied", "only 25.0%", "min-copied: 0.9\n" + NEW_WEIGHT),
    warning("little-copied", "only 25.0%", NEW_WEIGHT),
    warning("needs-values", "same.yaml holds no values",
            TARGET + "rules: [{match: bias, initialize: {method: target, existing: replace}}]",
            command="old.pt --dry-run"),

    # Sources.
    error("ambiguous-weights", "could be the weights: student, teacher",
          files=old({"student": WEIGHTS, "teacher": {"w": BIAS}})),
    error("source-mismatch", "old.pt lacks fc.bias", LIKE + TURN, files=old({"fc.weight": WEIGHT})),
    warning("source-mismatch", "fc.bias is float16 in old.pt", LIKE + TURN,
            files=old(WEIGHTS | {"fc.bias": BIAS.half()})),
    warning("absent", "no source was found",
            "source: {find: best.pt, absent: initialize}\nrules: []",
            command="migrate.yaml run --target old.pt -o new.pt", files={"run/args.json": "{}"}),

    # Values.
    error("overflow", "100000 does not fit float16", HALVE, files=old({"w": WEIGHT * 1e5})),
    warning("underflow", "100% of the non-zero values of w", HALVE, files=old({"w": BIAS * 1e-9})),
    error("not-equal", "norm stands for values that must be equal",
          r"rules: [{match: '\.(\d)', dedupe: {into: ''}}]",
          files=old({"norm.0": BIAS, "norm.1": BIAS + 1})),

    # Entries and side files.
    error("stale-entry", "the entry optimizer would no longer fit", TURN, files=old(TRAINED)),
    error("ambiguous-state", "epoch is neither an optimizer", "source: {follow: [epoch]}\n" + TURN,
          files=old({"model": WEIGHTS, "epoch": 3})),
    warning("assumed-order", "in the model's order", FOLLOW + TURN, files=old(TRAINED)),
    warning("padded-state", "the state of bias is padded",
            FOLLOW + "rules: [{match: bias, resize: {shape: [6]}}]", files=old(TRAINED)),
    warning("maybe-stale", "a tensor of the shape of fc.weight", TURN,
            files=old({"model": WEIGHTS, "fisher": [WEIGHT + 1]})),
    warning("assumed-version", "takes the target's version 3",
            "source: {like: like.yaml}\ntarget: target.yaml\n" + TURN, command="migrate.yaml -n",
            files={"like.yaml": VERSIONED % (2, [4, 3]), "target.yaml": VERSIONED % (3, [3, 4])}),
    warning("stale-config", "config.json is carried as it was", RENAME, command="hub -o new",
            files={"hub/model.safetensors": WEIGHTS, "hub/config.json": "{}"}),
    warning("not-stored", "cannot hold: entry optimizer", command="old.pt -o new.safetensors",
            files=old(TRAINED)),
    error("not-stored", "cannot hold: entry optimizer", files=old(TRAINED),
          command="old.pt -o old.pt --force --format safetensors"),

    # History.
    error("already-applied", "new.pt was made by migrate.yaml", TURN,
          before="old.pt -o new.pt", command="new.pt -o newer.pt"),
    error("irreversible", "drop loses fc.bias", LIKE + NO_BIAS,
          before="old.pt -o new.pt", command="new.pt --reverse -o back.pt"),
    error("changed-recipe", "1.yaml has been edited",
          files={"released/1.yaml": STEP, "edited/1.yaml": RENAME},
          before="released old.pt -o new.pt", command="edited new.pt -o newer.pt"),
    error("ambiguous-start", "fits no version", command="steps old.pt -o new.pt",
          files={"steps/1.yaml": STEP, "old.pt": {"w": BIAS}}),
    warning("skipped-step", "has later steps, but not 2.yaml",
            files={"main/1.yaml": STEP, "main/3.yaml": RENAME, "merged/1.yaml": STEP,
                   "merged/2.yaml": "rules: [{cast: float64}]", "merged/3.yaml": RENAME},
            before="main old.pt -o new.pt", command="merged new.pt -o newer.pt"),
    error("unknown-step", "has the step 2.yaml, which the chain lacks",
          files={"newer/1.yaml": STEP, "newer/2.yaml": RENAME, "older/1.yaml": STEP},
          before="newer old.pt -o new.pt", command="older new.pt -o newer.pt"),
    warning("irreversible", "`output.set` of migrate.yaml is not undone",
            LIKE + RENAME + "\noutput: {weights: model, set: {epoch: 0}}",
            before="old.pt -o new.pt", command="new.pt --reverse -o back.pt"),
    error("stale-plan", "[4, 5] in the source, but [4, 3] in plan.json", TURN,
          files={"wider.pt": WEIGHTS | {"fc.weight": numbered(4, 5)}},
          before="old.pt --dry-run --save-plan plan.json",
          command="wider.pt --plan plan.json -o new.pt"),
    error("diverges", "the models part at weight", "rules: [{match: weight, transpose: true}]",
          files={"models.py": MODELS + "run = lambda m: m(torch.randn(3))"}, command="verify"),
    warning("not-exercised", "no floating output depends on bias",
            files={"models.py": MODELS + "run = lambda m: m.weight * 2"}, command="verify"),
    error("quantized", "its codes are cast", "rules: [{match: weight$, cast: float32}]", files=FP8),
    warning("quantized", "is parted from", "rules: [{match: scale, drop: true}]", files=FP8),
    error("adapter", "no LoRA", command="merge-lora old.pt --input lora=old.pt -o new.pt"),
    warning("adapter", "and its B alike", "rules: [{compute: x * 2}]",
            files=old({f"fc.lora_{x}.weight": numbered(2, 2) for x in "AB"})),
    warning("requantized", "rounded anew", files=FP8,
            recipe="rules: [{dequantize: true}, {compute: x * 3}, {quantize: source}]"),
    warning("unchecked", "nothing to try it on", command="check"),
]
# fmt: on


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.code}-{case.severity}")
def test_the_command_gives(bench, case):
    for name, content in (FILES | {"migrate.yaml": case.recipe} | case.files).items():
        if not isinstance(content, str):
            bench.save(content, name)
        elif name.endswith(".yaml"):
            bench.recipe(content, name)
        else:
            bench.write(name, content)
    if case.before:
        bench.run(*case.before.split())

    report = bench.json(*case.command.split(), status=case.status, **case.options)
    rows = [row for row in report["diagnostics"] if row["code"] == case.code]
    assert {row["severity"] for row in rows} == {case.severity}, report["diagnostics"]
    assert any(case.says in row["message"] for row in rows), rows


def test_every_code_has_a_case():
    header = (ROOT / "engine/core/diagnostic.h").read_text()
    declared = {name.replace("_", "-") for name in re.findall(r"\bROW\(\s*(\w+)", header)}
    assert declared == {case.code for case in CASES}

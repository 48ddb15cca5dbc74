"""history.py PACKAGES FOLDER COUNT: makes a chain of ten steps, and checkpoints along it.

The model has GPT-2's 148 names, with tiny tensors. FOLDER gets `migrations`, and COUNT checkpoints
in each of `torch` and `safetensors`, a tenth of them after each step. All are stamped, and the
torch files hold Adam's state too. PACKAGES is the folder that has the `regraft` package.
"""

import json
import re
import shutil
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

Weights = dict[str, torch.Tensor]
FOLLOW = [{"entry": "optimizer", "groups": [".*"]}]
RULES: list[dict[str, object]] = [
    {"match": r"^h\.", "rename": "blocks."},
    {"match": r"^wte\.", "rename": "tokens."},
    {"match": r"\.c_attn\.", "rename": ".qkv."},
    {"match": r"\.c_fc\.weight$", "transpose": True},
    {"match": r"\.c_fc\.", "rename": ".up."},
    {"match": r"^wpe\.", "flip": [1]},
    {"match": r"\.mlp\.c_proj\.", "rename": ".mlp.down."},
    {"match": r"\.c_proj\.", "rename": ".out."},
    {"match": r"\.ln_", "rename": ".norm_"},
    {"match": r"^ln_f\.", "rename": "norm."},
]


def first_version() -> Weights:
    block = {
        "ln_1": (4,),
        "attn.c_attn": (4, 12),
        "attn.c_proj": (4, 4),
        "ln_2": (4,),
        "mlp.c_fc": (4, 16),
        "mlp.c_proj": (16, 4),
    }
    layers = {f"h.{i}.{name}": shape for i in range(12) for name, shape in block.items()}
    weights = {"wte.weight": torch.zeros(16, 4), "wpe.weight": torch.zeros(8, 4)}
    for name, shape in (layers | {"ln_f": (4,)}).items():
        weights |= {f"{name}.weight": torch.zeros(shape), f"{name}.bias": torch.zeros(shape[-1])}
    return weights


def after(rule: dict[str, object], weights: Weights) -> Weights:
    """Only names and shapes matter, since every value is zero."""
    pattern = re.compile(str(rule["match"]))
    if "rename" in rule:
        return {pattern.sub(str(rule["rename"]), name): w for name, w in weights.items()}
    if "transpose" in rule:
        return {
            name: w.T.contiguous() if pattern.search(name) else w for name, w in weights.items()
        }
    return weights


def save_run(weights: Weights, stamp: str, path: Path) -> None:
    if path.suffix == ".safetensors":
        save_file(weights, path, metadata={"regraft": stamp})
        return
    parameters = [torch.nn.Parameter(w.clone()) for w in weights.values()]
    for parameter in parameters:
        parameter.grad = torch.zeros_like(parameter)
    optimizer = torch.optim.Adam(parameters)
    optimizer.step()
    state = {"model": weights, "optimizer": optimizer.state_dict(), "step": 1, "regraft": stamp}
    torch.save(state, path)


def make(folder: Path, count: int) -> None:
    import regraft

    chain, weights = folder / "migrations", first_version()
    chain.mkdir(parents=True)
    (chain / "0000.model.yaml").write_text(regraft.describe(weights))
    for number, rule in enumerate(RULES, 1):
        weights = after(rule, weights)
        source = {"like": f"{number - 1:04}.model.yaml", "follow": FOLLOW}
        target = f"{number:04}.model.yaml"
        step = {"version": 1, "source": source, "target": target, "rules": [rule]}
        (chain / target).write_text(regraft.describe(weights))
        (chain / f"{number:04}-step.yaml").write_text(json.dumps(step))
        for kind, suffix in [("torch", ".pt"), ("safetensors", ".safetensors")]:
            run = folder / kind / f"run-{number}"
            run.mkdir(parents=True)
            first, *others = (run / f"step-{i}{suffix}" for i in range(count // len(RULES)))
            save_run(weights, regraft.stamp(chain), first)
            for path in others:
                shutil.copyfile(first, path)


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    folder = Path(sys.argv[2])
    draft = folder.with_name("history-draft")
    shutil.rmtree(draft, ignore_errors=True)
    make(draft, int(sys.argv[3]))
    draft.rename(folder)

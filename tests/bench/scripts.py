"""Each job as a careful Python script does it: scripts.py JOB OUTPUT INPUT..."""

import sys

import torch
from model import LORA_ALPHA, LORA_RANK, QKV_ROWS
from safetensors.torch import load_file, save_file

Weights = dict[str, torch.Tensor]


def rename(weights: Weights) -> Weights:
    kept = {name: w for name, w in weights.items() if "post_attention" not in name}
    return {name.removeprefix("model."): w for name, w in kept.items()}


def transpose(weights: Weights) -> Weights:
    narrow = ((name, w.bfloat16()) for name, w in weights.items())
    return {name: w.T.contiguous() if w.ndim == 2 else w for name, w in narrow}


def qkv(weights: Weights) -> Weights:
    for name in list(weights):
        if ".qkv_proj" in name:
            parts = weights.pop(name).split(list(QKV_ROWS.values()))
            for key, part in zip(QKV_ROWS, parts, strict=True):
                weights[name.replace("qkv_proj", key)] = part.clone()
        elif ".q_proj" in name:
            members = [weights.pop(name.replace("q_proj", f"{key}_proj")) for key in QKV_ROWS]
            weights[name.replace("q_proj", "qkv")] = torch.cat(members)
    return weights


def permute(weights: Weights) -> Weights:
    for name, w in weights.items():
        if w.ndim == 2:
            weights[name] = w.view(len(w) // 64, 64, -1, 8, 32).permute(3, 0, 4, 2, 1).contiguous()
    return weights


def average(weights: Weights, *others: Weights) -> Weights:
    for name, w in weights.items():
        for other in others:
            w += other[name]
        w *= 1 / (1 + len(others))
    return weights


def lora(weights: Weights, adapter: Weights) -> Weights:
    for name, w in weights.items():
        if "_proj" in name:
            a, b = (adapter[name.replace("weight", part)] for part in "AB")
            w.addmm_(b, a, alpha=LORA_ALPHA / LORA_RANK)
    return weights


if __name__ == "__main__":
    job, output, *inputs = sys.argv[1:]
    if output.endswith(".pt"):
        torch.save(globals()[job](torch.load(inputs[0], mmap=True)), output)
    else:
        save_file(globals()[job](*map(load_file, inputs)), output)

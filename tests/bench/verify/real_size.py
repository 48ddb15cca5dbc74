"""Verifies pretrained models, and measures that against loading and running them."""

import json
import resource
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import regraft
import timm
import torch
import transformers
import yaml

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"


def gpt2() -> tuple[Any, ...]:
    sys.path.append(str(EXAMPLES / "gpt2"))
    from plain_gpt import PlainGPT

    old = transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2")
    rules = yaml.safe_load((EXAMPLES / "gpt2/migrate.yaml").read_text())["rules"]
    new = PlainGPT(50257, 1024, 768, 12, 12)
    return old, new, torch.randint(50257, (1, 32)), rules, r"^blocks\.\d+\.out\.weight"


def vit() -> tuple[Any, ...]:
    old = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    new = timm.models.VisionTransformer(norm_layer=partial(torch.nn.LayerNorm, eps=1e-12))
    names = {
        r"^vit\.embeddings\.cls_token": "cls_token",
        r"^vit\.embeddings\.position_embeddings": "pos_embed",
        r"^vit\.embeddings\.patch_embeddings\.projection": "patch_embed.proj",
        r"^vit\.layers": "blocks",
        r"^vit\.layernorm": "norm",
        r"attention\.o_proj": "attn.proj",
        "layernorm_before": "norm1",
        "layernorm_after": "norm2",
        "^classifier": "head",
    }
    fuse = {"match": r"attention\.([qkv])_proj", "concat": {"into": "attn.qkv", "order": [*"qkv"]}}
    rules = [fuse, {"rename": names}]
    return old, new, torch.randn(1, 3, 224, 224), rules, r"^blocks\.7\.attn\.proj\.weight"


MODELS = {"GPT-2": gpt2, "ViT-base": vit}
JOBS = ["forward", "verify", "mend"]


def run_job(name: str, job: str) -> None:
    old, new, example, rules, square = MODELS[name]()
    with torch.no_grad():
        for _ in range(2):
            start = time.perf_counter()
            old.eval()(example), new.eval()(example)
    if job != "forward":
        mistake = [{"match": square, "transpose": True}] if job == "mend" else []
        start = time.perf_counter()
        recipe = {"version": 1, "rules": rules + mistake}
        report = regraft.verify(recipe, old, new, example, source=old)
        assert report.repairs if mistake else report.ok, report
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps([time.perf_counter() - start, peak_mib]))


def main() -> None:
    print("| Pretrained | Running both once | Verifying | Mending a transpose |\n|---|---|---|---|")
    for name in MODELS:
        rows = [
            json.loads(subprocess.check_output([sys.executable, __file__, name, j])) for j in JOBS
        ]
        cells = [f"{s:.2g} s, {mib:,.0f} MiB ({mib / rows[0][1]:.2f} times)" for s, mib in rows]
        print(f"| {name} | {' | '.join(cells)} |".replace(" (1.00 times)", "", 1), flush=True)


if __name__ == "__main__":
    run_job(*sys.argv[1:]) if sys.argv[1:] else main()

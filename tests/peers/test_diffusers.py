"""diffusers loads and runs the pipelines that are written."""

import pytest
import torch
from diffusers import DiffusionPipeline
from example_runner import copy_example, follow_readme, run_script
from workbench import assert_bits

PARTS = ["unet", "vae", "text_encoder"]


def test_the_inpainting_example(bench):
    example = copy_example(bench, "inpainting")
    follow_readme(example)
    example.run("diff", "pipeline.yaml", "out/text-to-image")


@pytest.mark.parametrize(
    "saving",
    [{"variant": "fp16"}, {"safe_serialization": False}, {"max_shard_size": "8KB"}],
    ids=str,
)
@pytest.mark.parametrize("shard_size", ["5KB", "1GB"])
def test_variants_pickles_and_shards(bench, saving, shard_size):
    example = copy_example(bench, "inpainting")
    run_script(example, "make_pipeline.py", "first")
    old = DiffusionPipeline.from_pretrained(example / "first")
    old.save_pretrained(bench / "old", **saving)
    recipe = bench.recipe(f"rules: [{{cast: bfloat16}}]\noutput: {{shard-size: {shard_size}}}")
    bench.run(recipe, "old", "-o", "new", "--strict")
    new = DiffusionPipeline.from_pretrained(bench / "new", variant=saving.get("variant"))
    for part in PARTS:
        before, after = (getattr(each, part).to(torch.bfloat16).state_dict() for each in (old, new))
        assert_bits(after, before)

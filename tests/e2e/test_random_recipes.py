"""Random recipes over random tensors give the same bits as PyTorch and einops.

REGRAFT_TEST_SEEDS=500 makes a longer search.
"""

import json
import os
import re

import pytest
from random_recipes import RandomRecipe
from workbench import fingerprint

SEEDS = int(os.getenv("REGRAFT_TEST_SEEDS", "8"))


def check(bench, drawn, *options):
    bench.run("migrate.yaml", "old.pt", "-o", "new.pt", "--force", "--quiet", *options)
    got = bench.load()
    assert set(got) == set(drawn.wanted)
    for name, wanted in drawn.wanted.items():
        if fingerprint(got[name]) != fingerprint(wanted):
            start = drawn.source[name]
            rules = [rule for rule in drawn.rules if re.search(rf"\b{name}\b", str(rule))]
            pytest.fail(f"{start.dtype} {start.shape} {start.stride()}\n{rules}\n{options}")


def write(bench, drawn):
    bench.save(drawn.source)
    bench.recipe("rules:\n" + "\n".join(f"  - {json.dumps(rule)}" for rule in drawn.rules))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_many_small_tensors(bench, seed):
    drawn = RandomRecipe(seed)
    for _ in range(250):
        drawn.add_tensor()
    write(bench, drawn)
    check(bench, drawn)


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_large_tensors_under_the_least_memory_that_will_do(bench, seed):
    drawn = RandomRecipe(1000 + seed)
    for _ in range(6):
        drawn.add_tensor(large=True)
    write(bench, drawn)
    refusal = bench.run("migrate.yaml", "old.pt", "-o", "new.pt", "--max-memory=1MiB", status=2)
    least = re.search(r"--max-memory[ =](\d+ ?\w+)", refusal.stderr)[1]
    check(bench, drawn, "--max-memory", least, "--threads", 1 + seed % 3)

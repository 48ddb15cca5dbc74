"""What needs a CUDA device, and a LibTorch built for one: `make test-gpu`."""

import pytest
import torch
import torch.nn.functional as F
from workbench import assert_bits

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.mark.parametrize(
    ("rule", "judge"),
    [
        ("compute: x @ transpose(x)", lambda x: x @ x.T),
        ("compute: 'exp(x) / sum(abs(x), [0])'", lambda x: x.exp() / x.abs().sum(0)),
        (
            "interpolate: {size: [900, 700], mode: bicubic}",
            lambda x: F.interpolate(x[None, None], (900, 700), mode="bicubic")[0, 0],
        ),
    ],
)
def test_arithmetic_agrees_with_the_cpu_and_with_itself(bench, rule, judge):
    x, rules = torch.randn(1500, 1200), f"rules: [{{{rule}}}]"
    first = bench.migrate(rules, {"x": x}, "--device=cuda", "--threads=1")
    torch.testing.assert_close(first["x"], judge(x), atol=2e-3, rtol=1e-4)
    assert_bits(bench.migrate(rules, {"x": x}, "--device=cuda", "--threads=8"), first)


def test_layout_casts_and_initializers_have_the_bits_of_the_cpu(bench):
    rules = "rules: [{match: new, initialize: normal}, {transpose: true}, {cast: bfloat16}]"
    source = {"old": torch.randn(999, 777), "new": torch.zeros(500, 300)}
    on_cpu = bench.migrate(rules, source, "--device=cpu")
    assert_bits(bench.migrate(rules, source, "--device=cuda"), on_cpu)


def test_auto_says_where_the_work_will_run(bench):
    files = bench.recipe("rules: [{compute: x @ x}]"), bench.describe({"x": (2048, 2048)})
    assert "cuda:0" in bench.run(*files, "--dry-run").stdout

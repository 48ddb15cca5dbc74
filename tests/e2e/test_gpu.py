"""What needs a CUDA device, and a LibTorch built for one: `make test-gpu` or `make gpu-kit`.

With REGRAFT_TEST_DEVICE set, nothing is skipped: `cuda` demands a GPU, and `cpu` rehearses.
"""

import os

import pytest
import regraft
import torch
import torch.nn.functional as F
from torch import nn
from workbench import assert_bits, codes

DEVICE = os.getenv("REGRAFT_TEST_DEVICE", "cuda")
REPORTED = {"cuda": "cuda:0", "cpu": "cpu"}[DEVICE]
SIDE = 1536
PRODUCT = "compute: x @ x"
# As a share of the largest result. A product is off by about 1e-6 in float32, and 3e-4 in TF32.
FLOAT32_ERROR = 2e-5

pytestmark = pytest.mark.skipif(
    "REGRAFT_TEST_DEVICE" not in os.environ and not torch.cuda.is_available(),
    reason="no CUDA device",
)


@pytest.fixture
def x(bench):
    return torch.empty(SIDE, SIDE).uniform_(-1, 1)


def apply(bench, rule, x, *arguments, device=DEVICE, **options):
    """Fails if the work ran on any other device."""
    files = bench.recipe(f"rules: [{{{rule}}}]"), bench.save({"x": x})
    arguments = "-o", "new.pt", "--force", f"--device={device}", *arguments
    assert bench.json(*files, *arguments, **options)["device"] == REPORTED
    return bench.load()["x"]


def error(got, want):
    assert got.shape == want.shape
    return ((got.cpu() - want).abs().max() / want.abs().max()).item()


def interpolated(mode):
    # Scales of 3/4 and 3/2 give coordinates that float32 holds exactly.
    rule = f"interpolate: {{size: [2048, 1024], mode: {mode}}}"
    return rule, lambda x: F.interpolate(x[None, None], (2048, 1024), mode=mode)[0, 0]


def formula(text, judge):
    return f"compute: '{text}'", judge


ARITHMETIC = {
    "product": formula("x @ transpose(x)", lambda x: x @ x.T),
    "chained products": formula("x @ x @ x", lambda x: x @ x @ x),
    "above a product": formula("tanh(x @ x) * 0.5 + x", lambda x: (x @ x).tanh() * 0.5 + x),
    "sum of rows": formula("exp(x) / sum(abs(x), [0])", lambda x: x.exp() / x.abs().sum(0)),
    "sum of columns": formula("sum(x, [1])", lambda x: x.sum(1, keepdim=True)),
    "whole norm": formula("x / norm(x)", lambda x: x / x.norm()),
    "bilinear": interpolated("bilinear"),
    "bicubic": interpolated("bicubic"),
    "exp": formula("exp(x)", torch.exp),
    "log": formula("log(x + 2)", lambda x: (x + 2).log()),
    "sin": formula("sin(x)", torch.sin),
    "cos": formula("cos(x)", torch.cos),
    "acos": formula("acos(x)", torch.acos),
    "tanh": formula("tanh(x)", torch.tanh),
    "power": formula("(x + 2) ** x", lambda x: (x + 2) ** x),
}


@pytest.mark.parametrize("case", ARITHMETIC)
def test_arithmetic_agrees_with_float64(bench, x, case):
    rule, judge = ARITHMETIC[case]
    assert error(apply(bench, rule, x), judge(x.double())) < 1e-4


@pytest.mark.parametrize("case", ["above a product", "sum of rows", "whole norm", "bicubic"])
def test_no_bit_depends_on_the_threads(bench, x, case):
    one, eight = (apply(bench, ARITHMETIC[case][0], x, f"--threads={n}") for n in (1, 8))
    assert torch.equal(one.view(torch.int32), eight.view(torch.int32))


def test_overflow_is_found_on_the_device(bench, x):
    report = bench.fail("rules: [{compute: exp(x * 1000)}]", {"x": x}, f"--device={DEVICE}")
    assert codes(report) == {"overflow": ["x"]}
    assert report["device"] == REPORTED


def test_the_environment_cannot_turn_on_tf32(bench, x):
    got = apply(bench, PRODUCT, x, env=os.environ | {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"})
    assert error(got, x.double() @ x.double()) < FLOAT32_ERROR


@pytest.fixture
def with_tf32():
    torch.backends.cuda.matmul.allow_tf32 = True
    yield
    torch.backends.cuda.matmul.allow_tf32 = False


def test_a_caller_keeps_its_tf32_and_does_not_pass_it_on(bench, x, with_tf32):
    files = bench / bench.recipe(f"rules: [{{{PRODUCT}}}]"), bench / bench.save({"x": x})
    exact = x.double() @ x.double()
    if DEVICE == "cuda":
        # On a card that has TF32, the bound must be tight enough to show it.
        rough = error(x.cuda() @ x.cuda(), exact)
        assert rough > FLOAT32_ERROR or torch.cuda.get_device_capability() < (8, 0)
        torch.cuda.reset_peak_memory_stats()
        held_bytes = torch.cuda.memory_allocated()

    report = regraft.migrate(*files, bench / "new.pt", device=DEVICE)

    assert report._data["device"] == REPORTED
    # PyTorch's allocator is a witness that does not rest on the report.
    assert DEVICE == "cpu" or torch.cuda.max_memory_allocated() > held_bytes
    assert error(bench.load()["x"], exact) < FLOAT32_ERROR
    assert torch.backends.cuda.matmul.allow_tf32


def test_auto_picks_the_gpu_for_a_deep_product(bench):
    x = torch.randn(4096, 4096) if DEVICE == "cuda" else torch.randn(512, 512)
    assert error(apply(bench, PRODUCT, x, device="auto"), x.double() @ x.double()) < FLOAT32_ERROR


def test_layout_casts_and_initializers_have_the_bits_of_the_cpu(bench):
    rules = "rules: [{match: new, initialize: normal}, {transpose: true}, {cast: bfloat16}]"
    source = {"old": torch.randn(999, 777), "new": torch.zeros(500, 300)}
    on_cpu = bench.migrate(rules, source, "--device=cpu")
    assert_bits(bench.migrate(rules, source, f"--device={DEVICE}"), on_cpu)


LAYOUTS = {
    "contiguous": lambda rows, columns: torch.zeros(rows, columns, device=DEVICE),
    "by columns": lambda rows, columns: torch.zeros(columns, rows, device=DEVICE).T,
    "with gaps": lambda rows, columns: torch.zeros(rows + 1, 2 * columns, device=DEVICE)[1:, ::2],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("transposed", [False, True], ids=["plain", "transposed"])
def test_load_into_fills_a_model_where_it_lies(bench, layout, transposed):
    # The first spans many buffers, and ends in a part of one.
    source = {"large": torch.randn(5003, 4099), "small": torch.randn(3, 5)}
    expected = {name: w.T if transposed else w for name, w in source.items()}
    model = nn.Module()
    for name, w in expected.items():
        model.register_parameter(name, nn.Parameter(LAYOUTS[layout](*w.shape)))
    places = [(p.device, p.data_ptr(), p.stride()) for p in model.parameters()]
    recipe = {"version": 1, "rules": [{"transpose": True}] if transposed else []}

    regraft.load_into(model, recipe, bench / bench.save(source, "old.safetensors"))

    assert [(p.device, p.data_ptr(), p.stride()) for p in model.parameters()] == places
    for name, p in model.named_parameters():
        assert torch.equal(p.cpu(), expected[name])
        memory = torch.empty(0, device=DEVICE).set_(p.untyped_storage())
        assert memory.count_nonzero() == p.count_nonzero(), "a gap was written to"

"""`regraft.verify`: a pass with no warning means a right recipe, and it leaves no trace."""

import copy
import random

import numpy
import pytest
import regraft
import torch
import transformers
from model_pairs import IMAGES, Network, found, mlp, noise, recipe
from torch import nn
from workbench import assert_bits

pytestmark = pytest.mark.usefixtures("bench")
X = noise(4, 8)


def turning(pattern=r"^2\.weight", **keys):
    return recipe({"match": pattern, "transpose": True}, **keys)


def verify(document, model, example=X, **options):
    if "run" in options:
        example = None
    return regraft.verify(document, model, copy.deepcopy(model), example, repair=False, **options)


class Custom(nn.Module):
    def __init__(self, forward, buffers=(), **modules):
        super().__init__()
        self.function = forward
        for name, module in modules.items():
            self.add_module(name, module)
        for name, tensor in dict(buffers).items():
            self.register_buffer(name, tensor)

    def forward(self, x):
        return self.function(self, x)


def llama(kind="Llama", **changes):
    sizes = {"hidden_size": 32, "intermediate_size": 24, "num_attention_heads": 2, "vocab_size": 20}
    sizes |= {"num_hidden_layers": 1, "num_key_value_heads": 2, "eos_token_id": 1}
    config = getattr(transformers, f"{kind}Config")(**sizes | changes)
    return getattr(transformers, f"{kind}ForCausalLM")(config)


def test_a_right_recipe_passes_in_silence():
    report = verify(recipe(), Network(), IMAGES)
    assert report.ok and report.difference == 0 and not report.diagnostics
    assert str(report).endswith("(tolerance: 0.0001).")


def test_spoiling_any_one_tensor_fails():
    model = Network(1)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            report = verify(recipe({"match": f"^{name}$", "compute": "x * 1.2"}), model, IMAGES)
            assert not report.ok and name in report.suspects, name


@pytest.mark.parametrize("activation", [nn.ReLU, nn.SiLU, nn.Tanh])
@pytest.mark.parametrize("layer", [0, 59])
def test_a_deep_model_hides_neither_its_first_bias_nor_its_last(activation, layer):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(48, 48), activation()) for _ in range(60)))
    wrong = recipe({"match": rf"^{layer}\.0\.bias", "flip": [0]})
    assert not verify(wrong, model, noise(4, 48)).ok


def test_a_long_recurrence_is_not_called_wrong_for_its_rounding():
    def stepwise(model):
        state = torch.zeros(2, 32)
        for step in steps:
            inner = step @ model.weight_ih_l0.T + model.bias_ih_l0 + model.bias_hh_l0
            state = (inner + (state[:, None] * model.weight_hh_l0).sum(-1)).tanh()
        return state

    steps = noise(400, 2, 4) * torch.eye(400, 1)[..., None]
    runs = (lambda model: model(steps)[1][0]), stepwise
    for seed in range(3):
        assert verify(recipe(), nn.RNN(4, 32), run=runs, seed=seed).ok


@pytest.mark.parametrize("mask", [-1e4, -1e9, -torch.inf])
def test_masked_logits_hide_nothing(mask):
    def run(model):
        return model(X).masked_fill(torch.arange(8) < 2, mask)

    assert not verify(turning(), mlp(), run=run).ok
    assert not verify(recipe(), mlp(), run=run).diagnostics
    assert not verify(recipe(), mlp(), run=(run, lambda model: model(X))).ok


def test_dicts_with_the_same_keys_are_compared_by_key():
    heads = nn.ModuleDict({"mean": nn.Linear(8, 8), "spread": nn.Linear(8, 8)})
    runs = [lambda m, keys=keys: {k: m[k](X) for k in keys} for keys in (heads, [*heads][::-1])]
    assert verify(recipe(), heads, run=runs).ok


@pytest.mark.parametrize(
    "run",
    [
        lambda model: None,
        lambda model: model(X) * torch.nan,
        lambda model: model(X).abs() * -torch.inf,
        (lambda model: model(X), lambda model: model(X)[:1]),
        (lambda model: model(X), lambda model: [model(X)] * 2),
    ],
)
def test_outputs_that_cannot_be_compared(run):
    report = verify(recipe(), mlp(), run=run)
    assert found(report, "diverges") == [None] and report.difference is None


def test_what_is_computed_and_not_returned_is_not_exercised():
    model = Custom(lambda m, x: (m.a(x), m.b(x))[0], a=mlp(1), b=mlp(1))
    assert found(verify(recipe(), model), "not-exercised") == ["b.0.weight", "b.0.bias"]
    assert not verify(recipe(allow=["not-exercised"]), model).diagnostics
    assert not verify(recipe(), model, strict=True).ok


def test_integers_must_be_equal_and_prove_nothing():
    runs = [lambda model, start=start: model(X).argmax(1) + start for start in (50_000, 50_001)]
    assert len(found(verify(recipe(), mlp(), run=runs[0]), "not-exercised")) == 4
    assert not verify(recipe(), mlp(), run=runs).ok


def test_what_has_too_little_effect_is_not_exercised():
    model = Custom(lambda m, x: m.a(x) + 1e-6 * m.b(x), a=mlp(1), b=mlp(1))
    assert found(verify(turning(r"b\.0\.weight"), model), "not-exercised") == [
        "b.0.weight",
        "b.0.bias",
    ]
    idle = found(verify(recipe(), llama(), torch.tensor([[3]])), "not-exercised")
    assert [name.split(".")[-2] for name in idle] == ["q_proj", "k_proj"]


def test_a_kernel_on_one_pixel_and_an_idle_expert_in_a_stack():
    conv = nn.Conv2d(2, 2, 3, padding=1)
    assert found(verify(recipe(), conv, noise(2, 2, 1, 1)), "not-exercised") == ["weight"]
    model = llama("Mixtral", num_local_experts=16)
    messages = [
        row["message"] for row in verify(recipe(), model, torch.tensor([[3, 4]])).diagnostics
    ]
    assert len(messages) == 2 and all("depends on expert" in message for message in messages)


def test_a_buffer_that_training_would_fill():
    buffers = {"shift": torch.full([8], 0.5), "scale": torch.full([8], 0.5)}
    model = Custom(lambda m, x: (m.a(x) - m.shift) / m.scale, buffers, a=mlp(1))
    swap = {"match": "^s.*", "rename": "${'shift' if name == 'scale' else 'scale'}"}
    assert not verify(recipe(swap), model).ok
    reset = recipe({"match": "shift", "initialize": {"method": "target", "existing": "replace"}})
    (warning,) = verify(reset, model).diagnostics
    assert warning["code"] == "not-exercised" and "shift" in warning["message"]


def test_a_mask_that_the_new_model_makes_itself_may_be_dropped():
    old = Custom(lambda m, x: m.a(x) @ m.mask, {"mask": torch.ones(8, 8).tril()}, a=mlp(1))
    new = Custom(lambda m, x: m.a(x) @ torch.ones(8, 8).tril(), a=mlp(1))
    assert not regraft.verify(recipe({"match": "mask", "drop": True}), old, new, X).diagnostics


@pytest.mark.parametrize("change", [{"rms_norm_eps": 2e-6}, {"max_position_embeddings": 99}])
def test_settings_that_the_example_cannot_show(change):
    report = regraft.verify(recipe(), llama(), llama(**change), torch.arange(3, 9)[None])
    assert report.ok and found(report, "stale-config")


def test_what_the_models_draw_is_the_same_and_the_generators_stay():
    def draws():
        return torch.rand(1).item() + random.random() + numpy.random.rand()

    def seed():
        torch.manual_seed(1), random.seed(1), numpy.random.seed(1)

    model = mlp()
    seed()
    expected = draws()
    seed()
    assert verify(recipe(), model, run=lambda m: m(X) * draws()).ok
    assert draws() == expected


def test_a_cache_in_the_example_is_not_filled():
    cache = transformers.DynamicCache()
    example = {"input_ids": torch.arange(3, 9)[None], "past_key_values": cache}
    assert verify(recipe(), llama(), example).ok and cache.get_seq_length() == 0


class Caching(nn.Linear):
    def __init__(self):
        super().__init__(300, 300)  # Large enough to wait on the disk.
        self.cache, self.note = {}, "own"

    def forward(self, x):
        return x @ self.cache.setdefault("turned", self.weight.T.clone()) + self.bias

    def get_extra_state(self):
        return self.note

    def set_extra_state(self, state):
        self.note = state


@pytest.mark.parametrize("ending", ["agrees", "diverges", "interrupted"])
def test_the_models_are_left_as_they_were(ending):
    old, new, x = Caching(), Caching().eval().requires_grad_(False), noise(2, 300)
    old.note, old.bias.grad = "the old one's", torch.ones(300)
    before = [copy.deepcopy(dict(model.named_parameters())) for model in (old, new)]

    def run(model):
        if ending == "interrupted" and model is new:
            raise KeyboardInterrupt
        return model(x)

    document = turning("weight") if ending == "diverges" else recipe()
    try:
        assert regraft.verify(document, old, new, run=run).ok == (ending == "agrees")
    except KeyboardInterrupt:
        assert ending == "interrupted"
    for model, values in zip((old, new), before, strict=True):
        assert_bits(dict(model.named_parameters()), values)
        assert not model.cache and model.weight.grad is None
        assert model.training == model.weight.requires_grad == (model is old)
    assert new.note == "own" and old.bias.grad.sum() == 300


def test_autocast_keeps_none_of_the_random_weights():
    model = mlp()
    with torch.autocast("cpu", torch.bfloat16):
        expected = model(X)
        assert verify(recipe(), model).ok and not verify(turning(), model).ok
        assert_bits(model(X), expected)


def test_models_that_share_their_tensors_and_inference_mode():
    model = mlp()
    assert not regraft.verify(turning(), model, model, X).ok
    with torch.inference_mode():
        assert regraft.verify(turning(), mlp(), mlp(), X).repairs
        assert not regraft.verify(recipe(), mlp(), mlp(), X).diagnostics


def test_a_checkpoint_is_the_recipes_source_as_it_is(bench):
    state = nn.DataParallel(mlp()).state_dict() | {"module.2.weight": torch.eye(8), "mask": X}
    path = bench / bench.save({"ema": state, "model": mlp().state_dict(), "factor": 1})
    rules = [*turning(r"2\.weight")["rules"], {"match": "0", "compute": "x * entries.factor"}]
    cleaning = [{"use": "strip-wrappers"}, {"match": "mask", "drop": True}]
    assert verify(recipe(*rules, *cleaning, source={"weights": "ema"}), mlp(), source=path).ok
    assert found(verify(recipe(*rules, source={"weights": "ema"}), mlp(), source=path), "missing")
    assert found(
        verify(recipe(*rules, source={"weights": "model"}), mlp(), source=path), "diverges"
    )
    assert "does not load" in str(verify(recipe(), mlp(3), source=bench / bench.save(state)))
    assert found(verify(recipe(), mlp(), source=bench / "absent.pt"), "bad-input")


def test_an_example_of_ones_and_a_sparse_buffer():
    model = mlp()
    model.register_buffer("heads", torch.eye(2).to_sparse(), persistent=False)
    assert not verify(recipe(), model).diagnostics
    assert found(verify(recipe(), model, torch.ones(4, 8)), "not-exercised") == ["0.weight"]


def test_every_step_of_a_chain_runs_and_no_file_plays_a_part(bench):
    for step in 1, 2:
        files = "source: {like: absent.yaml, follow: [optimizer]}\ntarget: absent.yaml\n"
        bench.recipe(files + "rules: [{match: 2.weight, transpose: true}]", f"chain/{step}.yaml")
        assert verify(bench / "chain", mlp()).ok == (step == 2)


def test_bad_arguments_are_named():
    with torch.device("meta"), pytest.raises(ValueError, match=r"0\.weight has no plain values"):
        regraft.verify(recipe(), mlp(), mlp(), X)
    with pytest.raises(TypeError, match="either an `example`"):
        regraft.verify(recipe(), mlp(), mlp())
    with pytest.raises(TypeError, match="`source` is None"):
        verify(recipe(), mlp(), source=mlp())
    with pytest.raises(ValueError, match="from 0 up"):
        verify(recipe(), mlp(), tolerance=float("nan"))

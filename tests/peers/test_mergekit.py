"""mergekit judges merges in float32."""

import pytest
import torch
import transformers
from mergekit.config import MergeConfiguration
from mergekit.merge import MergeOptions, run_merge


@pytest.fixture
def models(bench):
    sizes = {"hidden_size": 32, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 64}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_attention_heads=4))
    base = {name: torch.randn_like(x) for name, x in model.state_dict().items()}
    shared = {name: torch.randn_like(x) for name, x in base.items()}
    for size, folder in enumerate(["base", "a", "b", "c"]):
        for name, x in model.state_dict().items():
            x.copy_(base[name] + 0.1 * size * (shared[name] + torch.randn_like(x)))
        model.save_pretrained(bench / folder)
    return bench


def both_merges(bench, names, method, settings):
    options = [f"--set=method={method}"]
    for key, value in settings.items():
        options.append(f"--set={key}={str(value).strip('[]').replace(' ', '').lower()}")
    if method not in ("linear", "slerp"):
        options.append("--input=base=base")
    bench.run("merge", *names, *options, "-o", "ours", "--strict")

    config = {
        "merge_method": method.replace("-", "_"),
        "models": [{"model": str(bench / name)} for name in names],
        "parameters": {key: value for key, value in settings.items() if key != "weights"},
    }
    if method not in ("slerp", "model-stock"):
        for i, model in enumerate(config["models"]):
            model["parameters"] = {"weight": settings.get("weights", [1] * len(names))[i]}
    if method != "linear":
        config["base_model"] = str(bench / (names[0] if method == "slerp" else "base"))
    quietly = MergeOptions(copy_tokenizer=False, write_model_card=False, random_seed=0, quiet=True)
    run_merge(MergeConfiguration.model_validate(config), str(bench / "theirs"), quietly)
    return bench.load("ours"), bench.load("theirs")


@pytest.mark.parametrize(
    ("names", "method", "settings"),
    [
        ("abc", "linear", {"weights": [1, 0.5, 2]}),
        ("ab", "linear", {"weights": [0.9, 0.3], "normalize": False}),
        ("ac", "slerp", {"t": 0.2}),
        ("abc", "task-arithmetic", {"weights": [1, 0.5, -0.3], "lambda": 0.8}),
        ("ab", "task-arithmetic", {"weights": [1, 2], "normalize": True}),
        ("a", "ties", {"density": 0.01}),
        ("abc", "ties", {"weights": [1, 0.5, -0.3], "density": 0.2}),
        ("abc", "ties", {"density": 0.6, "rescale": True, "normalize": False, "lambda": 0.5}),
        ("abc", "dare-linear", {"weights": [0.5, 0.3, 0.4], "normalize": True}),
        ("abc", "dare-ties", {"weights": [0.5, 0.3, 0.4]}),
        ("abc", "model-stock", {}),
    ],
)
def test_the_values_agree(models, names, method, settings):
    torch.testing.assert_close(*both_merges(models, names, method, settings), atol=2e-6, rtol=1e-5)


@pytest.mark.parametrize("method", ["dare-linear", "dare-ties"])
def test_dare_has_the_same_statistics(models, method):
    base = models.load("base")
    ours, theirs = (
        torch.cat([(merged[name] - x).flatten() for name, x in base.items()]).abs()
        for merged in both_merges(models, "abc", method, {"density": 0.3})
    )
    assert (ours == 0).float().mean().item() == pytest.approx(
        (theirs == 0).float().mean().item(), abs=0.02
    )
    assert ours.mean().item() == pytest.approx(theirs.mean().item(), rel=0.03)

"""Merges of models, judged by their formulas in plain PyTorch."""

import itertools
import json
import random
import re

import pytest
import torch
from workbench import ROOT, assert_bits, codes

METHODS = ["linear", "slerp", "task-arithmetic", "ties", "dare-linear", "dare-ties", "model-stock"]


def slerp(a, b, t=0.5):
    cosine = torch.cosine_similarity(a.flatten(), b.flatten(), 0)
    if cosine.abs() > 0.9995:
        return torch.lerp(a, b, t)
    angle = cosine.acos()
    return (((1 - t) * angle).sin() * a + (t * angle).sin() * b) / angle.sin()


def model_stock(models, base):
    pairs = itertools.combinations((models - base).reshape(len(models), -1), 2)
    c = torch.stack([a @ b / (a.norm() * b.norm()).clamp(min=1e-6) for a, b in pairs]).mean()
    divisor = 1 + (len(models) - 1) * c
    t = 0 if divisor.abs() < 1e-6 else len(models) * c / divisor
    return t * models.mean(0) + (1 - t) * base


def thinned(change, density, rescale):
    count = max(1, int(density * change.numel()))
    kept = change * (change.abs() >= change.abs().flatten().topk(count).values[-1])
    return kept * change.abs().sum() / kept.abs().sum() if rescale and kept.any() else kept


def expected(models, base, method="linear", **settings):
    """One tensor's merge. For DARE, only at a density of 1."""
    if method == "slerp":
        return slerp(*models, **settings)
    models = torch.stack(models)
    if method == "model-stock":
        return model_stock(models, base)
    weights = torch.tensor(settings.get("weights", [1] * len(models)), dtype=models.dtype)
    weights = weights.view(-1, *[1] * (models.ndim - 1))
    normalize = settings.get("normalize", method in ("linear", "ties"))
    if method == "linear":
        return (weights * models).sum(0) / (weights.sum() if normalize else 1)
    thinning = settings.get("density", 1), settings.get("rescale", False)
    changes = weights * torch.stack([thinned(model - base, *thinning) for model in models])
    counts = torch.ones_like(changes)
    if method.endswith("ties"):
        counts = changes.sign() == torch.where(changes.sum(0) >= 0, 1, -1)
    divisor = (weights * counts).sum(0) if normalize else torch.tensor(1)
    total = (changes * counts).sum(0) / torch.where(divisor == 0, 1, divisor)
    return base + settings.get("lambda", 1) * total


def command(bench, models, base=None, **settings):
    arguments = [bench.save(model, f"model-{i}.pt") for i, model in enumerate(models)]
    if base is not None:
        arguments.append("--input=base=" + bench.save(base, "base.pt"))
    for key, value in settings.items():
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value).lower()
        arguments.append(f"--set={key}={text}")
    return ["merge", *arguments, "-o", "new.pt", "--force"]


def merge(bench, models, base=None, *options, **settings):
    bench.run(*command(bench, models, base, **settings), "--strict", *options)
    return bench.load()


def random_settings(chance, method, count):
    choices = {"t": chance.choice([0, 0.2, 0.7, 1])} if method == "slerp" else {}
    if method not in ("slerp", "model-stock"):
        choices["weights"] = [chance.choice([2, 1, 0.55, -0.125]) for _ in range(count)]
        choices["normalize"] = chance.random() < 0.5
    if method not in ("slerp", "model-stock", "linear"):
        choices["lambda"] = chance.choice([0.5, -1, 1.5])
    if method == "ties":
        choices |= {"density": chance.choice([0.001, 0.2, 0.9]), "rescale": chance.random() < 0.5}
    return {key: value for key, value in choices.items() if chance.random() < 0.8}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("method", METHODS)
def test_random_merges_follow_their_formulas(bench, method, seed):
    chance = random.Random(f"{method}{seed}")
    count = 2 if method == "slerp" else chance.randint(1 + (method == "model-stock"), 4)
    settings = random_settings(chance, method, count) | {"method": method}
    dtype = chance.choice([torch.float32, torch.float64])
    shapes = [[chance.randint(2, 12) for _ in range(rank)] for rank in range(4)]
    base = {f"w{i}": torch.randn(shape, dtype=dtype) for i, shape in enumerate(shapes)}
    shared = {name: x + 0.2 * torch.randn_like(x) for name, x in base.items()}
    models = [{k: x + 0.1 * torch.randn_like(x) for k, x in shared.items()} for _ in range(count)]
    for model in [*models, base]:
        model |= {"same": base["w2"].clone(), "zero": torch.zeros(3, dtype=dtype)}

    got = merge(bench, models, None if method in METHODS[:2] else base, **settings)
    want = {k: expected([model[k] for model in models], base[k], **settings) for k in base}
    torch.testing.assert_close(got, want, msg=f"{settings}: {{}}".format)


def test_what_is_not_merged_comes_from_the_first_model(bench):
    def model(number, dtype):
        others = {"steps": torch.tensor(number), "mask": torch.tensor([number > 1])}
        weights = {"w": torch.full((3,), number, dtype=dtype), "empty": torch.zeros(0, 2)}
        return {"model": weights | others, "epoch": number}

    got = merge(bench, [model(1, torch.bfloat16), model(2, torch.float32)], weights=[1, 3])
    assert got["epoch"] == 1
    want = model(1, torch.bfloat16)["model"] | {"w": torch.full((3,), 1.75).bfloat16()}
    assert_bits(got["model"], want)


def test_dare_keeps_a_share_and_the_norm_with_a_mask_for_each_model_seed_and_name(bench):
    ones = {name: torch.ones(100, 100) for name in "uv"}
    zeros = {name: torch.zeros(100, 100) for name in "uv"}

    def dare(models, seed):
        return merge(bench, models, zeros, f"--seed={seed}", method="dare-linear", density=0.3)

    first = dare([ones, zeros], 1)
    assert (first["u"] != 0).float().mean() == pytest.approx(0.3, abs=0.02)
    assert first["u"].mean() == pytest.approx(1, abs=1e-4)
    assert_bits(dare([ones], 1), first)
    for other in first["v"], dare([ones], 2)["u"], dare([zeros, ones], 1)["u"]:
        assert (first["u"] * other != 0).float().mean() == pytest.approx(0.09, abs=0.02)


@pytest.mark.parametrize("method", ["ties", "dare-ties"])
def test_tied_weights_stay_tied(bench, method):
    base, *models = (dict.fromkeys(["embed.w", "head.w"], torch.randn(9, 4)) for _ in range(3))
    got = merge(bench, models, base, method=method, density=0.5)
    assert got["embed.w"].data_ptr() == got["head.w"].data_ptr()


@pytest.mark.parametrize("method", ["slerp", "ties"])
def test_a_tensor_of_many_tiles_gives_the_same_bits_on_any_threads(bench, method):
    base, *models = ({"w": torch.randn(1500, 1001)} for _ in range(3))
    settings = {"method": method} | ({"density": 0.2} if method == "ties" else {})
    given = base if method == "ties" else None
    got = merge(bench, models, given, "--threads=1", **settings)
    assert_bits(merge(bench, models, given, "--threads=3", "--max-memory=384MiB", **settings), got)
    want = expected([model["w"] for model in models], base["w"], **settings)
    torch.testing.assert_close(got["w"], want)


W = {"w": torch.ones(2, 3)}
TIES = {"method": "ties"}


@pytest.mark.parametrize(
    ("models", "base", "settings", "code", "words"),
    [
        ([W] * 3, None, {"method": "slerp"}, "bad-argument", "two models, not 3"),
        ([W], W, {"method": "model-stock"}, "bad-argument", "two models or more"),
        ([W] * 3, None, {"weights": [1, 2]}, "bad-argument", "2 numbers for 3 models"),
        ([W] * 3, None, {"weights": [0.1, 0.2, -0.3]}, "bad-argument", "add up to zero"),
        ([W, W], None, {"weights": [1, ".inf"]}, "bad-argument", "must be finite"),
        ([W, W], None, {"method": "slerp", "t": 30}, "bad-argument", "from 0 to 1"),
        ([W, W], None, {"density": 0.2}, "bad-argument", "linear has no use for `density`"),
        ([W, W], W, {}, "bad-argument", "linear has no use for `base`"),
        ([W, W], None, TIES, "bad-argument", "--input base=PATH"),
        ([W, W], W, TIES | {"density": 20}, "bad-argument", "write 0.2"),
        ([W, W], W, TIES | {"density": ".nan"}, "bad-argument", "must be finite"),
        ([W, W], {"v": W["w"]}, TIES, "bad-argument", "no tensor base:w"),
        ([W, W], {"w": torch.ones(1, 3)}, TIES, "bad-argument", "does not fit base:w [1, 3]"),
        ([W, {"w": W["w"].long()}], None, {}, "bad-argument", "1:w is int64"),
        ([W, W | {"v": torch.ones(1)}], None, {}, "incomplete-group", "has no member 0"),
        ([W, {"w": W["w"] * torch.nan}], None, {"method": "slerp"}, "overflow", "NaN"),
        ([W, {"w": W["w"] * torch.inf}], None, {"method": "slerp"}, "overflow", "NaN"),
        ([W, {"w": W["w"] * torch.inf}], W, {"method": "model-stock"}, "overflow", "NaN"),
        ([W, {"w": W["w"] * torch.nan}], None, {}, "overflow", "NaN"),
        ([W, {"w": W["w"] * torch.nan}], W, TIES, "overflow", "NaN"),
    ],
)
def test_what_does_not_fit_is_refused(bench, models, base, settings, code, words):
    report = bench.json(*command(bench, models, base, **settings), status=1)
    assert list(codes(report)) == [code]
    assert words in json.dumps(report["diagnostics"])
    assert not (bench / "new.pt").exists()


def test_quantized_models_are_refused(bench):
    bench.save({"layer.weight": torch.randn(128, 128)}, "plain/model.safetensors")
    bench.write("plain/config.json", "{}")
    bench.run(bench.recipe("rules: [{quantize: fp8-block}]"), "plain", "-o", "small")
    assert "quantized" in codes(bench.json("merge", "small", "small", "-n", status=1))


def test_an_optimizer_is_not_carried_in_silence(bench):
    def checkpoint():
        model = torch.nn.Linear(3, 2)
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.ones(3)).sum().backward()
        optimizer.step()
        return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}

    arguments = command(bench, [checkpoint(), checkpoint()], method="slerp")
    assert list(codes(bench.json(*arguments, "--strict", status=1))) == ["maybe-stale"]
    bench.run(*arguments, "--strict", "--drop=optimizer")


def test_a_sum_of_changes_to_variances_warns(bench):
    norm = torch.nn.BatchNorm1d(3).state_dict()
    report = bench.json(*command(bench, [norm, norm], norm, method="task-arithmetic"))
    assert list(codes(report, "warning")) == ["expectation"]


def folder(bench, name, **config):
    bench.save(W, f"{name}/model.safetensors")
    bench.write(f"{name}/config.json", json.dumps({"rope": {"theta": 1}} | config))
    bench.write(f"{name}/tokenizer.json", "{}")
    return name


@pytest.mark.parametrize("name", ["merge", "average"])
def test_other_configs_and_tokenizers_warn(bench, name):
    folder(bench, "a", _name_or_path="a", transformers_version="5.0")
    bench.run(name, "a", folder(bench, "b", _name_or_path="b"), "-n", "--strict")
    bench.write("b/tokenizer.json", "{ }")
    folder(bench, "c", rope={"theta": 2})
    for other, words in [("b", "tokenizer.json"), ("c", "rope/theta (1 and 2)")]:
        (warning,) = bench.json(name, "a", other, "-n")["diagnostics"]
        assert warning["code"] == "source-mismatch" and words in warning["message"]


def test_the_base_s_config_is_compared_too(bench):
    base = "--input=base=" + folder(bench, "base", act="gelu")
    report = bench.json("merge", folder(bench, "a"), base, "--set=method=ties", "-n")
    assert list(codes(report, "warning")) == ["source-mismatch"]


@pytest.mark.parametrize("name", ["merge", "average"])
@pytest.mark.parametrize("tensor", ["q.lora_A.weight", "lora_unet_q.lora_down.weight"])
def test_adapters_warn(bench, name, tensor):
    files = [bench.save({tensor: torch.randn(2, 3)}, f"{each}.safetensors") for each in "ab"]
    assert list(codes(bench.json(name, *files, "-n"), "warning")) == ["adapter"]


def test_a_chain_that_is_called_merge_keeps_its_meaning(bench):
    bench.recipe("rules: [{match: w, rename: v}]", "merge/0001-rename.yaml")
    bench.run("merge", bench.save(W), "-o", "new.pt", "--from=0001-rename")
    assert list(bench.load()) == ["v"]


def test_the_manual_s_recipe(bench):
    recipe = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/merging.md").read_text(), re.S)[1]
    base, a, b = ({name: torch.randn(8, 5) for name in ["0.mlp.w", "0.q.w"]} for _ in range(3))
    files = bench.save(a, "a.pt"), bench.save(b, "b.pt"), "--input=base=" + bench.save(base)
    bench.run(bench.recipe(recipe), *files, "-o", "new.pt", "--strict")
    want = {
        "0.mlp.w": expected([a["0.mlp.w"], b["0.mlp.w"]], base["0.mlp.w"], "ties", density=0.2),
        "0.q.w": slerp(a["0.q.w"], b["0.q.w"], 0.3),
    }
    torch.testing.assert_close(bench.load(), want)

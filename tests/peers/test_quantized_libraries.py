"""Each scheme's own library makes the quantized tensors, and reads what a migration made of them.

A scheme has `make`, from a weight to a layer's tensors and the config, and `read`, which goes back.
"""

import importlib.util
import json
import sys
from types import SimpleNamespace

import bitsandbytes as bnb
import mlx.core as mx
import numpy as np
import pytest
import torch
import transformers
from compressed_tensors import quantization as ct
from compressed_tensors.compressors import BaseCompressor, ModelCompressor
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from torch import nn
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from workbench import codes


def submodule(name):
    """Leaves out the package's `__init__`, which needs an older transformers."""
    package = name.partition(".")[0]
    spec = importlib.util.find_spec(package)
    assert spec, f"{package} is not installed"
    sys.modules[package] = importlib.util.module_from_spec(spec)
    return importlib.import_module(name)


awq = submodule("awq.modules.linear.gemm")
gptq = submodule("auto_gptq.nn_modules.qlinear.qlinear_cuda")


def linear(weight):
    layer = nn.Linear(*weight.shape[::-1], bias=False)
    layer.weight.data = weight.clone()
    return layer


def settings(method, **keys):
    return {"quantization_config": {"quant_method": method, **keys}}


def grid(groups, bits):
    """Scales and zero points that span the last axis."""
    scales = (groups.amax(-1) - groups.amin(-1)) / (2**bits - 1.1)
    return scales, (-groups.amin(-1) / scales).round()


class Scheme(SimpleNamespace):
    """`anew` names the moves that docs/quantized.md says are rounded anew."""

    dtype, bits, anew = torch.bfloat16, 4, ()


class Bnb4(Scheme):
    nested, storage = False, "uint8"

    def make(self, weight):
        packed, state = bnb.functional.quantize_4bit(
            weight, None, None, 64, self.nested, self.kind, getattr(torch, self.storage)
        )
        keys = {"quant_type": self.kind, "use_double_quant": self.nested}
        keys = {f"bnb_4bit_{k}": v for k, v in (keys | {"quant_storage": self.storage}).items()}
        tensors = {f"weight.{k}": v for k, v in state.as_dict(packed=True).items()}
        return {"weight": packed, **tensors}, settings("bitsandbytes", load_in_4bit=True, **keys)

    def read(self, tensors, config):
        packed = tensors.pop("weight")
        assert packed.dtype == getattr(torch, self.storage)
        state = bnb.functional.QuantState.from_dict(tensors, "cpu")
        return bnb.functional.dequantize_4bit(packed, state)


class Bnb8(Scheme):
    dtype, bits = torch.float16, 8

    def make(self, weight):
        layer = bnb.nn.Linear8bitLt(*weight.shape[::-1], bias=False, has_fp16_weights=False)
        layer.load_state_dict({"weight": weight})
        return layer.to("cpu").state_dict(), settings("bitsandbytes", load_in_8bit=True)

    def read(self, tensors, config):
        return bnb.functional.int8_vectorwise_dequant(tensors["weight"], tensors["SCB"]).half()


class Compressed(Scheme):
    def make(self, weight):
        model = nn.Sequential(layer := linear(weight))
        preset = ct.QuantizationConfig(config_groups={self.preset: ["Linear"]})
        ct.apply_quantization_config(model, preset)
        args = layer.quantization_scheme.weights
        rows, columns = torch.atleast_2d(layer.weight_scale).shape
        tiles = weight.view(rows, len(weight) // rows, columns, -1)
        low, high, overall = tiles.amin((1, 3)), tiles.amax((1, 3)), None
        if hasattr(layer, "weight_global_scale"):
            overall = layer.weight_global_scale.data = generate_gparam(low.min(), high.max())
        scale, zero = calculate_qparams(low, high, args, overall)
        for name, parameter in layer.named_parameters():
            value = {"weight_scale": scale, "weight_zero_point": zero}.get(name)
            if value is not None:
                parameter.data.copy_(value.view(parameter.shape))
            elif name.startswith("input_"):
                parameter.data.fill_(name == "input_scale")
        compressor = ModelCompressor.from_pretrained_model(model)
        compressor.compress_model(model)
        config = compressor.quantization_config.model_dump(mode="json")
        return layer.state_dict(), {"quantization_config": config}

    def read(self, tensors, config):
        config = ct.QuantizationConfig.model_validate(config["quantization_config"])
        (scheme,) = config.config_groups.values()
        compressor = BaseCompressor.get_value_from_registry(config.format)
        return compressor.decompress(tensors, scheme)["weight"]


class Mlx(Scheme):
    dtype, names = torch.float32, ("weight", "scales", "biases")

    def make(self, weight):
        keys = {"group_size": 64, "bits": self.bits}
        arrays = mx.quantize(mx.array(weight.numpy()), **keys)
        tensors = [torch.tensor(np.array(each)) for each in arrays]
        return dict(zip(self.names, tensors, strict=True)), {"quantization": keys}

    def read(self, tensors, config):
        arrays = [mx.array(tensors[name].numpy()) for name in self.names]
        return torch.tensor(np.array(mx.dequantize(*arrays, **config["quantization"])))


class Awq(Scheme):
    dtype = torch.float16

    def make(self, weight):
        scales, zeros = (each.T for each in grid(weight.unflatten(1, (-1, 64)), 4))
        weight = clamped(weight, scales.T, zeros.T, torch.arange(weight.shape[1]) // 64, 4)
        layer = awq.WQLinear_GEMM.from_linear(linear(weight), 4, 64, False, scales, zeros)
        config = settings("awq", bits=4, group_size=64, version="gemm", zero_point=True)
        return layer.state_dict(), config

    def read(self, tensors, config):
        keys = config["quantization_config"]
        return awq.dequantize_gemm(**tensors, bits=keys["bits"], group_size=keys["group_size"]).T


class Gptq(Scheme):
    dtype, desc_act = torch.float16, False

    def make(self, weight):
        order = torch.arange(weight.shape[1]) * (37 if self.desc_act else 1) % weight.shape[1]
        scales, zeros = grid(weight[:, order.argsort()].unflatten(1, (-1, 64)), self.bits)
        layer = gptq.QuantLinear(self.bits, 64, *weight.shape[::-1], bias=False)
        weight = clamped(weight, scales, zeros, order // 64, self.bits)
        layer.pack(linear(weight), scales, zeros, (order // 64).int())
        keys = {"bits": self.bits, "group_size": 64, "sym": False, "desc_act": self.desc_act}
        return layer.state_dict(), settings("gptq", **keys)

    def read(self, tensors, config):
        keys, inputs = config["quantization_config"], len(tensors["g_idx"])
        outputs = tensors["scales"].shape[1]
        layer = gptq.QuantLinear(keys["bits"], keys["group_size"], inputs, outputs, bias=False)
        layer.load_state_dict(tensors)
        return layer(torch.eye(inputs).half()).T


class Fp8Blocks(Scheme):
    def make(self, weight):
        config = transformers.FineGrainedFP8Config()
        quantize = Fp8Quantize(SimpleNamespace(quantization_config=config))
        tensors = quantize.convert({"weight": weight})
        return tensors, {"quantization_config": config.to_dict()}

    def read(self, tensors, config):
        pair = {"weight$": tensors["weight"], "weight_scale_inv": tensors["weight_scale_inv"]}
        return Fp8Dequantize(None).convert(pair)["weight"].to(self.dtype)


SCHEMES = {
    "nf4": Bnb4(kind="nf4"),
    "fp4": Bnb4(kind="fp4"),
    "nf4-nested": Bnb4(kind="nf4", nested=True),
    "nf4-in-bfloat16": Bnb4(kind="nf4", storage="bfloat16"),
    "llm-int8": Bnb8(),
    **{name: Compressed(preset=name) for name in ["W4A16", "W4A16_ASYM", "MXFP4A16"]},
    **{name: Compressed(preset=name, bits=8) for name in ["W8A16", "W8A8"]},
    **{name: Compressed(preset=name, bits=6) for name in ["FP8_DYNAMIC", "FP8_BLOCK", "MXFP8A16"]},
    "FP8": Compressed(preset="FP8", bits=6, anew=["fuse"]),
    "NVFP4A16": Compressed(preset="NVFP4A16", anew=["fuse"]),
    **{f"mlx{bits}": Mlx(bits=bits) for bits in [2, 3, 4, 5, 6, 8]},
    "awq": Awq(),
    **{f"gptq{bits}": Gptq(bits=bits) for bits in [2, 3, 4, 8]},
    "gptq-desc-act": Gptq(desc_act=True, anew=["columns"]),
    "fp8-blocks": Fp8Blocks(bits=6),
}
# The rule, the layer that it makes, and that layer's weight from those of q and k.
CHANGES = {
    "fuse": (r"match: '\.(q|k)\.', concat: {into: .qk., order: [q, k]}", "qk", torch.cat),
    "rows": (r"match: '\.q\.', slice: {start: 128}", "q", lambda old: old[0][128:]),
    "columns": (r"match: '\.q\.', slice: {dim: 1, start: 128}", "q", lambda old: old[0][:, 128:]),
    "compute": (r"match: '\.q\.', compute: 0.02 - 1.5 * x", "q", lambda old: 0.02 - 1.5 * old[0]),
}
each_scheme = pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)


def clamped(weight, scales, zeros, groups, bits):
    """The packers of AWQ and GPTQ expect values within the range of their group."""
    return weight.clamp((-zeros * scales)[:, groups], ((2**bits - 1 - zeros) * scales)[:, groups])


def error(got, want):
    assert got.shape == want.shape
    return ((got.float() - want.float()).norm() / want.float().norm()).item()


def assert_equal(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def save(bench, tensors, config):
    bench.save({k: v.contiguous().clone() for k, v in tensors.items()}, "old/model.safetensors")
    bench.write("old/config.json", json.dumps(config))


def read(bench, scheme, folder, layer):
    prefix, config = f"net.{layer}.", json.loads((bench / folder / "config.json").read_text())
    tensors = {k: v for k, v in bench.load(folder).items() if k.startswith(prefix)}
    return scheme.read({k.removeprefix(prefix): v for k, v in tensors.items()}, config)


def quantized(bench, scheme):
    """Saves layers q and k, and returns their weights as the library reads them."""
    plain = {"q": torch.randn(256, 384) / 10, "k": torch.randn(128, 384) / 7}
    tensors = {}
    for layer, weight in plain.items():
        made, config = scheme.make(weight.to(scheme.dtype))
        tensors |= {f"net.{layer}.{key}": value for key, value in made.items()}
    save(bench, tensors, config | {"dtype": str(scheme.dtype).removeprefix("torch.")})
    weights = [read(bench, scheme, "old", layer) for layer in plain]
    assert error(torch.cat(weights), torch.cat([*plain.values()])) < 2.5 / 2**scheme.bits
    return weights


def migrate(bench, rule):
    """Returns the codes of the warnings. With no key set, any new shape is `stale-config`."""
    rules = f"[{{dequantize: true}}, {{{rule}}}, {{quantize: source}}]"
    recipe = bench.recipe(f"rules: {rules}\noutput: {{config: {{revision: 2}}}}")
    return set(codes(bench.json(recipe, "old", "-o", "new"), "warning"))


@each_scheme
def test_dequantize_equals_the_library(bench, scheme):
    q, k = quantized(bench, scheme)
    bench.run("dequantize", "old", "-o", "new")
    assert_equal(bench.load("new"), {"net.q.weight": q, "net.k.weight": k})


@each_scheme
@pytest.mark.parametrize("change", CHANGES)
def test_the_library_reads_a_change(bench, scheme, change):
    rule, layer, changed = CHANGES[change]
    want = changed(quantized(bench, scheme))
    warnings, got = migrate(bench, rule), read(bench, scheme, "new", layer)
    if change in ["compute", *scheme.anew]:
        assert warnings == {"requantized"}
        assert error(got, want) < 2.5 / 2**scheme.bits
    else:
        assert not warnings
        assert_equal(got, want)


@pytest.mark.parametrize(
    ("rule", "changed"),
    [
        ("take: {indices: [2, 0]}", lambda old: old[[2, 0]]),
        ("slice: {dim: 1, start: 32}", lambda old: old[:, 32:]),
        ("slice: {dim: 2, step: 2}", lambda old: old[..., ::2]),
        ("compute: 1.3 * x", lambda old: 1.3 * old),
    ],
    ids=["experts", "inputs", "outputs", "compute"],
)
def test_transformers_reads_mxfp4_experts(bench, rule, changed):
    """It makes them only on a GPU, but any bytes are valid codes."""
    name = "model.layers.0.mlp.experts.gate_up_proj"
    blocks = torch.randint(256, (3, 16, 4, 16), dtype=torch.uint8)
    scales = torch.randint(120, 126, (3, 16, 4), dtype=torch.uint8)
    save(bench, {f"{name}_blocks": blocks, f"{name}_scales": scales}, settings("mxfp4"))
    old = convert_moe_packed_tensors(blocks, scales)
    bench.run("dequantize", "old", "-o", "plain")
    assert_equal(bench.load("plain"), {name: old})
    warnings, new = migrate(bench, rule), bench.load("new")
    got = convert_moe_packed_tensors(new[f"{name}_blocks"], new[f"{name}_scales"])
    assert warnings == ({"requantized"} if "compute" in rule else set())
    assert error(got, changed(old)) <= (0.15 if warnings else 0)


@pytest.mark.parametrize("tied", [False, True], ids=["llama", "tied-with-biases"])
@pytest.mark.parametrize(
    ("to", "limit"), [("fp8", 0.1), ("fp8-block", 0.1), ("int8", 0.03), ("int4", 0.3), ("nf4", 0.3)]
)
def test_transformers_loads_a_quantized_folder(bench, to, limit, tied):
    sizes = {"vocab_size": 96, "hidden_size": 128, "intermediate_size": 256}
    options = {"tie_word_embeddings": tied, "attention_bias": tied, "mlp_bias": tied}
    config = transformers.LlamaConfig(
        **sizes, **options, num_hidden_layers=2, num_attention_heads=4
    )
    old = transformers.LlamaForCausalLM(config).bfloat16()
    for name, parameter in old.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(parameter, std=0.02)
    old.save_pretrained(bench / "old")
    bench.run(bench.recipe(f"rules: [{{quantize: {to}}}]"), "old", "-o", "new")
    new, info = type(old).from_pretrained(bench / "new", output_loading_info=True, device_map="cpu")
    assert not any(info.values()), info
    tokens = torch.randint(96, (2, 16))
    with torch.no_grad():
        assert 0 < error(new(tokens).logits, old(tokens).logits) < limit

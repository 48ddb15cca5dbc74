"""Random layers in each scheme's layout, with the values that they stand for.

Nothing here rounds: codes and scales are drawn, and then packed bit by bit. The schemes' own
libraries judge the same layouts in tests/peers.
"""

import json
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

GROUP = 32
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
FP8 = torch.float8_e4m3fn


@dataclass
class Layer:
    stored: dict  # By the rest of the name, after the module's.
    plain: torch.Tensor
    settings: dict


def pack(codes, bits, dtype=torch.int32):
    """Along the last axis, from the lowest bit up."""
    stream = (codes.numpy()[..., None] >> np.arange(bits) & 1).reshape(*codes.shape[:-1], -1)
    return torch.tensor(np.packbits(stream, axis=-1, bitorder="little")).contiguous().view(dtype)


def scales(*shape, dtype=torch.float16):
    return (torch.rand(shape) / 50 + 0.01).to(dtype)


def wide(groups, size=GROUP):
    return groups.float().repeat_interleave(size, -1)


def gptq(rows, columns, bits=4, version="gptq", scattered=False):
    codes = torch.randint(2**bits, (rows, columns))
    zeros = torch.randint(1, 2**bits, (columns // GROUP, rows))
    scale = scales(columns // GROUP, rows)
    index = torch.arange(columns) // GROUP
    if scattered:
        index = index[torch.randperm(columns, generator=torch.Generator().manual_seed(0))]
    stored = {"qweight": pack(codes, bits).T, "qzeros": pack(zeros - int(version == "gptq"), bits)}
    stored |= {"scales": scale, "g_idx": index.int()}
    settings = {"quant_method": "gptq", "bits": bits, "group_size": GROUP, "sym": False}
    settings |= {"desc_act": scattered, "checkpoint_format": version}
    return Layer(stored, (codes - zeros[index].T) * scale[index].T.float(), settings)


def awq(rows, columns):
    def words(codes):
        return pack(codes.unflatten(1, (-1, 4, 2)).transpose(2, 3).flatten(1), 4)

    codes, zeros = torch.randint(16, (columns, rows)), torch.randint(16, (columns // GROUP, rows))
    scale = scales(columns // GROUP, rows)
    stored = {"qweight": words(codes), "qzeros": words(zeros), "scales": scale}
    settings = {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "gemm"}
    return Layer(stored, (codes.T - wide(zeros.T)) * wide(scale.T), settings)


def bnb_4bit(rows, columns):
    codes, table = torch.randint(16, (rows, columns)), torch.linspace(-1, 1, 16)
    absmax = scales(rows, columns // GROUP, dtype=torch.float32)
    state = {"quant_type": "nf4", "blocksize": GROUP, "dtype": "float16", "shape": [rows, columns]}
    text = torch.tensor(list(json.dumps(state).encode()), dtype=torch.uint8)
    stored = {"weight": pack(codes.reshape(-1, 2).flip(1), 4, torch.uint8)}
    stored |= {"weight.absmax": absmax.flatten(), "weight.quant_map": table}
    stored["weight.quant_state.bitsandbytes__nf4"] = text
    settings = {"quant_method": "bitsandbytes", "load_in_4bit": True}
    return Layer(stored, table[codes] * wide(absmax), settings)


def bnb_8bit(rows, columns):
    codes = torch.randint(-127, 128, (rows, columns), dtype=torch.int8)
    absmax = scales(rows, dtype=torch.float32)
    stored = {"weight": codes, "SCB": absmax, "weight_format": torch.tensor(0, dtype=torch.uint8)}
    settings = {"quant_method": "bitsandbytes", "load_in_8bit": True}
    return Layer(stored, codes * absmax[:, None] * torch.tensor(1 / 127), settings)


def compressed(form, **weights):
    group = {"targets": ["Linear"], "format": form, "weights": {"symmetric": True} | weights}
    settings = {"quant_method": "compressed-tensors", "format": form, "ignore": ["lm_head"]}
    return settings | {"config_groups": {"group_0": group}}


def packed_int4(rows, columns):
    codes, zeros = torch.randint(16, (rows, columns)), torch.randint(16, (rows, columns // GROUP))
    scale = scales(rows, columns // GROUP)
    stored = {"weight_packed": pack(codes, 4), "weight_zero_point": pack(zeros.T, 4).T}
    stored |= {"weight_scale": scale, "weight_shape": torch.tensor([rows, columns])}
    settings = compressed(
        "pack-quantized", num_bits=4, strategy="group", group_size=GROUP, symmetric=False
    )
    return Layer(stored, (codes - wide(zeros)) * wide(scale), settings)


def fp8(rows, columns, strategy="channel"):
    codes = (torch.randn(rows, columns) * 50).to(FP8)
    scale = scales(rows, 1) if strategy == "channel" else scales(1)
    stored = {"weight": codes, "weight_scale": scale, "input_scale": scales(1)}
    settings = compressed("float-quantized", num_bits=8, type="float", strategy=strategy)
    return Layer(stored, codes.float() * scale.float(), settings)


def fp8_block(rows, columns):
    codes = (torch.randn(rows, columns) * 50).to(FP8)
    scale = scales(rows // GROUP, columns // GROUP, dtype=torch.float32)
    settings = {"quant_method": "fp8", "weight_block_size": [GROUP, GROUP]}
    plain = codes.float() * wide(wide(scale).T).T
    return Layer({"weight": codes, "weight_scale_inv": scale}, plain, settings)


def mxfp8(rows, columns):
    codes = (torch.randn(rows, columns) * 50).to(FP8)
    exponents = torch.randint(115, 122, (rows, columns // GROUP), dtype=torch.uint8)
    settings = {"quant_method": "mxfp8", "weight_block_size": [1, GROUP]}
    plain = codes.float() * 2 ** (wide(exponents) - 127)
    return Layer({"weight": codes, "weight_scale_inv": exponents}, plain, settings)


def nvfp4(rows, columns, method="compressed-tensors"):
    codes, whole = torch.randint(16, (rows, columns)), scales(1, dtype=torch.float32)
    packed, scale = pack(codes, 4, torch.uint8), (torch.rand(rows, columns // 16) * 9 + 1).to(FP8)
    if method == "modelopt":
        stored = {"weight": packed, "weight_scale": scale, "weight_scale_2": whole[0]}
        return Layer(stored, E2M1[codes] * (wide(scale, 16) * whole), {"quant_method": method})
    stored = {"weight_packed": packed, "weight_scale": scale, "weight_global_scale": whole}
    settings = compressed("nvfp4-pack-quantized", strategy="tensor_group", group_size=16)
    return Layer(stored, E2M1[codes] * (wide(scale, 16) / whole), settings)


def mxfp4(rows, columns):
    codes = torch.randint(16, (columns, rows))
    exponents = torch.randint(118, 124, (columns, rows // GROUP), dtype=torch.uint8)
    blocks = pack(codes, 4, torch.uint8).unflatten(1, (-1, 16))
    plain = (E2M1[codes] * 2 ** (wide(exponents) - 127)).T
    stored = {"weight_blocks": blocks, "weight_scales": exponents}
    return Layer(stored, plain, {"quant_method": "mxfp4"})


def mlx(rows, columns, bits=4):
    codes = torch.randint(2**bits, (rows, columns))
    scale, bias = scales(rows, columns // GROUP), -scales(rows, columns // GROUP)
    stored = {"weight": pack(codes, bits, torch.uint32), "scales": scale, "biases": bias}
    return Layer(stored, codes * wide(scale) + wide(bias), {"group_size": GROUP, "bits": bits})


SCHEMES = {
    "gptq-2": partial(gptq, bits=2),
    "gptq-3-v2": partial(gptq, bits=3, version="gptq_v2"),
    "gptq-4": gptq,
    "gptq-8-desc-act": partial(gptq, bits=8, scattered=True),
    "awq": awq,
    "bnb-4bit": bnb_4bit,
    "bnb-8bit": bnb_8bit,
    "packed-int4": packed_int4,
    "fp8-row": fp8,
    "fp8-tensor": partial(fp8, strategy="tensor"),
    "fp8-block": fp8_block,
    "mxfp8": mxfp8,
    "nvfp4": nvfp4,
    "modelopt": partial(nvfp4, method="modelopt"),
    "mxfp4": mxfp4,
    "mlx-4": mlx,
    "mlx-6": partial(mlx, bits=6),
}


def save_model(bench, scheme, layers="ab", rest=None, folder="old", shape=(64, 128), **settings):
    """A folder of such layers, and of the tensors in `rest`. Returns the plain model."""
    made = {name: SCHEMES[scheme](*shape) for name in layers}
    stored = {
        f"{name}.{part}": tensor.contiguous()
        for name, layer in made.items()
        for part, tensor in layer.stored.items()
    }
    bench.save(stored | (rest or {}), f"{folder}/model.safetensors")
    config = {"dtype": "float32", "quantization_config": made[layers[0]].settings | settings}
    bench.write(f"{folder}/config.json", json.dumps(config))
    return {f"{name}.weight": layer.plain for name, layer in made.items()} | (rest or {})

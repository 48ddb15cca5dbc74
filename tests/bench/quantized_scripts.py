"""What a user would write with each scheme's own library: quantized_scripts.py SCHEME IN OUT"""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

Weights = dict[str, torch.Tensor]


def take_parts(stored: Weights, prefix: str) -> Weights:
    return {k.removeprefix(prefix): stored.pop(k) for k in list(stored) if k.startswith(prefix)}


def int4(stored: Weights) -> Weights:
    from compressed_tensors.compressors import PackedQuantizationCompressor
    from compressed_tensors.quantization import preset_name_to_scheme

    scheme = preset_name_to_scheme("W4A16", ["Linear"])
    for layer in [k.removesuffix("weight_packed") for k in stored if k.endswith("_packed")]:
        parts = take_parts(stored, layer)
        stored[layer + "weight"] = PackedQuantizationCompressor.decompress(parts, scheme)["weight"]
    return stored


def nf4(stored: Weights) -> Weights:
    from bitsandbytes.functional import QuantState, dequantize_4bit

    for name in [k.removesuffix(".absmax") for k in stored if k.endswith(".absmax")]:
        state = QuantState.from_dict(take_parts(stored, name + "."), torch.device("cpu"))
        stored[name] = dequantize_4bit(stored[name], state)
    return stored


def fp8(stored: Weights) -> Weights:
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    for name in [k.removesuffix("_scale_inv") for k in stored if k.endswith("_scale_inv")]:
        scale = stored.pop(name + "_scale_inv")
        stored[name] = Fp8Dequantize(None)._dequantize_one(stored[name], scale, torch.bfloat16)
    return stored


def write_q8_0(weights: Weights, path: Path) -> None:
    import gguf

    kind = gguf.GGMLQuantizationType.Q8_0
    writer = gguf.GGUFWriter(path, "llama")
    for name, weight in weights.items():
        writer.add_tensor(name, gguf.quantize(weight.float().numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    scheme, source, output = sys.argv[1], load_file(sys.argv[2]), Path(sys.argv[3])
    if scheme == "q8_0":
        write_q8_0(source, output)
    else:
        save_file({"int4": int4, "nf4": nf4, "fp8-block": fp8}[scheme](source), output)


if __name__ == "__main__":
    main()

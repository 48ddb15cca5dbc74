"""Writes a folder of seeds for each fuzzer, made by the real libraries: seeds.py FOLDER"""

import argparse
import io
import os
import pickle
import pickletools
import struct
import subprocess
import sys
import tarfile
import tempfile
import warnings
import zipfile
from pathlib import Path

import gguf
import numpy as np
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from hdf5_seeds import hdf5_seeds  # noqa: F401
from torch import nn

ROOT = Path(__file__).resolve().parents[2]
TF_PYTHON = os.getenv("TF_PYTHON") or ROOT / ".env/tensorflow/bin/python"


def torch_values():
    model = nn.Sequential(nn.Linear(2, 1), nn.BatchNorm1d(1))
    optimizer = torch.optim.Adam(model[0].parameters())
    model[0](torch.ones(2)).sum().backward()
    optimizer.step()
    grid = torch.arange(6.0).reshape(2, 3)
    loop = []
    loop.append((loop, {1, 2}, frozenset("a"), b"\xff", bytearray(2), -(2**70), 0.5))
    marked = nn.Parameter(torch.ones(1))
    marked.note = "note"
    with torch.device("meta"):
        meta = nn.BatchNorm1d(2).state_dict(keep_vars=True)
    return [
        grid,
        model,
        meta,
        {
            "a": grid,
            "tied": grid,
            "view": grid.T[1:],
            "z": torch.ones(1, dtype=torch.cfloat).conj(),
        },
        {"model": model[0].state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3},
        {"model": {"w": marked, "b": nn.Buffer(grid), "_extra_state": loop}},
        {"net": {"w": grid}, "args": argparse.Namespace(best=np.float32(2), mean=np.ones(2))},
        {"net": {"w": grid.to(torch.uint16)}, "other": [torch.eye(2).to_sparse()]},
    ]


def saved(save, *arguments, **options):
    buffer = io.BytesIO()
    save(buffer, *arguments, **options)
    return buffer.getvalue()


def torch_bytes(value, **options):
    return saved(lambda file: torch.save(value, file, **options))


def pickle_seeds(scratch):
    for protocol in [1, 2, 5]:
        for value in torch_values():
            options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": False}
            file = io.BytesIO(torch_bytes(value, **options))
            for _ in range(3):
                list(pickletools.genops(file))
            yield file.read()
    yield pickle.dumps({"é": [1.5, 10**30, None, True], "args": argparse.Namespace()}, 0)
    dcp.save({"model": {"w": torch.ones(2, 2)}, "steps": [{"n": 1}]}, checkpoint_id=scratch / "dcp")
    yield (scratch / "dcp/.metadata").read_bytes()


def zip_seeds(_):
    # Zeros for checksums, so that a changed member is still read.
    torch.serialization.set_crc32_options(False)
    yield from map(torch_bytes, torch_values())
    script = saved(lambda file: torch.jit.save(torch.jit.script(nn.Sequential(nn.PReLU())), file))
    with zipfile.ZipFile(io.BytesIO(script)) as source:
        for method in [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]:
            buffer = io.BytesIO()
            with zipfile.ZipFile(buffer, "w", method) as archive:
                for name in source.namelist():
                    if not name.endswith("debug_pkl"):
                        archive.writestr(name, source.read(name))
                        archive.getinfo(name).CRC = 0
            yield buffer.getvalue()


def safetensors_seeds(_):
    stamp = '{"version": 1, "recipes": [{"recipe": "a", "params": {"n": 1}, "hash": "0"}]}'
    yield safetensors.torch.save({"w": torch.ones(2, 3), "n": torch.tensor(1)}, {"regraft": stamp})
    packed = torch.ones(2, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    yield safetensors.torch.save({"p": packed, "e": torch.ones(0, 2).half()}, {"head": "p"})


def npy_seeds(_):
    arrays = {"c": np.ones((2, 3), ">f4"), "f": np.ones((2, 3), order="F"), "s": np.array("text")}
    yield from (saved(np.save, array) for array in arrays.values())
    yield saved(np.savez, **arrays)
    yield saved(np.savez_compressed, **arrays)


def samples(pattern):
    return (path.read_bytes() for path in sorted((ROOT / "tests/samples").glob(pattern)))


def flax_seeds(_):
    yield from samples("*.msgpack")


def onnx_seeds(_):
    yield from samples("*.onnx")


def array_pickle_seeds(_):
    yield from samples("*.p[dk]*")
    tree = {
        "a": [np.ones((2, 3), ">f4", order="F")],
        "long": np.ones(300, "f4"),
        "o": np.array([{}]),
    }
    yield from (pickle.dumps(tree, protocol) for protocol in [2, 5])


def archive_seeds(scratch):
    safetensors.torch.save_file({"w": torch.ones(2)}, scratch / "model.safetensors")
    (scratch / "config.json").write_text("{}")
    (scratch / "link.safetensors").symlink_to("model.safetensors")
    for mode in ["w", "w:gz", "w:xz"]:
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode=mode, format=tarfile.USTAR_FORMAT) as archive:
            archive.add(scratch, "net")
        yield buffer.getvalue()[:4608]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(scratch.iterdir()):
            archive.write(path, path.name)
    yield buffer.getvalue()


def gguf_seeds(scratch):
    for alignment in [32, 8]:
        writer = gguf.GGUFWriter(scratch / "seed.gguf", "llama")
        writer.add_custom_alignment(alignment)
        writer.add_float32("rate", 0.5)
        writer.add_array("words", ["a", "é"])
        writer.add_array("nested", [[1, 2], [3]])
        writer.add_string("regraft", '{"version": 1, "recipes": []}')
        kind = gguf.GGMLQuantizationType.Q4_0
        writer.add_tensor("w", gguf.quantize(np.ones((2, 32), "f4"), kind), raw_dtype=kind)
        writer.add_tensor("w.weight_shape", np.ones(2, "i4"))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        yield (scratch / "seed.gguf").read_bytes()


def varint(data, at):
    number = shift = 0
    while True:
        number |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return number, at


def tensorflow_seeds(scratch):
    script = """
import tensorflow as tf
v = tf.Variable([[1.0, 2.0]])
tf.train.Checkpoint(a=tf.train.Checkpoint(w=v), w=v, s=tf.Variable(["x"])).write("objects")
tf.raw_ops.SaveV2(prefix="slices", tensor_names=["w", "w", "n"],
                  shape_and_slices=["2 2 0,1:-", "2 2 1,1:-", ""], tensors=[v, v, tf.constant(1)])
"""
    subprocess.run([TF_PYTHON, "-c", script], cwd=scratch, check=True, capture_output=True)
    for path in sorted(scratch.glob("*.index")):
        # The three blocks' checksums become the marks that the fuzzer fills in.
        index = bytearray(path.read_bytes())
        metaindex, at = varint(index, len(index) - 48)
        list_of_blocks, _ = varint(index, varint(index, at)[1])
        for end in [metaindex, list_of_blocks, len(index) - 48]:
            struct.pack_into("4s", index, end - 4, b"CRC!")
        yield bytes(index) + b"DATA!" + path.with_suffix(".data-00000-of-00001").read_bytes()
    yield b'model_checkpoint_path: "/a/m\\303\\251\\x41"\nall_model_checkpoint_paths: "b"\n'


def yaml_files(word):
    for folder in ["examples", "rules/library"]:
        for path in sorted((ROOT / folder).rglob("*.yaml")):
            if word in path.read_bytes():
                yield path.read_bytes()[:4096]


def description_seeds(_):
    yield from yaml_files(b"\ntensors:")
    yield b'{"version": 1, "tensors": {"w": {"dtype": "F32", "shape": [2]}}, "config": {"a": NaN}}'
    yield rb"""version: 1
format: torch
ordered: false
weights: nets/g
stamp: [{recipe: a.yaml, params: {n: 1.5}, hash: '0'}]
files: [tokenizer.json]
config-file: params.yaml
config: {heads: 2}
tensors:
  'l.{00..4..2}.{q,{k,v}}\{': &row {dtype: float, shape: [2, 3]}
  mean: {<<: *row, buffer: true}
  'head.{a..b}': {tied: mean}
  _extra_state: {tensor: false}
entries:
  nets: {g: {$tensors: weights}}
  ema: {$tensors: like-weights}
  args: {$object: argparse.Namespace, lr: 1e-3, $$7: [{$omitted: 200 items}]}
  state: {0: {step: {$tensor: {dtype: int64, shape: []}}}}
"""


# Each fits the model in recipe_fuzzer.cc.
RULES = rb"""{match: 'q\.', rename: v., overwrite: true}
{match: '^l', except: bias, only: true}
{match: conv, do: [{tie: twin}, {flip: [2, -1]}, {cast: {to: int8, saturate: true}}]}
{match: scale, do: [{copy: other}, {reshape: [1, -1]}]}
{match: conv, rearrange: {pattern: '(a b) ... -> b ... a', axes: {a: 2}}}
{match: bias, repeat: {pattern: 'a -> (n a) 1', axes: {n: 3}}}
{match: weight, slice: {dim: -1, start: 1, stop: -1, step: 2}}
{match: weight, take: {dim: 0, indices: [1, 0, -1]}}
{match: conv, resize: {shape: [-1, 5, 2, 2], fill: mean, at: center}}
{where: in_target and ndim == 4, resize: {shape: target, fill: {method: uniform, a: -1}}}
{match: '\.q\.', split: {dim: 1, into: [.a., .b.], sizes: [2, -1]}}
{match: bias, unstack: {into: 'b${index:02d}'}}
{match: '\.(q|k)\.w', concat: {dim: 1, into: .qk.w, order: [q, k]}}
{match: 'l\.(\d)\.q', stack: {dim: -1, into: q}}
{match: 'l\.(\d)\.q', dedupe: {into: q}}
{match: 'l\.(\d)\.q', average: {into: q}}
{match: conv, reduce: {pattern: 'a b ... -> a 1', op: mean}}
{match: conv, interpolate: {size: [3, 5], mode: bicubic, antialias: true}}
{match: 'q\.', compute: {value: 'sum(x @ transpose(k), [0])[:, 1:] ** 2', with: {k: k.}}}
{compute: 'clamp(reshape(x, [-1]) / norm(x, range(ndim)), 0, 1)'}
{match: weight, add: {name: gate, shape: [2, 2, 1], method: identity, groups: 2}}
{initialize: {method: kaiming_normal, mode: fan_out, existing: replace}}
{copy-if-shape-equal: {else: {method: trunc_normal, std: 0.1}}}
{match: weight, do: [{quantize: nf4}, {dequantize: true}, {flip: [0]}, {quantize: source}]}
{match: weight, do: [{quantize: {to: int4, group-size: 2}}, {slice: {dim: 0, stop: 1}}]}
{match: '(?P<i>\d)', expect: {count: 5, shape: [-1, 6], that: ordinal(i) < count(i)}}"""


def recipe_seeds(_):
    yield from yaml_files(b"\nrules:")
    yield from (b"version: 1\nrules:\n- %s\n" % rule for rule in RULES.splitlines())
    yield rb"""version: 1
params: {n: 2, names: [a, b]}
source: {weights: [model, /], follow: [{entry: optimizer, groups: ['.'], order: sorted}]}
rules:
  - {match: '^l\.(?P<i>\d+)\.${names}', where: ndim == 2, rename: 'b.${i + 1:02d}.\1'}
  - {use: strip-wrappers, when: n > 1}
  - do: [{split: {dim: 0, into: [q, k]}}, {transpose: [-1, ...]}, {cast: bf16}]
  - rearrange: {pattern: '(h d) ... -> d h ...', axes: {h: '${n}'}}
  - {match: '\.(q|k)', concat: {into: qk, order: [q, k]}}
  - compute: {value: 'x @ transpose(b) * 2', with: {b: '${name}.b'}}
  - initialize: {method: normal, std: 0.02}
output: {drop: [optimizer], set: {epoch: 0}, config: {a/b: null}, shard-size: 1GB}
"""


def expression_seeds(_):
    yield rb"b.${i + 1:02d}.\1$$${$1 // 2}${shape}${config.eps}"
    yield b"shape[0] // 2 ** n % 3 if name in ['a', \"b\"] and not false else -1.5e3"
    yield b"get({'a': range(1, 9, 2)}, 'a', 0)[::-1][1:] + [len(replace(name, 'a', 'bb'))]"
    yield b"min(abs(-n), int('7'), sqrt(float(4))) <= max(shape) != (str(n) + name)[0]"


def main():
    warnings.simplefilter("ignore")
    for source in sorted(Path(__file__).parent.glob("*_fuzzer.cc")):
        name = source.name.removesuffix("_fuzzer.cc")
        folder = Path(sys.argv[1]) / name
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            for number, seed in enumerate(globals()[f"{name}_seeds"](Path(scratch))):
                (folder / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main()

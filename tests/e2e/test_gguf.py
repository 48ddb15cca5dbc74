"""GGUF files, judged by the `gguf` package."""

import random
import struct

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from workbench import assert_bits, codes

DECODED = [
    "q4_0",
    "q4_1",
    "q5_0",
    "q5_1",
    "q8_0",
    "q2_k",
    "q3_k",
    "q4_k",
    "q5_k",
    "q6_k",
    "iq4_nl",
    "iq4_xs",
    "mxfp4",
]


def write(bench, arrays, prepare=lambda writer: None, name="old.gguf"):
    """An array is given alone, or as a type and its bytes."""
    writer = gguf.GGUFWriter(bench / name, "test")
    prepare(writer)
    for key, array in arrays.items():
        kind, data = array if isinstance(array, tuple) else (None, array)
        writer.add_tensor(key, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return name


def tensors(path):
    return {
        t.name: (t.tensor_type, t.data.shape, t.data.tobytes())
        for t in gguf.GGUFReader(path).tensors
    }


def metadata(path):
    fields = gguf.GGUFReader(path).fields.items()
    return {k: (f.types, f.contents()) for k, f in fields if not k.startswith(("GGUF.", "regraft"))}


def random_blocks(name, rows=6, columns=512):
    """Random bytes, drawn again for each block that is not finite."""
    kind, rng = Type[name.upper()], np.random.default_rng(0)
    count, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(256, size=(4 * rows * columns // count, size), dtype=np.uint8)
    if name in DECODED:
        with np.errstate(all="ignore"):
            blocks = blocks[np.isfinite(gguf.dequantize(blocks, kind)).all(1)]
    return kind, blocks[: rows * columns // count].reshape(rows, -1)


def test_blocks_are_decoded(bench):
    arrays = {name: random_blocks(name) for name in DECODED}
    bench.run("dequantize", write(bench, arrays), "-o", "new.pt")
    wanted = {
        name: torch.tensor(gguf.dequantize(data, kind)) for name, (kind, data) in arrays.items()
    }
    torch.testing.assert_close(bench.load(), wanted, rtol=1e-6, atol=0)


@pytest.mark.parametrize("kind", [Type.Q8_0, Type.Q4_0], ids=lambda kind: kind.name)
def test_rounding_gives_the_package_s_bits(bench, kind):
    weight = torch.randn(1030, 1056) * torch.rand(1030, 1)
    weight[0] = 0
    weight[1, :32] = torch.tensor([127, *np.arange(31) - 14.5])
    weight[2, :2] = torch.tensor([9, -9])
    recipe = bench.recipe(f"rules: [{{quantize: {kind.name}}}]\noutput: {{config: {{n: 1}}}}")
    bench.run(recipe, bench.save({"w": weight, "b": weight[0]}), "-o", "new.gguf", "--strict")
    assert tensors(bench / "new.gguf")["w"][2] == gguf.quantize(weight.numpy(), kind).tobytes()
    file_type = metadata(bench / "new.gguf")["general.file_type"][1]
    assert file_type == gguf.LlamaFileType[f"MOSTLY_{kind.name}"]
    assert list(codes(bench.json(recipe, "old.pt", "-o", "new.pt", status=1))) == ["quantized"]


def every_kind_of_key(writer):
    writer.add_custom_alignment(64)
    for kind in [
        "uint8",
        "int8",
        "uint16",
        "int16",
        "uint32",
        "int32",
        "uint64",
        "int64",
        "float32",
        "float64",
    ]:
        getattr(writer, f"add_{kind}")(f"test.{kind}", 3)
    writer.add_float32("test.tenth", 0.1)
    writer.add_bool("test.flag", False)
    writer.add_array("test.words", ["é", "", "null"])
    writer.add_key_value("test.small", [1, 2], gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.INT8)


def test_all_is_kept_and_a_key_keeps_its_type(bench):
    arrays = {kind: np.arange(6).reshape(2, 3).astype(kind) for kind in ["f2", "f8", "i1", "i8"]}
    source = write(bench, arrays | {"iq": random_blocks("iq2_xs")}, every_kind_of_key)
    edits = {"test.int16": "${config['test.uint8'] + 1}", "test.small": [7], "n": -1, "ids": [1]}
    edits["rope.factor"] = 4
    bench.run(bench.recipe(f"rules: []\noutput: {{config: {edits}}}"), source, "-o", "new.gguf")
    kinds = gguf.GGUFValueType
    wanted = metadata(bench / source) | {"test.int16": ([kinds.INT16], 4), "n": ([kinds.INT32], -1)}
    wanted |= {
        "test.small": ([kinds.ARRAY, kinds.INT8], [7]),
        "ids": ([kinds.ARRAY, kinds.INT32], [1]),
    }
    assert metadata(bench / "new.gguf") == wanted | {"rope.factor": ([kinds.FLOAT32], 4.0)}
    assert tensors(bench / "new.gguf") == tensors(bench / source)
    bench.run("describe", source, "-o", "old.yaml")
    too_large = bench.recipe("rules: []\noutput: {config: {test.uint8: 256}}")
    for each in source, "old.yaml":
        assert "test.uint8" in bench.run(too_large, each, "-n", status=2).stderr
    assert "iq2_xs" in bench.run("dequantize", source, "-n", status=1).stderr


MOVES = "{take: {indices: [4, 0, 1]}}, {slice: {dim: 1, start: 256}}"


@pytest.mark.parametrize("rules", [MOVES, f"{{dequantize: true}}, {MOVES}, {{quantize: source}}"])
def test_rows_and_whole_blocks_move(bench, rules):
    kind, data = random_blocks("q4_k")
    source = write(bench, {"w": (kind, data)})
    bench.run(
        bench.recipe(f"rules: [{rules}]\nallow: [stale-config]"),
        source,
        "-o",
        "new.gguf",
        "--strict",
    )
    assert tensors(bench / "new.gguf") == {"w": (kind, (3, 144), data[[4, 0, 1], 144:].tobytes())}


@pytest.mark.parametrize(
    "rules",
    [
        "{transpose: true}",
        "{flip: [1]}",
        "{reshape: [-1, 128]}",
        "{compute: x + 1}",
        "{match: w, cast: float16}",
        "{dequantize: true}, {compute: x + 1}, {quantize: source}",
    ],
)
def test_blocks_are_not_taken_apart(bench, rules):
    job = bench.recipe(f"rules: [{rules}]"), write(bench, {"w": random_blocks("q6_k")})
    assert list(codes(bench.json(*job, "-o", "new.gguf", status=1))) == ["quantized"]


def test_a_count_of_layers_is_checked(bench):
    arrays = {f"blk.{i}.w": np.ones(2, "f4") for i in range(3)}
    source = write(bench, arrays, lambda writer: writer.add_block_count(3))
    report = bench.json(bench.recipe("rules: [{match: blk.2, drop: true}]"), source, "-n")
    assert "test.block_count" in report["diagnostics"][0]["message"]
    assert "not-stored" in codes(bench.json("half", source, "-o", "new.pt"), "warning")


def test_splits(bench):
    source = {f"w{i}": torch.randn(100) for i in range(5)}
    bench.run(
        bench.recipe("rules: []\noutput: {shard-size: 800}"), bench.save(source), "-o", "m.gguf"
    )
    names = [f"m-0000{i}-of-00003.gguf" for i in (1, 2, 3)]
    assert [len(tensors(bench / name)) for name in names] == [2, 2, 1]
    bench.run("float32", names[0], "-o", "new.pt")
    assert_bits(bench.load(), source)
    assert names[0] in bench.run("float32", names[1], "-n", status=2).stderr
    (bench / names[2]).unlink()
    assert names[2] in bench.run("float32", names[0], "-n", status=2).stderr


def test_damage_is_refused_by_the_file_s_name(bench):
    source = write(bench, {"weight": random_blocks("q8_0", 2, 64)}, every_kind_of_key)
    whole = (bench / source).read_bytes()
    record = whole.index(b"weight") + 6
    fields = [(4, 9), (8, 2**31), (16, 2**31), (24, 2**31), (record, 9), (record + 4, 48)]
    fields += [(record + 20, 999), (record + 24, 64)]
    damaged = [whole[:at] + struct.pack("<I", value) + whole[at + 4 :] for at, value in fields]
    damaged += [whole[:end] for end in random.Random(0).sample(range(4, len(whole) - 64), 20)]
    for content in damaged:
        (bench / "bad.gguf").write_bytes(content)
        assert "bad.gguf" in bench.run("dequantize", "bad.gguf", "-n", status=2).stderr


@pytest.mark.parametrize(
    ("rules", "edits", "says"),
    [
        ("{cast: float16}", {}, "needs norms and biases in float32"),
        ("", {"tokenizer.ggml.tokens": list("abcd")}, "has 4 items"),
        ("{match: attn_q, slice: {stop: 4}}", {"test.attention.head_count": 1}, "key_length is 8"),
        ("{match: attn_q, quantize: int8}", {}, "llama.cpp cannot read"),
    ],
)
def test_what_llama_cpp_would_refuse_is_reported(bench, rules, edits, says):
    def describe_model(writer):
        writer.add_token_list(list("abc"))
        writer.add_head_count(2)
        writer.add_embedding_length(8)

    shapes = {"token_embd.weight": (3, 8), "blk.0.attn_q.weight": (8, 8), "norm.weight": 8}
    source = write(
        bench, {name: np.ones(shape, "f4") for name, shape in shapes.items()}, describe_model
    )
    recipe = bench.recipe(f"rules: [{rules}]\noutput: {{config: {edits}}}")
    assert says in bench.run(recipe, source, "-n", "--strict", status=1).stderr

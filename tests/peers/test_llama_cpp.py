"""llama.cpp quantizes, splits and runs a tiny Llama, before and after a migration."""

import os
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from workbench import ROOT

LLAMA_CPP = Path(os.getenv("LLAMA_CPP") or ROOT / ".env/llama-cpp/bin").resolve()
TYPES = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl", "iq4_xs", "mxfp4"]
TYPES += [f"q{bits}_k" for bits in range(2, 7)]
MATRICES = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
PRUNE = r"""
    rules:
      - {match: '^blk\.1\.', drop: true}
      - {match: '^blk\.2\.', rename: blk.1.}
    output:
      config: {llama.block_count: "${config['llama.block_count'] - 1}"}
    """


def llama(bench, program, *arguments):
    command = [LLAMA_CPP / f"llama-{program}", *arguments]
    result = subprocess.run(command, cwd=bench.folder, capture_output=True, timeout=240)
    assert result.returncode == 0, result.stderr[-3000:].decode(errors="replace")


def tiny_llama(bench, name, kind="q4_k", seeds=(1, 2, 3)):
    """Has a layer for each seed, and every matrix in one type."""
    writer = gguf.GGUFWriter(bench / "plain.gguf", "llama")
    sizes = {"block_count": len(seeds), "embedding_length": 256, "feed_forward_length": 256}
    for key, value in (sizes | {"context_length": 64, "attention.head_count": 4}).items():
        writer.add_uint32(f"llama.{key}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))])
    writer.add_token_types([2, 3, 3] + [gguf.TokenType.BYTE.value] * 256)
    parts = {0: {"token_embd": (259, 256), "output_norm": 256, "output": (259, 256)}}
    layer = dict.fromkeys(MATRICES, (256, 256)) | {"attn_norm": 256, "ffn_norm": 256}
    for index, seed in enumerate(seeds):
        parts[seed] = {f"blk.{index}.{key}": shape for key, shape in layer.items()}
    for seed, shapes in parts.items():
        random = np.random.default_rng(seed)
        for key, shape in shapes.items():
            values = random.normal("norm" in key, 0.05, shape)
            writer.add_tensor(f"{key}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    types = ["--tensor-type", f"blk={kind}", "--token-embedding-type", kind]
    llama(bench, "quantize", *types, "--output-tensor-type", kind, "plain.gguf", name, "q8_0", "1")
    return name


def stored(bench, name):
    tensors = gguf.GGUFReader(bench / name).tensors
    return {each.name: (each.tensor_type, each.data.shape, each.data.tobytes()) for each in tensors}


def logits(bench, name):
    options = ["-p", "graft", "-t", "1", "--save-logits", "--logits-output-dir", "logits"]
    llama(bench, "debug", "-m", name, *options)
    values = np.fromfile(bench / f"logits/llamacpp-{Path(name).stem}.bin", np.float32)
    assert values.shape == (259,) and values.std() > 0.1
    return values.tolist()


@pytest.mark.parametrize("kind", TYPES)
def test_blocks_are_dequantized_as_the_gguf_package_does(bench, kind):
    bench.run("dequantize", tiny_llama(bench, "old.gguf", kind, [1]), "-o", "new.gguf")
    old = gguf.GGUFReader(bench / "old.gguf").tensors
    assert {each.tensor_type.name.lower() for each in old} == {kind, "f32"}
    new = {each.name: each.data for each in gguf.GGUFReader(bench / "new.gguf").tensors}
    assert list(new) == [each.name for each in old]
    for each in old:
        want = gguf.dequantize(each.data, each.tensor_type)
        np.testing.assert_array_equal(new[each.name], want, each.name, strict=True)


def test_a_pruned_model_runs_as_one_made_without_the_layer(bench):
    bench.run(bench.recipe(PRUNE), tiny_llama(bench, "old.gguf"), "-o", "new.gguf")
    want = logits(bench, tiny_llama(bench, "want.gguf", seeds=[1, 3]))
    assert logits(bench, "new.gguf") == want != logits(bench, "old.gguf")


def test_its_splits_are_read(bench):
    llama(bench, "gguf-split", "--split-max-tensors", "12", tiny_llama(bench, "old.gguf"), "part")
    bench.run(bench.recipe("rules: []"), "part-00001-of-00003.gguf", "-o", "new.gguf")
    assert stored(bench, "new.gguf") == stored(bench, "old.gguf")
    assert logits(bench, "new.gguf") == logits(bench, "old.gguf")


def test_it_runs_and_merges_our_splits(bench):
    recipe = bench.recipe("rules: []\noutput: {shard-size: 300KB}")
    bench.run(recipe, tiny_llama(bench, "old.gguf"), "-o", "part.gguf")
    first, *others = sorted(path.name for path in bench.folder.glob("part-*.gguf"))
    assert others
    assert logits(bench, first) == logits(bench, "old.gguf")
    llama(bench, "gguf-split", "--merge", first, "merged.gguf")
    assert stored(bench, "merged.gguf") == stored(bench, "old.gguf")

"""examples/gguf on a small random Llama, judged by the gguf package."""

import json

import gguf
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from example_runner import copy_example, follow_readme, run_script
from workbench import codes

TOKENS = ["a", "b", "Ġ", "ab", "Ġab", "<s>", "</s>", "<tool>"]
TEMPLATE = "{{ messages[0].content }}"
HEAD_SIZE = 32


def save_llama(folder, **settings):
    config = transformers.LlamaConfig(
        vocab_size=10,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=HEAD_SIZE,
        rope_theta=500.0,
        **settings,
    )
    model = transformers.LlamaForCausalLM(config)
    for tensor in model.parameters():
        torch.nn.init.normal_(tensor)
    model.save_pretrained(folder)

    vocabulary = {text: i for i, text in enumerate(TOKENS[:5])}
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("a", "b"), ("Ġ", "ab")]))
    bpe.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.add_special_tokens(["<s>", "</s>"])
    bpe.add_tokens(["<tool>"])
    bpe.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 5)]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    ).save_pretrained(folder)
    return model.state_dict()


def edit(path, changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def metadata(path):
    fields = gguf.GGUFReader(path).fields
    return {key: field.contents() for key, field in fields.items() if not key.startswith("GGUF.")}


@pytest.fixture
def example(bench):
    return copy_example(bench, "gguf")


def test_readme(example):
    follow_readme(example, lambda arguments: save_llama(example / arguments[-1]))
    written = metadata(example / "out/smol.gguf")
    assert {key: written[key] for key in written if not key.startswith("regraft")} == {
        "general.architecture": "llama",
        "general.file_type": gguf.LlamaFileType.MOSTLY_Q8_0,
        "general.quantization_version": gguf.GGML_QUANT_VERSION,
        "llama.block_count": 2,
        "llama.context_length": 2048,
        "llama.embedding_length": 64,
        "llama.feed_forward_length": 96,
        "llama.vocab_size": 10,
        "llama.attention.head_count": 4,
        "llama.attention.head_count_kv": 2,
        "llama.attention.key_length": HEAD_SIZE,
        "llama.attention.value_length": HEAD_SIZE,
        "llama.attention.layer_norm_rms_epsilon": pytest.approx(1e-6),
        "llama.rope.dimension_count": HEAD_SIZE,
        "llama.rope.freq_base": 500,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": [*TOKENS, "[PAD8]", "[PAD9]"],
        "tokenizer.ggml.token_type": [1, 1, 1, 1, 1, 3, 3, 4, 5, 5],
        "tokenizer.ggml.merges": ["a b", "Ġ ab"],
        "tokenizer.ggml.bos_token_id": 5,
        "tokenizer.ggml.eos_token_id": 6,
        "tokenizer.ggml.add_bos_token": True,
        "tokenizer.ggml.add_eos_token": False,
        "tokenizer.chat_template": TEMPLATE,
    }

    # As before transformers 5.
    edit(example / "out/smol/config.json", {"rope_parameters": None, "rope_theta": 700})
    example.run("migrate.yaml", "out/smol", "-o", "out/older.gguf", "--strict")
    base = gguf.GGUFReader(example / "out/older.gguf").fields["llama.rope.freq_base"]
    assert (base.contents(), base.types) == (700, [gguf.GGUFValueType.FLOAT32])


@pytest.mark.parametrize(
    ("kind", "stored", "tied"),
    [("float16", "F16", False), ("q8_0", "Q8_0", True), ("q4_0", "Q4_0", False)],
)
def test_tensors(example, kind, stored, tied):
    weights = save_llama(example / "llama", tie_word_embeddings=tied)
    example.run("migrate.yaml", "llama", "-o", "new.gguf", "--strict", f"--set=type={kind}")
    written = {tensor.name: tensor for tensor in gguf.GGUFReader(example / "new.gguf").tensors}
    if tied:
        example.save(
            {name: tensor.clone() for name, tensor in weights.items()}, "llama/model.safetensors"
        )
        example.run("migrate.yaml", "llama", "-o", "both.gguf", "--strict", f"--set=type={kind}")
        example.run("diff", "new.gguf", "both.gguf")
        del weights["lm_head.weight"]

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    for name, tensor in weights.items():
        if "q_proj" in name or "k_proj" in name:
            first, second = tensor.view(-1, HEAD_SIZE, 64).chunk(2, dim=1)
            tensor = torch.stack([first, second], dim=2).view(tensor.shape)
        got = written.pop(names.get_name(name, try_suffixes=[".weight"]))
        assert got.tensor_type.name == (stored if tensor.ndim == 2 else "F32")
        np.testing.assert_array_equal(got.data, gguf.quantize(tensor.numpy(), got.tensor_type))
    assert not written


@pytest.mark.parametrize(
    "changes",
    [
        {"model_type": "qwen2"},
        {"hidden_act": "gelu"},
        {"rope_scaling": {"type": "linear", "factor": 2}},
        {"rope_parameters": {"rope_type": "llama3", "rope_theta": 500}},
        {"partial_rotary_factor": 0.5},
        {"rope_interleaved": True},
        {"quantization_config": {"quant_method": "fp8"}},
        {"tie_word_embeddings": False},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_other_models_are_refused(example, changes):
    save_llama(example / "llama", tie_word_embeddings=True)
    edit(example / "llama/config.json", changes)
    assert "expectation" in codes(example.json("migrate.yaml", "llama", "--dry-run", status=1))


def test_biases_and_a_tokenizer_of_another_size_are_refused(example):
    save_llama(example / "biased", attention_bias=True)
    assert "expectation" in codes(example.json("migrate.yaml", "biased", "--dry-run", status=1))
    example.write("short.json", json.dumps({"tokenizer.ggml.tokens": TOKENS}))
    report = example.json("--dry-run", "--set=tokenizer=@short.json", status=1)
    assert "expectation" in codes(report)


@pytest.mark.parametrize(
    "changes",
    [
        {"model": {"type": "WordPiece"}},
        {"pre_tokenizer": {"type": "Metaspace"}},
        {"normalizer": {"type": "Lowercase"}},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_other_tokenizers_are_refused(example, changes):
    save_llama(example / "llama")
    edit(example / "llama/tokenizer.json", changes)
    with pytest.raises(SystemExit, match="converted"):
        run_script(example, "tokenizer.py", "llama", "smollm", "keys.json")

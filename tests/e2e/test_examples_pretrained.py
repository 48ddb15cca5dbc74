"""The conversions in examples/, on pretrained weights. `make test-hub` runs these."""

import os
import shutil
import subprocess
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from example_runner import copy_example, follow_readme

pytestmark = pytest.mark.hub


def downloading(example):
    """Stands in for `hf download MODEL FILES --local-dir FOLDER`."""

    def download(arguments):
        _, model, *files, _, folder = arguments
        for file in files:
            try:
                huggingface_hub.hf_hub_download(model, file)  # Into the cache, for the next run.
                huggingface_hub.hf_hub_download(model, file, local_dir=example / folder)
            except huggingface_hub.errors.LocalEntryNotFoundError as error:
                pytest.skip(f"the model hub cannot be reached: {error}")

    return download


@pytest.mark.parametrize(
    ("name", "described"),
    [
        ("gpt2", {"gpt2.yaml": "out/gpt2"}),
        ("resnet18", {"resnet18.yaml": "out/model.safetensors"}),
        ("batch-norm", {}),
        ("vit-to-timm", {"vit-base.yaml": "out/vit"}),
        ("vit-384", {}),
        ("llama", {"shard.yaml": "out/meta/consolidated.01.pth"}),
        ("lora", {"adapter.yaml": "out/adapter/adapter_model.safetensors"}),
        ("bert", {"bert-base.yaml": "out/bert"}),
    ],
)
def test_readme_on_pretrained_weights(bench, name, described):
    example = copy_example(bench, name)
    follow_readme(example, downloading(example))
    for description, checkpoint in described.items():
        example.run("diff", description, checkpoint)
    shutil.rmtree(example / "out")


def llama_cpp(example, program, *arguments):
    command = [Path(os.environ["LLAMA_CPP"]).resolve() / program, *arguments]
    result = subprocess.run(
        command, cwd=example.folder, capture_output=True, timeout=240, check=False
    )
    assert result.returncode == 0, result.stderr[-3000:]


def tokens_and_last_logits(example, file, prompt):
    options = "-t", "1", "-c", "256", "--save-logits", "--logits-output-dir", "out"
    llama_cpp(example, "llama-debug", "-m", file, "-p", prompt, *options)
    stem = example / f"out/llamacpp-{Path(file).stem}"
    return np.fromfile(f"{stem}-tokens.bin", np.int32), np.fromfile(f"{stem}.bin", np.float32)


def test_llama_cpp_runs_the_gguf(bench):
    example = copy_example(bench, "gguf")
    follow_readme(example, downloading(example))
    example.run("diff", "smol.yaml", "out/smol")

    prompt = "In 1889, Zoë's café served 2,450 crêpes 🥞.\n\nIt is in Paris, the capital of"
    ids = transformers.AutoTokenizer.from_pretrained(example / "out/smol").encode(prompt)
    model = transformers.LlamaForCausalLM.from_pretrained(example / "out/smol", dtype=torch.float32)
    with torch.no_grad():
        want = model(torch.tensor([ids])).logits[0, -1].numpy()

    for kind, tolerance in {"float16": 0.05, "q8_0": 2, "q4_0": 10}.items():
        file = f"out/{kind}.gguf"
        params = "--set", "tokenizer=@out/tokenizer.json", "--set", f"type={kind}"
        example.run("migrate.yaml", "out/smol", "-o", file, "--strict", *params)
        tokens, got = tokens_and_last_logits(example, file, prompt)
        error = abs(got - want).max()
        print(f"{kind}: logits up to {abs(want).max():.3g} differ by at most {error:.1e}.")
        assert tokens.tolist() == ids
        assert error < tolerance

    # Four bits lose much in so small a model, but llama.cpp's own rounding gives the same.
    llama_cpp(example, "llama-quantize", "--pure", "out/float16.gguf", "out/own.gguf", "q4_0", "1")
    example.run("diff", "out/own.gguf", "out/q4_0.gguf")
    shutil.rmtree(example / "out")

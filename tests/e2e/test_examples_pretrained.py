"""The conversions in examples/, on pretrained weights. `make test-hub` runs these."""

import shutil

import huggingface_hub
import pytest
from example_runner import copy_example, follow_readme

pytestmark = pytest.mark.hub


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

    def download(arguments):
        _, model, *files, _, folder = arguments
        for file in files:
            try:
                huggingface_hub.hf_hub_download(model, file)  # Into the cache, for the next run.
                huggingface_hub.hf_hub_download(model, file, local_dir=example / folder)
            except huggingface_hub.errors.LocalEntryNotFoundError as error:
                pytest.skip(f"the model hub cannot be reached: {error}")

    follow_readme(example, download)
    for description, checkpoint in described.items():
        example.run("diff", description, checkpoint)
    shutil.rmtree(example / "out")

"""Real pairs of models, each with a recipe that was written without `migrate suggest`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import timm
import transformers
from torch import nn
from torchvision import models

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parents[2] / "examples"

# A description, or the code of a model.
Side = Path | Callable[[], nn.Module]


@dataclass
class Pair:
    name: str
    recipe: Path
    source: Side
    target: Side | None = None  # None: whatever the recipe gives.
    options: tuple[str, ...] = ()


def example(name: str, folder: str, source: str, *options: str) -> Pair:
    return Pair(name, EXAMPLES / folder / "migrate.yaml", EXAMPLES / folder / source, None, options)


def to_timm(name: str, recipe: str, source: Side, model: str) -> Pair:
    return Pair(name, HERE / recipe, source, lambda: timm.create_model(model))


def small_llama() -> nn.Module:
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
    )
    return transformers.LlamaForCausalLM(config)


PAIRS = [
    Pair("The demo", EXAMPLES / "demo/mended.yaml", EXAMPLES / "demo/v1.yaml"),
    example("GPT-2 to nn.Linear", "gpt2", "gpt2.yaml"),
    example("ResNet-18, new head", "resnet18", "resnet18.yaml"),
    example("ViT, transformers to timm", "vit-to-timm", "vit-base.yaml"),
    example("Mixtral, stacked experts", "experts", "mixtral.yaml"),
    example("BERT, half the layers", "bert", "bert-base.yaml", "--set=new_tokens=0"),
    example("TensorFlow to PyTorch", "tensorflow", "checkpoint.yaml"),
    Pair("Llama, Meta to transformers", HERE / "llama.yaml", HERE / "llama-meta.yaml", small_llama),
    Pair(
        "ResNet-50, torchvision to transformers",
        HERE / "resnet50.yaml",
        models.resnet50,
        lambda: transformers.ResNetForImageClassification(
            transformers.ResNetConfig(num_labels=1000)
        ),
    ),
    Pair(
        "BERT to DistilBERT",
        HERE / "distilbert.yaml",
        lambda: transformers.BertModel(transformers.BertConfig()),
        lambda: transformers.DistilBertModel(transformers.DistilBertConfig()),
    ),
    to_timm("ViT, torchvision to timm", "vit.yaml", models.vit_b_16, "vit_base_patch16_224"),
    to_timm(
        "ConvNeXt, torchvision to timm", "convnext.yaml", models.convnext_tiny, "convnext_tiny"
    ),
    to_timm(
        "Swin, torchvision to timm", "swin.yaml", models.swin_t, "swin_tiny_patch4_window7_224"
    ),
]

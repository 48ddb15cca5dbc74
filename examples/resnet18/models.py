"""For `migrate verify`: both ResNets, compared up to their heads."""

from typing import Any

import timm
import torch


def old() -> Any:
    return timm.create_model("resnet18")


def new() -> Any:
    return timm.create_model("resnet18", num_classes=10)


def run(model: Any) -> Any:
    return model.forward_features(torch.randn(2, 3, 64, 64))

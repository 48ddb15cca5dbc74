"""For `migrate verify`: ResNet-18 with and without batch norms."""

import timm
import torch
from torch import Tensor, nn


def old() -> nn.Module:
    return timm.create_model("resnet18")


def new() -> nn.Module:
    model = old()
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.BatchNorm2d):
            model.set_submodule(name, nn.Identity())
        elif isinstance(layer, nn.Conv2d):
            layer.bias = nn.Parameter(torch.zeros(layer.out_channels))
    return model


def example() -> Tensor:
    return torch.randn(2, 3, 64, 64)

"""compare.py OLD_FILE FOLDED_FILE: runs ResNet-18 with and without batch norms."""

import sys

import timm
import torch
from safetensors.torch import load_file
from torch import nn

old = timm.create_model("resnet18").eval()
old.load_state_dict(load_file(sys.argv[1]), strict=True)

new = timm.create_model("resnet18").eval()
for name, layer in list(new.named_modules()):
    if isinstance(layer, nn.BatchNorm2d):
        new.set_submodule(name, nn.Identity())
    elif isinstance(layer, nn.Conv2d):
        layer.bias = nn.Parameter(torch.empty(layer.out_channels))
new.load_state_dict(load_file(sys.argv[2]), strict=True)

torch.manual_seed(0)
images = torch.randn(2, 3, 224, 224)
with torch.no_grad():
    want, got = old(images), new(images)
print(f"Logits up to {want.abs().max():.3g} differ by at most {(got - want).abs().max():.1e}.")
torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)

"""compare.py OLD_FILE NEW_FILE: runs both ResNets on the same images, up to their heads."""

import sys

import timm
import torch
from safetensors.torch import load_file

old = timm.create_model("resnet18").eval()
new = timm.create_model("resnet18", num_classes=10).eval()
old.load_state_dict(load_file(sys.argv[1]), strict=True)
new.load_state_dict(load_file(sys.argv[2]), strict=True)

torch.manual_seed(0)
images = torch.randn(2, 3, 224, 224)
with torch.no_grad():
    want, got = old.forward_features(images), new.forward_features(images)
print(f"Features up to {want.abs().max():.3g} differ by at most {(got - want).abs().max():.1e}.")
torch.testing.assert_close(got, want, rtol=0, atol=0)

"""compare.py OLD_FILE NEW_FILE: runs a migrated ViT beside one that timm resizes by itself."""

import sys

import torch
from safetensors.torch import load_file
from timm.models import VisionTransformer


def load(path: str, pixels: int) -> VisionTransformer:
    weights = load_file(path)
    classes, width = weights["head.weight"].shape
    depth = sum(name.endswith(".qkv.weight") for name in weights)
    model = VisionTransformer(
        pixels, embed_dim=width, depth=depth, num_heads=width // 64, num_classes=classes
    )
    model.load_state_dict(weights, strict=True)
    return model.eval()


old, new = load(sys.argv[1], 224), load(sys.argv[2], 384)
old.set_input_size(img_size=(384, 384))

torch.manual_seed(0)
images = torch.randn(1, 3, 384, 384)
with torch.no_grad():
    want, got = old(images), new(images)
print(f"Logits up to {want.abs().max():.3g} differ by at most {(got - want).abs().max():.1e}.")
torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)

"""compare.py VIT_FOLDER TIMM_FILE: runs both models on the same images."""

import sys
from functools import partial

import torch
from safetensors.torch import load_file
from timm.models import VisionTransformer
from transformers import ViTForImageClassification

old = ViTForImageClassification.from_pretrained(sys.argv[1]).eval()
config = old.config
new = VisionTransformer(
    embed_dim=config.hidden_size,
    depth=config.num_hidden_layers,
    num_heads=config.num_attention_heads,
    num_classes=config.num_labels,
    norm_layer=partial(torch.nn.LayerNorm, eps=config.layer_norm_eps),
).eval()
new.load_state_dict(load_file(sys.argv[2]), strict=True)

torch.manual_seed(0)
images = torch.randn(2, 3, 224, 224)
with torch.no_grad():
    want, got = old(images).logits, new(images)
print(f"Logits up to {want.abs().max():.3g} differ by at most {(got - want).abs().max():.1e}.")
torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)

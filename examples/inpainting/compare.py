"""compare.py OLD NEW: has both pipelines paint from the same noise."""

import sys

import torch
from diffusers import DiffusionPipeline, StableDiffusionInpaintPipeline

old, new = (DiffusionPipeline.from_pretrained(folder) for folder in sys.argv[1:])
assert isinstance(new, StableDiffusionInpaintPipeline)
assert new.unet.conv_in.in_channels == 9

torch.manual_seed(0)
job = {"prompt": "a cat", "latents": torch.randn(1, 4, 16, 16), "num_inference_steps": 4}
image, mask = torch.rand(1, 3, 16, 16), torch.rand(1, 1, 16, 16).round()
want = old(**job, output_type="pt").images
got = new(**job, image=image, mask_image=mask, output_type="pt").images
print(f"Pixels that vary by {want.std():.2f} differ by at most {(got - want).abs().max():.1e}.")
torch.testing.assert_close(got, want, atol=1e-4, rtol=0)

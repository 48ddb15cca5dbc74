"""compare.py MIXTRAL_FOLDER STACKED_FILE: runs both models on the same tokens."""

import sys

import torch
from safetensors.torch import load_file
from transformers import MixtralForCausalLM

old = MixtralForCausalLM.from_pretrained(sys.argv[1]).eval()
new = MixtralForCausalLM(old.config).eval()
new.load_state_dict(load_file(sys.argv[2]), strict=True)

torch.manual_seed(0)
ids = torch.randint(old.config.vocab_size, (4, 32))
with torch.no_grad():
    want, got = old(ids).logits, new(ids).logits
print(f"Logits up to {want.abs().max():.3g} differ by at most {(got - want).abs().max():.1e}.")
torch.testing.assert_close(got, want)

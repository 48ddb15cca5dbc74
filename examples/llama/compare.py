"""compare.py META_FOLDER HF_FOLDER: runs both models on the same tokens, in float32."""

import sys
from pathlib import Path

import torch
from sharded_llama import ShardedLlama
from transformers import AutoModelForCausalLM

old = ShardedLlama(Path(sys.argv[1]))
new, loading = AutoModelForCausalLM.from_pretrained(
    sys.argv[2], dtype=torch.float32, output_loading_info=True
)
assert not any(loading.values()), loading

torch.manual_seed(0)
ids = torch.randint(new.config.vocab_size, (2, 16))
with torch.no_grad():
    want, got = old(ids), new(ids).logits
print(f"Logits up to {want.abs().max():.3g} differ by at most {(got - want).abs().max():.1e}.")
torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-3)

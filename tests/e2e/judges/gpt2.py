"""compare.py GPT2_FOLDER PLAIN_FILE: runs both models on the same tokens."""

import sys

import torch
from plain_gpt import PlainGPT
from transformers import GPT2LMHeadModel

old = GPT2LMHeadModel.from_pretrained(sys.argv[1]).eval()
size = old.config
new = PlainGPT(size.vocab_size, size.n_positions, size.n_embd, size.n_head, size.n_layer).eval()
new.load_state_dict(torch.load(sys.argv[2]), strict=True)

torch.manual_seed(0)
ids = torch.randint(size.vocab_size, (2, 16))
with torch.no_grad():
    want, got = old(ids).logits, new(ids)
print(f"Logits up to {want.abs().max():.3g} differ by at most {(got - want).abs().max():.1e}.")
torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)

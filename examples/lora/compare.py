"""compare.py GPT2_FOLDER ADAPTER_FOLDER MERGED_FOLDER: holds a merge against PEFT's own."""

import sys

import torch
from peft import PeftModel
from transformers import GPT2LMHeadModel

base = GPT2LMHeadModel.from_pretrained(sys.argv[1])
new = GPT2LMHeadModel.from_pretrained(sys.argv[3])

torch.manual_seed(0)
ids = torch.randint(base.config.vocab_size, (2, 16))
with torch.no_grad():
    before = base(ids).logits
    want = PeftModel.from_pretrained(base, sys.argv[2]).merge_and_unload()(ids).logits
    got = new(ids).logits
print(f"The adapter moves the logits by up to {(want - before).abs().max():.3g}.")
print(f"Logits up to {want.abs().max():.3g} differ by at most {(got - want).abs().max():.1e}.")
torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)

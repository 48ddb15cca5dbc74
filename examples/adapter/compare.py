"""compare.py OLD_MODEL OLD_ADAPTER NEW_MODEL NEW_ADAPTER: runs both pairs on the same tokens."""

import sys

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM


@torch.no_grad()
def logits(model: str, adapter: str) -> torch.Tensor:
    adapted = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(model), adapter)
    result: torch.Tensor = adapted(torch.arange(64).view(2, 32)).logits
    return result


want, got = logits(*sys.argv[1:3]), logits(*sys.argv[3:5])
print(f"Logits up to {want.abs().max():.3g} differ by at most {(got - want).abs().max():.1e}.")
torch.testing.assert_close(got, want, atol=1e-4, rtol=0)

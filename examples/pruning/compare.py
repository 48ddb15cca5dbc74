"""compare.py MODEL ADAPTER PRUNED PRUNED_ADAPTER: runs them, the old with neurons switched off."""

import sys

import torch
from peft import PeftModel
from transformers import LlamaForCausalLM

old, new = (LlamaForCausalLM.from_pretrained(folder) for folder in sys.argv[1::2])
for layer in old.model.layers:
    scores = layer.mlp.down_proj.weight.norm(dim=0)
    is_kept = scores >= scores.topk(new.config.intermediate_size).values[-1]
    layer.mlp.act_fn.register_forward_hook(lambda _module, _inputs, out, mask=is_kept: out * mask)


@torch.no_grad()
def compare(*models: torch.nn.Module) -> None:
    want, got = (model(torch.arange(64).view(2, 32)).logits for model in models)
    print(f"Logits up to {want.abs().max():.3g} differ by at most {(got - want).abs().max():.1e}.")
    torch.testing.assert_close(got, want, atol=1e-4, rtol=0)


compare(old, new)
compare(PeftModel.from_pretrained(old, sys.argv[2]), PeftModel.from_pretrained(new, sys.argv[4]))

"""resume.py CHECKPOINT STEP_6: takes steps 4 to 6 in plain PyTorch, and compares the weights."""

import sys

import torch
from safetensors.torch import load_file
from tagger import Tagger, adamw, batches

saved = torch.load(sys.argv[1])
model = Tagger("trunk")
optimizer = adamw(model)
model.load_state_dict(saved["model"])
optimizer.load_state_dict(saved["optimizer"])
for tokens in batches()[3:]:
    optimizer.zero_grad()
    model(tokens).backward()
    optimizer.step()

want = {key.replace("body", "trunk"): tensor for key, tensor in load_file(sys.argv[2]).items()}
torch.testing.assert_close(dict(model.state_dict()), want, atol=1e-5, rtol=0)
print("Training went on as it did under DeepSpeed.")

"""compare.py FIRST_VERSION_FILE UPGRADED_FILE: fails unless both compute the same."""

import sys

import first_version
import torch
from model import VOCABULARY, Model

old, new = (torch.load(path) for path in sys.argv[1:])
before, after = first_version.Model(old["heads"]), Model(**new["config"])
tokens = torch.randint(VOCABULARY, (32, 8))
for entry in ["model", "ema"]:
    before.load_state_dict(old[entry])
    after.load_state_dict(new[entry])
    torch.testing.assert_close(after(tokens), before(tokens))
print("Both models agree, and so do their averages.")

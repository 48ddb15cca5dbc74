"""compare.py OLD_FOLDER NEW_FOLDER: runs the migrated BERT beside one that is cut in Python."""

import sys

import torch
from transformers import BertForMaskedLM

new, loading = BertForMaskedLM.from_pretrained(sys.argv[2], output_loading_info=True)
assert not any(loading.values()), loading

old = BertForMaskedLM.from_pretrained(sys.argv[1])
old.bert.encoder.layer = old.bert.encoder.layer[::2]
known = old.config.vocab_size
old.resize_token_embeddings(new.config.vocab_size, mean_resizing=False)

torch.manual_seed(0)
ids = torch.randint(known, (2, 16))
ids[:, 5] = new.config.vocab_size - 1
with torch.no_grad():
    for table in old.get_input_embeddings().weight, old.get_output_embeddings().bias:
        table[known:] = table[:known].mean(0)
    want, got = old(ids).logits, new(ids).logits
print(f"Logits up to {want.abs().max():.3g} differ by at most {(got - want).abs().max():.1e}.")
torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)

"""tokenizer.py FOLDER PRE JSON: writes a byte-level BPE tokenizer as the keys of a GGUF.

PRE is llama.cpp's name for the way that the tokenizer splits text, such as `smollm`.
"""

import json
import sys
from pathlib import Path

from transformers import AutoTokenizer

NORMAL, CONTROL, USER_DEFINED, UNUSED = 1, 3, 4, 5

folder, pre, output = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
if not (folder / "tokenizer.json").is_file():
    sys.exit(f"{folder} has no tokenizer.json.")
stored = json.loads((folder / "tokenizer.json").read_bytes())
model, splitter = stored["model"], stored["pre_tokenizer"] or {}
steps = splitter.get("pretokenizers", [splitter])
if model.get("type") != "BPE" or not any(step.get("type") == "ByteLevel" for step in steps):
    sys.exit("Only a byte-level BPE tokenizer is converted.")
if (
    stored["normalizer"]
    or any(step.get("add_prefix_space") for step in steps)
    or model.get("continuing_subword_prefix")
    or model.get("end_of_word_suffix")
):
    sys.exit("A tokenizer that normalizes text or marks words is not converted.")

# llama.cpp wants a token for each row of the embedding.
rows = json.loads((folder / "config.json").read_bytes())["vocab_size"]
known = {number: (text, NORMAL) for text, number in model["vocab"].items()}
for added in stored["added_tokens"]:
    known[added["id"]] = added["content"], CONTROL if added["special"] else USER_DEFINED
if max(known) >= rows:
    sys.exit(f"The tokenizer has the id {max(known)}, but the model only {rows} rows.")
tokens, types = zip(*(known.get(i, (f"[PAD{i}]", UNUSED)) for i in range(rows)), strict=True)

tokenizer = AutoTokenizer.from_pretrained(folder)
bos, eos = tokenizer.bos_token_id, tokenizer.eos_token_id
bare, framed = tokenizer.encode("a", add_special_tokens=False), tokenizer.encode("a")
add_bos, add_eos = framed[0] == bos, framed[-1] == eos
if framed != [bos] * add_bos + bare + [eos] * add_eos:
    sys.exit("A tokenizer that adds other tokens than BOS and EOS is not converted.")

ggml = {
    "model": "gpt2",
    "pre": pre,
    "tokens": tokens,
    "token_type": types,
    "merges": [pair if isinstance(pair, str) else " ".join(pair) for pair in model["merges"]],
    "bos_token_id": bos,
    "eos_token_id": eos,
    "unknown_token_id": tokenizer.unk_token_id,
    "padding_token_id": tokenizer.pad_token_id,
    "add_bos_token": add_bos,
    "add_eos_token": add_eos,
}
keys = {f"tokenizer.ggml.{key}": value for key, value in ggml.items()}
if tokenizer.chat_template:
    keys["tokenizer.chat_template"] = tokenizer.get_chat_template()
output.write_text(json.dumps(keys))

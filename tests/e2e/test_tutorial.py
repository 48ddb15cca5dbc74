"""docs/tutorial.md and docs/glossary.md, from top to bottom."""

import re

import pytest
import tokenizers
import torch
import transformers
from page_runner import follow, manual, run_python
from safetensors.torch import save_file
from test_examples import scrambled
from test_examples_pretrained import downloading

TUTORIAL = manual("tutorial.md")


def test_the_tutorial_on_random_weights(bench):
    def download(arguments):
        folder = bench / arguments[-1]
        config = transformers.BertConfig(
            hidden_size=384, intermediate_size=1536, num_hidden_layers=6
        )
        config.save_pretrained(folder)
        weights = scrambled(transformers.BertModel(config)).state_dict()
        weights["embeddings.position_ids"] = torch.arange(512)[None]
        save_file(weights, folder / "model.safetensors")
        words = tokenizers.models.WordLevel({"?": 0}, unk_token="?")
        tokenizers.Tokenizer(words).save(str(folder / "tokenizer.json"))

    without_scores = re.sub(r"^-?0\.\d\d  .*", "...", TUTORIAL, flags=re.MULTILINE)
    follow(bench, without_scores, download)


@pytest.mark.hub
def test_the_tutorial_on_pretrained_weights(bench):
    follow(bench, TUTORIAL, downloading(bench))

    # As the prose says: the draft gives a useless model, and `verify` can do without weights.
    recipe = (bench / "migrate.yaml").read_text()
    draft = bench.write("draft.yaml", re.sub(".*rearrange.*\n", "", recipe))
    bench.run(draft, "minilm", "-o", "encoder.safetensors", "--force")
    scores = [float(line.split()[0]) for line in run_python(bench, ["similar.py"]).splitlines()]
    assert min(scores) > 0.9
    bench.write("migrate.yaml", recipe.replace("drop: true", "drop: true, optional: true"))
    bench.run("verify")


def test_the_glossary(bench):
    follow(bench, manual("glossary.md"))
    old, new = (bench.load(name)["optimizer"]["state"] for name in ["last.pt", "new.pt"])
    assert torch.equal(new[2]["exp_avg"], old[2]["exp_avg"].flip(0))

"""The two sets of names, for every class that transformers' own table bears on."""

import re

import pytest
import transformers
import transformers_table
from tiny_models import tiny_model
from workbench import assert_bits

MAPPING = transformers_table.MAPPING
# Shrinking their default configs gives no small model. docs/transformers.md counts them.
UNBUILT = re.compile(
    "DeepseekOcr2Vision|Ernie4_5_VL|EsmForProteinFolding|GraniteMoeHybrid|VibeVoiceAsr"
    "|Inkling(Audio|Vision|Model|ForCond)|PPDocLayoutV2ReadingOrder|PaddleOCRText|T5Gemma2Encoder"
    "|Qwen3OmniMoe(Code2Wav|ForCond)|Qwen4Exp(ForCausalLM|Text)"
)
CLASSES = [
    kind
    for kind in transformers_table.model_classes()
    if (kind.__name__ in MAPPING or kind.config_class.model_type in MAPPING)
    and not UNBUILT.match(kind.__name__)
]


@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_both_sets_give_what_transformers_gives(bench, kind):
    model = tiny_model(kind)
    model.save_pretrained(bench / "saved")
    model.save_pretrained(bench / "loaded", save_original_format=False)
    for names in "loaded", "saved":
        for source in "saved", "loaded":
            job = f"transformers-{names}", source, "-o", "out", "--force", "--strict"
            bench.run(*job)
            assert_bits(bench.load("out"), bench.load(names))


def test_the_table_is_that_of_the_installed_transformers():
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    text = transformers_table.table_text(transformers_table.make_table())
    assert text.splitlines() == transformers_table.TABLE.read_text().splitlines()

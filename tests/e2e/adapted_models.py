"""Tiny models and trained adapters. The adapted model's output is the judge of both commands."""

import json

import peft
import torch
import transformers

TOKENS = torch.arange(24).reshape(2, 12)
TEXT = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "vocab_size": 24}
TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": False}
TEXT |= {"pad_token_id": None, "bos_token_id": None, "eos_token_id": None}
TIED = {"tie_word_embeddings": True}
GPT2 = {"kind": "gpt2"} | TIED
MIXTRAL = {"kind": "mixtral", "num_local_experts": 3}
# Its down_proj is square, and lies the other way round than Mixtral's.
GPT_OSS = {"kind": "gpt_oss", "num_local_experts": 4, "intermediate_size": 16, "head_dim": 4}
ALL = {"target_modules": "all-linear"}
EXPERTS = {"target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}


def shaken(model):
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model.eval()


def config_of(folder, name="config.json"):
    return json.loads((folder / name).read_text())


def edit_settings(bench, **keys):
    settings = config_of(bench / "lora", "adapter_config.json") | keys
    bench.write("lora/adapter_config.json", json.dumps(settings))


def loaded(folder):
    kind = getattr(transformers, config_of(folder)["architectures"][0])
    model, problems = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(problems.values()), problems
    return model


def base_model(bench, kind="llama", **settings):
    config = transformers.AutoConfig.for_model(kind, **TEXT | settings)
    shaken(transformers.AutoModelForCausalLM.from_config(config)).save_pretrained(bench / "base")
    return loaded(bench / "base")


def trained(bench, base, vocabulary=None, **options):
    """The adapted model, whose adapter is left in the folder `lora`."""
    if vocabulary:
        base.resize_token_embeddings(vocabulary, mean_resizing=False)
    usual = {"r": 2, "lora_alpha": 5, "target_modules": ["q_proj", "v_proj"]}
    model = shaken(peft.get_peft_model(base, peft.LoraConfig(**usual | options)))
    model.save_pretrained(bench / "lora")
    return model


def attached(base, folder):
    model = peft.PeftModel.from_pretrained(base, folder)
    problems = model.load_adapter(folder, "default")
    assert not problems.missing_keys and not problems.unexpected_keys, problems
    return model.eval()


def assert_same_logits(model, other):
    with torch.no_grad():
        got, want = (each(input_ids=TOKENS, use_cache=False).logits for each in (model, other))
    torch.testing.assert_close(got, want, atol=2e-4, rtol=0)

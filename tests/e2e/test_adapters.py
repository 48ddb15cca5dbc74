"""--adapter: the new base with the new adapter computes what the old did with the old."""

import copy
import json
import random
import re

import peft
import pytest
import regraft
import torch
import transformers
from adapted_models import (
    ALL,
    EXPERTS,
    GPT2,
    GPT_OSS,
    MIXTRAL,
    TIED,
    assert_same_logits,
    attached,
    base_model,
    config_of,
    loaded,
    shaken,
    trained,
)
from torch import nn
from workbench import ROOT, assert_bits, codes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FOLLOW = "migrate.yaml", "base", "--adapter", "lora", "-o", "new-lora"
FUSE = re.findall(r"```yaml\nversion: 1\n(.*?)```", (ROOT / "docs/adapters.md").read_text(), re.S)[
    0
]
TO_LINEAR = r"""
    rules:
      - {match: '\.c_\w+\.weight$', transpose: true}
      - match: '\.c_attn\.'
        rearrange: {pattern: '(three head d) ... -> (head three d) ...', axes: {three: 3, head: 4}}
    output:
      config: {model_type: gpt_bigcode, architectures: [GPTBigCodeForCausalLM], multi_query: false}
"""
NEURONS = r"""
    rules:
      - {match: '\.(gate|up)_proj\.', flip: [0]}
      - {match: '\.down_proj\.weight', take: {dim: 1, indices: '${range(23, -1, -1)}'}}
      - {match: '\.v_proj\.', compute: x * -2}
      - {match: '\.o_proj\.', compute: x / -2}
"""
MORE_HEADS = r"""
    rules:
      - match: '\.[kv]_proj\.'
        repeat: {pattern: '(head d) i -> (head two d) i', axes: {head: 2, two: 2}}
    output: {config: {num_key_value_heads: 4}}
"""
FOLD_NORM = r"""
    rules:
      - match: 'mlp\.(gate|up)_proj'
        compute: {with: {norm: post_attention_layernorm}, value: x * norm}
      - {match: post_attention_layernorm, compute: x * 0 + 1}
"""
UNTIE = """
    rules: [{match: model.embed_tokens, copy: lm_head}]
    output: {config: {tie_word_embeddings: false}}
"""
TURN_EXPERTS = r"""
    rules:
      - {match: 'experts\.(?P<i>\d+)\.', rename: 'experts.${2 - i}.'}
      - {match: '\.gate\.', flip: [0]}
    output: {config: {num_local_experts: 3}}
"""
UNEVEN = {"rank_pattern": {"v_proj": 3, r"1\.mlp\.up_proj": 4}, "alpha_pattern": {"q_proj": 7}}
DORA = {"use_dora": True}
CASES = {
    "fuse": (FUSE, {}, ALL | UNEVEN),
    "fuse some": (FUSE, {}, {"use_rslora": True, "layers_to_transform": [1]}),
    "fuse dora": (FUSE, {}, ALL | DORA),
    "fuse saved modules": (FUSE, {}, {"modules_to_save": ["gate_proj", "norm"]}),
    "transpose": (TO_LINEAR, GPT2, ALL | {"lora_bias": True, "bias": "all"}),
    "transpose dora": (TO_LINEAR, GPT2, ALL | DORA),
    "neurons": (NEURONS, {}, ALL | DORA),
    "more heads": (MORE_HEADS, {}, DORA),
    "folded norm": (FOLD_NORM, {}, ALL | {"modules_to_save": ["post_attention_layernorm"]}),
    "untied embedding": (UNTIE, TIED, {"target_modules": ["embed_tokens", "q_proj"]}),
    "untied head": (UNTIE, TIED, {"target_modules": ["lm_head", "q_proj"]}),
    "untied tokens": (UNTIE, TIED, {"trainable_token_indices": [3, 1]}),
    "tied tokens": (NEURONS, TIED, {"trainable_token_indices": [3, 1]}),
    "tied head": (NEURONS, TIED, {"modules_to_save": ["lm_head"]}),
    "experts": (TURN_EXPERTS, MIXTRAL, ALL),
    "transposed experts": ("rules: []", GPT_OSS, EXPERTS),
}


@pytest.mark.parametrize("case", CASES)
def test_the_logits_stay(bench, case):
    recipe, base, options = CASES[case]
    adapted = trained(bench, base_model(bench, **base), **options)
    bench.run(bench.recipe(recipe), "base", "-o", "new-base")
    bench.run(*FOLLOW, "--strict")
    assert_same_logits(attached(loaded(bench / "new-base"), bench / "new-lora"), adapted)
    if case == "experts":
        shapes = ({k: v.shape for k, v in bench.load(x).items()} for x in ("lora", "new-lora"))
        assert next(shapes) == next(shapes)


@pytest.mark.parametrize("module", ["shared", "embed_tokens"])
def test_each_name_of_t5_s_table_keeps_its_own_update(bench, module):
    config = transformers.T5Config(vocab_size=9, d_model=8, d_kv=2, d_ff=4, num_layers=1)
    transformers.T5ForConditionalGeneration(config).save_pretrained(bench / "base")
    trained(bench, loaded(bench / "base"), target_modules=["q", module])
    bench.recipe("rules: []")
    bench.run(*FOLLOW, "--strict")
    old, new = (
        {k: v for k, v in bench.load(x).items() if "lora_" in k} for x in ("lora", "new-lora")
    )
    assert_bits(new, old)


def test_the_config_and_the_diff(bench):
    trained(bench, base_model(bench), target_modules=["q_proj", "v_proj", "o_proj"])
    bench.recipe(FUSE)
    report = bench.json(*FOLLOW)
    settings = config_of(bench / "new-lora", "adapter_config.json")
    assert settings["target_modules"] == ["o_proj", "qkv_proj"]
    assert (settings["r"], settings["rank_pattern"]) == (2, {"qkv_proj": 4})
    assert (settings["lora_alpha"], settings["alpha_pattern"]) == (5, {"qkv_proj": 10})
    assert settings["base_model_name_or_path"] is None
    assert report["summary"]["kept"] == 4 and not report["dropped"]
    again = "migrate.yaml", "base", "--adapter", "new-lora", "-n"
    assert list(codes(bench.json(*again, status=1))) == ["already-applied"]
    regraft.migrate(bench / "migrate.yaml", bench / "base", bench / "py", adapter=bench / "lora")
    assert_bits(bench.load("py"), bench.load("new-lora"))


def test_a_chain_goes_on_from_the_adapter_s_stamp_and_back(bench):
    trained(bench, base_model(bench))
    bench.run("describe", "base", "-o", "migrations/versions/0.yaml")
    like = "source: {like: versions/0.yaml}\n"
    bench.recipe(like + "rules: [{match: q_proj, flip: [0]}]", "migrations/1-flip.yaml")
    bench.recipe(like + "rules: [{match: v_proj, flip: [1]}]", "migrations/2-flip.yaml")
    bench.run("migrations", "--adapter", "lora", "--to", "1-flip", "-o", "half")
    bench.run("migrations", "--adapter", "half", "-o", "whole")
    bench.run("migrations", "base", "--at=start", "--adapter", "lora", "-o", "at-once")
    assert_bits(bench.load("whole"), bench.load("at-once"))
    refusal = bench.json("migrations", "base", "--adapter", "half", "--at=start", "-n", status=1)
    assert list(codes(refusal)) == ["adapter"]
    bench.run("migrations", "base", "--at=start", "-o", "new-base")
    merge = "merge-lora", "--input", "lora=whole", "-n"
    assert "by their stamps" in bench.run(*merge, "base").stderr
    bench.run(*merge, "new-base", "--strict")
    bench.run("migrations", "new-base", "--reverse", "--adapter", "whole", "-o", "back")
    assert_bits(bench.load("back"), bench.load("lora"))


def test_a_quantized_base_counts_as_its_plain_weights(bench):
    trained(bench, base_model(bench))
    bench.run(bench.recipe("rules: [{match: _proj, quantize: fp8}]"), "base", "-o", "small")
    bench.recipe("rules: [{dequantize: true}, {match: q_proj, flip: [0]}]")
    bench.run("migrate.yaml", "small", "--adapter", "lora", "-o", "new-lora", "--strict")
    old = bench.load("lora")
    want = {k: v.flip(0) if "q_proj.lora_B" in k else v for k, v in old.items()}
    assert_bits(bench.load("new-lora"), want)


@pytest.mark.parametrize(
    ("action", "options"),
    [
        ("compute: abs(x)", {}),
        ("compute: 'x / norm(x, 1)'", {}),
        ("reshape: [8, 32]", {}),
        ("compute: x + 1", DORA),
        ("slice: {dim: 1, stop: 8}", DORA),
        ("transpose: true", DORA),
    ],
)
def test_a_rule_that_leaves_no_lora_is_named(bench, action, options):
    trained(bench, base_model(bench), **options)
    bench.recipe(f"rules:\n- {{match: k_proj, compute: x * x}}\n- {{match: q_proj, {action}}}")
    errors = [x for x in bench.json(*FOLLOW, status=1)["diagnostics"] if x["severity"] == "error"]
    assert {(x["code"], x["line"], x["tensor"][-13:]) for x in errors} == {
        ("adapter", 4, "q_proj.weight")
    }
    assert not (bench / "new-lora").exists()


def test_a_base_s_recipe_on_the_adapter_itself_warns(bench):
    trained(bench, base_model(bench))
    bench.recipe("rules: [{match: v_proj, compute: x * 2}]")
    assert "--adapter" in bench.run("migrate.yaml", "lora", "-n").stderr
    bench.recipe("rules: [{match: v_proj.lora_B, compute: x * 2}]")
    bench.run("migrate.yaml", "lora", "-n", "--strict")


def random_rule(rng, shapes):
    """Changes `shapes` as the rule will."""
    name, dim = rng.choice(sorted(shapes)), rng.randrange(2)
    shape, fresh = shapes[name], f"m{rng.randrange(10**6)}"
    rule, size = {"match": f"^{name}\\."}, shape[dim]
    partners = [
        other for other in shapes if other != name and shapes[other][1 - dim] == shape[1 - dim]
    ]
    kind = rng.choice(
        [
            "take",
            "flip",
            "scale",
            "pad",
            "split",
            "concat",
            "concat",
            "transpose",
            "copy",
            "weave",
            "add",
        ]
    )
    if kind == "take":
        shape[dim] = rng.randint(2, size + 2)
        return rule | {"take": {"dim": dim, "indices": rng.choices(range(size), k=shape[dim])}}
    if kind == "pad":
        shape[dim] += 2
        return rule | {"resize": {"shape": list(shape)}}
    if kind == "split" and size > 3:
        cut = rng.randint(2, size - 2)
        shapes[fresh] = list(shape)
        shape[dim], shapes[fresh][dim] = cut, size - cut
        into = [f"{name}.", f"{fresh}."]
        return rule | {"split": {"dim": dim, "sizes": [cut, size - cut], "into": into}}
    if kind == "concat" and partners:
        other = rng.choice(partners)
        shape[dim] += shapes.pop(other)[dim]
        join = {"dim": dim, "into": f"{name}.", "order": [other, name]}
        return {"match": f"^({name}|{other})\\.", "concat": join}
    if kind == "transpose":
        shape.reverse()
        return rule | {"transpose": True}
    if kind == "copy":
        shapes[fresh] = list(shape)
        return rule | {"copy": f"{fresh}."}
    if kind == "weave" and size % 2 == 0:
        pattern = ["(a b) i -> (b a) i", "o (a b) -> o (b a)"][dim]
        return rule | {"rearrange": {"pattern": pattern, "axes": {"a": 2}}}
    if twins := [other for other in partners if kind == "add" and shapes[other] == shape]:
        return rule | {"compute": {"with": {"y": f"{twins[0]}."}, "value": "x - y / 2"}}
    return rule | ({"flip": [dim]} if kind == "flip" else {"compute": "x * -1.5"})


def linear_layers(state):
    """As a model of transformers, whose layers are all known to be nn.Linear."""
    sizes = {name.split(".")[0]: weight.T.shape for name, weight in state.items()}
    model = nn.ModuleDict({name: nn.Linear(*size, bias=False) for name, size in sizes.items()})
    model.load_state_dict(state)
    return model


@pytest.mark.parametrize("seed", range(40))
def test_merging_then_migrating_is_migrating_both_then_merging(bench, seed):
    rng = random.Random(seed)
    shapes = {f"fc{i}": [rng.choice([4, 6]), rng.choice([4, 6])] for i in range(5)}
    base = {f"{name}.weight": torch.randn(shape) for name, shape in shapes.items()}
    bench.write("base/config.json", json.dumps({"model_type": "llama"}))
    bench.save(base, "base/model.safetensors")
    options = {"rank_pattern": {"fc1": 3}, "alpha_pattern": {"fc2": 1}, "use_rslora": seed % 2 == 1}
    config = peft.LoraConfig(r=2, target_modules=rng.sample(sorted(shapes), 4), **options)
    adapted = shaken(peft.get_peft_model(linear_layers(base), config))
    adapted.save_pretrained(bench / "lora")
    bench.save(copy.deepcopy(adapted).merge_and_unload().state_dict(), "merged.pt")
    rules = [random_rule(rng, shapes) for _ in range(rng.randint(1, 8))]
    bench.recipe(f"min-copied: 0\nrules: {json.dumps(rules)}")

    bench.run("migrate.yaml", "merged.pt", "-o", "want.pt")
    bench.run("migrate.yaml", "base", "-o", "new-base")
    bench.run(*FOLLOW)
    new = attached(linear_layers(bench.load("new-base")), bench / "new-lora")
    want = dict(bench.load("want.pt"))
    torch.testing.assert_close(dict(new.merge_and_unload().state_dict()), want, atol=1e-4, rtol=0)

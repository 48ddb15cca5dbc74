"""Each kind of mistake is caught, placed and mended. The judge is the models' own forward pass."""

import random

import pytest
import regraft
import torch
import transformers
import yaml
from model_pairs import HEAD, IMAGES, KV, WIDTH, Network, found, gap, mlp, noise, recipe
from regraft._verify import search
from torch import nn


def rows(*spans):
    return {"take": {"indices": [row for start, stop in spans for row in range(start, stop)]}}


def rearranged(pattern, **axes):
    return {"rearrange": {"pattern": pattern, "axes": axes}}


def swapped(*names):
    new = dict(zip(names, [*names[1:], names[0]], strict=True))
    cases = "".join(f'"{b}" if $1 == "{a}" else ' for a, b in new.items())
    return {"match": rf"\.({'|'.join(names)})\.", "rename": f'.${{{cases}""}}.'}


ROTARY = rearranged("(h pair two) ... -> (h two pair) ...", pair=HEAD // 2, two=2)
PAIRED = [head + i for head in range(0, WIDTH + KV, HEAD) for i in (0, 2, 4, 1, 3, 5)]
BY_GROUP = rows((0, 12), (24, 30), (36, 42), (12, 24), (30, 36), (42, 48))
FUSE = [
    {"match": r"\.(q|k|v)\.", "concat": {"into": ".qkv.", "order": ["q", "k", "v"]}},
    {"match": r"\.(gate|up)\.", "concat": {"into": ".gate_up.", "order": ["gate", "up"]}},
]
SPLIT = {"match": r"\.qkv\.", "split": {"into": [".q.", ".k.", ".v."], "sizes": [WIDTH, KV, KV]}}

SEPARATE = {
    "square": [{"match": r"out\.weight", "transpose": True}],
    "kernel axes": [{"match": r"conv\.weight", "transpose": [0, 1, 3, 2]}],
    "reshape for transpose": [
        {"match": r"down\.weight", "do": [{"transpose": True}, {"reshape": [WIDTH, -1]}]}
    ],
    "flip": [{"match": r"conv\.weight", "flip": [2, 3]}],
    "flatten": [{"match": r"embed\.weight", **rearranged("o (c n) -> o (n c)", n=4)}],
    "gate and up": [swapped("gate", "up")],
    "norms": [swapped("norm1", "norm2")],
    "rotary": [{"match": r"\.[qk]\.", **ROTARY}],
    "offset": [{"match": r"norm\d\.weight", "compute": "x - 1"}],
    "factor": [{"match": "running_var", "compute": "x * 2"}],
    "root": [{"match": r"embed\.weight", "compute": "x / sqrt(28)"}],
    "gates": [{"match": "^gru", **rows((9, 18), (0, 9), (18, 27))}],
    "split of interleaved parts": [FUSE[0], {"match": "qkv", **BY_GROUP}, SPLIT],
    "split in another order": [FUSE[0], {"match": "qkv", **rows((24, 48), (0, 24))}, SPLIT],
}
FUSED = {
    "order of unequal parts": [{"match": "qkv", **rows((24, 48), (0, 24))}],
    "order of equal parts": [{"match": "gate_up", **rows((20, 40), (0, 20))}],
    "interleaved by group": [{"match": "qkv", **BY_GROUP}],
    "interleaved rows": [{"match": "gate_up", **rearranged("(two n) ... -> (n two) ...", two=2)}],
    "only a bias": [{"match": r"qkv\.bias", **BY_GROUP}],
    "fused rotary": [{"match": "qkv", "take": {"indices": [*PAIRED, *range(36, 48)]}}],
}


def assert_mended(right, mistakes, fused=False, depth=2, judged_depth=4):
    wrong = recipe(*right, *mistakes)
    old, new = Network(depth), Network(depth, fused)
    assert gap(wrong, old, new) > 1e-3
    report = regraft.verify(wrong, old, new, IMAGES)
    assert not report.ok and report.difference > 1e-3
    assert found(report, "diverges")[0] in report.suspects and len(report.suspects) <= 8
    mended = recipe(*right, *mistakes, *report.repairs)
    assert gap(mended, Network(judged_depth), Network(judged_depth, fused)) < 1e-5, report


@pytest.mark.parametrize("name", SEPARATE | FUSED)
def test_a_repair_found_on_two_layers_serves_four(bench, name):
    assert_mended(FUSE if name in FUSED else [], (SEPARATE | FUSED)[name], name in FUSED)


@pytest.mark.parametrize("seed", range(6))
def test_several_mistakes_in_any_layers(bench, seed):
    chance = random.Random(seed)
    mistakes = []
    for name in chance.sample(["square", "gate and up", "rotary", "offset", "flip", "gates"], 3):
        (rule,) = SEPARATE[name]
        mistakes.append(rule | {"except": rf"^blocks\.{chance.randrange(4)}\.", "optional": True})
    assert_mended([], mistakes, depth=3, judged_depth=3)


def test_three_modules_that_went_round(bench):
    old = nn.ModuleDict({"net": nn.ModuleDict({name: nn.Linear(8, 8) for name in "abc"})})
    x, rule = noise(4, 8), swapped("a", "b", "c")

    def run(model):
        return model.net.a(x) * model.net.b(x).sigmoid() + model.net.c(x).tanh()

    repairs = regraft.verify(recipe(rule), old, old, run=run).repairs
    assert [row["from"] for row in regraft.plan(recipe(rule, *repairs), old, old).tensors] == [
        [name] for name in old.state_dict()
    ]


def test_a_repair_that_depends_on_a_width_fails_on_another(bench):
    wrong = recipe(*SEPARATE["rotary"])
    repairs = regraft.verify(wrong, Network(1), Network(1), IMAGES).repairs
    wider = {
        name: torch.zeros(2 * len(t), 1) for name, t in Network(1).blocks.named_parameters("blocks")
    }
    assert found(regraft.plan(recipe(*repairs), wider), "bad-argument")


class Recurrence(nn.Module):
    def __init__(self):
        super().__init__()
        self.input, self.state = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, steps):
        states = [torch.zeros(2, 8)]
        for step in steps:
            states.append((self.input(step) + self.state(states[-1])).tanh())
        return torch.stack(states[1:])


def test_a_right_first_step_does_not_clear_the_matrix_of_the_state(bench):
    model = nn.Sequential(Recurrence(), Recurrence())
    wrong = recipe({"match": r"^0\.state\.weight", "transpose": True})
    assert regraft.verify(wrong, model, model, noise(5, 2, 8)).suspects == ["0.state.weight"]


def test_experts_that_run_one_by_one_are_held_against_a_grouped_product(bench):
    sizes = {"hidden_size": 32, "intermediate_size": 24, "vocab_size": 20, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_local_experts": 4}
    old, new = (
        transformers.MixtralModel(transformers.MixtralConfig(**sizes, experts_implementation=way))
        for way in ("grouped_mm", "eager")
    )
    wrong = recipe({"match": "down_proj", "compute": "x * 1.1"})
    report = regraft.verify(wrong, old, new, torch.arange(3, 19)[None], repair=False)
    assert "layers.0.mlp.experts.down_proj" in report.suspects


def test_a_stage_that_no_repair_names_fails(bench):
    def stages(count):
        return nn.Sequential(*(nn.Linear(4 * 2**i, 8 * 2**i, bias=False) for i in range(count)))

    wrong = {"do": [{"transpose": True}, {"reshape": "target"}]}
    repairs = regraft.verify(recipe(wrong), stages(2), stages(2), noise(3, 4)).repairs
    assert gap(recipe(wrong, *repairs), stages(2), stages(2), noise(3, 4)) == 0
    assert found(regraft.plan(recipe(wrong, *repairs), stages(3), stages(3)), "expectation")


def test_a_tied_tensor_is_mended_under_all_of_its_names(bench):
    model = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 8), nn.Linear(8, 9, bias=False))
    model[2].weight = model[0].weight
    wrong, words = {"match": r"^[02]\.", "compute": "x * 2"}, torch.arange(9)
    repairs = regraft.verify(recipe(wrong), model, model, words).repairs
    assert gap(recipe(wrong, *repairs), model, model, words) < 1e-5


def test_another_activation_gets_no_repair_and_is_placed(bench):
    new = mlp(3)
    new[3] = nn.ReLU()
    report = regraft.verify(recipe(), mlp(3), new, noise(4, 8))
    assert not report.repairs and set(report.suspects) == {"2.weight", "2.bias"}
    assert "between 2 and 4" in report.diagnostics[0]["help"]


def test_a_search_that_gives_up_says_so(bench, monkeypatch):
    monkeypatch.setattr(search, "MOST_TRIALS", 2)
    report = regraft.verify(recipe(*SEPARATE["flatten"]), Network(1), Network(1), IMAGES)
    assert not report.repairs and "gave up" in report.diagnostics[0]["help"]


class Renamed(nn.Module):
    """Has the network's tensors under names that say nothing, in another order."""

    def __init__(self, network):
        super().__init__()
        self.inner = [network]
        parts = [part for part in network.modules() if list(part.parameters(False))]
        random.Random(0).shuffle(parts)
        self.parts = nn.ModuleDict({f"part{chr(97 + i)}": part for i, part in enumerate(parts)})

    def forward(self, images):
        return self.inner[0](images)


def derived(old, new, example=IMAGES):
    text = regraft.suggest(old, new, example)
    assert text.startswith("# Verified") and "GUESS" not in text, text
    return yaml.safe_load(text)


@pytest.mark.parametrize("fused", [(False, True), (True, False)])
def test_a_derived_fusion_serves_a_deeper_model(bench, fused):
    draft = derived(*(Network(2, each) for each in fused))
    assert gap(draft, *(Network(5, each) for each in fused)) < 1e-5
    assert len(draft["rules"]) <= 4


def test_names_that_say_nothing_are_paired_by_their_use(bench):
    old, new = Network(1), Renamed(Network(1).eval())
    assert gap(derived(old, new), old, new) < 1e-5


class Gated(nn.Module):
    def __init__(self, names, gate_first):
        super().__init__()
        self.names, self.gate_first = names, gate_first
        for name in sorted(names):
            self.add_module(name, nn.Linear(8, 8))

    def forward(self, x):
        gate, up, down = map(self.get_submodule, self.names)
        return x + down(gate(x).sigmoid() * up(x) if self.gate_first else up(x) * gate(x).sigmoid())


@pytest.mark.parametrize("gate_first", [True, False])
def test_names_that_trade_places_do_so_in_every_layer(bench, gate_first):
    def pair(depth):
        sides = [(["w1", "w3", "w2"], True), (["w2", "w1", "w3"], gate_first)]
        return [nn.Sequential(*(Gated(*side) for _ in range(depth))) for side in sides]

    assert gap(derived(*pair(2), noise(4, 8)), *pair(6), noise(4, 8)) < 1e-5


class Residual(nn.Module):
    def __init__(self, names, shortcut_first):
        super().__init__()
        self.names, self.shortcut_first = names, shortcut_first
        for name in sorted(names):
            self.add_module(name, nn.Linear(8, 8))

    def forward(self, x):
        shortcut, *main = map(self.get_submodule, self.names)
        if self.shortcut_first:
            return shortcut(x) + nn.Sequential(*main)(x)
        return nn.Sequential(*main)(x) + shortcut(x)


def test_branches_are_paired_whichever_runs_first(bench):
    old, new = Residual([*"eacdbh"], True), Residual([*"mspnrt"], False)
    assert gap(derived(old, new, noise(4, 8)), old, new, noise(4, 8)) < 1e-5


def test_a_draft_takes_a_file_that_has_one_name_of_a_tie(bench):
    def tied(names):
        embed, head = nn.Embedding(9, 8), nn.Linear(8, 9, bias=False)
        head.weight = embed.weight
        model = nn.Sequential()
        for name, part in zip(names, [embed, head], strict=True):
            model.add_module(name, part)
        return model

    old, new = tied(["wte", "lm_head"]), tied(["tokens", "out"])
    regraft.load_into(new, derived(old, new, torch.arange(9)), {"wte.weight": old.wte.weight})
    assert torch.equal(new.out.weight, old.wte.weight)


def test_a_second_bias_does_not_take_another_name_of_the_first(bench):
    old, new = nn.Linear(8, 8), nn.Linear(8, 8)
    old.same_bias, new.other_bias = old.bias, nn.Parameter(torch.ones(8))
    runs = (lambda m: m(noise(4, 8))), (lambda m: m(noise(4, 8)) + m.other_bias)
    text = regraft.suggest(old, new, run=runs)
    assert text.startswith("# Verified") and "initialize: zeros" in text


def test_a_new_bias_starts_at_zero(bench):
    old, new = nn.Linear(8, 8, bias=False), nn.Linear(8, 8)
    assert gap(derived(old, new, noise(4, 8)), old, new, noise(4, 8)) == 0


def test_a_draft_that_is_not_proven_says_where_and_does_not_run(bench):
    text = regraft.suggest(mlp(2), mlp(3), noise(4, 8))
    assert text.startswith("# Not proven") and "Verified" not in text
    assert found(regraft.plan(yaml.safe_load(text), mlp(2), mlp(3)), "missing")

"""A followed optimizer loads into the new model's, with each slot on the right parameter."""

import re
import sys

import pytest
import regraft
import torch
import yaml
from torch import nn, optim
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from training import apply, assert_equal, chain, messages, recipe, said, stepped
from workbench import assert_bits

ALL = {"entry": "optimizer", "groups": ["."]}
EACH = {"entry": "optimizer", "groups": "each"}
TURN = {"match": r"^a\.weight", "transpose": True}
FUSE = {"match": r"^(a|b)\.", "concat": {"into": "ab.", "order": ["a", "b"]}}
CUT = {"match": r"^a\.", "split": {"into": ["p.", "q."]}}
GATE = {"add": {"name": "gate.weight", "shape": [4], "method": "ones"}}
DROP = {"match": r"^b\.", "drop": True}


def layers(*names):
    """All alike, so that state on the wrong one would load."""
    return chain(**{name: nn.Linear(4, 4) for name in names})


def checkpoint(model, optimizer):
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


def following(item, *rules, **keys):
    return recipe(*rules, source={"weights": "model", "follow": [item]}, **keys)


def target(bench, model):
    return "-t", bench.write("fresh.yaml", regraft.describe(model))


def moments(model, optimizer):
    named = model.named_parameters()
    return {name: optimizer.state[p]["exp_avg"] for name, p in named if optimizer.state.get(p)}


def resumed(bench, model, optimizer=None):
    """The first moments by name, once PyTorch has loaded the output."""
    out, optimizer = bench.load(), optimizer or optim.Adam(model.parameters())
    model.load_state_dict(out["model"])
    optimizer.load_state_dict(out["optimizer"])
    return moments(model, optimizer)


def by_kind(model, order=list):
    named = order(model.named_parameters())
    return [{"params": [p for n, p in named if n.endswith(kind)]} for kind in ("weight", "bias")]


def one_each(model, with_names=False):
    named = model.named_parameters()
    return [{"params": [(n, p) if with_names else p], "lr": 0.1 * p.ndim} for n, p in named]


TWO = {"entry": "optimizer", "groups": ["weight$", "."]}
WAYS = {
    "names": (lambda m: m.named_parameters(), "optimizer", []),
    "patterns": (by_kind, TWO, []),
    "sorted": (lambda m: by_kind(m, sorted), TWO | {"order": "sorted"}, []),
    "each": (one_each, EACH, []),
    "shapes": (lambda m: m.parameters(), "optimizer", ["assumed-order"]),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_giving_state_to_parameters(bench, way):
    groups, item, warnings = WAYS[way]
    old, new = layers("c", "a", "b"), layers("b", "z", "c")
    optimizer = stepped(optim.Adam(groups(old)))
    table = following(item, {"match": "^a", "rename": "z"})
    assert said(apply(bench, table, checkpoint(old, optimizer), *target(bench, new))) == warnings
    want = {re.sub("^a", "z", name): value for name, value in moments(old, optimizer).items()}
    assert_bits(resumed(bench, new, optim.Adam(groups(new))), want)


@pytest.mark.parametrize("is_flat", [False, True])
def test_state_that_is_keyed_by_name_follows_flat_or_not(bench, is_flat):
    options = StateDictOptions(flatten_optimizer_state_dict=is_flat)
    old, new = layers("a", "b", "c"), chain(c=nn.Linear(4, 4), ab=nn.Linear(4, 8))
    optimizer, fresh = stepped(optim.Adam(old.parameters())), optim.Adam(new.parameters())
    saved = get_optimizer_state_dict(old, optimizer, options=options)
    source = {"model": old.state_dict(), "optimizer": saved}
    assert said(apply(bench, following("optimizer", FUSE), source)) == []
    set_optimizer_state_dict(new, fresh, bench.load()["optimizer"], options=options)
    was, got = moments(old, optimizer), moments(new, fresh)
    assert_bits(got["ab.weight"], torch.cat([was["a.weight"], was["b.weight"]]))
    assert_bits(got["c.bias"], was["c.bias"])


def test_wrappers_in_an_optimizer_s_names_stay(bench):
    def wrapped(model):
        named = model.named_parameters()
        return [("_orig_mod." + n.replace(".", "._fsdp_wrapped_module."), p) for n, p in named]

    old, new = layers("a", "b"), layers("a", "z")
    optimizer = stepped(optim.Adam(wrapped(old)))
    table = following("optimizer", {"match": r"^b\.", "rename": "z."})
    assert said(apply(bench, table, checkpoint(old, optimizer))) == []
    (group,) = bench.load()["optimizer"]["param_groups"]
    assert group["param_names"] == [name for name, _ in wrapped(new)]


NUMBERED = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
ORDERS = {
    "rename": (layers("a", "b"), {"match": "^a", "rename": "z"}, "z b", []),
    "drop": (layers("a", "b", "c"), DROP, "a c", []),
    "join": (layers("c", "a", "b", "d"), FUSE, "c ab d", ["assumed-order"]),
    "split": (layers("a", "b"), CUT, "p q b", ["assumed-order"]),
    "renumber": (NUMBERED, {"match": r"^(\d)", "rename": "${1 - $1}"}, "0 1", ["assumed-order"]),
}


@pytest.mark.parametrize("edit", ORDERS)
def test_with_no_target_parameters_are_listed_as_a_module_would(bench, edit):
    old, rule, modules, warnings = ORDERS[edit]
    source = checkpoint(old, stepped(optim.Adam(old.parameters())))
    # With each moment equal to its parameter, a slot shows whose it is.
    for state, parameter in zip(
        source["optimizer"]["state"].values(), old.parameters(), strict=True
    ):
        state["exp_avg"] = parameter.detach().clone()
    assert said(apply(bench, following(ALL, rule), source)) == warnings
    out = bench.load()
    names = [f"{module}.{kind}" for module in modules.split() for kind in ("weight", "bias")]
    slots = [out["optimizer"]["state"][index]["exp_avg"] for index in range(len(names))]
    assert_bits(dict(zip(names, slots, strict=True)), out["model"])


def test_groups_of_one_come_go_and_move_with_a_scheduler_s_lists(bench):
    def training(model):
        optimizer = optim.Adam(one_each(model))
        return optimizer, optim.lr_scheduler.CosineAnnealingLR(optimizer, 10)

    old = layers("a", "b", "c")
    new = chain(gate=nn.RMSNorm(4), c=nn.Linear(4, 4), a=nn.Linear(4, 4))
    optimizer, scheduler = training(old)
    source = checkpoint(old, stepped(optimizer)) | {"scheduler": scheduler.state_dict()}
    assert said(apply(bench, following(EACH, DROP, GATE), source, *target(bench, new))) == []
    fresh, fresh_scheduler = training(new)
    rates = list(fresh_scheduler.base_lrs)
    want = {name: value for name, value in moments(old, optimizer).items() if name[0] != "b"}
    assert_bits(resumed(bench, new, fresh), want)
    fresh_scheduler.load_state_dict(bench.load()["scheduler"])
    assert [group["lr"] for group in fresh.param_groups] == rates == fresh_scheduler.base_lrs


@pytest.mark.parametrize(("rules", "names"), [([], "bac"), ([DROP], "ac")], ids=["moved", "gone"])
def test_named_groups_of_one_are_right_or_not_silent(bench, rules, names):
    old, new = layers("a", "b", "c"), layers(*names)
    optimizer = stepped(optim.Adam(one_each(old, True)))
    source, table = bench.save(checkpoint(old, optimizer)), following("optimizer", *rules)
    if not said(regraft.plan(table, bench / source, new)):
        apply(bench, table, source, *target(bench, new))
        want = {name: value for name, value in moments(old, optimizer).items() if name[0] in names}
        assert_bits(resumed(bench, new, optim.Adam(one_each(new, True))), want)


def test_a_pattern_adds_no_buffer_to_a_named_optimizer_in_silence(bench):
    model = layers("a")
    model.a.register_buffer("mask", torch.rand(4))
    source = bench.save(checkpoint(model, stepped(optim.Adam(model.named_parameters()))))
    if not said(regraft.plan(following(ALL), bench / source)):
        apply(bench, following(ALL), source)
        assert bench.load()["optimizer"]["param_groups"][0]["param_names"] == ["a.weight", "a.bias"]


@pytest.mark.parametrize(
    ("groups", "item", "says"),
    [
        (by_kind, "optimizer", "2 parameter groups"),
        (by_kind, ALL, "`groups` lists 1"),
        (by_kind, EACH, "exactly one parameter"),
        (by_kind, TWO | {"groups": ["bias$", "."]}, "would belong to a.bias"),
        (by_kind, TWO | {"groups": [r"^a\.weight", "."]}, "its pattern picks 1"),
        (lambda m: m.b.parameters(), "optimizer", "could belong to a.weight or to b.weight"),
    ],
)
def test_what_cannot_be_told_is_refused_with_a_way_out(bench, groups, item, says):
    old = layers("a", "b")
    source = checkpoint(old, stepped(optim.Adam(groups(old))))
    (row,) = apply(bench, following(item, TURN), source, status=1)["diagnostics"]
    assert row["code"] == "ambiguous-state" and says in row["message"] and row["help"]


@pytest.mark.parametrize("frozen", [{}, {"norm": nn.LayerNorm(5)}], ids=["all", "some"])
def test_the_advice_for_an_assumed_order_works(bench, frozen):
    trained = layers("a", "b")
    old = chain(a=trained.a, **frozen, b=trained.b)
    source = checkpoint(old, stepped(optim.Adam(trained.parameters())))
    (row,) = apply(bench, following("optimizer", TURN), source)["diagnostics"]
    assumed = bench.load()["optimizer"]["state"]
    advice = yaml.safe_load(re.search("`(groups: .*?)`", row["help"])[1])
    assert said(apply(bench, following({"entry": "optimizer"} | advice, TURN), source)) == []
    assert_equal(bench.load()["optimizer"]["state"], assumed)
    assert_bits(assumed[0]["exp_avg"], source["optimizer"]["state"][0]["exp_avg"].T)


def test_of_several_optimizers_a_parameter_is_in_one(bench):
    old = chain(a=nn.Linear(4, 4), b=nn.Linear(4, 6))
    new = chain(gate=nn.RMSNorm(4), a=nn.Linear(4, 4), b=nn.Linear(4, 6))
    optimizers = [stepped(optim.Adam(layer.parameters())).state_dict() for layer in old]
    source = {"model": old.state_dict(), "optimizers": optimizers}
    report = apply(bench, following("optimizers", GATE), source, *target(bench, new), status=1)
    assert "gate.weight" in messages(report, "ambiguous-state")

    patterns = ["^a", "^(b|gate)"]
    items = [{"entry": f"optimizers/{i}", "groups": [each]} for i, each in enumerate(patterns)]
    table = recipe(GATE, source={"follow": items})
    assert said(apply(bench, table, source, *target(bench, new))) == []
    second = optim.Adam([new.gate.weight, *new.b.parameters()])
    second.load_state_dict(bench.load()["optimizers"][1])
    assert_equal(second.state[new.b.weight], optimizers[1]["state"][0])
    assert_equal(bench.load()["optimizers"][0]["state"], optimizers[0]["state"])


def test_scalars_are_copied_and_a_join_takes_the_first_member_s(bench):
    old = layers("b", "a")
    optimizer = stepped(optim.Adam(old.parameters()))
    old.b.requires_grad_(False)
    source = checkpoint(old, stepped(optimizer, 3))
    for rule, steps in [(FUSE, [5, 5]), (CUT, [2, 2, 5, 5, 5, 5])]:
        apply(bench, following(ALL, rule), source)
        counters = [state["step"] for state in bench.load()["optimizer"]["state"].values()]
        assert counters == steps
        assert len({counter.data_ptr() for counter in counters}) == len(steps)


KINDS = {
    "SGD": lambda p: optim.SGD(p, 0.1, momentum=0.7, dampening=0.2),
    "Adagrad": lambda p: optim.Adagrad(p, initial_accumulator_value=0.3),
    **{name: getattr(optim, name) for name in ("Adam", "NAdam", "Rprop", "ASGD", "Adafactor")},
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_or_computed_parameter_starts_as_the_optimizer_would(bench, kind):
    def with_gate():
        return chain(a=nn.Linear(4, 4), gate=nn.RMSNorm(4))

    old, new, control = layers("a"), with_gate(), with_gate()
    source = checkpoint(old, stepped(KINDS[kind](old.parameters())))
    table = following(ALL, GATE, {"match": "bias", "compute": "x * x"})
    assert said(apply(bench, table, source, *target(bench, new))) == []
    out = bench.load()
    for model in new, control:
        model.load_state_dict(out["model"])
        optimizer = KINDS[kind](model.parameters())
        if model is new:
            optimizer.load_state_dict(out["optimizer"])
        torch.manual_seed(5)
        stepped(optimizer)
    assert_equal([new.a.bias, new.gate.weight], [control.a.bias, control.gate.weight])
    assert not torch.equal(new.a.weight, control.a.weight)


@pytest.mark.parametrize(
    ("kind", "key", "first"),
    [("Adam", "exp_avg_sq", 0), ("Adagrad", "sum", 0.3), ("Rprop", "step_size", 0.01)],
)
def test_padding_gets_the_optimizer_s_first_value(bench, kind, key, first):
    old = layers("a")
    source = checkpoint(old, stepped(KINDS[kind](old.parameters())))
    grow = {"match": "bias", "resize": {"shape": [6], "fill": "ones"}}
    assert said(apply(bench, following(ALL, grow), source)) == ["padded-state"]
    want = nn.functional.pad(source["optimizer"]["state"][1][key], (0, 2), value=first)
    assert_bits(bench.load()["optimizer"]["state"][1][key], want)


def with_state(model, make):
    """A checkpoint whose optimizer has state of a kind that PyTorch's own do not make."""
    optimizer = optim.SGD(model.parameters())
    optimizer.state.update({parameter: make(parameter) for parameter in model.parameters()})
    return checkpoint(model, optimizer)


def test_state_moves_at_any_depth_and_in_its_own_dtype(bench):
    def make(p):
        return {"step": 7, "inner": {"m": torch.randn(p.shape).half()}, "past": [p.detach() * 2]}

    source = with_state(layers("a"), make)
    assert said(apply(bench, following(ALL, TURN, {"cast": "bfloat16"}), source)) == []
    was = source["optimizer"]["state"][0]
    want = {"step": 7, "inner": {"m": was["inner"]["m"].T}, "past": [was["past"][0].T]}
    assert_equal(bench.load()["optimizer"]["state"][0], want)


def test_blocks_of_another_shape_are_kept_under_a_rename_alone(bench):
    def make(p):
        return {"quantized": {"codes": torch.ones(p.shape).byte(), "absmax": torch.rand(2)}}

    source = with_state(layers("a"), make)
    assert said(apply(bench, following(ALL, {"rename": "net.${name}"}), source)) == []
    assert_equal(bench.load()["optimizer"]["state"], source["optimizer"]["state"])
    report = apply(bench, following(ALL, TURN), source, status=1)
    assert "absmax" in messages(report, "ambiguous-state")


def test_master_weights_get_every_rule_and_keep_their_precision(bench):
    def make(p):
        return {"exp_avg": torch.randn(p.shape), "master_param": torch.randn(p.shape)}

    source = with_state(layers("a").bfloat16(), make)
    rules = [TURN, {"match": "weight", "compute": "x * 4"}]
    rules += [{"match": "bias", "resize": {"shape": [5], "fill": "ones"}}, {"cast": "float16"}]
    assert said(apply(bench, following(ALL, *rules), source)) == ["padded-state"]
    was, got = source["optimizer"]["state"], bench.load()["optimizer"]["state"]
    assert_bits(got[0]["master_param"], was[0]["master_param"].T * 4)
    assert_bits(got[1]["master_param"], torch.cat([was[1]["master_param"], torch.ones(1)]))
    assert_bits(got[0]["exp_avg"], torch.zeros(4, 4))


@pytest.mark.parametrize("marked_in", ["like", "target"])
def test_buffers_are_passed_over(bench, marked_in):
    def network():
        model = chain(a=nn.Linear(4, 4), norm=nn.BatchNorm1d(4), b=nn.Linear(4, 4))
        model.a.register_buffer("mask", torch.rand(4))
        model.a.register_buffer("ids", torch.arange(4))
        return model

    old = network()
    optimizer = stepped(optim.Adam(old.parameters()))
    table = following(ALL, TURN)
    assert said(apply(bench, table, checkpoint(old, optimizer), status=1)) == ["ambiguous-state"]
    holder = table["source"] if marked_in == "like" else table
    holder[marked_in] = bench.write("model.yaml", regraft.describe(old))
    assert said(apply(bench, table, "old.pt")) == []
    want = moments(old, optimizer)
    assert_bits(resumed(bench, network()), want | {"a.weight": want["a.weight"].T})


def test_a_trainer_checkpoint_follows_by_its_name_alone(bench, monkeypatch):
    from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

    def trainer(model):
        settings = {"max_steps": 2, "save_steps": 2, "use_cpu": True, "disable_tqdm": True}
        rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(19, (16, 5))]
        return Trainer(model, TrainingArguments(bench / "run", **settings), train_dataset=rows)

    sizes = {"vocab_size": 19, "hidden_size": 12, "intermediate_size": 12, "num_attention_heads": 2}
    old = trainer(LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=3)))
    old.train()
    rules = [
        {"match": r"layers\.1\.", "drop": True},
        {"match": r"layers\.2\.", "rename": "layers.1."},
    ]
    table = recipe(*rules, output={"config": {"num_hidden_layers": 2}})
    job = bench, table, "run/checkpoint-2", "--follow=optimizer.pt"

    monkeypatch.setenv("REGRAFT_PYTHON", str(bench / "no-python"))
    assert "REGRAFT_PYTHON" in str(apply(*job, output="new", status=1)["diagnostics"])
    monkeypatch.setenv("REGRAFT_PYTHON", sys.executable)
    assert said(apply(*job, output="new")) == []

    new = trainer(LlamaForCausalLM.from_pretrained(bench / "new"))
    new.create_optimizer()
    new.optimizer.load_state_dict(bench.load("new/optimizer.pt"))
    del old.model.model.layers[1]
    assert_bits(moments(new.model, new.optimizer), moments(old.model, old.optimizer))


@pytest.mark.parametrize(("pattern", "sizes"), [(r"^a\.", [0, 4]), (r"^(a|head)\.", [2, 2])])
def test_a_rename_that_moves_a_parameter_to_another_group_warns(bench, pattern, sizes):
    model = layers("a", "b")
    optimizer = stepped(optim.Adam([{"params": layer.parameters()} for layer in model]))
    item = {"entry": "optimizer", "groups": [pattern, "."]}
    rename = following(item, {"match": r"^a\.", "rename": "head."})
    report = apply(bench, rename, checkpoint(model, optimizer))
    assert [len(group["params"]) for group in bench.load()["optimizer"]["param_groups"]] == sizes
    assert ("from parameter group 0 to 1" in messages(report, "assumed-order")) == (0 in sizes)

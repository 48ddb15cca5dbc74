"""What lies in a folder beside the weights, and what an output cannot take along."""

import json

import pytest
import regraft
import torch
from torch import nn
from training import apply, assert_equal, chain, messages, recipe, said, stepped
from workbench import assert_bits, numbered

TURN = {"match": r"^a\.weight", "transpose": True}


def network():
    return chain(a=nn.Linear(6, 6), b=nn.Linear(6, 2))


def folder(bench, files=None):
    bench.save(network().state_dict(), "old/pytorch_model.bin")
    for name, value in (files or {}).items():
        bench.save(value, f"old/{name}")
    return "old"


def adam():
    return stepped(torch.optim.Adam(network().named_parameters())).state_dict()


def turned(value):
    if torch.is_tensor(value):
        return value.T if value.shape == (6, 6) else value
    return {key: turned(item) for key, item in value.items()}


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("optimizer.pt", adam),
        ("optimizer.bin", adam),
        ("state/adam.pth", adam),
        ("custom_checkpoint_0.pkl", lambda: network().state_dict()),
    ],
)
def test_a_side_file_is_stale_until_it_is_named(bench, name, make):
    value = make()
    job = bench, recipe(TURN), folder(bench, {name: value})
    assert name in messages(apply(*job, output="new", status=1), "stale-entry")
    for fate in "follow", "drop", "carry":
        report = apply(*job, f"--{fate}={name}", output=fate)
        assert said(report) == [] and [row["name"] for row in report["entry_changes"]] == [name]
    followed = bench.load(f"follow/{name}")
    assert_equal(followed.get("state", followed), turned(value.get("state", value)))
    assert not (bench / "drop" / name).exists()
    assert (bench / "carry" / name).read_bytes() == (bench / "old" / name).read_bytes()


def test_a_safetensors_file_follows_in_its_own_format(bench):
    average = dict(network().state_dict())
    source = folder(bench, {"ema.safetensors": average})
    assert said(apply(bench, recipe(TURN), source, "--follow=ema.safetensors", output="new")) == []
    assert_bits(bench.load("new/ema.safetensors"), turned(average))


def test_of_other_files_only_those_that_may_depend_on_the_weights_warn(bench):
    files = {
        "rng_state.pth": {"cpu": torch.get_rng_state()},
        "scheduler.pt": {"last_epoch": 4},
        "critic.pt": nn.Linear(9, 4).state_dict(),
        "curvature.pt": [torch.rand(6, 6)],
    }
    report = apply(bench, recipe(TURN), folder(bench, files), output="new")
    (row,) = report["diagnostics"]
    assert row["code"] == "maybe-stale" and "curvature.pt" in row["message"]
    contents = bench.contents()
    assert all(contents[f"new/{name}"] == contents[f"old/{name}"] for name in files)


def test_a_no_op_keeps_subfolders_and_an_index_s_metadata(bench):
    """As sentence-transformers lays a model out."""
    modules = [{"idx": i, "path": path} for i, path in enumerate(["", "1_Pooling", "2_Dense"])]
    bench.write("old/modules.json", json.dumps(modules))
    bench.write("old/1_Pooling/config.json", "{}")
    bench.write("old/2_Dense/config.json", "{}")
    bench.save({"linear.weight": numbered(2, 3)}, "old/2_Dense/model.safetensors")
    shards = {name: f"model-0000{i + 1}-of-00002.safetensors" for i, name in enumerate("ab")}
    for name, shard in shards.items():
        bench.save({name: numbered(200)}, f"old/{shard}")
    index = {"metadata": {"total_size": 1600, "trained_on": "wiki"}, "weight_map": shards}
    bench.write("old/model.safetensors.index.json", json.dumps(index))
    assert said(apply(bench, recipe(output={"shard-size": "1KB"}), "old", output="new")) == []
    contents = bench.contents()
    assert json.loads(contents["new/model.safetensors.index.json"]) == index
    for name in "modules.json", "1_Pooling/config.json", "2_Dense/model.safetensors":
        assert contents[f"new/{name}"] == contents[f"old/{name}"]


def test_an_adapter_beside_its_base_is_kept_and_doubted_once_the_base_changes(bench):
    import peft
    from transformers import GPTNeoXConfig, GPTNeoXForCausalLM

    sizes = {"vocab_size": 13, "hidden_size": 16, "intermediate_size": 6, "num_attention_heads": 2}
    base = GPTNeoXForCausalLM(GPTNeoXConfig(**sizes, num_hidden_layers=1))
    base.save_pretrained(bench / "old")
    config = peft.LoraConfig(r=3, target_modules=["dense"], init_lora_weights=False)
    old = peft.get_peft_model(base, config).eval()
    old.save_pretrained(bench / "old", save_embedding_layers=False)
    assert said(apply(bench, recipe(), "old", output="new")) == []
    ids = torch.arange(13)[None]
    assert_bits(GPTNeoXForCausalLM.from_pretrained(bench / "new")(ids).logits, old(ids).logits)

    report = apply(
        bench, recipe({"match": r"\.dense\.weight", "transpose": True}), "old", output="b"
    )
    assert "adapter_model.safetensors" in messages(report, "maybe-stale")


@pytest.mark.parametrize("left", ["pytorch_model.bin", "model.fp16.safetensors", "optimizer.pt"])
def test_after_force_what_is_left_of_the_old_model_gets_a_warning(bench, left):
    bench.save({"w": numbered(2)}, f"new/{left}")
    bench.write("new/notes.txt", "mine")
    report = apply(bench, recipe(), folder(bench), "--format=huggingface", output="new")
    (row,) = report["diagnostics"]
    assert row["severity"] == "warning" and left in row["message"]
    assert_bits(bench.load("new/model.safetensors"), bench.load("old/pytorch_model.bin"))


def test_in_place_a_dropped_file_goes(bench):
    source = folder(bench, {"optimizer.pt": adam()})
    assert said(apply(bench, recipe(TURN), source, "--drop=optimizer.pt", output=source)) == []
    assert [path.name for path in (bench / source).iterdir()] == ["pytorch_model.bin"]


def test_in_place_what_find_found_is_replaced_where_it_lies(bench):
    weights = network().state_dict()
    bench.save(weights, "run/saves/best.pt")
    apply(bench, recipe(TURN, source={"find": "saves/best.pt"}), "run", output="run")
    assert [path.name for path in (bench / "run").rglob("*")] == ["saves", "best.pt"]
    assert_bits(bench.load("run/saves/best.pt"), turned(weights))


def test_paths_are_relative_to_the_recipe_s_real_folder(bench):
    for place, name in ("real", "right"), ("linked", "wrong"):
        bench.recipe(f"rules: [{{rename: {name}}}]", f"{place}/common.yaml")
        bench.describe({name: (2,)}, f"{place}/fresh.yaml")
    bench.recipe("target: fresh.yaml\nrules: [{use: ./common.yaml}]", "real/migrate.yaml")
    (bench / "linked/migrate.yaml").symlink_to("../real/migrate.yaml")
    bench.run("linked/migrate.yaml", bench.save({"w": numbered(2)}), "-o", "new.pt")
    assert list(bench.load()) == ["right"]


def test_fewer_files_than_last_give_a_warning(bench):
    for epoch in range(3):
        bench.save({"w": numbered(2) * epoch}, f"run/epoch{epoch}.pt")
    for last, warnings in (3, []), (5, ["source-mismatch"]):
        table = recipe(source={"find": "epoch*.pt", "last": last, "combine": "average"})
        assert said(apply(bench, table, "run")) == warnings
        torch.testing.assert_close(bench.load()["w"], numbered(2))


def test_an_input_s_extra_state_is_not_stored(bench):
    other = bench.save({"b.weight": numbered(2), "b._extra_state": {"calls": 3}}, "other.pt")
    table = recipe({"match": "^other:", "rename": ""}, inputs={"other": {}})
    report = apply(bench, table, {"a.weight": numbered(3)}, f"--input=other={other}")
    assert "b._extra_state" in messages(report, "not-stored")
    assert list(bench.load()) == ["a.weight", "b.weight"]


def test_a_whole_module_becomes_a_state_dict_in_silence_only_if_that_is_asked(bench):
    model = network()
    source, target = bench.save(model), bench.save(model.state_dict(), "fresh.pt")
    assert "module" in messages(apply(bench, recipe(), source), "not-stored")
    assert said(apply(bench, recipe(), source, output=source, status=1)) == ["not-stored"]
    for table in recipe(target=target), recipe(output={"weights": "/"}):
        assert said(apply(bench, table, source)) == []
        assert_bits(bench.load(), model.state_dict())


def test_a_lazy_parameter_takes_the_name_actions_and_no_other(bench):
    old = chain(a=nn.Linear(6, 6), late=nn.LazyLinear(2))
    new = chain(a=nn.Linear(6, 6), head=nn.LazyLinear(2)).double()
    table = recipe({"match": "^late", "rename": "head"}, {"cast": "float64"})
    assert said(apply(bench, table, {"model": old.state_dict(), "epoch": 1})) == []
    new.load_state_dict(bench.load(weights_only=False)["model"])
    assert_bits(new.a.weight, old.a.weight.double())
    assert new.head.has_uninitialized_params()


@pytest.mark.parametrize("extra", [{"calls": 5}, torch.arange(7)], ids=["table", "tensor"])
@pytest.mark.parametrize(
    "rule", [{"match": "_extra_state", "initialize": "target"}, {"copy-if-shape-equal": True}]
)
def test_extra_state_comes_from_a_target_file(bench, rule, extra):
    weights = network().state_dict()
    target = bench.save(network().state_dict() | {"a._extra_state": extra}, "fresh.pt")
    assert said(apply(bench, recipe(rule, target=target), weights)) == []
    assert_equal(dict(bench.load()), dict(weights) | {"a._extra_state": extra})


TIED, OTHER = numbered(4, 3), numbered(4, 3) + 20
JOIN = {"match": r"^(head|more)\.", "concat": {"into": "head.", "order": ["head", "more"]}}


@pytest.mark.parametrize(
    ("rules", "warnings"),
    [
        ([JOIN], ["untied"]),
        ([{"match": "^more", "rename": "head", "overwrite": True}], ["untied"]),
        ([{"match": "^head", "initialize": "normal"}], ["untied"]),
        ([{"match": "^embed", "flip": [1]}, {"match": "^head", "flip": [1]}], []),
    ],
)
def test_a_tie_is_judged_on_the_result(rules, warnings):
    source = {"embed.weight": TIED, "head.weight": TIED, "more.weight": OTHER}
    assert said(regraft.plan(recipe(*rules), source)) == warnings


@pytest.mark.parametrize(("order", "warnings"), [("kv", []), ("vk", ["companion"])])
def test_a_bias_is_judged_against_its_weight_after_a_join(order, warnings):
    rules = [
        {"match": rf"^(k|v)\.{kind}", "concat": {"into": f"kv.{kind}", "order": list(each)}}
        for kind, each in (("weight", "kv"), ("bias", order))
    ]
    assert (
        said(regraft.plan(recipe(*rules), chain(k=nn.Linear(3, 4), v=nn.Linear(3, 4)))) == warnings
    )

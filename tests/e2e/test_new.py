"""`migrate new` describes the model as it is now, and drafts the step that leads there."""

import json
import shlex
import sys

import pytest
import regraft
import torch
import yaml
from chains import SCHEMA, after, save, standing, step, turn, turns, weights_of
from torch import nn
from training import chain, messages, said, stepped
from workbench import ROOT, assert_bits, numbered


def network(*names):
    shapes = [(2, 3), (3, 5), (5, 7)]
    return chain(**{name: nn.Linear(*shape) for name, shape in zip(names, shapes, strict=False)})


def new(bench, model, *arguments, status=0):
    """The report, and the names of the files that came. The model is given as a description."""
    bench.write("model.yaml", regraft.describe(model))
    before = bench.contents()
    report = bench.json("new", *arguments, "--target=model.yaml", status=status)
    SCHEMA.validate(report)
    assert before.items() <= bench.contents().items()
    files = {name.split("/")[-1] for name, data in bench.contents().items() if data}
    return report, sorted(files - {name.split("/")[-1] for name in before})


def written(bench, name):
    return yaml.safe_load((bench / f"migrations/{name}.yaml").read_text())


def test_a_chain_from_its_first_day(bench):
    first, second, third = network("a", "b"), network("a", "head"), network("stem", "head")
    assert said(new(bench, first, "--check", status=1)[0]) == ["source-mismatch"]
    assert new(bench, first, "start")[1] == ["0000-start.model.yaml"]
    bench.run("check")
    old = save(bench, first.state_dict(), regraft.stamp(bench / "migrations"))
    for model, name in (second, "0001-head"), (third, "0002-stem"):
        report, files = new(bench, model, "--check", status=1)
        assert f"{name[5:]}.weight" in messages(report, "source-mismatch") and not files
        assert new(bench, model, name[5:])[1] == [f"{name}.model.yaml", f"{name}.yaml"]
        for arguments in ["--check"], ["again"]:
            report, files = new(bench, model, *arguments)
            assert said(report) == files == []
    bench.run("check", "--strict")
    assert said(regraft.load_into(third, bench / "migrations", bench / old)) == []
    assert_bits(dict(enumerate(third.parameters())), dict(enumerate(first.parameters())))


def test_empty_writes_a_step_to_fill_in(bench):
    bench.run("new", "start", "-t", bench.save(after()))
    old = save(bench, after(), regraft.stamp(bench / "migrations"))
    assert "0001-turn.yaml" in bench.run("new", "turn", "--empty", "-t", "old.pt").stdout
    draft = written(bench, "0001-turn")
    assert draft["rules"] == [] and draft["source"]["like"] == draft["target"]
    bench.write("migrations/0001-turn.yaml", json.dumps(draft | {"rules": [turn(1)]}))
    assert said(bench.json("migrations", old, "-o", "new.pt")) == []
    assert_bits(weights_of(bench, "new.pt"), after(1))
    bench.run("new", "--check", "-t", "old.pt")


@pytest.mark.parametrize("has_like", [True, False])
@pytest.mark.parametrize("has_target", [True, False])
def test_the_last_version_is_the_target_or_else_the_last_step_s_result(bench, has_like, has_target):
    old = save(bench, after(), turns(bench))
    turns(bench, 1)
    keys = {"source": {"like": "w.yaml"}} if has_like else {}
    if has_target:
        bench.describe({"v": (2, 7)}, "migrations/v.yaml")
        keys["target"] = "v.yaml"
    step(bench, "09-v", {"rename": "v", "transpose": True}, **keys)
    bench.run("new", "--check", "-t", bench.describe({"v": (2, 7)}))
    bench.run("new", "u", "-t", bench.describe({"u": (2, 7)}))
    bench.run("check", "--strict")
    bench.run("upgrade", old)
    assert_bits(weights_of(bench, old), {"u": after(1)["w"].T})
    assert standing(bench, old) == "10-u"


@pytest.mark.parametrize(
    ("output", "weights", "optimizer"),
    [
        ({}, "net", "adam"),
        ({"weights": "model", "move": {"adam": "loop/adam"}}, "model", "loop/adam"),
    ],
)
def test_a_step_finds_the_weights_and_what_follows_where_the_last_left_them(
    bench, output, weights, optimizer
):
    model = network("a", "b")
    new(bench, model, "start")
    adam = stepped(torch.optim.Adam(model.named_parameters())).state_dict()
    saved = {"net": model.state_dict(), "ema": network("a", "b").state_dict(), "adam": adam}
    bench.save(saved | {"regraft": regraft.stamp(bench / "migrations")})
    like = "0000-start.model.yaml"
    source = {
        "like": like,
        "weights": "net",
        "follow": ["ema", {"entry": "adam", "order": "model"}],
    }
    step(bench, "0001-move", source=source, target=like, output=output)
    new(bench, network("a", "c"), "c")
    assert written(bench, "0002-c")["source"] == {
        "like": like,
        "weights": weights,
        "follow": ["ema", {"entry": optimizer, "order": "model"}],
    }
    assert said(bench.json("migrations", "old.pt", "-o", "new.pt")) == []
    assert_bits(bench.load()["ema"]["c.bias"], saved["ema"]["b.bias"])
    assert_bits(bench.load()[weights]["c.bias"], saved["net"]["b.bias"])


class Versioned(nn.Linear):
    _version = 3


def pair(order="ab", tied=False, kind=nn.Linear, width=4):
    model = chain(**{name: kind(4, width, bias=False) for name in order})
    if tied:
        model.b.weight = model.a.weight
    return model


CHANGES = {
    "order": (pair, lambda: pair("ba")),
    "a new tie": (pair, lambda: pair(tied=True)),
    "a tie that ends": (lambda: pair(tied=True), pair),
    "dtype": (pair, lambda: pair().bfloat16()),
    "module version": (pair, lambda: pair(kind=Versioned)),
    "shape": (pair, lambda: pair(width=5)),
    "one fewer": (pair, lambda: pair("a")),
    "one more": (pair, lambda: pair("abc")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_every_kind_of_change_needs_a_step(bench, change):
    before, now = (make() for make in CHANGES[change])
    new(bench, before, "start")
    report, _ = new(bench, now, "--check", status=1)
    assert "migrate new" in report["diagnostics"][-1]["help"]
    assert len(new(bench, now, "change")[1]) == 2
    new(bench, now, "--check")
    new(bench, before, "--check", status=1)
    # A draft invents no values, and so fails until someone says where they come from.
    bench.run("check", status=int(change in ("shape", "one more")))


def test_a_step_for_a_new_order_moves_the_optimizer_s_state(bench):
    before, now = pair(), pair("ba")
    new(bench, before, "start")
    optimizer = stepped(torch.optim.Adam(before.parameters()))
    saved = {"model": before.state_dict(), "optimizer": optimizer.state_dict()}
    old = bench.save(saved | {"regraft": regraft.stamp(bench / "migrations")})
    new(bench, now, "order")
    assert "stale-entry" in said(bench.json("migrations", old, "-n", status=1))
    bench.run("migrations", old, "-o", "new.pt", "--follow=optimizer")
    resumed = torch.optim.Adam(now.parameters())
    resumed.load_state_dict(bench.load()["optimizer"])
    assert_bits(resumed.state[now.a.weight], optimizer.state[before.a.weight])


@pytest.mark.parametrize("given", ["model.pt", "model.safetensors", "wrapped.pt"])
def test_a_checkpoint_of_the_same_model_is_no_change(bench, given):
    new(bench, model := network("z", "a"), "start")
    prefix = "module." * (given == "wrapped.pt")
    bench.save({prefix + name: tensor for name, tensor in model.state_dict().items()}, given)
    assert said(bench.json("new", "--check", "-t", given)) == []


def test_a_description_from_a_training_checkpoint_serves_later_ones(bench):
    first = bench.save({"model": after(), "ema": after(1), "epoch": 1}, "first.pt")
    bench.run("new", "start", "-t", first, "--weights=model")
    stamp = regraft.stamp(bench / "migrations")
    bench.run("new", "v", "-t", bench.describe({"v": (7, 2)}))
    later = bench.save({"model": after(2), "ema": after(3), "epoch": 2, "regraft": stamp})
    bench.run("migrations", later, "-o", "new.pt", "--weights=model", "--follow=ema")
    assert_bits(bench.load()["model"], after(2, name="v"))
    assert_bits(bench.load()["ema"], after(3, name="v"))


def test_a_stamp_in_the_given_checkpoint_does_not_enter_the_chain(bench):
    # Training has saved the new model before its step was written, so with the old stamp.
    fresh = save(bench, after(name="v"), turns(bench, 1))
    bench.run("new", "v", "-t", fresh)
    bench.run("new", "u", "-t", bench.describe({"u": (7, 2)}))
    bench.run("check", "--strict")
    stamped = save(bench, after(name="u"), regraft.stamp(bench / "migrations"))
    bench.run(
        "new", "t", "-t", save(bench, after(name="t"), read_stamp(bench, stamped), name="t.pt")
    )
    bench.run("new", "s", "-t", bench.describe({"s": (7, 2)}))
    assert said(bench.json("migrations", "-n", "--from=5-s")) == []


def read_stamp(bench, name):
    return bench.load(name)["regraft"]


@pytest.mark.parametrize("arguments", [["a/b"], [".hidden"], [""], [], ["x", "--check", "--empty"]])
def test_bad_usage_writes_nothing(bench, arguments):
    report, files = new(bench, network("a"), *arguments, status=2)
    assert said(report) == ["usage"] and not files


@pytest.mark.parametrize("name", ["two words", "a: b", "v1.5", "größe", "#1", "{a,b}", "no"])
def test_any_name_gives_a_step_that_runs(bench, name):
    old = save(bench, after(1), turns(bench, 1))
    bench.run("new", name, "-t", bench.describe({"v": (7, 2)}))
    bench.run("upgrade", old)
    assert standing(bench, old) == f"2-{name}"


def test_no_file_is_replaced_and_steps_need_numbers(bench):
    turns(bench, 1)
    bench.write("migrations/2-mine.model.yaml", "notes: mine")
    report, files = new(bench, network("a"), "mine", status=2)
    assert "exists" in messages(report, "bad-input") and not files
    step(bench, "last", target="w.yaml")
    report, files = new(bench, network("a"), "other", status=2)
    assert "no number" in messages(report, "bad-input") and not files


@pytest.fixture
def python(monkeypatch):
    monkeypatch.setenv("REGRAFT_PYTHON", sys.executable)
    monkeypatch.setenv("PYTHONPATH", regraft.__path__[0].removesuffix("regraft"))


def test_the_model_comes_from_models_py_and_the_hook_checks_it(bench, python):
    bench.write("net.py", "WIDTH = 100_000")
    bench.write(
        "steps/models.py",
        """
        import torch
        from net import WIDTH

        def new():
            print("What a model prints is no part of the report.")
            with torch.device("meta"):
                return torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.BatchNorm1d(2))
        """,
    )
    assert bench.json("new", "start", "--chain=steps")["written"]
    tensors = yaml.safe_load((bench / "steps/0000-start.model.yaml").read_text())["tensors"]
    assert tensors["0.weight"]["shape"] == [100_000] * 2 and tensors["1.running_var"]["buffer"]
    assert not list(bench.folder.rglob("__pycache__"))

    (bench / "steps").rename(bench / "migrations")
    bench.write("net.py", "WIDTH = 9")
    _, hook = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert hook["types"] == ["python"]
    assert "[9, 9]" in bench.run(*shlex.split(hook["entry"])[1:], status=1).stderr


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        (None, "--target"),
        ("def new(:", "SyntaxError"),
        ("import not_installed", "not_installed"),
        ("def new(): raise ValueError('no width')", "ValueError: no width"),
        ("def new(): pass", "NoneType"),
        ("def old(): pass", "new"),
        ("raise SystemExit(0)", "SystemExit"),
        ("import os; os._exit(0)", "died"),
    ],
)
def test_an_error_in_models_py_is_shown_and_writes_nothing(bench, python, code, shown):
    turns(bench, 1)
    if code:
        bench.write("migrations/models.py", code)
    before = bench.contents()
    for argument in "next", "--check":
        errors = bench.run("new", argument, status=2).stderr
        assert "models.py" in errors and shown in errors
    assert bench.contents() == before


def test_a_python_that_is_not_there_is_named(bench, monkeypatch):
    bench.write("migrations/models.py", "")
    monkeypatch.setenv("REGRAFT_PYTHON", str(bench / "absent"))
    assert "REGRAFT_PYTHON" in bench.run("new", "start", status=2).stderr


def test_a_file_may_have_a_command_s_name(bench):
    bench.recipe("rules: [{rename: v}]", "new")
    bench.run("new", bench.save({"w": numbered(2)}), "-o", "out.pt")
    assert_bits(bench.load("out.pt"), {"v": numbered(2)})

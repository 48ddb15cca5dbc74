"""`--reverse` undoes what the stamp records, and a saved plan holds all that it was made from."""

import json
import shutil

import pytest
from training import messages, said
from workbench import assert_bits, numbered

WEIGHTS = {"w": numbered(6, 2)}
LIKE = "source: {like: old.yaml}\n"
SHUFFLE = LIKE + "params: {heads: 1}\nrules: [{rearrange: {pattern: %s, axes: {h: '${%s}'}}}]"
PATTERN = "'(h d) c -> (d h) c'"


@pytest.fixture
def old(bench):
    bench.describe(WEIGHTS, "old.yaml")
    return bench.save(WEIGHTS)


def test_reverse_takes_the_stamp_s_params(bench, old):
    bench.run(bench.recipe(SHUFFLE % (PATTERN, "heads")), old, "-o", "new.pt", "--set=heads=3")
    assert_bits(bench.load()["w"], WEIGHTS["w"].view(3, 2, 2).transpose(0, 1).reshape(6, 2))
    bench.run("migrate.yaml", "new.pt", "--reverse", "-o", "back.pt")
    assert_bits(bench.load("back.pt"), WEIGHTS)


def test_reverse_takes_the_checkpoint_s_own_config(bench):
    for name, heads in ("small", 2), ("large", 3):
        bench.save(WEIGHTS, f"{name}/model.safetensors")
        bench.write(f"{name}/config.json", json.dumps({"heads": heads}))
    bench.run("describe", "small", "-o", "old.yaml")
    bench.run(bench.recipe(SHUFFLE % (PATTERN, "config.heads")), "large", "-o", "new")
    bench.run("migrate.yaml", "new", "--reverse", "-o", "back")
    assert_bits(bench.load("back"), WEIGHTS)


def test_only_the_last_recipe_is_undone_and_only_as_it_was(bench, old):
    def reverse(recipe, source, status):
        return bench.json(recipe, source, "--reverse", "-o", "back.pt", "--force", status=status)

    rows = bench.recipe(LIKE + "rules: [{flip: [0]}]", "rows.yaml")
    columns = bench.recipe(LIKE + "rules: [{flip: [1]}]", "columns.yaml")
    bench.run(rows, old, "-o", "one.pt")
    bench.run(columns, "one.pt", "-o", "two.pt")
    assert said(reverse(rows, "two.pt", 1)) == ["changed-recipe"]
    assert said(reverse(columns, "one.pt", 1)) == ["changed-recipe"]
    reverse(columns, "two.pt", 0)
    bench.recipe(LIKE + "rules: [{flip: [0, 1]}]", rows)
    assert said(reverse(rows, "back.pt", 1)) == ["changed-recipe"]
    bench.recipe(LIKE + "description: Reworded\nrules: [{flip: [0]}]  # And a comment.", rows)
    reverse(rows, "back.pt", 0)
    assert_bits(bench.load("back.pt"), WEIGHTS)


def test_a_checkpoint_with_no_stamp_is_reversed_with_the_params_given(bench, old):
    bench.run(bench.recipe(SHUFFLE % (PATTERN, "heads")), old, "-o", "new.pt", "--set=heads=3")
    saved_again = bench.save(bench.load(), "trained.pt")
    bench.run("migrate.yaml", saved_again, "--reverse", "-o", "back.pt", "--set=heads=3")
    assert_bits(bench.load("back.pt"), WEIGHTS)


def steps(bench, *numbers):
    for number in numbers:
        like = "source: {like: ../old.yaml}\n" if number == 1 else ""
        bench.recipe(like + f"rules: [{{compute: x * 10 + {number}}}]", f"steps/{number}.yaml")
    return "steps"


def test_a_step_that_the_stamp_skips_is_named_and_not_run(bench, old):
    bench.run(steps(bench, 1, 3), old, "--from=1.yaml", "-o", "new.pt")
    report = bench.json(steps(bench, 2, 4), "new.pt", "-o", "newer.pt")
    assert said(report) == ["skipped-step"] and "2.yaml" in messages(report, "skipped-step")
    assert_bits(bench.load("newer.pt")["w"], WEIGHTS["w"] * 1000 + 134)


def test_a_plan_holds_a_param_that_came_from_a_file(bench, old):
    bench.recipe("params: {rows: [0]}\nrules: [{take: {indices: '${rows}'}}]")
    bench.write("rows.json", "[4, 1]")
    bench.run("migrate.yaml", old, "-n", "--set=rows=@rows.json", "--save-plan", "plan.json")
    for change in (lambda path: path.write_text("[2, 3]"), lambda path: path.unlink()):
        change(bench / "rows.json")
        bench.run("--plan", "plan.json", old, "-o", "new.pt", "--force")
        assert_bits(bench.load()["w"], WEIGHTS["w"][[4, 1]])


def test_a_plan_holds_the_target_s_config(bench):
    for name in "old", "fresh":
        bench.save(WEIGHTS, f"{name}/model.safetensors")
        bench.write(f"{name}/config.json", json.dumps({"model_type": name}))
    bench.run("describe", "fresh", "-o", "fresh.yaml")
    bench.recipe("rules: []")
    for target in "fresh", "fresh.yaml":
        bench.run("migrate.yaml", "old", "-t", target, "-n", "--save-plan", f"{target}.json")
    (bench / "fresh.yaml").unlink()
    for plan, output in ("fresh.json", "one"), ("fresh.yaml.json", "other"):
        bench.run("--plan", plan, "old", "-o", output)
        assert json.loads((bench / output / "config.json").read_text()) == {"model_type": "fresh"}
    bench.write("fresh/config.json", json.dumps({"model_type": "edited since"}))
    assert said(bench.json("--plan", "fresh.json", "old", "-o", "new", status=1)) == ["stale-plan"]


def test_a_plan_holds_the_steps_that_it_ran(bench, old):
    bench.run(steps(bench, 1, 2, 3), old, "--from=1.yaml", "--to=1.yaml", "-o", "one.pt")
    bench.run("steps", "one.pt", "--to=2.yaml", "-o", "two.pt")
    bench.run("steps", "one.pt", "-n", "--save-plan", "plan.json")
    shutil.rmtree(bench / "steps")
    bench.run("--plan", "plan.json", "one.pt", "-o", "new.pt")
    assert_bits(bench.load()["w"], WEIGHTS["w"] * 1000 + 123)
    # The same shapes, but its stamp shows that it needs other steps.
    report = bench.json("--plan", "plan.json", "two.pt", "-o", "other.pt", status=1)
    assert said(report) == ["stale-plan"]


def test_a_plan_holds_what_the_options_follow_drop_and_carry(bench):
    source = bench.save({name: {"w": numbered(6, 2)} for name in ("model", "ema", "swa", "best")})
    bench.recipe("source: {weights: model}\nrules: [{transpose: true}]")
    options = "--follow=ema", "--drop=swa", "--carry=best"
    bench.run("migrate.yaml", source, "-n", *options, "--save-plan", "plan.json")
    bench.run("--plan", "plan.json", source, "-o", "new.pt")
    turned = WEIGHTS["w"].T
    got = {name: entry["w"] for name, entry in bench.load().items()}
    assert_bits(got, {"model": turned, "ema": turned, "best": WEIGHTS["w"]})

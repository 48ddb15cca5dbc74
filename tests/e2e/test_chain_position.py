"""Where a checkpoint stands in a chain: no step twice, none skipped in silence, nothing guessed."""

import json
import re
import shutil

import pytest
import regraft
from chains import (
    PLACES,
    after,
    gathered,
    help_of,
    holder,
    listed,
    read,
    renames,
    save,
    standing,
    step,
    turn,
    turns,
    weights_of,
)
from training import messages, said
from workbench import ROOT, assert_bits, codes, numbered

LIKE = {"source": {"like": "w.yaml"}}


def run(bench, source, *arguments, output="new.pt", status=0):
    return bench.json("migrations", source, "-o", output, "--force", *arguments, status=status)


def gives(bench, source, want, *arguments, output="new.pt"):
    assert said(run(bench, source, *arguments, output=output)) == []
    assert_bits(weights_of(bench, output), want)


def refuses(bench, source, code, *arguments, status=1):
    report = run(bench, source, *arguments, output="refused.pt", status=status)
    assert list(codes(report)) == [code] and not (bench / "refused.pt").exists()
    return report


def paste(bench, name, advice):
    """Adds the line that a help prints to a step, in the place of an earlier one."""
    hashes = re.search(r"`replaces: (.*?)`", advice)[1].replace("'", '"')
    path = bench / f"migrations/{name}.yaml"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"replaces": json.loads(hashes)}))


@pytest.mark.parametrize("place", PLACES)
def test_a_stamp_is_read_from_each_place_and_renewed_there(bench, place):
    old = save(bench, after(1), turns(bench, 1), place)
    turns(bench, 2, 3)
    assert standing(bench, old, status=1) == "1-turn"
    for source, output, options, steps in [
        (old, f"to-{old}", ["--to=2-turn"], [1, 2]),
        (f"to-{old}", f"all-{old}", [], [1, 2, 3]),
        (f"all-{old}", f"again-{old}", [], [1, 2, 3]),
        (f"again-{old}", f"back-{old}", ["--reverse", "--from=2-turn"], [1]),
        (f"back-{old}", f"first-{old}", ["--reverse"], []),
        (f"first-{old}", f"forth-{old}", [], [1, 2, 3]),
    ]:
        gives(bench, source, after(*steps), *options, output=output)
        assert listed(read(bench, output)[1]) == [f"{number}-turn" for number in steps]


@pytest.mark.parametrize("place", PLACES)
def test_a_stamp_passes_into_every_other_format_and_into_a_model(bench, place):
    old = save(bench, after(1), turns(bench, 1), place)
    turns(bench, 2)
    for kind in "torch", "safetensors", "huggingface", "dcp", "npz", "tensorflow":
        report = run(bench, old, f"--format={kind}", output=kind)
        assert [row["name"] for row in report["tensors"]] == ["w"]
        assert "regraft" not in messages(report, "not-stored")
        assert standing(bench, kind) == "2-turn"
    report = regraft.load_into(model := holder(after()), bench / "migrations", bench / old)
    assert said(report) == []
    assert_bits(model.state_dict(), after(1, 2))


@pytest.mark.parametrize("place", ["entry", "beside the weights"])
def test_a_stamp_survives_torch_load(bench, place):
    old = save(bench, after(1), turns(bench, 1), place)
    turns(bench, 2)
    run(bench, old)
    turns(bench, 3)
    gives(bench, bench.save(bench.load(), "saved-again.pt"), after(1, 2, 3), output="newer.pt")
    report = regraft.load_into(model := holder(after()), bench / "migrations", bench.load())
    assert_bits(model.state_dict(), after(1, 2, 3))
    if place == "entry":
        assert listed(report.entries["regraft"]) == ["1-turn", "2-turn", "3-turn"]


@pytest.mark.parametrize("place", ["entry", "config"])
def test_a_target_s_stamp_is_not_the_output_s(bench, place):
    old = save(bench, after(), turns(bench), place)
    fresh = save(bench, after(), turns(bench, 1, 2), place, f"fresh-{old}")
    gives(bench, old, after(1), "--to=1-turn", "-t", fresh, output=f"new-{old}")
    assert listed(read(bench, f"new-{old}")[1]) == ["1-turn"]
    assert standing(bench, f"new-{old}", status=1) == "1-turn"


def test_an_empty_chain_has_a_stamp_that_a_first_step_of_values_needs(bench):
    stamped = save(bench, after(), turns(bench))
    bare = save(bench, after(), name="bare.pt")
    for source in stamped, bare:
        assert standing(bench, source) is None
        report = regraft.load_into(model := holder(after()), bench / "migrations", bench / source)
        assert said(report) == []
        assert_bits(model.state_dict(), after())
    gives(bench, bare, after(), output="copied.pt")
    (report,) = gathered(bench, "status", save(bench, after(name="v"), name="other.pt"), status=1)
    assert said(report) == ["ambiguous-start"]

    turns(bench, 1)
    assert standing(bench, stamped, status=1) is None
    gives(bench, stamped, after(1))
    gives(bench, "copied.pt", after(1))
    refuses(bench, bare, "ambiguous-start")


def test_a_checkout_with_no_step_yet_does_not_take_a_newer_checkpoint_in_silence(bench):
    newer = save(bench, after(1), turns(bench, 1))
    (bench / "migrations/1-turn.yaml").unlink()
    assert said(run(bench, newer)) == ["unknown-step"]


@pytest.mark.parametrize(("name", "steps"), [("a", []), ("b", [1]), ("c", [1, 2])])
def test_with_no_stamp_names_and_shapes_tell(bench, name, steps):
    renames(bench, "abc")
    gives(bench, save(bench, after(*steps, name=name)), after(1, 2, name="c"))
    # The output has a stamp, so a step that changes only values can follow.
    step(bench, "3-turn", turn(3))
    gives(bench, "new.pt", after(1, 2, 3, name="c"), output="newer.pt")


@pytest.mark.parametrize("keys", [LIKE | {"target": "w.yaml"}, LIKE, {"target": "w.yaml"}, {}])
def test_with_no_stamp_a_step_of_values_is_never_guessed(bench, keys):
    renames(bench, "vw")
    step(bench, "2-turn", turn(2), **keys)
    source = save(bench, after(1))
    assert "--at" in help_of(refuses(bench, source, "ambiguous-start"), "ambiguous-start")
    with pytest.raises(regraft.MigrationError, match="ambiguous-start"):
        regraft.load_into(holder(after()), bench / "migrations", bench / source)
    gives(bench, source, after(1, 2), "--at=1-w")
    gives(bench, source, after(1, 2), "--from=2-turn")
    gives(bench, source, after(1), "--at=2-turn.yaml")
    gives(bench, save(bench, after(name="v")), after(1, 2))


def test_a_checkpoint_that_fits_no_version_is_told_the_nearest(bench):
    renames(bench, "abc")
    report = refuses(bench, save(bench, {"b": numbered(7, 5)}), "ambiguous-start")
    assert re.search(r"nearest is .*1-b\.yaml.*\[7, 5\]", messages(report, "ambiguous-start"))


def test_a_stamp_that_training_copied_is_stale(bench):
    early = renames(bench, "ab")
    renames(bench, "abcd")
    source = save(bench, after(1, 2, name="c"), early)
    assert "2-c" in messages(refuses(bench, source, "ambiguous-start"), "ambiguous-start")
    gives(bench, source, after(1, 2, 3, name="d"), "--at=2-c")
    assert listed(read(bench, "new.pt")[1]) == ["1-b", "2-c", "3-d"]


def test_two_stamps_that_disagree_are_settled_by_at(bench):
    early, late = turns(bench, 1), turns(bench, 2)
    turns(bench, 3)
    save(bench, after(1, 2), early, "config")
    bench.save(after(1, 2), "run/model.safetensors", metadata={"regraft": late})
    refuses(bench, "run", "ambiguous-start")
    refuses(bench, "run", "already-applied", "--at=1-turn")
    gives(bench, "run", after(1, 2, 3), "--at=2-turn", output="new")
    assert standing(bench, "new") == "3-turn"


def test_files_that_are_combined_must_be_at_one_version(bench):
    keys = {"source": {"like": "w.yaml", "combine": "average"}}
    early = save(bench, after(1), turns(bench, 1, **keys), name="early.pt")
    late = save(bench, after(1, 2), turns(bench, 2, **keys), name="late.pt")
    turns(bench, 3, **keys)
    report = bench.json("migrations", early, late, "-o", "new.pt", status=1)
    assert said(report) == ["ambiguous-start"] and "upgrade" in help_of(report, "ambiguous-start")
    bench.run("upgrade", early, "--to=2-turn")
    assert said(bench.json("migrations", early, late, "-o", "new.pt")) == []
    assert_bits(weights_of(bench, "new.pt"), after(1, 2, 3))


def test_at_overrules_a_stamp_but_repeats_no_step_in_it(bench):
    source = save(bench, after(1, 2, 3), turns(bench, 1, 2))
    turns(bench, 3, 4)
    gives(bench, source, after(1, 2, 3, 4), "--at=3-turn")
    assert listed(read(bench, "new.pt")[1]) == ["1-turn", "2-turn", "3-turn", "4-turn"]
    refuses(bench, source, "already-applied", "--at=1-turn")
    refuses(bench, source, "already-applied", "--from=2-turn")
    assert "3-turn" in help_of(refuses(bench, source, "usage", "--at=3-trun", status=2), "usage")
    assert said(run(bench, source, "--from=4-turn")) == ["skipped-step"]
    regraft.load_into(model := holder(after()), bench / "migrations", bench / source, at="3-turn")
    assert_bits(model.state_dict(), after(1, 2, 3, 4))


def test_a_step_counts_whatever_its_params_were(bench):
    first = save(bench, after(), turns(bench))
    rule, other = {"take": {"indices": "${rows}"}}, "--set=rows=1,3,2,0,4,5,6"
    step(bench, "1-turn", rule, params={"rows": turn(1)["take"]["indices"]}, **LIKE)
    gives(bench, first, after(2), other, output="applied.pt")
    trained = save(bench, after(2), regraft.stamp(bench / "migrations"), name="trained.pt")
    for source in "applied.pt", trained:
        gives(bench, source, after(2))
    for options in [], [other]:
        report = bench.json("migrations/1-turn.yaml", trained, "-n", *options, status=1)
        assert said(report) == ["already-applied"]
    gives(bench, "applied.pt", after(), "--reverse")
    assert "rows" in messages(refuses(bench, trained, "usage", "--reverse", status=2), "usage")
    gives(bench, trained, after(), "--reverse", other)


def test_what_the_hash_leaves_out_may_change_and_so_may_a_name(bench):
    source = save(bench, after(1, 2), turns(bench, 1, 2))
    (bench / "migrations/1-turn.yaml").unlink()
    bench.write(
        "migrations/010-reworded.yml",
        f"""
        # A comment.
        description: Other words
        checks: [{{source: w.yaml}}]
        replaces: ['0123456789abcdef0123456789abcdef']
        rules:
          - {turn(1)}
        target: w.yaml
        source: {{like: w.yaml}}
        version: 1
        """,
    )
    (bench / "migrations/2-turn.yaml").rename(bench / "migrations/020-turn.yaml")
    step(bench, "100-turn", turn(3))
    gives(bench, source, after(1, 2, 3))
    assert listed(read(bench, "new.pt")[1]) == ["010-reworded.yml", "020-turn", "100-turn"]


def test_the_line_that_an_error_prints_admits_each_earlier_form(bench):
    sources = [
        save(bench, after(1, 2), turns(bench, 1) and turns(bench, 2, seed=seed), name=f"{seed}.pt")
        for seed in (1, 2)
    ]
    turns(bench, 2, 3)
    for source in sources:
        paste(bench, "2-turn", help_of(refuses(bench, source, "changed-recipe"), "changed-recipe"))
    for source in sources:
        gives(bench, source, after(1, 2, 3))
        gives(bench, source, after(1), "--reverse", "--from=2-turn", output="back.pt")
        report = bench.json("migrations/2-turn.yaml", source, "-n", status=1)
        assert said(report) == ["already-applied"]
    # The output's stamp has the step as it is now, and so needs no such line.
    turns(bench, 2)
    assert standing(bench, "new.pt") == "3-turn"


def test_a_step_that_was_renamed_and_edited_is_unknown_until_its_line_is_pasted(bench):
    source = save(bench, after(1, 2), turns(bench, 1, 2))
    (bench / "migrations/2-turn.yaml").unlink()
    refuses(bench, source, "unknown-step")
    step(bench, "2-other", turn(2))
    turns(bench, 3)
    paste(bench, "2-other", help_of(refuses(bench, source, "unknown-step"), "unknown-step"))
    gives(bench, source, after(1, 2, 3))


def test_replaces_does_not_merge_two_steps(bench):
    one = save(bench, after(1), turns(bench, 1), name="one.pt")
    stamp = turns(bench, 2)
    (bench / "migrations/2-turn.yaml").unlink()
    hashes = [row["hash"] for row in json.loads(stamp)["recipes"]]
    step(bench, "1-turn", turn(1), turn(2), replaces=hashes, **LIKE)
    refuses(bench, save(bench, after(1, 2), stamp), "unknown-step")
    assert standing(bench, one) == "1-turn"


def test_a_step_that_a_merge_put_in_the_middle_is_named_at_every_run(bench):
    source = save(bench, after(1, 3), turns(bench, 1, 3))
    turns(bench, 2, 4)
    for old, new in (source, "new.pt"), ("new.pt", "newer.pt"):
        report = run(bench, old, output=new)
        assert said(report) == ["skipped-step"] and "2-turn" in messages(report, "skipped-step")
        assert_bits(weights_of(bench, new), after(1, 3, 4))
    (bench / "migrations/2-turn.yaml").rename(bench / "migrations/5-turn.yaml")  # As the help says.
    gives(bench, "newer.pt", after(1, 3, 4, 2))


@pytest.mark.parametrize("renumbered", [False, True])
@pytest.mark.parametrize("had", [0, 1, 2, 3])
def test_steps_with_the_same_content_each_run_once(bench, had, renumbered):
    steps, stamps = [1, 1, 2, 1], [turns(bench)]
    for place, number in enumerate(steps, 1):
        step(bench, f"{place}-same", turn(number), **LIKE)
        stamps.append(regraft.stamp(bench / "migrations"))
    for path in list((bench / "migrations").glob("*-same.yaml")) * renumbered:
        path.rename(path.with_name("0" + path.name))
    gives(bench, save(bench, after(*steps[:had]), stamps[had]), after(*steps))
    gives(bench, "new.pt", after(), "--reverse", output="back.pt")


def test_a_step_by_itself_is_not_taken_for_its_twin(bench):
    turns(bench, 1)
    source = save(bench, after(1), regraft.stamp(bench / "migrations"))
    shutil.copy(bench / "migrations/1-turn.yaml", bench / "migrations/2-twin.yaml")
    bench.run("migrations/2-twin.yaml", source, "-o", "alone.pt", "--again")
    gives(bench, "alone.pt", after(1, 1))


def test_another_chain_and_recipes_by_themselves_are_passed_over(bench):
    turns(bench, chain="upstream")
    step(bench, "1-theirs", turn(5), chain="upstream", **LIKE)
    theirs = save(bench, after(5), regraft.stamp(bench / "upstream"))
    turns(bench, 1, 2, 3)
    refuses(bench, theirs, "ambiguous-start")
    gives(bench, theirs, after(5, 1), "--from=1-turn", "--to=1-turn", output="one.pt")
    bench.run("float32", "one.pt", "-o", "cast.pt")
    bench.run(step(bench, "own", turn(4), chain="."), "cast.pt", "-o", "own.pt")
    bench.run("migrations/2-turn.yaml", "own.pt", "-o", "two.pt")
    gives(bench, "two.pt", after(5, 1, 4, 2, 3))
    assert listed(read(bench, "new.pt")[1])[:3] == ["1-theirs", "1-turn", "float32"]


def test_another_chain_may_have_a_step_of_the_same_name(bench):
    # `migrate new` numbers every chain alike, and names such as `rename` are common.
    turns(bench, chain="upstream")
    step(bench, "1-turn", turn(5), chain="upstream", **LIKE)
    theirs = save(bench, after(5), regraft.stamp(bench / "upstream"))
    turns(bench, 1, 2)
    refuses(bench, theirs, "changed-recipe")
    gives(bench, theirs, after(5, 1, 2), "--from=1-turn")
    assert standing(bench, "new.pt") == "2-turn"


@pytest.fixture
def first_release(bench):
    """A chain around the stored recipe, and a maker of checkpoints with the stored stamp."""
    stored = ROOT / "tests/stored"
    for name, lines in json.loads((stored / "plan-1.json").read_text())["files"].items():
        bench.write(f"migrations/{name}", "\n".join(lines))
    step(bench, "next", {"match": "weight", "flip": [1]})
    stamp = json.loads((stored / "stamp-1.json").read_text())
    assert "applied" not in stamp["recipes"][0]

    def checkpoint(*later):
        more = [{"recipe": name, "params": {}, "hash": "7" * 32} for name in later]
        text = json.dumps(stamp | {"recipes": stamp["recipes"] + more})
        return save(bench, {"fc.weight": numbered(3, 2), "fc.bias": numbered(3)}, text, "metadata")

    return checkpoint


@pytest.mark.parametrize(
    ("later", "warnings"), [([], []), (["half"], []), (["own.yaml"], ["unknown-step"])]
)
def test_a_stamp_of_the_first_release_places_a_checkpoint(bench, first_release, later, warnings):
    assert said(run(bench, first_release(*later), output="new.safetensors")) == warnings
    want = {"fc.weight": numbered(3, 2).flip(1), "fc.bias": numbered(3)}
    assert_bits(bench.load("new.safetensors"), want)
    assert standing(bench, "new.safetensors") == "next"


def test_a_stamp_of_the_first_release_is_reversed_and_not_repeated(bench, first_release):
    source = first_release()
    assert "already-applied" in said(bench.json("migrations/migrate.yaml", source, "-n", status=1))
    gives(bench, source, {"fc.kernel": numbered(3, 2).T}, "--reverse")


def test_a_checkpoint_that_is_up_to_date_must_still_fit_the_target(bench):
    stamp = turns(bench, 1)
    refuses(bench, save(bench, {"w": numbered(7, 3)}, stamp), "shape")
    source = save(bench, after(1), stamp)
    refuses(bench, source, "shape", "-t", bench.describe({"w": (7, 3)}))
    with pytest.raises(regraft.MigrationError, match="shape"):
        regraft.load_into(holder({"w": numbered(7, 3)}), bench / "migrations", bench / source)


def test_weights_holds_for_every_step(bench):
    stamp = turns(bench)
    turns(bench, 1, 2, source={"like": "w.yaml", "weights": "model"}, output={"carry": ["model"]})
    source = bench.save({"model": after(5), "best": after(), "regraft": stamp})
    run(bench, source, "--weights=best")
    assert_bits(bench.load()["best"], after(1, 2))
    assert_bits(bench.load()["model"], after(5))


@pytest.mark.parametrize(
    ("text", "is_step"),
    [
        ("rules: [", True),
        ("rules: []", True),
        ("version: 1\ntarget: w.yaml\nrule: []", True),
        ("version: 1\nsource: {like: w.yaml}", True),
        ("source: a paper\ntarget: 80%", False),
        ("version: 3\nnotes: the rules of the house", False),
    ],
)
def test_a_file_that_looks_like_a_step_must_parse_as_one(bench, text, is_step):
    source = save(bench, after(1), turns(bench, 1))
    bench.write("migrations/2-odd.yaml", text)
    for command in ["migrations", source, "-n"], ["status", source], ["check"]:
        done = bench.run(*command, status=2 if is_step else 0)
        assert ("2-odd.yaml" in done.stderr) == is_step
    if is_step:
        with pytest.raises(regraft.MigrationError, match=r"2-odd\.yaml"):
            regraft.stamp(bench / "migrations")


def test_steps_run_in_natural_order(bench):
    source = save(bench, after(), turns(bench))
    for name, number in ("9-a", 1), ("10-a", 2), ("100-a", 3):
        step(bench, name, turn(number), **LIKE)
    gives(bench, source, after(1, 2, 3))


@pytest.mark.parametrize("had", [0, 1, 2, 3])
@pytest.mark.parametrize("planned", [0, 1, 3])
def test_a_saved_plan_takes_only_a_source_at_its_own_version(bench, planned, had):
    stamps = [turns(bench, *range(1, count + 1)) for count in range(4)]
    reviewed, source = (
        save(bench, after(*range(1, count + 1)), stamps[count], name=name)
        for count, name in [(planned, "reviewed.pt"), (had, "source.pt")]
    )
    bench.run("migrations", reviewed, "-n", "--save-plan=plan.json")
    (bench / "migrations").rename(bench / "elsewhere")
    report = bench.json("--plan=plan.json", source, "-o", "new.pt", status=int(had != planned))
    if had == planned:
        assert said(report) == []
        assert_bits(weights_of(bench, "new.pt"), after(1, 2, 3))
        assert standing(bench, "new.pt", "--chain=elsewhere") == "3-turn"
    else:
        assert set(codes(report)) <= {"stale-plan", "already-applied"} and not report["written"]


@pytest.mark.parametrize(
    ("later", "is_given"), [({"rename": "shift"}, True), ({"rename": "shift", "flip": [0]}, False)]
)
def test_initialize_target_in_an_earlier_step_takes_the_last_target_s(bench, later, is_given):
    source = save(bench, after(), turns(bench))
    bench.describe(after() | {"bias": (7,)}, "migrations/biased.yaml")
    step(bench, "1-add", {"match": "bias", "initialize": "target"}, target="biased.yaml", **LIKE)
    step(bench, "2-name", {"match": "bias"} | later, source={"like": "biased.yaml"})
    fresh = {"w": numbered(7, 2) * 0, "shift": numbered(7) / 8}
    target, model = bench.save(fresh, "fresh.pt"), holder(fresh)
    model.load_state_dict(fresh)
    if not is_given:
        assert "bias" in str(refuses(bench, source, "bad-input", "-t", target, status=2))
        with pytest.raises(regraft.MigrationError, match="bias"):
            regraft.load_into(model, bench / "migrations", bench / source)
        return
    gives(bench, source, fresh | after(), "-t", target)
    assert said(regraft.load_into(model, bench / "migrations", bench / source)) == []
    assert_bits(model.state_dict(), fresh | after())

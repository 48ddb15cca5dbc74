"""Finding and combining sources, and what is written beside the weights."""

import json

import pytest
import torch
from torch import nn
from workbench import assert_bits, codes, numbered

WEIGHTS = {"w": numbered(2, 3)}


def folder(bench, name="old", **config):
    bench.save(WEIGHTS, f"{name}/model.safetensors", metadata={"format": "pt"})
    bench.write(f"{name}/config.json", json.dumps(config))
    bench.write(f"{name}/vocab.txt", name)
    return name


def config_of(bench):
    return json.loads((bench / "new/config.json").read_text())


def test_find_takes_the_first_choice_and_skips_null(bench):
    for value, name in enumerate(["best", "last"]):
        bench.save({"w": torch.tensor([value])}, f"run [1]/{name}.pt")
    bench.recipe("""
        params: {best: true}
        source: {find: [absent.pt, "${'best.pt' if best else null}", 'la*.pt']}
        rules: []
    """)
    for value, best in enumerate(["true", "False"]):
        bench.run("migrate.yaml", "run [1]", "-o", "new.pt", "--force", "--set", f"best={best}")
        assert bench.load()["w"].item() == value


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("{find: '*.pt'}", "source.combine"),
        ("{find: c.pt}", "it has a.pt, b.pt"),
        ("{find: ../run/a.pt}", "outside"),
        ("{find: a.pt, config: params.json}", "params.json"),
    ],
)
def test_a_source_that_cannot_be_settled(bench, source, said):
    for name in "ab":
        bench.save(WEIGHTS, f"run/{name}.pt")
    done = bench.run(bench.recipe(f"source: {source}\nrules: []"), "run", "-n", status=2)
    assert said in done.stderr


def test_averaging_keeps_ties_and_takes_entries_and_counters_from_the_first(bench):
    values = torch.randn(3, 5)
    for i, w in enumerate(values):
        bench.save({"net": {"a": w, "b": w, "n": torch.tensor(i + 4)}, "step": i}, f"{i}.pt")
    bench.run(
        bench.recipe("source: {combine: average}\nrules: []"),
        "0.pt",
        "1.pt",
        "2.pt",
        "-o",
        "new.pt",
    )
    out, mean = bench.load(), (values[0] + values[1] + values[2]) * (1 / 3)
    assert_bits(out["net"], {"a": mean, "b": mean, "n": torch.tensor(4)})
    assert out["step"] == 0 and out["net"]["a"].data_ptr() == out["net"]["b"].data_ptr()


def test_shards_are_planned_from_a_description_for_each(bench):
    bench.describe({"w": (2, 3)}, "shard.yaml")
    bench.recipe(r"""
        source: {combine: separate, like: [shard.yaml, shard.yaml]}
        rules: [{match: '^(\d):', concat: {into: ''}}]
    """)
    assert bench.json("-n")["tensors"][0]["shape"] == [4, 3]
    report = bench.json("migrate.yaml", bench.save(WEIGHTS), "-n", status=1)
    assert list(codes(report)) == ["source-mismatch"]


def test_entries_are_edited_at_any_depth(bench):
    source = {
        "nets": {"g": WEIGHTS, "note": 1},
        "log": {"loss": [1.0], "best": 2},
        "a/b": 3,
        "x": 4,
    }
    out = bench.migrate(
        """
        rules: []
        output:
          only: [log, a/b]
          drop: [log/loss, absent]
          set: {log/best: '${entries.log.best + 1}', meta/rows: "${shapes['w'][0]}"}
        """,
        source,
    )
    assert_bits(out["nets"].pop("g"), WEIGHTS)
    assert out == {"nets": {}, "log": {"best": 3}, "a/b": 3, "meta": {"rows": 2}}


@pytest.mark.parametrize(
    "output", ["{drop: [net]}", "{set: {net/w: 1}}", "{weights: /, set: {a: 1}}"]
)
def test_output_keys_cannot_harm_the_weights(bench, output):
    assert list(codes(bench.fail(f"rules: []\noutput: {output}", {"net": WEIGHTS}))) == [
        "bad-argument"
    ]


def test_module_versions_follow_renames(bench):
    old = nn.Sequential(nn.Sequential(nn.BatchNorm1d(2), nn.ReLU()), nn.Linear(2, 2))
    rules = (
        r"rules: [{use: strip-wrappers}, {match: '^0\.', rename: stem.}, {match: ^1, drop: true}]"
    )
    out = bench.migrate(rules, nn.DataParallel(old).state_dict())
    versions = {path: row["version"] for path, row in out._metadata.items()}
    assert versions == {"": 1, "stem": 1, "stem.0": 2, "stem.1": 1}


def test_a_cast_updates_every_dtype_of_the_config(bench):
    folder(bench, torch_dtype="float32", text_config={"dtype": "float32"}, limit=[0, float("inf")])
    bench.run(bench.recipe("rules: [{cast: bf16}]"), "old", "-o", "new")
    want = {"torch_dtype": "bfloat16", "text_config": {"dtype": "bfloat16"}}
    assert config_of(bench) == want | {"limit": [0, float("inf")]}


def test_a_target_folder_gives_its_own_side_files(bench):
    folder(bench, version=1)
    bench.run("describe", folder(bench, "fresh", version=2), "-o", "fresh.yaml")
    for target, vocabulary in [("fresh", "fresh"), ("fresh.yaml", "old")]:
        bench.run(bench.recipe("rules: []"), "old", "-t", target, "-o", "new", "--force")
        assert config_of(bench) == {"version": 2}
        assert (bench / "new/vocab.txt").read_text() == vocabulary


def test_what_a_format_cannot_hold_is_a_warning_but_in_place_an_error(bench):
    report = bench.json(bench.recipe("rules: []"), folder(bench), "-o", "out/new.safetensors")
    assert "vocab.txt" in report["diagnostics"][0]["message"]
    assert [path.name for path in (bench / "out").iterdir()] == ["new.safetensors"]
    bench.save({"net": WEIGHTS, "epoch": 1})
    in_place = ["-o", "old.pt", "--force", "--format", "safetensors"]
    assert list(codes(bench.json("migrate.yaml", "old.pt", *in_place, status=1))) == ["not-stored"]
    assert bench.load("old.pt")["epoch"] == 1


def test_an_outputs_name_never_belies_its_format(bench):
    job = bench.recipe("rules: []"), bench.save({"w": numbered(2)}, "old.safetensors")
    bench.run(*job, "-o", "best.pth.tar")
    assert_bits(bench.load("best.pth.tar"), {"w": numbered(2)})
    for name in "new.TFLITE", "new.onnx", "migrate.yaml":
        assert "cannot be written" in bench.run(*job, "-o", name, "--force", status=2).stderr
    bench.run(*job, "-o", "new.h5", "--format=torch")
    assert_bits(bench.load("new.h5"), {"w": numbered(2)})


def test_a_large_table_of_names_comes_from_a_file(bench):
    table = {f"old{i}": f"new{i}" for i in range(300)}
    option = "--set=table=@" + bench.write("table.json", json.dumps(table))
    recipe = "params: {table: null}\nrules: [{rename: '${table[name]}'}]"
    assert_bits(bench.migrate(recipe, {"old299": numbered(2)}, option), {"new299": numbered(2)})
    [mistake] = bench.fail(recipe, {"old300": numbered(2)}, option)["diagnostics"]
    assert mistake["tensor"] == "old300" and "get(table, key, default)" in mistake["help"]


def test_values_cannot_come_from_a_description(bench):
    target = bench.describe({"w": (2, 3), "b": (2,)})
    recipe = bench.recipe("rules: [{match: b, initialize: target}]")
    report = bench.json(recipe, bench.save(WEIGHTS), "-t", target, "-n")
    assert codes(report, "warning") == {"needs-values": ["b"]}
    bench.run(recipe, "old.pt", "-t", target, "-o", "new.pt", status=2)
    assert "no values" in bench.run("strip-wrappers", target, "-o", "new.pt", status=2).stderr


def test_the_stamp_knows_a_recipe_by_its_meaning_and_params(bench):
    recipe = "params: {n: 1}\nrules: [{flip: [0], optional: true}]"
    bench.migrate(recipe, WEIGHTS)
    reworded = (
        "description: Flips\nrules:\n  - optional: True  # why not\n    flip: [0]\nparams: {n: 1}"
    )
    report = bench.json(bench.recipe(reworded, "other.yaml"), "new.pt", "-n", status=1)
    assert list(codes(report)) == ["already-applied"]
    bench.run("other.yaml", "new.pt", "-n", "--set", "n=2")
    bench.run("strip-wrappers", "new.pt", "-o", "same.pt")
    bench.run("strip-wrappers", "same.pt", "-n")


@pytest.mark.parametrize(
    ("default", "text", "value"),
    [
        ("a", "007", "007"),
        ("1", "-3", -3),
        ("0.5", "2", 2.0),
        ("[x]", "1, b", ["1", "b"]),
        ("[1]", "2,3", [2, 3]),
        ("[1]", "", []),
        ("null", "{a: [1]}", {"a": [1]}),
        ("[]", "@values.yaml", [1, "two"]),
    ],
)
def test_set_reads_text_as_the_default_is_typed(bench, default, text, value):
    bench.write("values.yaml", "- 1\n- two\n")
    recipe = f"params: {{p: {default}}}\nrules: []\noutput: {{set: {{p: '${{p}}'}}}}"
    got = bench.migrate(recipe, {"net": WEIGHTS}, "--set", f"p={text}")["p"]
    assert (got, type(got)) == (value, type(value))


@pytest.mark.parametrize(
    ("default", "arguments"),
    [
        ("1", ["--set", "p=1.5"]),
        ("true", ["--set", "p=yes"]),
        ("null", []),
        ("1", ["--input", "x=y"]),
    ],
)
def test_settings_that_do_not_fit_are_bad_usage(bench, default, arguments):
    report = bench.fail(f"params: {{p: {default}}}\nrules: []", WEIGHTS, *arguments, status=2)
    assert list(codes(report)) == ["usage"]

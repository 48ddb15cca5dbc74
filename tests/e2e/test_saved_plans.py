"""What is applied is what was reviewed, and what users stored keeps its meaning."""

import json
import shutil
import zipfile

import pytest
from workbench import ROOT, assert_bits, codes, numbered

STORED = ROOT / "tests/stored"


def folder(bench, **config):
    bench.save({"w": numbered(4, 2)}, "old/model.safetensors", metadata={"format": "pt"})
    bench.write("old/config.json", json.dumps(config))


def test_a_plan_holds_to_the_config_values_that_it_used(bench):
    folder(bench, keep=3, name="one")
    bench.recipe("""
        params: {scale: 1}
        rules: [{slice: {stop: "${get(config, 'rows', config.keep)}"}}, {compute: x * scale}]
        allow: [stale-config]
    """)
    bench.run("migrate.yaml", "old", "-n", "--set", "scale=2", "--save-plan", "plan.json")
    (bench / "migrate.yaml").unlink()
    folder(bench, keep=3, name="another")
    bench.run("--plan", "plan.json", "old", "-o", "new")
    assert_bits(bench.load("new"), {"w": numbered(4, 2)[:3] * 2})
    for config in [{"keep": 2}, {"keep": 3, "rows": 3}, {}]:
        folder(bench, **config)
        report = bench.json("--plan", "plan.json", "old", "-o", "other", status=1)
        assert list(codes(report)) == ["stale-plan"]


def test_a_plan_replaces_a_plan_and_nothing_else(bench):
    job = bench.recipe("rules: []"), bench.save({"w": numbered(2)}), "-o", "new.pt", "--force"
    before = bench.contents()
    for name in "old.pt", "migrate.yaml":
        assert "not a saved plan" in bench.run(*job, "--save-plan", name, status=2).stderr
    assert bench.contents() == before
    bench.write("plan.json", "")
    for seed in 1, 2:
        bench.run(*job, "--save-plan", "plan.json", "--seed", seed)
        assert json.loads((bench / "plan.json").read_text())["options"]["seed"] == seed


def test_a_plan_carries_the_real_entries_and_gives_the_same_bytes(bench):
    bench.run("describe", bench.save({"model": {"w": numbered(2)}, "epoch": 1}), "-o", "old.yaml")
    bench.recipe("rules: [{rename: v}]", "common.yaml")
    bench.recipe("""
        source: {like: old.yaml}
        rules: [{use: ./common.yaml}]
        output: {file: '${entries.epoch}.pt'}
    """)
    bench.run("-n", "--save-plan", "plan.json")
    bench.save({"model": {"w": numbered(2)}, "epoch": 7})
    bench.run("migrate.yaml", "old.pt", "-o", "direct")
    for name in ["migrate.yaml", "common.yaml", "old.yaml"]:
        (bench / name).unlink()
    bench.run("--plan", "plan.json", "old.pt", "-o", "planned")
    assert (bench / "planned/7.pt").read_bytes() == (bench / "direct/7.pt").read_bytes()


@pytest.mark.parametrize(
    "source",
    [{"w": numbered(2).double()}, {"module.w": numbered(2)}, {"w": numbered(2), "x": numbered(1)}],
)
def test_any_other_source_is_stale(bench, source):
    bench.describe({"w": (2,)}, "old.yaml")
    bench.recipe("source: {like: old.yaml}\nrules: [{use: strip-wrappers}]")
    bench.run("-n", "--save-plan", "plan.json")
    report = bench.json("--plan", "plan.json", bench.save(source), "-o", "new.pt", status=1)
    assert list(codes(report)) == ["stale-plan"]


@pytest.mark.parametrize("text", ["[]", '{"kind": "regraft plan", "version": 1}', "version: 1"])
def test_what_is_no_plan_is_refused(bench, text):
    source = bench.save({"w": numbered(1)})
    done = bench.run("--plan", bench.write("plan.json", text), source, "-n", status=2)
    assert "plan.json" in done.stderr


def test_a_plan_and_a_stamp_of_version_1_still_hold(bench):
    """The files under tests/stored are as version 1 wrote them. They must never be made anew."""
    shutil.copytree(STORED, bench / "stored")
    source = bench.save({"fc.kernel": numbered(2, 3)})
    bench.run("--plan", "stored/plan-1.json", source, "-o", "new.pt")
    out = bench.load()
    assert_bits(out["fc.weight"], numbered(2, 3).T)
    assert out["fc.bias"].tolist() == json.loads((STORED / "random-1.json").read_text())
    with zipfile.ZipFile(bench / "new.pt") as archive:
        stamp = json.loads(archive.read("archive/.regraft/stamp.json"))
    assert stamp["recipes"][0].pop("applied") == "alone"
    assert stamp == json.loads((STORED / "stamp-1.json").read_text())

"""The promises of docs/guarantees.md, on the command itself.

The unit tests of engine/storage and engine/execute fail, and kill, every single call.
"""

import os
import resource
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest
import torch
from workbench import MIGRATE, assert_bits, numbered

WEIGHTS = {f"w{i}": numbered(40, 25) * i for i in range(3)}
# Slow, but with little to write.
SLOW = "rules: [{add: {name: noise, shape: [SIZE], dtype: float8_e4m3fn, method: normal}}]"


@contextmanager
def paused_while_writing(bench, output, *options, size=20_000_000):
    recipe = bench.recipe(SLOW.replace("SIZE", str(size)), "slow.yaml")
    command = [MIGRATE, recipe, "old.pt", "-o", output, "--force", "--threads=1", *options]
    process = subprocess.Popen(command, cwd=bench.folder, stdout=subprocess.DEVNULL)
    try:
        while not any(bench.folder.glob("**/.*.regraft-partial/new/*")):
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(signal.SIGSTOP)
        yield process
    finally:
        process.kill()
        process.wait()


def resume(process):
    process.send_signal(signal.SIGCONT)
    return process.wait(60)


def without_recipes(bench):
    return {name: data for name, data in bench.contents().items() if not name.endswith(".yaml")}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_trace(bench, number):
    bench.save(WEIGHTS)
    before = without_recipes(bench)
    with paused_while_writing(bench, "made/for/it.pt") as process:
        process.send_signal(number)
        assert resume(process) != 0
    assert without_recipes(bench) == before


@pytest.mark.parametrize(("output", "kind"), [("old.pt", "torch"), ("hub", "huggingface")])
def test_after_a_kill_the_output_is_old_and_the_next_run_clears_up(bench, output, kind):
    copy = bench.recipe("rules: []"), bench.save(WEIGHTS), "-o", output, f"--format={kind}"
    bench.run(*copy, "--force")
    before = without_recipes(bench)
    with paused_while_writing(bench, output, f"--format={kind}"):
        pass
    assert without_recipes(bench).items() > before.items()
    bench.run(*copy, "--force")
    assert without_recipes(bench).keys() == before.keys()


def test_a_kill_between_renames_in_place_is_finished_by_the_next_run(bench):
    bench.run(bench.recipe("rules: []"), bench.save(WEIGHTS), "-o", "m", "--format=tensorflow")
    in_place = bench.recipe("rules: [{transpose: true}]"), "m", "-o", "m", "--force"
    # Dies once the journal is written and the entry points are out of the way.
    bench.write(
        "die.cc",
        """
        #include <fcntl.h>
        #include <signal.h>
        extern "C" int renameat(int, const char*, int, const char*);
        extern "C" int rename(const char* from, const char* to) {
          static int calls = 0;
          if (++calls == 4) raise(SIGKILL);
          return renameat(AT_FDCWD, from, AT_FDCWD, to);
        }
        """,
    )
    subprocess.run(
        ["c++", "-shared", "-fPIC", "-o", bench / "die.so", bench / "die.cc"], check=True
    )
    dying = os.environ | {"LD_PRELOAD": str(bench / "die.so")}
    bench.run(*in_place, env=dying, status=-signal.SIGKILL)
    assert not (bench / "m.index").exists()
    assert "already-applied" in bench.run(*in_place, status=1).stderr
    assert not list(bench.folder.glob(".*"))
    bench.run(bench.recipe("rules: []"), "m", "-o", "new.safetensors")
    assert_bits(bench.load("new.safetensors"), {name: w.T for name, w in WEIGHTS.items()})


def test_two_runs_on_one_output_do_not_mix(bench):
    second = bench.recipe("rules: []"), bench.save(WEIGHTS), "-o", "new.pt", "--force"
    with paused_while_writing(bench, "new.pt") as first:
        assert "another run is writing" in bench.run(*second, status=2).stderr
        assert resume(first) == 0
    assert "noise" in bench.load()


@pytest.mark.parametrize("change", [os.utime, lambda path: os.truncate(path, 100)])
def test_a_source_that_changes_is_an_error(bench, change):
    bench.save(WEIGHTS)
    with paused_while_writing(bench, "new.pt") as process:
        change(bench / "old.pt")
        assert resume(process) == 2
    assert list(without_recipes(bench)) == ["old.pt"]


def test_too_little_space_is_said_before_writing(bench):
    size = 2 * shutil.disk_usage(bench.folder).total
    report = bench.fail(SLOW.replace("SIZE", str(size)), WEIGHTS, status=3)
    assert "not enough free space" in report["diagnostics"][-1]["message"]


def test_a_limit_on_file_size_loses_nothing(bench):
    files = bench.recipe("rules: [{cast: float64}]"), bench.save(WEIGHTS), "-o", "old.pt"
    before = bench.contents()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    assert "ulimit -f" in bench.run(*files, "--force", status=3, preexec_fn=limit).stderr
    assert bench.contents() == before


def test_force_replaces_only_what_it_writes(bench):
    sharded = bench.recipe("rules: []\noutput: {format: huggingface, shard-size: 5KB}")
    bench.run(sharded, bench.save(WEIGHTS), "-o", "hub")
    assert len(list((bench / "hub").glob("model-*"))) == 3
    own = ["optimizer.pt", "notes/day 1.txt", "step-9/model.safetensors", "model-old.safetensors"]
    for name in own:
        bench.write(f"hub/{name}", name)
    whole = bench.recipe("rules: []\noutput: {format: huggingface}"), "../old.pt", "-o", "."
    bench.run(f"../{whole[0]}", *whole[1:], cwd="hub", status=2)
    bench.run(f"../{whole[0]}", *whole[1:], "--force", cwd="hub")
    left = {n[4:]: data for n, data in bench.contents().items() if n.startswith("hub/") and data}
    assert left.pop("model.safetensors")
    assert left == {name: name.encode() for name in own}


def test_a_link_is_replaced_and_not_written_through(bench):
    (bench / "new.pt").symlink_to(bench.write("precious", "mine"))
    assert_bits(bench.migrate("rules: []", WEIGHTS), WEIGHTS)
    assert (bench / "precious").read_text() == "mine"
    assert not (bench / "new.pt").is_symlink()


def test_a_hub_cache_is_read_but_never_written(bench):
    snapshot = bench / "models--a--b/snapshots/1f"
    snapshot.mkdir(parents=True)
    bench.save(WEIGHTS, "models--a--b/blobs/9c.safetensors")
    bench.write("models--a--b/blobs/7e", "{}")
    (snapshot / "model.safetensors").symlink_to("../../blobs/9c.safetensors")
    (snapshot / "config.json").symlink_to("../../blobs/7e")
    (bench / "shortcut").symlink_to(snapshot)
    for output in [snapshot, snapshot / "new.pt", "shortcut/new.pt"]:
        refusal = bench.run(bench.recipe("rules: []"), snapshot, "-o", output, "--force", status=2)
        assert "Hugging Face cache" in refusal.stderr
    bench.run("migrate.yaml", snapshot, "-o", "hub")
    assert_bits(bench.load("hub"), WEIGHTS)
    assert not (bench / "hub/config.json").is_symlink()


def test_more_shards_than_descriptors(bench):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))

    source = {f"w{i}": torch.full((4,), i) for i in range(120)}
    recipe = bench.recipe("rules: []\noutput: {format: huggingface, shard-size: 32}")
    bench.run(recipe, bench.save(source), "-o", "a", preexec_fn=limit)
    bench.run(recipe, "a", "-o", "b", preexec_fn=limit)
    assert len(list((bench / "b").glob("model-*"))) == 120
    assert_bits(bench.load("b"), source)

"""`status` and `upgrade`: they find every checkpoint, and lose nothing unasked."""

import ctypes
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pytest
import regraft
import torch
from chains import (
    PLACES,
    after,
    gathered,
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
from training import messages, said, stepped
from workbench import MIGRATE, Workbench, assert_bits, codes, numbered

LONG_AGO = 1_500_000_000_123_456_789
LAST = after(1, 2, name="c")
QUIET = {"allow": ["stale-config"]}
NAMES = PLACES | {"npz": "run.npz", "tensorflow": "run.ckpt"}


def stored(bench, kind, name):
    """A checkpoint of the first version, with no stamp."""
    weights = after(name="a")
    if kind == "npz":
        (bench / name).parent.mkdir(parents=True, exist_ok=True)
        np.savez(bench / name, a=weights["a"].numpy())
    elif kind == "tensorflow":
        source = bench.save(weights, ".first.safetensors")
        bench.run("weights-only", source, "-o", name, "--format=tensorflow")
    else:
        save(bench, weights, place=kind, name=name)
    return name


def loaded(bench, kind, name):
    if kind == "npz":
        return {key: torch.from_numpy(array) for key, array in np.load(bench / name).items()}
    if kind == "tensorflow":
        copy = bench.recipe("rules: []"), name, "-o", ".read.safetensors"
        bench.run(*copy, "--force", "--again")
        return bench.load(".read.safetensors")
    return weights_of(bench, name)


def under(bench, folder="runs"):
    return {name: data for name, data in bench.contents().items() if name.startswith(folder + "/")}


def by_path(reports):
    return {report["position"]["path"]: report for report in reports}


def test_status_finds_checkpoints_and_tells_where_each_stands(bench):
    early = renames(bench, "ab")
    save(bench, LAST, renames(bench, "abc"), name="runs/10/last.ckpt")
    save(bench, after(1, name="b"), early, "config", "runs/9/export")
    save(bench, after(name="a"), None, "metadata", "runs/first.safetensors")
    save(bench, after(name="z"), name="runs/other.pth")
    save(bench, after(name="a"), name="runs/.hidden/old.pt")
    odd = save(bench, after(name="a"), name="runs/weights.data")
    bench.write("runs/cut.pt", "PK")
    bench.write("runs/notes.txt", "a note")
    before = bench.contents()
    reports = gathered(bench, "status", "runs", status=1)
    assert [report["position"] for report in reports] == [
        {"path": "runs/9/export", "at": "1-b", "pending": ["2-c"]},
        {"path": "runs/10/last.ckpt", "at": "2-c", "pending": []},
        {"path": "runs/cut.pt"},
        {"path": "runs/first.safetensors", "at": None, "pending": ["1-b", "2-c"]},
        {"path": "runs/other.pth"},
    ]
    assert [report["ok"] for report in reports] == [False, True, False, False, False]
    lines = bench.run("status", "runs", status=1).stdout.splitlines()
    assert lines[0].split() == ["runs/9/export", "1", "step", "behind,", "at", "1-b"]
    assert lines[5:] == ["5 checkpoints: 1 up to date, 2 behind, 2 with errors."]
    assert standing(bench, "runs/10/") == "2-c" and standing(bench, odd, status=1) is None
    assert bench.contents() == before


@pytest.mark.parametrize("command", ["status", "upgrade"])
@pytest.mark.parametrize(
    "arguments", [["absent"], ["empty"], ["run.pt", "--chain=absent"], ["run.pt", "--set=x=1"], []]
)
def test_bad_usage_exits_2_with_a_report(bench, command, arguments):
    save(bench, after(), turns(bench, 1))
    (bench / "empty").mkdir()
    assert len(codes(bench.json(command, *arguments, status=2))) == 1


def test_status_reads_no_tensor(bench):
    renames(bench, "abc")
    path = bench / save(bench, after(name="a"))
    data = after()["w"].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(data, data[::-1]))
    assert standing(bench, path, status=1) is None
    (report,) = gathered(bench, "upgrade", path, status=1)
    assert "checksum" in messages(report, "bad-input")


@pytest.mark.parametrize("backup", [None, ".old", "-old.pt"])
@pytest.mark.parametrize("kind", NAMES)
def test_every_format_is_upgraded_in_place_and_only_once(bench, kind, backup):
    renames(bench, "abc", **QUIET)
    name = stored(bench, kind, f"runs/{NAMES[kind]}")
    entry_point = bench / (name + ".index" * (kind == "tensorflow"))
    os.utime(entry_point, ns=(LONG_AGO, LONG_AGO))
    before, options = under(bench), ["--backup=" + backup] if backup else []
    (report,) = gathered(bench, "upgrade", "runs", "-n", *options)
    assert not report["written"] and under(bench) == before

    (report,) = gathered(bench, "upgrade", "runs", *options)
    assert report["written"] and said(report) == []
    assert report["position"]["pending"] == ["1-b", "2-c"]
    assert_bits(loaded(bench, kind, name), LAST)
    assert entry_point.stat().st_mtime_ns == LONG_AGO
    upgraded = under(bench)
    if backup:
        assert_bits(loaded_backup(bench, kind, name, backup), after(name="a"))
    elif kind != "dcp":
        assert upgraded.keys() == before.keys()

    identity = entry_point.stat().st_ino
    for command in ["status"], ["upgrade", *options]:
        (report,) = gathered(bench, *command, "runs")
        assert report["position"]["at"] == "2-c" and not report["written"]
    assert under(bench) == upgraded and entry_point.stat().st_ino == identity


def loaded_backup(bench, kind, name, suffix):
    if (bench / (name + suffix)).is_file():  # Loaders go by the extension.
        shutil.copy(bench / (name + suffix), bench / NAMES[kind])
        return loaded(bench, kind, NAMES[kind])
    return loaded(bench, kind, name + suffix)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("dcp", "epoch=3.ckpt"),  # As Lightning names a sharded checkpoint's folder.
        ("config", "best.pt"),
        ("config", "llama-3.1"),
        ("entry", "weights.npz"),
        ("entry", "model.pth.tar"),
    ],
)
def test_a_checkpoint_keeps_its_format_whatever_its_name(bench, kind, name):
    renames(bench, "abc", **QUIET)
    stored(bench, kind, name)
    gathered(bench, "upgrade", name)
    assert (bench / name).is_dir() == (kind != "entry")
    assert_bits(weights_of(bench, name), LAST)


@pytest.mark.parametrize("given", ["runs/run.ckpt", "runs/run.ckpt.index", "runs"])
def test_a_tensorflow_checkpoint_keeps_its_time_however_it_is_named(bench, given):
    renames(bench, "abc")
    index = bench / (stored(bench, "tensorflow", "runs/run.ckpt") + ".index")
    os.utime(index, ns=(LONG_AGO, LONG_AGO))
    assert gathered(bench, "upgrade", given)[0]["written"]
    assert index.stat().st_mtime_ns == LONG_AGO


def test_tensorflow_restores_what_was_upgraded_and_its_backup(bench):
    bench.tensorflow("""
        import tensorflow as tf
        root = tf.train.Checkpoint(old=tf.Variable([1.0, 2.0]))
        manager = tf.train.CheckpointManager(root, "runs/managed", 5)
        manager.save()
        root.old.assign([3.0, 4.0])
        manager.save()
        root.save("runs/loose/model")
    """)
    (bench / "runs/loose/checkpoint").unlink()
    bench.run("describe", "runs/managed", "-o", "migrations/old.yaml")
    rule = {"match": "^old/", "rename": "new/", "flip": [0]}
    step(bench, "1-new", rule, source={"like": "old.yaml"})
    gathered(bench, "upgrade", "runs", "--backup=.old")
    restored = bench.tensorflow("""
        import tensorflow as tf
        for prefix in "loose/model-3.old", "loose/model-3", "managed/ckpt-2", "managed/ckpt-1":
            name = "old" if prefix.endswith("old") else "new"
            value = tf.Variable([0.0, 0.0])
            tf.train.Checkpoint(**{name: value}).read("runs/" + prefix).expect_partial()
            print(value.numpy().tolist())
    """)
    assert list(map(json.loads, restored.splitlines())) == [[3, 4], [4, 3], [4, 3], [2, 1]]


def trainer_output(bench, folder, scale):
    """Two shards, and the files that Trainer puts beside them."""
    weights = {"w": after()["w"] * scale, "v": numbered(3)}
    shards = {name: f"model-0000{i}-of-00002.safetensors" for i, name in enumerate(weights, 1)}
    for name, shard in shards.items():
        bench.save({name: weights[name]}, f"{folder}/{shard}", metadata={"format": "pt"})
    index = {"metadata": {"total_size": 68}, "weight_map": shards}
    bench.write(f"{folder}/model.safetensors.index.json", json.dumps(index))
    config = {"model_type": "toy", "regraft": regraft.stamp(bench / "migrations")}
    bench.write(f"{folder}/config.json", json.dumps(config))
    bench.write(f"{folder}/trainer_state.json", json.dumps({"global_step": scale}))
    bench.save({"seed": scale}, f"{folder}/training_args.bin")
    bench.save({"cpu": torch.get_rng_state()}, f"{folder}/rng_state.pth")
    optimizer = stepped(torch.optim.Adam(holder(weights).named_parameters())).state_dict()
    bench.save(optimizer, f"{folder}/optimizer.pt")
    return optimizer["state"][0]["exp_avg"]


@pytest.mark.parametrize("options", [[], ["--backup=.old"]])
def test_a_sharded_folder_is_upgraded_with_the_checkpoints_inside_it(bench, options):
    bench.describe(after() | {"v": (3,)}, "migrations/first.yaml")
    scales = {"runs/out": 1, "runs/out/checkpoint-9": 2, "runs/out/checkpoint-10": 3}
    moments = {folder: trainer_output(bench, folder, scale) for folder, scale in scales.items()}
    source = {"like": "first.yaml", "follow": ["optimizer.pt"]}
    step(bench, "1-turn", {"match": "w"} | turn(1), source=source, output={"shard-size": 60})
    before = under(bench)
    reports = by_path(gathered(bench, "upgrade", "runs", *options))
    assert list(reports) == list(scales)
    for folder, scale in scales.items():
        weights, stamp = read(bench, folder)
        assert_bits(weights, {"w": after(1)["w"] * scale, "v": numbered(3)})
        assert listed(stamp) == ["1-turn"] and said(reports[folder]) == []
        state = bench.load(f"{folder}/optimizer.pt")["state"]
        assert_bits(state[0]["exp_avg"], moments[folder][turn(1)["take"]["indices"]])
        for name in "trainer_state.json", "training_args.bin", "rng_state.pth":
            assert (bench / folder / name).read_bytes() == before[f"{folder}/{name}"]
    assert list(by_path(gathered(bench, "status", "runs"))) == list(scales)
    if options:
        kept = {
            name.replace(".old", ""): data for name, data in under(bench, "runs/out.old").items()
        }
        assert kept | {"runs/out": None} == before


@pytest.mark.parametrize("place", ["entry", "config"])
@pytest.mark.parametrize("options", [[], ["--backup=.old"]])
def test_a_link_stays_and_what_it_points_to_is_upgraded_once(bench, place, options):
    own = PLACES[place]
    real = save(bench, after(), turns(bench), place, f"runs/{own}")
    outside = save(bench, after(), turns(bench), place, f"elsewhere/{own}")
    links = {f"best-{own}": own, f"last-{own}": f"best-{own}", f"z-{own}": f"../{outside}"}
    for name, to in links.items():
        (bench / f"runs/{name}").symlink_to(to)
    (bench / "runs/loop").symlink_to(".")
    turns(bench, 1)
    reports = gathered(bench, "upgrade", "runs", real, *options)
    assert sum(report["written"] for report in reports) == 2
    assert {name: os.readlink(bench / f"runs/{name}") for name in links} == links
    for name in real, outside:
        assert_bits(weights_of(bench, name), after(1))
        assert (bench / f"{name}.old").exists() == bool(options)
    assert all(report["ok"] for report in gathered(bench, "status", "runs", "elsewhere"))


def test_a_failure_stops_only_its_own_checkpoint(bench):
    good = save(bench, after(1), turns(bench, 1), name="runs/5-good.pt")
    save(bench, after(1, 3), turns(bench, 3), name="runs/1-skips.pt")
    save(bench, after(1, 2, 3, 4), turns(bench, 2, 4), name="runs/2-newer.pt")
    (bench / "migrations/4-turn.yaml").unlink()
    save(bench, after(), name="runs/3-bare.pt")
    bench.write("runs/4-damaged.pt", "")
    before = under(bench)
    for command in "status", "upgrade":
        reports = gathered(bench, command, "runs", status=1)
        found = [code for report in reports for code in codes(report)]
        assert found == ["skipped-step", "unknown-step", "ambiguous-start", "bad-input"]
    assert {name for name, data in under(bench).items() if data != before[name]} == {good}
    assert_bits(weights_of(bench, good), after(1, 2, 3))


def test_at_holds_only_where_the_place_is_not_known(bench):
    known = save(bench, after(), turns(bench), name="runs/known.pt")
    bare = save(bench, after(1), name="runs/bare.pt")
    turns(bench, 1, 2)
    gathered(bench, "upgrade", "runs", "--at=1-turn")
    last = save(bench, after(1, 2), name="runs/last.pt")
    assert "stamped at 2-turn" in bench.run("upgrade", "runs", "--at=2-turn").stdout
    for name in known, bare, last:
        assert_bits(weights_of(bench, name), after(1, 2))
        assert standing(bench, name) == "2-turn"


def test_a_skipped_step_is_applied_by_itself_as_the_help_says(bench):
    name = save(bench, after(1, 3), turns(bench, 1, 3))
    turns(bench, 2, 4)
    (report,) = gathered(bench, "upgrade", name, status=1)
    assert "by itself" in report["diagnostics"][0]["help"]
    bench.run("migrations/2-turn.yaml", name, "-o", name, "--force")
    gathered(bench, "upgrade", name)
    assert_bits(weights_of(bench, name), after(1, 3, 2, 4))


def test_to_set_and_chain(bench):
    first = save(bench, after(), turns(bench, chain="steps"), name="runs/first.pt")
    rule = {"take": {"indices": "${rows}"}}
    step(bench, "1-turn", rule, params={"rows": None}, source={"like": "w.yaml"}, chain="steps")
    later = save(bench, after(1, 2, 3), turns(bench, 2, 3, chain="steps"), name="runs/later.pt")
    rows = f"--set=rows={turn(5)['take']['indices']}"
    reports = gathered(bench, "upgrade", "runs", "--chain=steps", "--to=2-turn", rows)
    assert [report["written"] for report in reports] == [True, False]
    assert_bits(weights_of(bench, first), after(5, 2))
    assert_bits(weights_of(bench, later), after(1, 2, 3))
    assert standing(bench, first, "--chain=steps", status=1) == "2-turn"


LOSSES = {
    "a slice": ([{"slice": {"stop": 3}}], {}),
    "a narrower dtype": ([{"cast": "float16"}], {}),
    "a dropped entry": ([], {"drop": ["epoch"]}),
    "all other entries": ([], {"only": []}),
    "an entry's value": ([], {"set": {"epoch": 0}}),
    "entries around the weights": ([], {"weights": "/"}),
}


@pytest.mark.parametrize("loss", [*LOSSES, "a module's class"])
@pytest.mark.parametrize("consent", ["--force", "--backup=.old"])
def test_a_loss_needs_consent(bench, loss, consent):
    weights = after() if loss in LOSSES else holder(after())
    name = save(bench, weights, turns(bench), name="runs/run.pt")
    rules, output = LOSSES.get(loss, ([], {}))
    step(bench, "1-lose", *rules, source={"like": "w.yaml"}, output=output)
    step(bench, "2-keep", {"rename": "v"})  # The loss is not in the last step.
    before = under(bench)
    for options in [], ["-n"]:
        (report,) = gathered(bench, "upgrade", name, *options, status=1)
        assert list(codes(report)) == ["irreversible"] and under(bench) == before
    gathered(bench, "upgrade", name, consent)
    assert list(weights_of(bench, name)) == ["v"] and standing(bench, name) == "2-keep"
    assert under(bench).get(f"{name}.old") == (before[name] if "backup" in consent else None)


@pytest.mark.parametrize(
    "output", [{"set": {"epoch": 3, "more": 1}}, {"move": {"epoch": "loop/epoch"}}, {"drop": ["x"]}]
)
def test_what_loses_nothing_needs_no_consent(bench, output):
    name = save(bench, after(), turns(bench))
    turns(bench, 1, output=output)
    (report,) = gathered(bench, "upgrade", name)
    assert report["written"] and said(report) == []


def test_a_dropped_side_file_needs_consent(bench):
    name = save(bench, after(), turns(bench), "config")
    bench.write(f"{name}/vocab.txt", "words")
    turns(bench, 1, output={"drop": ["vocab.txt"]})
    (report,) = gathered(bench, "upgrade", name, status=1)
    assert "vocab.txt" in messages(report, "irreversible")
    gathered(bench, "upgrade", name, "--backup=.old")
    assert not (bench / name / "vocab.txt").exists()
    assert (bench / f"{name}.old/vocab.txt").read_text() == "words"


@pytest.mark.parametrize("place", ["entry", "config"])
def test_a_backup_is_never_replaced_or_changed(bench, place):
    name = save(bench, after(), turns(bench), place, "runs/run")
    turns(bench, 1)
    gathered(bench, "upgrade", name, "--backup=.old")
    turns(bench, 2)
    before = under(bench)
    (report,) = gathered(bench, "upgrade", name, "--backup=.old", "--force", status=1)
    assert "run.old exists" in messages(report, "bad-input") and under(bench) == before
    save(bench, after(5), turns(bench), place, name)  # Training writes into the same files.
    assert_bits(weights_of(bench, "runs/run.old"), after())
    assert read(bench, "runs/run.old")[1] != turns(bench)


def test_a_backup_that_is_put_back_is_found_again(bench):
    name = save(bench, after(), turns(bench), "config", "runs/run")
    turns(bench, 1)
    bench.run("upgrade", "runs", "--backup=.old")
    assert "Passed over 1 backup." in bench.run("status", "runs").stdout
    assert standing(bench, f"{name}.old", status=1) is None
    shutil.rmtree(bench / name)
    (bench / f"{name}.old").rename(bench / name)
    gathered(bench, "upgrade", "runs", "--backup=.old")
    assert_bits(weights_of(bench, name), after(1))


@contextmanager
def running(bench, *arguments):
    command = [MIGRATE, "upgrade", "runs", "--threads=1", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=bench.folder, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def slow_step(bench):
    noise = {"name": "noise", "shape": [10_000_000], "dtype": "float8_e4m3fn", "method": "normal"}
    keys = {"source": {"like": "w.yaml"}, "min-copied": 0} | QUIET
    step(bench, "1-slow", turn(1), {"add": noise}, **keys)


def pause_while_writing(bench, process, name):
    while not any(bench.folder.glob(f"runs/.{name}.regraft-partial/new/*")):
        assert process.poll() is None
        time.sleep(0.001)
    process.send_signal(signal.SIGSTOP)


@pytest.mark.parametrize("options", [[], ["--backup=.old"]])
@pytest.mark.parametrize("how", ["written over", "renamed over", "a new folder"])
def test_a_newer_save_during_the_run_is_not_lost(bench, how, options):
    place = "config" if "folder" in how else "entry"
    name = save(bench, after(), stamp := turns(bench), place, f"runs/{PLACES[place]}")
    slow_step(bench)
    with running(bench, *options) as process:
        pause_while_writing(bench, process, PLACES[place])
        if how == "written over":
            save(bench, after(5), stamp, place, name)
        else:
            shutil.rmtree(bench / name, ignore_errors=True)
            (bench / save(bench, after(5), stamp, place, "fresh.pt")).replace(bench / name)
        process.send_signal(signal.SIGCONT)
        assert "changed while" in process.communicate(timeout=60)[0] and process.returncode == 1
    assert_bits(weights_of(bench, name), after(5))
    assert os.listdir(bench / "runs") == [PLACES[place]]


@pytest.mark.parametrize("options", [[], ["--report=json"]])
def test_ctrl_c_keeps_what_is_done_and_leaves_the_rest(bench, options):
    names = [save(bench, after(), turns(bench), name=f"runs/{i}.pt") for i in range(3)]
    slow_step(bench)
    before = under(bench)
    with running(bench, "--backup=.old", *options) as process:
        pause_while_writing(bench, process, "1.pt")
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGCONT)
        printed = process.communicate(timeout=60)[0]
        assert process.returncode == -signal.SIGINT
    assert_bits(weights_of(bench, names[0])["w"], after(1)["w"])
    left = under(bench)
    left[names[0]] = left.pop(f"{names[0]}.old")
    assert left == before
    # The report must tell which checkpoints have changed.
    if options:
        assert by_path(json.loads(printed).get("reports", []))[names[0]]["written"]
    else:
        assert re.search(r"runs/0\.pt +upgraded", printed)


def killed(bench, arguments, changes):
    """Steps `migrate` from one system call to the next, and kills it once the files under runs/
    have changed so many times. False if it ends before that."""
    ptrace, trace_me, to_next_call = ctypes.CDLL(None).ptrace, 0, 24

    def files():
        folders = os.walk(bench / "runs")
        paths = [os.path.join(top, name) for top, some, more in folders for name in some + more]
        return {path: os.lstat(path).st_ino for path in paths}

    def be_traced():
        assert ptrace(trace_me, 0, None, None) == 0

    seen, options = files(), {"stdout": subprocess.DEVNULL, "preexec_fn": be_traced}
    with subprocess.Popen([MIGRATE, *arguments], cwd=bench.folder, **options) as process:
        try:
            while os.WIFSTOPPED(os.waitpid(process.pid, 0)[1]):
                changes -= seen != (seen := files())
                if changes == 0:
                    return True
                ptrace(to_next_call, process.pid, None, None)
            return False
        finally:
            process.kill()


@pytest.fixture(
    scope="module",
    params=[
        "entry runs",
        "entry runs --backup=.old",
        "config runs",
        "dcp runs",
        "dcp runs --backup=.old",
        "tensorflow runs",
        "tensorflow runs/run.ckpt",
    ],
)
def kills(request, tmp_path_factory):
    """The files before and after a whole run, and those after each kill and after its rerun."""
    bench = Workbench(tmp_path_factory.mktemp("kills"))
    kind, *arguments = request.param.split()
    arguments = ["upgrade", *arguments, "--threads=1"]
    renames(bench, "abc", **QUIET)
    name = stored(bench, kind, f"runs/{NAMES[kind]}")
    shutil.copytree(bench / "runs", bench / "pristine")
    old, moments = under(bench), []
    while killed(bench, arguments, len(moments) + 1):
        left = under(bench)
        rerun = subprocess.run([MIGRATE, *arguments], cwd=bench.folder, capture_output=True)
        if b"cannot be the backup" in rerun.stderr:  # The kill came between backup and upgrade.
            assert left[name] == old[name]
            shutil.rmtree(bench / f"{name}.old", ignore_errors=True)
            (bench / f"{name}.old").unlink(missing_ok=True)
            rerun = subprocess.run([MIGRATE, *arguments], cwd=bench.folder, capture_output=True)
        moments.append(SimpleNamespace(left=left, errors=rerun.stderr, at_last=under(bench)))
        shutil.rmtree(bench / "runs")
        shutil.copytree(bench / "pristine", bench / "runs")
    assert len(moments) >= 6
    assert_bits(loaded(bench, kind, name), LAST)
    return SimpleNamespace(name=name, old=old, new=under(bench), moments=moments)


def in_sight(contents):
    return {name: data for name, data in contents.items() if ".regraft-" not in name}


def test_after_a_kill_at_any_moment_a_checkpoint_is_old_or_whole(kills):
    def own(contents):
        return {name: data for name, data in in_sight(contents).items() if ".old" not in name}

    can_exchange = b"renameat2" in MIGRATE.read_bytes()  # Not on the plain POSIX path.
    for moment in kills.moments:
        # Several files cannot be replaced in one step, so their index is the first to go.
        indices = {f"{kills.name}.index"} | (set() if can_exchange else {f"{kills.name}/.metadata"})
        is_between = indices & (kills.old.keys() - moment.left.keys())
        assert is_between or own(moment.left) in (own(kills.old), own(kills.new))
        backup = {name: data for name, data in in_sight(moment.left).items() if ".old" in name}
        assert {name.replace(".old", ""): data for name, data in backup.items()} in ({}, kills.old)


def test_after_a_kill_at_any_moment_a_rerun_finishes(kills):
    assert {moment.errors for moment in kills.moments} == {b""}
    assert all(in_sight(moment.at_last) == in_sight(kills.new) for moment in kills.moments)


def test_after_a_kill_at_any_moment_a_rerun_clears_up(kills):
    # What is left may be the whole old checkpoint, where nobody looks.
    assert {name for moment in kills.moments for name in moment.at_last} == set(kills.new)


def on_a_terminal(bench, *arguments):
    ours, theirs = pty.openpty()
    options = {"stdout": theirs, "stderr": theirs, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen([MIGRATE, *arguments], cwd=bench.folder, **options) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # Linux's way to say that the other end is closed.
            while piece := os.read(ours, 65536):
                shown += piece
    os.close(ours)
    assert process.returncode == 0
    return shown.decode()


def test_a_terminal_gets_a_bar_for_each_checkpoint_which_its_line_replaces(bench):
    for folder in "runs", "quiet", "piped":
        for name in "a", "b":
            save(bench, after(), turns(bench), name=f"{folder}/{name}.pt")
    turns(bench, 1)
    *lines, total = on_a_terminal(bench, "upgrade", "runs").strip("\r\n").split("\r\n")
    for name, line in zip("ab", lines, strict=True):
        bar, _, text = line.rpartition("\r\x1b[K")
        assert re.search(r"\d+% \[", bar) and text.startswith(f"runs/{name}.pt  upgraded")
    assert total == "2 checkpoints: 0 up to date, 2 upgraded."
    assert on_a_terminal(bench, "upgrade", "quiet", "-q") == ""
    assert bench.run("upgrade", "piped").stderr == ""

"""The Python package on files: plan, migrate, describe and the report."""

import argparse
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import regraft
import torch
import yaml
from torch import nn
from workbench import MIGRATE, ROOT, assert_bits, numbered

TURN = {"version": 1, "params": {"to": "a"}, "rules": [{"rename": "${to}", "transpose": True}]}
SAME = {"version": 1, "rules": []}


def test_migrate_writes_the_bytes_that_the_command_writes(bench):
    recipe = bench / bench.write("turn.yaml", yaml.safe_dump(TURN))
    source = bench / bench.save({"epoch": 3, "model": {"w": numbered(2, 3)}})
    report = regraft.migrate(recipe, source, bench / "a/new.pt", params={"to": "b"})
    expected = bench.json(recipe, source, "-o", "b/new.pt", "--set", "to=b")
    assert (bench / "a/new.pt").read_bytes() == (bench / "b/new.pt").read_bytes()
    assert (report.tensors, report.summary) == (expected["tensors"], expected["summary"])
    assert report.entries == {"epoch": 3}


def test_an_existing_output_needs_force(bench):
    source = bench / bench.save({"w": numbered(2, 3)})
    with pytest.raises(regraft.MigrationError, match="exists"):
        regraft.migrate(TURN, source, source)
    regraft.migrate(TURN, source, source, force=True)
    assert_bits(bench.load("old.pt"), {"a": numbered(2, 3).T})


def test_a_state_dict_is_written_with_its_entries_and_ties(bench):
    shared = numbered(3, 2).T
    source = {"epoch": np.int64(2), "betas": (0.9, None), "model": {"a": shared, "b": shared}}
    regraft.migrate(SAME, source, bench / "new.pt")
    new = bench.load()
    assert (new["epoch"], new["betas"]) == (2, (0.9, None))
    assert_bits(new["model"], source["model"])
    assert new["model"]["a"].data_ptr() == new["model"]["b"].data_ptr()


def test_an_object_in_memory_is_read_but_never_written(bench):
    source = {"args": argparse.Namespace(depth=4), "model": {"w": numbered(2)}}
    source["itself"] = source
    assert regraft.plan(SAME, source).entries["args"] == {"depth": 4}
    with pytest.raises(TypeError, match="Namespace"):
        regraft.migrate(SAME, source, bench / "new.pt")


def test_plan_returns_what_is_wrong_and_the_others_raise_it(bench):
    absent = bench / "absent.pt"
    assert [row["code"] for row in regraft.plan(SAME, absent).diagnostics] == ["bad-input"]
    for call in (
        lambda: regraft.migrate(SAME, absent, bench / "new.pt"),
        lambda: regraft.load_into(nn.Linear(1, 1), SAME, absent),
        lambda: regraft.describe(absent),
    ):
        with pytest.raises(regraft.MigrationError, match=r"absent\.pt") as caught:
            call()
        copy = pickle.loads(pickle.dumps(caught.value))
        assert not copy.report.ok and str(copy) == str(caught.value)


def test_a_mistake_in_a_dict_quotes_its_rule():
    recipe = {"version": 1, "rules": [{"rename": "v"}, {"transpos": True}]}
    report = regraft.plan(recipe, {"w": numbered(2, 2)})
    assert not report.ok and '{"transpos": true}' in str(report) and "rename" not in str(report)


def test_a_dict_may_hold_patterns_dtypes_and_small_numbers(bench):
    rules = [{"match": re.compile(r"\bé"), "rename": "no", "optional": True}]
    rules += [{"match": r"^w\b", "cast": torch.float64, "rename": "é😀"}]
    recipe = {"version": 1, "min-copied": 1e-07, "rules": rules}
    regraft.migrate(recipe, {"w": numbered(2)}, bench / "new.pt")
    assert_bits(bench.load(), {"é😀": numbered(2).double()})


def test_a_report_prints_as_the_diff_and_escapes_its_table():
    report = regraft.plan(TURN, {"<script>": numbered(2, 3)})
    assert "<script>" in str(report) and "1 changed" in repr(report)
    assert "&lt;script&gt;" in report._repr_html_() and "<script>" not in report._repr_html_()


def test_a_description_of_a_model_marks_buffers_and_ties(bench):
    with torch.device("meta"):
        model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2))
    model[2].weight = model[0].weight
    text = regraft.describe(nn.DataParallel(model))
    tensors = yaml.safe_load(text)["tensors"]
    assert tensors["2.weight"]["tied"] == "0.weight"
    assert tensors["1.running_mean"]["buffer"] and "buffer" not in tensors["1.weight"]
    path = bench / bench.write("model.yaml", text)
    report = regraft.plan(SAME, path, model)
    assert report.ok and [row["name"] for row in report.tensors] == list(model.state_dict())


def test_a_description_of_a_file_is_the_commands(bench):
    source = bench.save({"model": {"w": numbered(2)}, "ema": {"w": numbered(2)}})
    expected = bench.run("describe", source, "--weights", "ema").stdout
    assert regraft.describe(bench / source, weights="ema") == expected


def test_planning_does_not_import_torch(bench):
    script = (
        "import sys, regraft; assert regraft.plan('strip-wrappers', 'old.pt').ok; "
        "regraft.describe('old.pt'); assert 'torch' not in sys.modules"
    )
    bench.save({"module.w": numbered(2)})
    environment = os.environ | {"PYTHONPATH": str(MIGRATE.parent / "python")}
    subprocess.run([sys.executable, "-c", script], cwd=bench.folder, env=environment, check=True)


def test_ctrl_c_from_another_thread_stops_a_run_and_leaves_nothing(bench):
    """The thread gets to run only if the call has let go of the GIL."""
    source = {"w": torch.zeros(1).expand(1 << 15, 1 << 14)}

    def interrupt_once_begun():
        deadline = time.monotonic() + 60
        while not any(bench.folder.iterdir()) and time.monotonic() < deadline:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread = threading.Thread(target=interrupt_once_begun)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        regraft.migrate(SAME, source, bench / "new.pt")
    thread.join()
    signal.signal(signal.SIGINT, previous)
    assert bench.contents() == {}


def test_the_wheel_has_the_engines_version():
    assert f'\nversion = "{regraft.__version__}"\n' in (ROOT / "pyproject.toml").read_text()

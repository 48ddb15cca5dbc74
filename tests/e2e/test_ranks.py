"""--distributed: the ranks together write what one process does, or nothing."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from ranks import Job, plain_environment, torchrun
from workbench import MIGRATE, ROOT, assert_bits, codes, numbered

SHARDED = "output: {format: huggingface, shard-size: 20KB}"
TO_MANY = ("migrate.yaml", "old.pt", "-o", "many")
IMPATIENT = "--rank-timeout=5"


@pytest.fixture
def weights(bench):
    """Eight shards' worth, and a recipe that turns them."""
    tensors = {f"w{i}": numbered(60, 60 + i) + i for i in range(8)}
    bench.save(tensors)
    bench.recipe(f"rules: [{{transpose: true}}]\n{SHARDED}")
    return tensors


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """The variables that make a rank fail once it has finished one shard and begun another."""
    library = tmp_path_factory.mktemp("fault") / "fault.so"
    compiler = [os.getenv("CC", "cc"), "-shared", "-fPIC", "-U_FORTIFY_SOURCE"]
    subprocess.run([*compiler, ROOT / "tests/e2e/fault.c", "-o", library], check=True)
    return lambda fault: {"LD_PRELOAD": str(library), "FAULT": fault}


def files_in(bench, folder):
    return {path.name: path.read_bytes() for path in (bench / folder).iterdir()}


def assert_as_one_process(bench, source="old.pt"):
    bench.run("migrate.yaml", source, "-o", "one")
    assert files_in(bench, "many") == files_in(bench, "one")
    assert not list(bench.folder.glob(".*"))


def versions(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("*.safetensors")}


def kept_shards(bench):
    return versions(bench / ".many.regraft-partial/new")


def interrupted_job(bench, faulty):
    """Leaves one shard finished and one begun, and returns the finished one's version."""
    with Job(bench, 1) as job:
        job.start(0, *TO_MANY, **faulty("die"))
        job.wait(0, -signal.SIGKILL)
    first, _ = sorted(kept_shards(bench).items())
    return first


@pytest.mark.parametrize(
    ("size", "launcher"), [(1, "torchrun"), (2, "srun"), (2, "mpich"), (4, "openmpi")]
)
def test_any_number_of_ranks_writes_and_prints_what_one_does(bench, weights, size, launcher):
    printed = Job(bench, size, launcher).run(*TO_MANY).stdout
    assert f"8 shards for {size} rank" in printed
    assert printed.count("Wrote many") == 1 and "transpose" in printed
    assert_bits(bench.load("many"), {name: tensor.T for name, tensor in weights.items()})
    assert_as_one_process(bench)


@pytest.mark.parametrize(
    ("name", "kind"),
    [(".", "dcp"), ("a.pt", "torch"), ("a.safetensors", "safetensors"), ("a", "tensorflow")],
)
def test_every_kind_of_output_has_the_same_bytes(bench, weights, name, kind):
    bench.save(weights | {"tied": weights["w0"]})
    shards = ", shard-size: 20KB" if kind == "dcp" else ""
    bench.recipe(f"""
        allow: [not-stored]
        rules:
          - {{match: w3, initialize: normal}}
          - {{match: w4, compute: 'exp(x / 1000)'}}
        output: {{format: {kind}{shards}}}""")
    printed = Job(bench, 2).run("migrate.yaml", "old.pt", "-o", f"many/{name}").stdout
    assert ("to use every rank" in printed) == (kind != "dcp")
    bench.run("migrate.yaml", "old.pt", "-o", f"one/{name}")
    assert files_in(bench, "many") == files_in(bench, "one")


def test_a_folder_is_replaced_in_place_with_its_side_files(bench, weights):
    bench.run("migrate.yaml", "old.pt", "-o", "many")
    bench.write("many/tokenizer.json", "{}")
    bench.recipe(f"rules: [{{cast: float64}}]\n{SHARDED}")
    bench.run("migrate.yaml", "many", "-o", "one")
    Job(bench, 2).run("migrate.yaml", "many", "-o", "many", "--force")
    assert files_in(bench, "many") == files_in(bench, "one")
    assert not list(bench.folder.glob(".*"))


def test_each_rank_reads_and_writes_only_its_share(bench):
    each_bytes = 4 << 20
    bench.save({f"w{i}": torch.full((1024, 1024), float(i)) for i in range(8)}, "old.safetensors")
    bench.recipe("rules: [{transpose: true}]\noutput: {format: huggingface, shard-size: 5MB}")
    with Job(bench, 4) as job:
        for rank in range(4):
            job.start(rank, "migrate.yaml", "old.safetensors", "-o", "many")
        for process in job.processes.values():
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            with open(f"/proc/{process.pid}/io") as lines:
                counts = dict(line.split(": ") for line in lines)
            assert int(counts["rchar"]) // each_bytes == int(counts["wchar"]) // each_bytes == 2
        job.finish()


def test_what_the_data_shows_is_reported_as_by_one_process(bench):
    values = {"w1": 1e9, "w2": 1e-9, "w4": -1e9}
    bench.save({f"w{i}": torch.full((100, 90), values.get(f"w{i}", 1.0)) for i in range(6)})
    bench.recipe(f"rules: [{{cast: float16}}]\n{SHARDED}")
    before = bench.contents()
    report = json.loads(Job(bench, 2).run(*TO_MANY, "--report=json", status=1).stdout)
    assert codes(report) == {"overflow": ["w1", "w4"]}
    assert report["diagnostics"] == bench.json(*TO_MANY, status=1)["diagnostics"]
    assert bench.contents() == before


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("migrate.yaml", "old.pt", "--seed=1"), "the plan of rank 1 is not that of rank 0"),
        (("migrate.yaml", "old.pt", "-n"), "the plan of rank 1 is not that of rank 0"),
        (("migrate.yaml", "later.pt"), "the source of rank 1 is not that of rank 0"),
        (("migrate.yaml", "absent.pt"), "rank 1: absent.pt does not exist"),
    ],
)
def test_ranks_that_disagree_write_nothing(bench, weights, arguments, complaint):
    bench.recipe(f"rules: [{{match: w3, initialize: normal}}]\n{SHARDED}")
    os.utime(shutil.copy(bench / "old.pt", bench / "later.pt"), (1, 1))
    before = bench.contents()
    with Job(bench, 2) as job:
        job.start(0, *TO_MANY)
        job.start(1, *arguments, "-o", "many")
        assert complaint in job.finish(status=2).stderr
    assert bench.contents() == before


def test_a_dry_run_and_a_mistake_are_printed_once(bench, weights):
    assert "transpose" in Job(bench, 2).run(*TO_MANY, "-n").stdout
    bench.recipe("rules: [{match: nothing, drop: true}]")
    assert Job(bench, 2).run(*TO_MANY, status=1).stderr.count("error[dead-rule]") == 1
    assert not (bench / "many").exists()


def test_an_output_that_the_ranks_do_not_share_is_refused(bench, weights):
    (bench / "elsewhere").mkdir()
    before = bench.contents()
    with Job(bench, 2) as job:
        job.start(0, *TO_MANY)
        job.start(1, "../migrate.yaml", "../old.pt", "-o", "many", IMPATIENT, cwd="elsewhere")
        assert "a file system that all machines share" in job.finish(status=2).stderr
    assert {name for name in bench.contents() if not name.startswith(".")} == set(before)


@pytest.mark.parametrize("fault", ["die", "freeze", "hang"])
@pytest.mark.parametrize("victim", [0, 1])
def test_a_lost_rank_fails_the_job_and_a_restart_keeps_its_shard(
    bench, weights, faulty, victim, fault
):
    with Job(bench, 2) as job:
        for rank in range(2):
            job.start(rank, *TO_MANY, IMPATIENT, **(faulty(fault) if rank == victim else {}))
        lost = "rank 1 has lost the store" if (victim, fault) == (0, "die") else "has died or hangs"
        assert lost in job.wait(1 - victim, status=3).stderr
        if fault == "hang":
            assert f"rank {victim} is stuck" in job.wait(victim, status=3).stderr
    assert not (bench / "many").exists()
    kept = kept_shards(bench)
    Job(bench, 1).run(*TO_MANY)
    unchanged = kept.items() & versions(bench / "many").items()
    # The store goes with rank 0's process, perhaps before the other rank has heard to start.
    store_is_lost = victim == 0 and fault != "hang"
    assert len(unchanged) == 5 or (store_is_lost and unchanged)
    assert_as_one_process(bench)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_never_starts_is_not_awaited_for_ever(bench, weights, rank):
    before = bench.contents()
    with Job(bench, 2) as job:
        job.start(rank, *TO_MANY, "--rank-timeout=1")
        assert "every rank was started" in job.wait(rank, status=3).stderr
    assert bench.contents() == before


def test_a_signal_ends_the_wait_for_a_frozen_rank(bench, weights, faulty):
    with Job(bench, 2) as job:
        job.start(0, *TO_MANY)
        job.start(1, *TO_MANY, **faulty("freeze"))
        os.waitid(os.P_PID, job.processes[1].pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        job.processes[0].terminate()
        assert "interrupted" in job.wait(0, -signal.SIGTERM).stderr
    assert kept_shards(bench) and not (bench / "many").exists()


@pytest.mark.parametrize("change", ["nothing", "source", "recipe", "shard", "marker"])
def test_a_shard_is_kept_only_while_it_is_still_right(bench, weights, faulty, change):
    name, version = interrupted_job(bench, faulty)
    staging = bench / ".many.regraft-partial"
    time.sleep(0.02)  # File times are coarse.
    if change == "source":
        before = (bench / "old.pt").stat()
        bench.save({key: -tensor for key, tensor in weights.items()})
        os.utime(bench / "old.pt", ns=(before.st_atime_ns, before.st_mtime_ns))
    elif change == "recipe":
        bench.recipe(f"rules: [{{transpose: true}}, {{compute: '-x'}}]\n{SHARDED}")
    elif change == "shard":
        shard = staging / "new" / name
        shard.write_bytes(bytes(shard.stat().st_size))
    elif change == "marker":
        os.truncate(next(staging.glob("job-*/*")), 10)
    says_so = "Kept 1 shard" in Job(bench, 2).run(*TO_MANY).stdout
    assert (versions(bench / "many")[name] == version) == says_so == (change == "nothing")
    assert_as_one_process(bench)


def test_torchrun_restarts_a_job_whose_store_still_has_the_old_keys(bench, weights, faulty):
    variables = " ".join(f"{name}='{value}'" for name, value in faulty("die").items())
    bench.write(
        "rank.sh",
        f"""
        if [ $RANK$TORCHELASTIC_RESTART_COUNT = 10 ]; then export {variables}; fi
        if [ $RANK$TORCHELASTIC_RESTART_COUNT = 01 ]; then cp -rp .many.regraft-partial/new kept; fi
        exec '{MIGRATE}' {" ".join(TO_MANY)} --distributed""",
    )
    result = torchrun(bench, 2, "--max-restarts=1", "sh", "rank.sh")
    assert result.returncode == 0, result.stderr
    kept = versions(bench / "kept")
    assert kept and kept.items() < versions(bench / "many").items()
    assert_as_one_process(bench)


def test_without_the_module_the_store_runs_in_python(bench, weights):
    alone = shutil.copy(MIGRATE, bench / "migrate")
    Job(bench, 2, program=alone).run(*TO_MANY, REGRAFT_PYTHON=sys.executable)
    assert_as_one_process(bench)
    with Job(bench, 2, program=alone) as job:
        job.start(0, *TO_MANY, "--force", REGRAFT_PYTHON=str(bench / "absent"))
        assert "set REGRAFT_PYTHON" in job.wait(0, status=3).stderr


def test_without_a_launcher_it_says_how_to_start(bench, weights):
    result = bench.run(*TO_MANY, "--distributed", status=2, env=plain_environment())
    assert "torchrun --no-python" in result.stderr

"""torch.distributed.checkpoint, with dcp.save and dcp.load as the judges."""

import pickle
import subprocess
import sys

import pytest
import torch
import torch.distributed.checkpoint as dcp
from workbench import Workbench, assert_bits, codes, numbered

COPY = "rules: []"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Forked ranks, which share one import of torch.
RANKS = """
import os, sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

def rank_main(rank, action, size):
    store = "file://" + os.path.abspath("store")
    dist.init_process_group("gloo", store, rank=rank, world_size=size)
    mesh = init_device_mesh("cpu", (size,))
    whole = {"rows": torch.arange(1.0, 36).view(7, 5), "few": torch.arange(1.0, 3).view(1, 2)}
    whole["0.columns"] = whole["rows"].bfloat16()
    model = {
        name: distribute_tensor(t * (action == "save"), mesh, [Shard(int("columns" in name))])
        for name, t in whole.items()
    }
    getattr(dcp, action)({"model": model}, checkpoint_id=sys.argv[3])
    assert all(torch.equal(model[name].full_tensor(), t) for name, t in whole.items())
    dist.destroy_process_group()

size = int(sys.argv[2])
torch.multiprocessing.start_processes(rank_main, (sys.argv[1], size), size, start_method="fork")
"""


def on_ranks(bench, action, size, folder):
    command = [sys.executable, "-c", RANKS, action, str(size), folder]
    subprocess.run(command, cwd=bench.folder, check=True, timeout=200)


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    bench = Workbench(tmp_path_factory.mktemp("dcp"))
    on_ranks(bench, "save", 3, "old")
    return bench / "old"


def test_uneven_chunks_are_read_and_the_output_loads_at_another_world_size(sharded, bench):
    bench.run(bench.recipe(COPY), sharded, "-o", "new.pt")
    want = {"rows": numbered(7, 5), "few": numbered(1, 2), "0.columns": numbered(7, 5).bfloat16()}
    assert_bits(bench.load()["model"], want)
    bench.run(bench.recipe(COPY + "\noutput: {shard-size: 1KB}"), sharded, "-o", "new")
    assert len(list((bench / "new").glob("*.distcp"))) > 1
    on_ranks(bench, "load", 2, "new")


def training_state(fill):
    return {
        "model": {
            "0.weight": numbered(2, 2) * fill,
            "empty": torch.empty(0),
            "n": torch.tensor(fill),
        },
        "optim": {
            "state": {"0.weight": {"step": torch.tensor(1.0 * fill)}},
            "param_groups": [{"lr": 0.5 * fill, "betas": (fill, 2), "params": ["0.weight"] * fill}],
        },
        "lists": [[fill], [numbered(1) * fill, str(fill)]],
    }


def test_nested_entries_have_the_keys_that_dcp_gives_them(bench):
    dcp.save(training_state(1), checkpoint_id=bench / "old")
    bench.write("old/notes.txt", "mine")
    bench.run(bench.recipe(COPY), "old", "-o", "new.pt")
    assert repr(bench.load()) == repr(training_state(1))
    bench.run("migrate.yaml", "new.pt", "-o", "from-torch", "--format", "dcp")
    bench.run("migrate.yaml", "old", "-o", "from-dcp")
    assert (bench / "from-dcp/notes.txt").read_text() == "mine"
    for folder in ["from-torch", "from-dcp"]:
        state = training_state(0)
        dcp.load(state, checkpoint_id=bench / folder)
        assert repr(state) == repr(training_state(1))
        paths = [
            dcp.FileSystemReader(bench / f).read_metadata().planner_data for f in ("old", folder)
        ]
        assert paths[0] == paths[1]


def test_in_place_the_old_files_go_and_the_stamp_stays(sharded, bench):
    (bench / "run").mkdir()
    for path in sharded.iterdir():
        (bench / "run" / path.name).write_bytes(path.read_bytes())
    bench.run(bench.recipe("rules: [{transpose: true}]"), "run", "-o", "run", "--force")
    assert sorted(path.name for path in (bench / "run").iterdir()) == [".metadata", "__0_0.distcp"]
    assert "already-applied" in codes(bench.json("migrate.yaml", "run", "-n", status=1))


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("chunks", None, "leave a hole"),
        ("relative_path", "../old/__0_0.distcp", "outside its folder"),
        ("relative_path", "__9_0.distcp", "is missing"),
        ("length", 10**9, "cut off"),
        ("transform_descriptors", ["stream.zstd/1"], "stream.zstd"),
    ],
)
def test_metadata_that_is_wrong(sharded, bench, field, value, message):
    (bench / "old").mkdir()
    for path in sharded.glob("*.distcp"):
        (bench / "old" / path.name).symlink_to(path)
    metadata = dcp.FileSystemReader(sharded).read_metadata()
    if field == "chunks":
        metadata.state_dict_metadata["model.rows"].chunks.pop()
    else:
        for place in metadata.storage_data.values():
            setattr(place, field, value)
    (bench / "old/.metadata").write_bytes(pickle.dumps(metadata))
    assert message in bench.run("describe", "old", status=2).stderr

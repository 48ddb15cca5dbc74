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


def metadata_of(folder):
    return dcp.FileSystemReader(folder).read_metadata()


def save_as_megatron(folder):
    state = {
        "mlp.weight": numbered(2, 3),
        "mlp._extra_state/shard_0_2": [{"scale": numbered(2)}],
        "rerun_state/shard_0_1": {"step": 4, "history": {}},
    }
    planner = dcp.DefaultSavePlanner(flatten_state_dict=False, flatten_sharded_tensors=False)
    metadata = dcp.save(state, checkpoint_id=folder, planner=planner)
    metadata.mcore_data = {"mlp.weight": {"global_shape": torch.Size([6])}}
    metadata.all_local_plans = [planner.plan]
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))
    return state


@pytest.mark.parametrize("name", ["mlp", "ffn"])
def test_a_checkpoint_that_was_not_flattened_stays_so_with_its_attributes(bench, name):
    state = save_as_megatron(bench / "old")
    bench.recipe(f"source: {{weights: /}}\nrules: [{{match: ^{name}|^mlp, rename: {name}}}]")
    bench.run("migrate.yaml", "old", "-o", "once")
    bench.run("migrate.yaml", "once", "-o", "new", "--again", "--strict")
    wanted = {key.replace("mlp", name): value for key, value in state.items()}
    loaded = dict.fromkeys(wanted) | {f"{name}.weight": torch.zeros(2, 3)}
    planner = dcp.DefaultLoadPlanner(flatten_state_dict=False, flatten_sharded_tensors=False)
    dcp.load(loaded, checkpoint_id=bench / "new", planner=planner)
    assert repr(loaded) == repr(wanted)
    metadata = metadata_of(bench / "new")
    assert metadata.mcore_data == metadata_of(bench / "old").mcore_data
    assert metadata.planner_data is None and not hasattr(metadata, "all_local_plans")
    assert "not-stored" in codes(bench.json("migrate.yaml", "old", "-o", "new.pt"), "warning")


def test_maps_that_pytorch_2_3_saved_whole_stay_whole(bench, monkeypatch):
    monkeypatch.setattr(dcp._version, "_derived_version", "2_3")
    dcp.save({"model": {"w": numbered(2)}, "steps": {3: 0.1}}, checkpoint_id=bench / "old")
    bench.run(bench.recipe(COPY), "old", "-o", "new", "--strict")
    assert list(metadata_of(bench / "new").planner_data) == ["model.w", "steps"]


def adam(steps):
    model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(6)))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(steps):
        model(torch.ones(2)).sum().backward()
        optimizer.step()
    return {"model": model.state_dict(), "optim": optimizer.state_dict()}, optimizer


@pytest.mark.parametrize("steps", [0, 2])
def test_an_optimizer_with_integer_keys_comes_out_loadable(bench, steps):
    state, _ = adam(steps)
    dcp.save(state | {"holes": [{}, numbered(1)]}, checkpoint_id=bench / "old")
    bench.run(bench.recipe("source: {weights: model}\nrules: []"), "old", "-o", "same", "--strict")
    assert metadata_of(bench / "same").planner_data == metadata_of(bench / "old").planner_data
    bench.run("migrate.yaml", "same", "-o", "new.pt", "--strict")
    _, optimizer = adam(0)
    optimizer.load_state_dict(bench.load()["optim"])
    torch.testing.assert_close(optimizer.state_dict()["state"], state["optim"]["state"])


def test_integer_keys_and_empty_maps_are_not_stored(bench):
    state, _ = adam(1)
    bench.save(state | {"scheduler": {"milestones": {30: 1}, "hooks": {}}})
    bench.recipe("source: {weights: model}\nrules: []")
    (row,) = bench.json("migrate.yaml", "old.pt", "-o", "new", "--format=dcp")["diagnostics"]
    assert row["code"] == "not-stored"
    for loss in [
        "keys of entry optim.state",
        "scheduler.milestones",
        "empty entry scheduler.hooks",
    ]:
        assert loss in row["message"]


@pytest.mark.parametrize("path", ["old", "old/__0.metadata"])
def test_metadata_for_each_rank_is_refused_by_name(bench, path):
    dcp.save({"w": numbered(2)}, checkpoint_id=bench / "old", use_collectives=False)
    assert "use_collectives=False" in bench.run("describe", path, status=2).stderr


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

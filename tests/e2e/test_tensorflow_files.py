"""TensorFlow checkpoints. TensorFlow starts slowly, so it writes and judges many in one run."""

import pytest
import torch
from workbench import Workbench, assert_bits, codes, numbered

COPY = "rules: []"
NAMES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64
    complex64 complex128"""
DTYPES = NAMES.split()

PRELUDE = f"""
import numpy as np, tensorflow as tf
DTYPES = {DTYPES}

def trainer(layer, fill):
    kernel = tf.Variable([[fill, fill + 1]])
    block = tf.train.Checkpoint(kernel=kernel, **{{"odd.name/x": tf.Variable(fill)}})
    optimizer = tf.compat.v1.train.MomentumOptimizer(0.0, 0.9)
    optimizer.apply_gradients([(tf.fill([1, 2], fill * 10), kernel)])
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
    table.insert(["key"], [fill])
    root = tf.train.Checkpoint(
        optimizer=optimizer, note=tf.Variable([str(fill), ""]), table=table, **{{layer: block}}
    )
    root.shared = tf.Variable(fill * 2)
    root.twin = root.shared
    return root
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    bench = Workbench(tmp_path_factory.mktemp("tensorflow"))
    script = """
trainer("old", 1.0).write("objects/ckpt")
tf.saved_model.save(tf.train.Checkpoint(w=tf.Variable([3.0])), "served")
grid = np.arange(1, 901, dtype="f").reshape(300, 3)
def save(prefix, names, slices, tensors):
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=slices, tensors=tensors)
save("a", ["grid"], ["300 3 0,100:-"], [grid[:100]])
save("b", ["grid"] * 2, ["300 3 100,200:0,1", "300 3 100,200:1,2"], np.split(grid[100:], [1], 1))
save("c", DTYPES, [""] * len(DTYPES), [tf.cast(grid[:2], name) for name in DTYPES])
tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=list("abc"), destination_prefix="sharded/model")
tf.raw_ops.SaveSlices(filename="v1.ckpt", tensor_names=["g"], shapes_and_slices=[""], data=[grid])
"""
    bench.tensorflow(PRELUDE + script)
    return bench


def test_shards_partitions_and_dtypes(saved, bench):
    want = {name: numbered(2, 3).to(getattr(torch, name)) for name in DTYPES}
    for path in ["sharded", "sharded/model", "sharded/model.data-00001-of-00003"]:
        bench.run(bench.recipe(COPY), saved / path, "-o", "new.pt", "--force")
        assert_bits(bench.load(), want | {"grid": numbered(300, 3)})


def test_a_saved_model_gives_its_variables(saved, bench):
    bench.run(bench.recipe(COPY), saved / "served", "-o", "new.pt", "--strict")
    assert_bits(bench.load()["w/.ATTRIBUTES/VARIABLE_VALUE"], torch.tensor([3.0]))


def test_the_single_file_format_is_refused_by_name(saved, bench):
    assert "V1 format" in bench.run("describe", saved / "v1.ckpt", status=2).stderr


def test_tensorflow_restores_what_is_written(saved, bench):
    bench.run(bench.recipe(COPY), saved / "objects/ckpt", "-o", "same/ckpt")
    bench.recipe("rules: [{match: ^old/, rename: new/}]")
    bench.run("migrate.yaml", saved / "objects/ckpt", "-o", "renamed/ckpt", "--strict")
    bench.run(bench.recipe(COPY), saved / "sharded", "-o", "plain/first")
    many = {f"v{i}": torch.tensor(i) for i in range(2500)} | {"empty": torch.empty(0, 2)}
    bench.run("migrate.yaml", bench.save(many), "-o", "plain/层", "--format", "tensorflow")

    script = """
for folder, layer in [("same", "old"), ("renamed", "new")]:
    root = trainer(layer, 5.0)
    root.read(tf.train.latest_checkpoint(folder)).assert_consumed()
    block = getattr(root, layer)
    assert block.kernel.numpy().tolist() == [[1, 2]] and getattr(block, "odd.name/x") == 1
    assert root.optimizer.get_slot(block.kernel, "momentum").numpy().tolist() == [[10, 10]]
    assert root.note.numpy().tolist() == [b"1.0", b""] and root.table.lookup("key") == 1
twin = tf.Variable(0.0)
tf.train.Checkpoint(twin=twin).read("renamed/ckpt").expect_partial()
assert twin == 2

paths = tf.train.get_checkpoint_state("plain").all_model_checkpoint_paths
assert list(paths) == ["plain/first", "plain/层"]
first, many = map(tf.train.load_checkpoint, paths)
assert first.get_tensor("grid").ravel().tolist() == list(range(1, 901))
for name in DTYPES:
    want = tf.cast([[1.0, 2, 3], [4, 5, 6]], name).numpy()
    assert first.get_tensor(name).dtype == want.dtype and (first.get_tensor(name) == want).all()
assert all(many.get_tensor(f"v{i}") == i for i in range(2500))
assert many.get_tensor("empty").shape == (0, 2)
"""
    bench.tensorflow(PRELUDE + script)


def test_a_manager_keeps_its_checkpoints_and_their_times(bench):
    manager = """
import tensorflow as tf
manager = tf.train.CheckpointManager(tf.train.Checkpoint(w=tf.Variable([1.0])), "run", 9)
def times():
    state = tf.train.get_checkpoint_state("run")
    return [state.last_preserved_timestamp, *state.all_model_checkpoint_timestamps]
"""
    before = bench.tensorflow(
        manager + "for _ in range(3): manager.save()\nprint(*times())"
    ).split()
    bench.run(bench.recipe(COPY), "run", "-o", "run/ckpt-4")
    bench.run("migrate.yaml", "run", "-o", "run/ckpt-2", "--force")
    after = bench.tensorflow(manager + "print(*times(), *manager.checkpoints)").split()
    assert after[:5] == [before[i] for i in (0, 1, 3, 3, 3)]
    assert after[5:] == [f"run/ckpt-{i}" for i in (1, 3, 4, 2)]


@pytest.mark.parametrize("name", ["torch", "dcp", "npz"])
def test_strings_are_not_stored_in_another_format(saved, bench, name):
    report = bench.json(bench.recipe(COPY), saved / "objects/ckpt", "-o", "new", "--format", name)
    (row,) = report["diagnostics"]
    assert row["code"] == "not-stored" and "value note/" in row["message"]
    described = bench.run("describe", "new", "--weights=/").stdout
    assert "kernel" in described and "note" not in described


def test_the_stamp_and_the_shards_of_a_replaced_output(saved, bench):
    for path in (saved / "sharded").iterdir():
        (bench / path.name).write_bytes(path.read_bytes())
    bench.run(bench.recipe("rules: [{transpose: true}]"), "model", "-o", "model", "--force")
    names = sorted(path.name for path in bench.folder.glob("model*"))
    assert names == ["model.data-00000-of-00001", "model.index"]
    assert "already-applied" in codes(bench.json("migrate.yaml", ".", "-n", status=1))


def test_a_file_named_checkpoint_that_is_no_state_file_is_not_replaced(bench):
    bench.save({"w": numbered(1)}, "checkpoint")
    bench.run(bench.recipe(COPY), "checkpoint", "-o", "model", "--format", "tensorflow", status=2)
    assert_bits(bench.load("checkpoint"), {"w": numbered(1)})

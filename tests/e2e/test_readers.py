"""DeepSpeed, Flax, ONNX and plain pickles. Their own libraries wrote the files in tests/samples."""

import os
import pickle
import random
import shutil

import numpy as np
import pytest
import regraft
import torch
from example_runner import copy_example, run_script
from safetensors.torch import load_file
from workbench import ROOT, assert_bits, codes

SAMPLES = ROOT / "tests/samples"
FILES = sorted(path.stem for path in SAMPLES.glob("*.expected"))


def read(bench, source, *options):
    bench.run(bench.recipe("rules: []"), source, "-o", "new.safetensors", "--force", *options)
    return bench.load("new.safetensors")


def refusal(bench, source):
    return bench.run(bench.recipe("rules: []"), source, "-o", "refused.pt", status=2).stderr


@pytest.mark.parametrize("name", FILES)
def test_a_file_reads_as_its_library_reads_it(bench, name):
    assert_bits(read(bench, SAMPLES / name), load_file(SAMPLES / f"{name}.expected"))
    bench.run("describe", SAMPLES / name, "-o", "old.yaml")
    real, described = (bench.json("migrate.yaml", x, "-n") for x in (SAMPLES / name, "old.yaml"))
    assert real["tensors"] == described["tensors"]


@pytest.mark.parametrize(
    ("name", "word"), [("tree.msgpack", "Flax"), ("inline.onnx", "ONNX"), ("jax.pkl", "pickle")]
)
def test_a_file_that_is_cut_off_is_refused_by_its_format(bench, name, word):
    content = (SAMPLES / name).read_bytes()
    (bench / "old").write_bytes(content[: len(content) // 2])
    assert word in refusal(bench, "old")


def test_what_is_passed_over_is_said(bench):
    report = bench.json(bench.recipe("rules: []"), SAMPLES / "state.msgpack", "-o", "new.pt")
    assert "opt_state is left out" in report["notes"][0]
    saved = bench.load()
    assert (saved["step"], saved["lr"], list(saved["ema"])) == (300, 0.5, ["a/w"])
    assert "1 large Constant" in bench.run("migrate.yaml", SAMPLES / "inline.onnx", "-n").stdout
    shutil.copy(SAMPLES / "external.onnx", bench.folder)
    assert "external.data is missing" in refusal(bench, "external.onnx")


def random_array(rng):
    shape = [rng.choice([0, 1, 2, 5, 9]) for _ in range(rng.randrange(5))]
    dtype = rng.choice("<>") + rng.choice(["f2", "f4", "f8", "i2", "u1", "i8", "c8"])
    array = np.asarray(np.random.default_rng(rng.randrange(99)).integers(0, 250, shape)).astype(
        dtype
    )
    return array.transpose(rng.sample(range(array.ndim), array.ndim))


def as_tensor(array):
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5, "npy", "memory"])
def test_random_trees_of_arrays(bench, protocol):
    rng = random.Random(protocol)
    tree = {
        f"k{i}": {"a": [random_array(rng), random_array(rng)], 7: random_array(rng)}
        for i in range(15)
    }
    want = {f"{k}/a/{i}": as_tensor(v["a"][i]) for k, v in tree.items() for i in range(2)}
    want |= {f"{k}/7": as_tensor(v[7]) for k, v in tree.items()}
    if protocol == "memory":
        regraft.migrate({"version": 1, "rules": []}, tree, bench / "new.safetensors")
        assert_bits(bench.load("new.safetensors"), want)
        return
    with open(bench / "old", "wb") as file:
        np.save(file, tree) if protocol == "npy" else pickle.dump(tree, file, protocol)
    assert_bits(read(bench, "old"), want)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickle_keeps_its_other_entries_and_runs_nothing(bench, protocol):
    class Planted:
        def __reduce__(self):
            return os.mkdir, ("planted",)

    others = {"text": "é" * 2000, "bytes": bytes(range(256)) * 9, "epoch": 3}
    saved = {"model": {"w": np.ones(2, "f4")}, "x": Planted()} | others
    (bench / "old.pkl").write_bytes(pickle.dumps(saved, protocol))
    bench.run(bench.recipe("rules: []\noutput: {drop: [x]}"), "old.pkl", "-o", "new.pt")
    assert {k: v for k, v in bench.load(weights_only=False).items() if k != "model"} == others
    assert not (bench / "planted").exists()
    (bench / "old.pkl").write_bytes(2 * pickle.dumps(saved, protocol))
    assert "more data after its end" in refusal(bench, "old.pkl")


def test_paddle_s_pieces_are_joined(bench):
    whole = np.arange(12, dtype="f4")
    table = {"w": {"OriginShape": (3, 4), "slices": ["w@@.0", "w@@.1"]}}
    saved = {"w@@.0": whole[:7], "w@@.1": whole[7:], "UnpackBigParamInfor@@": table}
    (bench / "old").write_bytes(pickle.dumps(saved, 2))
    assert_bits(read(bench, "old"), {"w": torch.arange(12.0).view(3, 4)})


@pytest.mark.parametrize("stage", [1, 3])
def test_training_goes_on_from_zero(bench, stage):
    run, example = SAMPLES / f"zero-{stage}", copy_example(bench, "zero")
    assert_bits(read(bench, run), load_file(run / "step-3.safetensors"))
    example.run("migrate.yaml", run, "-o", "new.pt", "--strict")
    saved = example.load()
    assert saved["epoch"] == 1 and "param_shapes" not in saved
    assert saved["model"]["head.weight"].data_ptr() == saved["model"]["embed.weight"].data_ptr()
    run_script(example, "resume.py", "new.pt", str(run / "step-6.safetensors"))


def test_zero_s_ranks_must_all_be_there_and_in_their_places(bench):
    shutil.copytree(SAMPLES / "zero-1", bench / "run")
    _, second, third = sorted((bench / "run").glob("*/*optim_states.pt"))
    assert "one rank's part of a DeepSpeed" in refusal(bench, second)
    shutil.copy(second, third)
    assert "in another place than this rank" in refusal(bench, "run")
    third.unlink()
    assert f"{third.name} is missing" in refusal(bench, "run")
    third.with_name("mp_rank_01_model_states.pt").touch()
    assert "parallelism" in refusal(bench, "run")


def test_flax_to_torch_with_keys_of_another_width(bench):
    ours = torch.nn.MultiheadAttention(8, 2, kdim=3, vdim=5)
    torch.nn.init.normal_(ours.in_proj_bias)
    state = ours.state_dict()
    variables = {
        "out/kernel": state["out_proj.weight"].T.reshape(2, 4, 8),
        "out/bias": state["out_proj.bias"],
    }
    for name, bias in zip(
        ["query", "key", "value"], state["in_proj_bias"].view(3, 2, 4), strict=True
    ):
        variables[f"{name}/kernel"] = state[f"{name[0]}_proj_weight"].T.reshape(-1, 2, 4)
        variables[f"{name}/bias"] = bias
    source = bench.save({f"params/{name}": tensor for name, tensor in variables.items()})
    bench.run("flax-to-torch", source, "-o", "new.pt", "--strict")
    assert_bits(bench.load(), state)
    source = bench.save({"params/ConvTranspose_0/kernel": torch.ones(3, 2, 4)})
    assert "transposed convolution" in bench.run("flax-to-torch", source, "-n").stderr


@pytest.mark.parametrize(
    "shapes", [{"l/kernel": (3, 4, 4), "l/bias": (3, 4)}, {"w/l/kernel/scale": (4,)}], ids=str
)
def test_flax_to_torch_warns_of_stacked_layers_and_unknown_variables(bench, shapes):
    source = bench.save({name: torch.ones(shape) for name, shape in shapes.items()})
    assert "warning[expectation]" in bench.run("flax-to-torch", source, "-n").stderr


def test_a_pickled_model_is_not_taken_in_part(bench):
    one = np.ones(2, "f4")
    params = {"body": {"kernel": one}, "head": {"kernel": one, "bias": None}}
    (bench / "old").write_bytes(
        pickle.dumps({"params": params, "batch_stats": {"mean": one}, "step": 1})
    )
    assert set(read(bench, "old")) == {
        "params/body/kernel",
        "params/head/kernel",
        "batch_stats/mean",
    }


def test_what_is_only_read_is_not_replaced(bench):
    shutil.copytree(SAMPLES, bench / "in")
    shutil.copy(SAMPLES / "state.msgpack", bench / "checkpoint_1")
    bench.recipe("rules: []")
    before = bench.contents()
    rank = "in/zero-1/global_step3/mp_rank_00_model_states.pt"
    for source, output in [
        ("checkpoint_1",) * 2,
        ("in/external.onnx", "in/external.data"),
        ("in/zero-1", rank),
    ]:
        result = bench.run(
            "migrate.yaml", source, "-o", output, "--force", "--format=torch", status=2
        )
        assert "read but not written" in result.stderr
    assert bench.contents() == before


LAYER = {"w": torch.ones(2, 3)}
OPTIMIZER = {"state": {0: {"exp_avg": torch.ones(2, 3)}}, "param_groups": [{"params": [0]}]}


@pytest.mark.parametrize(
    ("saved", "warns"),
    [
        ({"l1": LAYER, "l2": {"w": torch.ones(3), "scale": 0.5}}, True),
        ({"l1": LAYER, "head": torch.ones(3), "scale": 0.5}, True),
        ({"enc": LAYER, "dec": {"l1": {"w": torch.ones(3)}, "scale": 0.5}}, True),
        ({"model": LAYER, "noise": torch.ones(3), "epoch": 1}, False),
        (
            {
                "G": LAYER,
                "adam": OPTIMIZER,
                "loss": torch.tensor(0.5),
                "rng": torch.get_rng_state(),
            },
            False,
        ),
    ],
)
def test_one_layer_is_not_taken_for_the_model_in_silence(bench, saved, warns):
    job = "weights-only", bench.save(saved), "--dry-run"
    assert ("ambiguous-weights" in codes(bench.json(*job), "warning")) == warns
    assert not codes(bench.json(*job, "--weights", next(iter(saved))), "warning")

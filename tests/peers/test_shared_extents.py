"""On a file system that can, unchanged tensors share their blocks with the source."""

import json
import os
import shutil
import sys

import pytest
import torch
from workbench import ROOT, Workbench, assert_bits

sys.path.append(str(ROOT / "tests/bench"))
import xfs

MIB = 2**20
LAYERS, WIDTH = 9, 768
WEIGHT_BYTES = 4096 * WIDTH * 4
# For headers, small tensors, the blocks at each tensor's ends, and XFS's own records.
SLACK_BYTES = MIB
RENAME = r"{match: '^layers\.', rename: blocks.}"
# Dropping a weight moves the rest by whole blocks, and the biases move each by another amount.
WEIGHT, BIASES = "7.dense.weight", "dense.bias"
FILE, FOLDER = "old.safetensors", "old"


@pytest.fixture
def image(tmp_path_factory):
    try:
        with xfs.mounted(tmp_path_factory.mktemp("image"), 512 * MIB) as root:
            yield Workbench(root)
    except xfs.CannotMount as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def weights():
    torch.manual_seed(1234)
    shapes = {"dense.bias": [WIDTH], "dense.weight": [4096, WIDTH]}
    shapes |= {"norm.bias": [WIDTH], "norm.weight": [WIDTH]}
    return {
        f"layers.{layer}.{name}": torch.randn(shape)
        for layer in range(LAYERS)
        for name, shape in shapes.items()
    }


def save(place, weights, source):
    """One file, or a folder with three layers in each shard."""
    if source == FILE:
        return place.save(weights, source)
    shards = {
        name: f"model-{int(name.split('.')[1]) // 3 + 1:05}-of-00003.safetensors"
        for name in weights
    }
    for shard in set(shards.values()):
        part = {name: w for name, w in weights.items() if shards[name] == shard}
        place.save(part, f"{source}/{shard}", metadata={"format": "pt"})
    place.write(f"{source}/model.safetensors.index.json", json.dumps({"weight_map": shards}))
    place.write(f"{source}/config.json", "{}")
    return source


def recipe(place, dropped, source=FILE):
    # The output's shards hold three layers too.
    output = "output: {shard-size: 40MB}" if source == FOLDER else ""
    return place.recipe(f"rules: [{{match: '{dropped}', drop: true}}, {RENAME}]\n{output}")


def renamed(weights, dropped=None):
    kept = {name: w for name, w in weights.items() if not (dropped and dropped in name)}
    return {name.replace("layers", "blocks"): w for name, w in kept.items()}


def bytes_taken(image, *arguments):
    before = xfs.free_bytes(image.folder)
    image.run(*arguments)
    return before - xfs.free_bytes(image.folder)


def leave_no_room_for_a_copy(image):
    with (image / "filler").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, xfs.free_bytes(image.folder) - 32 * MIB)


@pytest.mark.parametrize("dropped", [WEIGHT, BIASES])
@pytest.mark.parametrize("source", [FILE, FOLDER])
def test_renaming_and_dropping_take_nearly_no_space(image, weights, source, dropped):
    files, output = (recipe(image, dropped, source), save(image, weights, source)), f"new-{source}"
    taken = bytes_taken(image, *files, "-o", output)
    assert_bits(image.load(output), renamed(weights, dropped))
    assert taken < SLACK_BYTES


def test_an_output_needs_no_room_for_a_copy(image, weights):
    files = recipe(image, BIASES), save(image, weights, FILE)
    leave_no_room_for_a_copy(image)
    image.run(*files, "-o", "new.safetensors")
    assert_bits(image.load("new.safetensors"), renamed(weights, BIASES))


@pytest.mark.parametrize("source", [FILE, FOLDER])
def test_replacing_the_source_needs_no_room_for_a_copy(image, weights, source):
    files = recipe(image, BIASES, source), save(image, weights, source)
    leave_no_room_for_a_copy(image)
    image.run(*files, "-o", source, "--force")
    assert_bits(image.load(source), renamed(weights, BIASES))


@pytest.mark.parametrize("source", [FILE, FOLDER])
def test_the_bytes_are_those_of_an_ordinary_folder(image, bench, weights, source):
    files = recipe(bench, BIASES, source), save(bench, weights, source)
    shutil.copytree(bench.folder, image.folder, dirs_exist_ok=True)
    bench.run(*files, "-o", f"new-{source}")
    taken = bytes_taken(image, *files, "-o", f"new-{source}")
    ordinary, shared = bench.contents(), image.contents()
    assert set(ordinary) == set(shared)
    assert [name for name in ordinary if ordinary[name] != shared[name]] == []
    assert taken < SLACK_BYTES


def test_only_a_changed_tensor_takes_space(image, weights):
    rules = f"rules: [{{match: '{WEIGHT}', transpose: true}}, {RENAME}]"
    files = image.recipe(rules), save(image, weights, FILE)
    taken = bytes_taken(image, *files, "-o", "new.safetensors")
    changed = {f"blocks.{WEIGHT}": weights[f"layers.{WEIGHT}"].T}
    assert_bits(image.load("new.safetensors"), renamed(weights) | changed)
    assert taken < WEIGHT_BYTES + SLACK_BYTES


def test_overwriting_the_source_leaves_the_output_alone(image, weights):
    files = recipe(image, BIASES), save(image, weights, FILE)
    taken = bytes_taken(image, *files, "-o", "new.safetensors")
    with (image / FILE).open("r+b") as file:
        file.write(bytes((image / FILE).stat().st_size))
        os.fsync(file.fileno())
    assert_bits(image.load("new.safetensors"), renamed(weights, BIASES))
    assert taken < SLACK_BYTES

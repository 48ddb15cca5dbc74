"""HDF5 and Keras files, and keras-to-torch. h5py and Keras write the samples and judge them."""

import os
import random
import shutil
import subprocess
import zipfile

import numpy as np
import pytest
import torch
from example_runner import copy_example, follow_readme
from test_executor import peak_mib
from torch import nn
from workbench import MIGRATE, Workbench, assert_bits, codes

HDF5_SAMPLES = """
    import random, h5py, numpy as np
    from h5py import h5d, h5p, h5z
    chance, noise = random.Random(0), np.random.default_rng(0)

    def judge(name):
        with h5py.File(name) as file:
            paths = []
            file.visit(paths.append)
            found = {p: file[p][...] for p in paths if isinstance(file[p], h5py.Dataset)}
        native = {p: a.astype(a.dtype.newbyteorder("=")) for p, a in found.items()}
        np.savez(name + ".npz", **native)

    def add_random(file, name):
        shape = [chance.randint(1, 9) for _ in range(chance.randint(0, 4))]
        kind = chance.choice("f2 f4 f8 i1 i2 i4 i8 u1 u2 c8 ?".split())
        dtype = np.dtype(chance.choice("<>") + kind)
        settings, options = h5p.create(h5p.DATASET_CREATE), {}
        if shape and chance.random() < 0.8:
            options["maxshape"] = [chance.choice([size, size, None]) for size in shape]
            options["chunks"] = tuple(chance.randint(1, size) for size in shape)
            for each in chance.sample(["shuffle", "deflate", "fletcher32"], chance.randint(0, 3)):
                getattr(settings, "set_" + each)()
        elif np.prod(shape) < 99 and chance.random() < 0.5:
            settings.set_layout(h5d.COMPACT)
        if kind[0] in "fiu" and chance.random() < 0.5:
            options["fillvalue"] = 7
        dataset = file.create_dataset(name, tuple(shape), dtype, dcpl=settings, **options)
        for _ in range(chance.randint(0, 3)):
            box = tuple(slice(chance.randrange(size), None) for size in shape)
            dataset[box] = (noise.random(dataset[box].shape) * 100).astype(dtype)

    for number, (version, block) in enumerate([("earliest", 0), ("v108", 512), ("v110", 4096)]):
        with h5py.File(f"random{number}.h5", "w", libver=version, userblock_size=block) as file:
            for i in range(100):
                add_random(file, f"group{i % 3}/{i}")
            file["empty"] = np.zeros((0, 3))
        judge(f"random{number}.h5")

    ramp = np.arange(64, dtype="f4")
    filters = {"fletcher": {"fletcher32": True}, "gzip": {"compression": 0},
               "lzf": {"compression": "lzf"}, "scaleoffset": {"scaleoffset": 2}}
    for name, options in filters.items():
        with h5py.File(name + ".h5", "w") as file:
            file.create_dataset("w", data=ramp, **options)
    with h5py.File("large.h5", "w") as file:
        values = np.tile(np.arange(4096, dtype="f4"), (8192, 1))
        file.create_dataset("w", data=values, chunks=values.shape, compression=1, shuffle=True)
    with h5py.File("link.h5", "w") as file:
        file["w"] = h5py.ExternalLink("gzip.h5", "w")
    with h5py.File("storage.h5", "w") as file:
        file.create_dataset("w", (8,), "u1", external=[("gzip.h5", 0, 8)])
    with h5py.File("virtual.h5", "w") as file:
        layout = h5py.VirtualLayout((64,), "f4")
        layout[:] = h5py.VirtualSource("gzip.h5", "w", (64,))
        file.create_virtual_dataset("w", layout)
    with h5py.File("records.h5", "w") as file:
        file["w"] = np.zeros(2, "f4,i4")
    with h5py.File("loop.h5", "w") as file:
        file.update(w=ramp, title="words", soft=h5py.SoftLink("/w"), up=file["/"])

    for name in ["keras2.h5", "keras2-short.h5"]:
        with h5py.File(name, "w") as file:
            file["optimizer_weights/Adam/iter:0"] = 3
            top = file.create_group("model_weights")
            top.attrs.update(layer_names0=np.array([b"top", b"block"]), layer_names1=["a/bn"])
            layers = {"top": "top/kernel:0", "block": "inner/bias:0", "a/bn": "a/bn/beta:0",
                      "top_level_model_weights": "Variable:0"}
            for layer, weight in layers.items():
                top[f"{layer}/{weight}"] = ramp
                top[layer].attrs["weight_names"] = [weight]
            if "short" in name:
                del top["top/top"]
"""

KERAS_SAMPLES = """
    import h5py, keras, numpy as np, zipfile
    from keras import layers as L
    noise = np.random.default_rng(0)

    def shake(model):
        for v in model.weights:
            if "float" in v.dtype:
                v.assign(noise.uniform(0.5 if "variance" in v.name else -0.5, 0.9, v.shape))
        return model

    def named(layer, prefix=""):
        own = layer._trainable_variables + layer._non_trainable_variables
        arrays = {prefix + v.name: v.numpy() for v in own if "seed" not in v.name}
        for inner in layer._flatten_layers(include_self=False, recursive=False):
            arrays |= named(inner, f"{prefix}{inner.name}/")
        return arrays

    def save(name, line, image=()):
        inputs = [keras.Input((5, 4)), keras.Input((5, 5, 4))]
        def call(layer, x):
            return layer(x, x) if "Attention" in type(layer).__name__ else layer(x)
        outputs = {"line": inputs[0] + 0, "image": inputs[1] + 0}
        for x, some in zip(inputs, [line, image]):
            outputs |= {each.name: call(each, x) for each in some}
        model = shake(keras.Model(inputs, outputs))
        model.compile("adam", "mse")
        model.optimizer.build(model.trainable_variables)
        model.save(name + ".keras")
        model.save_weights(name + ".weights.h5")
        np.savez(name + ".npz", **named(model))
        given = [noise.normal(size=(2, *x.shape[1:])).astype("f4") for x in inputs]
        np.savez(name + ".run.npz", **model(given))
        return model

    block = keras.Sequential([L.Dense(3, name="inner"), L.LSTM(2, name="lstm")], name="block")
    save("layers", [
        L.Dense(4, name="dense_1"), L.Dense(4, use_bias=False, name="dense"), block,
        L.Conv1D(6, 2, groups=2, name="grouped"), L.GRU(3, name="gru"),
        L.SimpleRNN(3, name="rnn"), L.Bidirectional(L.LSTM(3), name="both"),
        L.MultiHeadAttention(2, 2, name="attention"), L.LayerNormalization(name="norm"),
        L.MultiHeadAttention(2, 2, use_bias=False, name="bare"),
    ], [
        L.Conv2DTranspose(4, (2, 3), name="up"), L.DepthwiseConv2D(2),
        L.DepthwiseConv2D(2, depth_multiplier=2, name="twice"),
        L.SeparableConv2D(3, 2, depth_multiplier=2, name="separable"),
        L.BatchNormalization(name="bn"),
    ])

    class Dense(keras.Layer):
        def build(self, shape):
            self.table = self.add_weight((4, 4), name="table")
        def call(self, x):
            return x @ self.table

    save("options", [
        L.BatchNormalization(scale=False, name="shifts"),
        L.LayerNormalization(center=False, name="n"),
        L.TimeDistributed(L.Dense(2, name="each"), name="steps"), L.PReLU(name="prelu"),
        L.RNN([L.LSTMCell(2, name="a"), L.GRUCell(2, name="b")], name="stack"),
        L.GroupQueryAttention(2, 2, 1, name="shared"), L.RMSNormalization(name="rms"),
    ])
    save("old_gru", [L.GRU(3, reset_after=False, name="gru")])
    save("custom", [Dense(name="mine")])

    model = shake(keras.Sequential([keras.Input((2,)), L.Dense(3, name="top")], name="m"))
    model.save("legacy.h5")
    np.savez("legacy.npz", **{v.path: v.numpy() for v in model.weights})
    model = keras.Sequential([keras.Input((2,)), L.Dense(3, use_bias=False)])
    model.quantize("int8")
    model.save_weights("int8.weights.h5")
    model = keras.Sequential([keras.Input((2,)), L.Dense(3, dtype="bfloat16", name="brain")])
    shake(model).save_weights("brain.weights.h5")
    np.savez("brain.npz", **{name: a.astype("f4") for name, a in named(model).items()})

    # Versions before 3.6 or so do not store the names of layers.
    with h5py.File("layers.weights.h5") as new, h5py.File("nameless.h5", "w") as old:
        for key in new:
            new.copy(key, old, without_attrs=True)
    with zipfile.ZipFile("nameless.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", zipfile.ZipFile("layers.keras").read("config.json"))
        archive.write("nameless.h5", "model.weights.h5")
"""


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    samples = Workbench(tmp_path_factory.mktemp("hdf5"))
    samples.tensorflow(HDF5_SAMPLES)
    return samples


@pytest.fixture(scope="module")
def keras(tmp_path_factory):
    samples = Workbench(tmp_path_factory.mktemp("keras"))
    samples.tensorflow(KERAS_SAMPLES)
    return samples


def arrays(path):
    return {name: torch.from_numpy(array) for name, array in np.load(path).items()}


def read(bench, source, rules="[]"):
    bench.run(bench.recipe(f"rules: {rules}"), source, "-o", "new.pt", "--force")
    return bench.load()


def refusal(bench, source):
    said = bench.run(bench.recipe("rules: []"), source, "-o", "refused.pt", status=2).stderr
    assert not (bench / "refused.pt").exists()
    return said


def flip(path, position, mask=1):
    data = bytearray(path.read_bytes())
    data[position] ^= mask
    path.write_bytes(data)


@pytest.mark.parametrize("number", range(3))
def test_random_datasets_read_as_h5py_reads_them(bench, plain, number):
    source, wanted = plain / f"random{number}.h5", arrays(plain / f"random{number}.h5.npz")
    assert_bits(read(bench, source), wanted)
    cut = "[{where: 'ndim > 1 and shape[1] > 1', do: [{slice: {dim: 1, start: 1, step: 2}},"
    got = read(bench, source, cut + " {transpose: [-1, ...]}]}]\nallow: [no-effect]")
    for name, tensor in wanted.items():
        if tensor.ndim > 1 and tensor.shape[1] > 1:
            assert_bits(got[name], tensor[:, 1::2].movedim(-1, 0))


def test_one_chunk_larger_than_the_cap_streams(bench, plain):
    recipe = bench.recipe("rules: [{cast: float16}]")
    assert peak_mib(bench, recipe, plain / "large.h5", "-o", "new.pt", "--max-memory=96MiB") <= 96
    assert torch.equal(bench.load()["w"], torch.arange(4096.0).half().expand(8192, -1))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("link", "an external link"),
        ("storage", "external storage"),
        ("virtual", "a virtual dataset"),
        ("lzf", "filter lzf"),
        ("scaleoffset", "filter scaleoffset"),
        ("records", "holds records"),
        ("keras2-short", "lack the Keras variable"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(bench, plain, name, words):
    assert words in refusal(bench, plain / f"{name}.h5")


def test_texts_and_second_names_are_left_out_with_a_note(bench, plain):
    assert list(read(bench, plain / "loop.h5")) == ["w"]
    notes = " ".join(bench.json("migrate.yaml", plain / "loop.h5", "-n")["notes"])
    assert "title" in notes and "soft" in notes


@pytest.mark.parametrize(("name", "words"), [("fletcher", "Fletcher-32"), ("gzip", "Adler-32")])
def test_a_chunks_checksum_catches_a_flipped_bit(bench, plain, name, words):
    path = shutil.copy(plain / f"{name}.h5", bench / "in.h5")
    assert_bits(read(bench, path), {"w": torch.arange(64.0)})
    flip(path, path.read_bytes().index(torch.arange(64.0).numpy().tobytes()) + 9)
    bench.run("migrate.yaml", path, "-n")
    assert words in refusal(bench, path)


def test_damage_is_never_a_crash(bench, plain):
    path, chance = shutil.copy(plain / "keras2.h5", bench / "in"), random.Random(0)
    command = [MIGRATE, bench / bench.recipe("rules: []"), path, "-n"]
    used = [i for i, byte in enumerate(path.read_bytes()) if byte and i >= 8]
    for position in chance.sample(used, 40):
        flip(path, position, 0xFF)
        done = subprocess.run(command, capture_output=True, timeout=120, check=False)
        assert done.returncode == 0 or (done.returncode == 2 and b"HDF5" in done.stderr), position
        flip(path, position, 0xFF)
    os.truncate(path, 3000)
    assert "HDF5" in refusal(bench, path)


def test_libhdf5_is_loaded_only_for_its_files(bench, plain):
    def libraries(source):
        traced = os.environ | {"LD_DEBUG": "files"}
        return bench.run(bench.recipe("rules: []"), source, "-n", env=traced).stderr

    assert "libhdf5" in libraries(plain / "gzip.h5")
    assert "libhdf5" not in libraries(bench.save({"w": torch.ones(1)}))


def test_keras_2_variables_are_named_and_ordered_by_their_layers(bench, plain):
    names = ["top/kernel", "block/inner/bias", "a/bn/beta", "Variable"]
    assert list(read(bench, plain / "keras2.h5")) == names
    assert "optimizer's variables" in bench.run("migrate.yaml", plain / "keras2.h5", "-n").stdout


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("layers.keras", "layers"),
        ("layers.weights.h5", "layers"),
        ("nameless.keras", "layers"),
        ("options.keras", "options"),
        ("legacy.h5", "legacy"),
    ],
)
def test_variables_have_the_names_that_keras_gives_them(bench, keras, name, wanted):
    assert_bits(read(bench, keras / name), arrays(keras / f"{wanted}.npz"))


def test_bfloat16(bench, keras):
    wanted = {name: tensor.bfloat16() for name, tensor in arrays(keras / "brain.npz").items()}
    assert_bits(read(bench, keras / "brain.weights.h5"), wanted)


def test_a_name_that_is_not_settled_is_the_datasets_path(bench, keras):
    names = set(read(bench, keras / "options.weights.h5"))
    assert {name for name in names if "/vars/" in name} == {
        *(f"layers/batch_normalization/vars/{i}" for i in range(3)),
        "layers/layer_normalization/vars/0",
        *(f"layers/time_distributed/layer/vars/{i}" for i in range(2)),
    }
    assert names - set(arrays(keras / "options.npz")) == {n for n in names if "/vars/" in n}
    assert list(read(bench, keras / "custom.keras")) == ["layers/dense/vars/0"]
    for name in ["int8.weights.h5", "nameless.h5"]:
        assert all("/vars/" in each for each in read(bench, keras / name))


def test_a_keras_file_is_checked_against_its_crc(bench, keras):
    path = shutil.copy(keras / "layers.keras", bench / "in")
    flip(path, path.read_bytes().index(np.load(keras / "layers.npz")["dense/kernel"].tobytes()))
    bench.run(bench.recipe("rules: []"), path, "-n")
    assert "Keras" in refusal(bench, path)
    os.truncate(path, zipfile.ZipFile(path).getinfo("model.weights.h5").header_offset)
    assert "Keras" in refusal(bench, path)


def test_one_shard_is_refused(bench, keras):
    path = shutil.copy(keras / "layers.weights.h5", bench / "model_00000.weights.h5")
    bench.write("model.weights.json", "{}")
    assert "one shard" in refusal(bench, path)


def torch_layers():
    def pair(**layers):
        return nn.ModuleDict(layers)

    return pair(
        dense_1=nn.Linear(4, 4),
        dense=nn.Linear(4, 4, bias=False),
        block=pair(inner=nn.Linear(4, 3), lstm=nn.LSTM(3, 2, batch_first=True)),
        grouped=nn.Conv1d(4, 6, 2, groups=2),
        gru=nn.GRU(4, 3, batch_first=True),
        rnn=nn.RNN(4, 3, batch_first=True),
        both=nn.LSTM(4, 3, batch_first=True, bidirectional=True),
        attention=nn.MultiheadAttention(4, 2, batch_first=True),
        bare=nn.MultiheadAttention(4, 2, bias=False, batch_first=True),
        norm=nn.LayerNorm(4, 1e-3),
        up=nn.ConvTranspose2d(4, 4, (2, 3)),
        depthwise_conv2d=nn.Conv2d(4, 4, 2, groups=4),
        twice=nn.Conv2d(4, 8, 2, groups=4),
        separable=pair(
            depthwise=nn.Conv2d(4, 8, 2, groups=4, bias=False), pointwise=nn.Conv2d(8, 3, 1)
        ),
        bn=nn.BatchNorm2d(4, 1e-3),
    ).eval()


@pytest.mark.parametrize("has_target", [True, False])
def test_each_layer_computes_what_it_did_in_keras(bench, keras, has_target):
    model, wanted = torch_layers(), arrays(keras / "layers.run.npz")
    target = ["--target", bench.describe(model.state_dict())] if has_target else []
    bench.run("keras-to-torch", keras / "layers.keras", "-o", "new.pt", "--strict", *target)
    model.load_state_dict(dict(bench.load()))
    line, image = wanted.pop("line"), wanted.pop("image").movedim(-1, 1)
    got = {name: model[name](line) for name in ["dense", "dense_1", "norm"]}
    got |= {name: model[name](line, line, line)[0] for name in ["attention", "bare"]}
    got |= {name: model[name](line)[1][0] for name in ["gru", "rnn"]}
    got["both"] = torch.cat(list(model.both(line)[1][0]), 1)
    got["block"] = model.block.lstm(model.block.inner(line))[0][:, -1]
    got["grouped"] = model.grouped(line.mT).mT
    for name in ["up", "depthwise_conv2d", "twice", "bn"]:
        got[name] = model[name](image).movedim(1, -1)
    got["separable"] = model.separable.pointwise(model.separable.depthwise(image)).movedim(1, -1)
    torch.testing.assert_close(got, wanted)


def test_a_gru_that_pytorch_cannot_compute_is_an_error(bench, keras):
    assert (
        "reset_after" in bench.run("keras-to-torch", keras / "old_gru.keras", "-n", status=1).stderr
    )


def attention(query, key, output):
    sizes = {"query": query, "key": key, "value": key, "attention_output": output}
    return {f"a/{part}/kernel": shape for part, shape in sizes.items()}


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        (attention([4, 2, 4], [4, 2, 4], [2, 4, 4]), "cannot hold"),
        (attention([4, 2, 2], [4, 1, 2], [2, 2, 4]), "cannot hold"),
        (attention([4, 2, 2], [4, 2, 2], [2, 2, 5]), "cannot hold"),
        ({"g/gru_cell/kernel": [4, 6], "g/gru_cell/recurrent_kernel": [2, 6]}, "reset_after"),
        ({"c/kernel": [3, 3, 4, 1], "c/bias": [4]}, "depthwise"),
        ({"c/kernel": [3, 3, 4, 2]}, "depthwise"),
        ({"c/kernel": [3, 2, 8], "c/recurrent_kernel": [3, 2, 8]}, "does not know"),
        ({"e/kernel": [4, 2, 2], "e/bias": [2, 2]}, "does not know"),
        ({"layers/gain/vars/0": [4, 4]}, "does not know"),
    ],
)
def test_what_the_set_cannot_be_sure_of_is_a_warning(bench, shapes, words):
    report = bench.json("keras-to-torch", bench.describe(shapes), "-n")
    assert set(codes(report, "warning")) == {"expectation"}
    assert words in report["diagnostics"][0]["message"]


def test_other_widths_of_keys_and_a_norm_without_a_gain(bench):
    shapes = attention([4, 2, 2], [3, 2, 2], [2, 2, 4])
    shapes |= {f"bn/{name}": [3] for name in ["beta", "moving_mean", "moving_variance"]}
    source = bench.save({name: torch.rand(shape) for name, shape in shapes.items()})
    bench.run("keras-to-torch", source, "-o", "new.pt", "--strict")
    layers = {"a": nn.MultiheadAttention(4, 2, bias=False, kdim=3, vdim=3), "bn": nn.BatchNorm1d(3)}
    nn.ModuleDict(layers).load_state_dict(dict(bench.load()))
    assert_bits(bench.load()["bn.weight"], torch.ones(3))


def test_a_target_tells_a_depthwise_convolution(bench):
    kernel, target = torch.rand(2, 3, 4, 1), bench.describe({"c.weight": [4, 1, 2, 3]})
    source = bench.save({"c/kernel": kernel})
    bench.run("keras-to-torch", source, "-o", "new.pt", "-t", target, "--strict")
    assert_bits(bench.load(), {"c.weight": kernel.permute(2, 3, 0, 1)})


def test_the_example(bench):
    example = copy_example(bench, "keras")
    follow_readme(example)
    real = example.json("migrate.yaml", "out/classifier.keras", "--dry-run")
    assert real["tensors"] == example.json("--dry-run")["tensors"]

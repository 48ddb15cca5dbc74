"""The library sets, each against the code that it stands in for."""

import json
from collections import OrderedDict

import pytest
import torch
from timm.layers import resample_abs_pos_embed
from timm.models import adapt_input_conv
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn.utils import fusion, parametrizations
from workbench import assert_bits, codes, numbered


def using(name, **params):
    return f"rules: [{json.dumps({'use': name, 'with': params})}]"


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("half", torch.float16), ("bfloat16", torch.bfloat16), ("float32", torch.float32)],
)
def test_casts(bench, name, dtype):
    source = {"w": torch.randn(9).double(), "norm.w": torch.randn(9).double(), "n": torch.tensor(3)}
    bench.run(name, bench.save(source), "-o", "new.pt", "--set", "keep=norm,gate")
    assert_bits(bench.load(), source | {"w": source["w"].to(dtype)})
    assert bench.migrate(using(name), source)["norm.w"].dtype == dtype


def test_average(bench):
    values = torch.randn(3, 50)
    files = [bench.save({"w": w, "n": torch.tensor(i)}, f"{i}.pt") for i, w in enumerate(values)]
    bench.run("average", *files, "-o", "new.pt")
    mean = (values[0] + values[1] + values[2]) * (1 / 3)
    assert_bits(bench.load(), {"w": mean, "n": torch.tensor(0)})


def test_weights_only(bench):
    model = nn.Linear(2, 3)
    optimizer = torch.optim.Adam(model.parameters()).state_dict()
    saved = {"epoch": 3, "model": nn.DataParallel(model).state_dict(), "optimizer": optimizer}
    bench.run("weights-only", bench.save(saved), "-o", "new.pt", "--strict")
    assert_bits(bench.load(), model.state_dict())


def test_wrappers_are_stripped_in_any_nesting(bench):
    model = nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2)))
    inner = checkpoint_wrapper(torch.compile(nn.Sequential(checkpoint_wrapper(model[1][0]))))
    wrapped = nn.DataParallel(torch.compile(nn.DataParallel(nn.Sequential(model[0], inner))))
    source = {f"_fsdp_wrapped_module.{name}": t for name, t in wrapped.named_parameters()}
    assert_bits(bench.migrate(using("strip-wrappers"), source, "--strict"), model.state_dict())


@pytest.mark.parametrize("name", ["strip-wrappers", "weights-only"])
def test_a_real_submodule_named_module(bench, name):
    block = nn.ModuleDict({"module": nn.Linear(2, 2), "gate": nn.Linear(2, 2)})
    model = nn.ModuleDict({"module": nn.Linear(2, 2), "block": block})
    bench.save(torch.compile(nn.DataParallel(model)).state_dict())
    warned = codes(bench.json(name, "old.pt", "-n"), "warning")["expectation"]
    assert warned == [f"_orig_mod.module.block.module.{end}" for end in ["weight", "bias"]]
    bench.run(name, "old.pt", "-o", "new.pt", "--set", "module=leading", "--strict")
    assert_bits(bench.load(), model.state_dict())
    bench.save(torch.compile(model).state_dict())
    bench.run(name, "old.pt", "-o", "new.pt", "--set", "module=nowhere", "--strict", "--force")
    assert_bits(bench.load(), model.state_dict())
    assert "leading" in bench.run(name, "old.pt", "-n", "--set", "module=first", status=2).stderr


def test_module_in_the_middle_of_every_name_is_a_wrapper(bench):
    model = nn.ModuleDict({part: nn.DataParallel(nn.Linear(2, 2)) for part in "gd"})
    assert "d.bias" in bench.migrate(using("strip-wrappers"), model.state_dict(), "--strict")


def normed_model(apply):
    """Weight norm over the first axis, the last, and none, and on a tensor of another name."""
    torch.manual_seed(0)
    layers = {
        "first": apply(nn.Conv1d(4, 6, 3)),
        "last": apply(nn.Conv2d(4, 6, 3), dim=3),
        "whole": apply(nn.Linear(4, 6), dim=None),
        "cell": apply(nn.GRUCell(4, 6), name="weight_hh"),
    }
    model = nn.ModuleDict(layers)
    model.pos_bias_v = nn.Parameter(torch.ones(2))
    return model


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_weight_norm(bench):
    old, new = normed_model(nn.utils.weight_norm), normed_model(parametrizations.weight_norm)
    for parameter in old.parameters():
        nn.init.normal_(parameter)
    new.load_state_dict(old.state_dict())  # PyTorch renames these as it loads them.
    renamed = bench.migrate(using("weight-norm-to-parametrizations"), old.state_dict())
    assert_bits(renamed, new.state_dict())

    for layer in new.children():
        nn.utils.parametrize.remove_parametrizations(layer, next(iter(layer.parametrizations)))
    for source in old.state_dict(), renamed:
        torch.testing.assert_close(
            bench.migrate(using("fold-weight-norm"), source), new.state_dict()
        )


@pytest.mark.parametrize(
    ("layer", "fuse"),
    [
        (nn.Conv1d(4, 6, 3, bias=False), fusion.fuse_conv_bn_eval),
        (nn.Conv3d(4, 6, 3, groups=2), fusion.fuse_conv_bn_eval),
        (nn.Linear(4, 6), fusion.fuse_linear_bn_eval),
    ],
)
def test_fold_batch_norm(bench, layer, fuse):
    norm = nn.BatchNorm1d(6, eps=0.01)
    for tensor in norm.weight, norm.bias, norm.running_mean, norm.running_var:
        nn.init.uniform_(tensor, 0.1, 2)
    model = nn.ModuleDict({"stem": nn.Sequential(layer, norm)}).eval()
    got = bench.migrate(using("fold-batch-norm", conv=0, norm=1, eps=0.01), model.state_dict())
    torch.testing.assert_close(got, fuse(layer, norm).state_dict(prefix="stem.0."))


FOLD = using("fold-batch-norm", conv=0, norm=1)


@pytest.mark.parametrize(
    ("layer", "norm"),
    [
        (nn.Conv1d(4, 6, 3), nn.BatchNorm1d(6, affine=False)),
        (nn.ConvTranspose1d(4, 1, 3), nn.BatchNorm1d(1)),
    ],
)
def test_a_folded_layer_gives_what_both_gave(bench, layer, norm):
    for tensor in [*norm.parameters(), norm.running_mean, norm.running_var]:
        nn.init.uniform_(tensor, 0.1, 2)
    model, x = nn.Sequential(layer, norm).eval(), torch.randn(2, 4, 5)
    wanted = model(x)
    model[:1].load_state_dict(bench.migrate(FOLD, model.state_dict(), "--strict"))
    torch.testing.assert_close(layer(x), wanted)


@pytest.mark.parametrize(
    ("inputs", "outputs", "bias"), [(1, 4, True), (1, 4, False), (4, 1, False), (2, 4, True)]
)
def test_a_transposed_convolution_is_refused_by_name(bench, inputs, outputs, bias):
    model = nn.Sequential(
        nn.ConvTranspose1d(inputs, outputs, 3, bias=bias), nn.BatchNorm1d(outputs)
    )
    assert "transposed" in bench.fail(FOLD, model.state_dict())["diagnostics"][0]["message"]


def test_a_gain_of_another_name_is_not_taken_for_none(bench):
    source = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).state_dict()
    source["1.gamma"] = source.pop("1.weight")
    assert codes(bench.fail(FOLD, source)) == {"expectation": ["1.gamma"]}


@pytest.mark.parametrize("channels", [1, 2, 3, 7])
def test_adapt_input_channels(bench, channels):
    kernel = torch.randn(5, 3, 3, 3)
    recipe = using("adapt-input-channels", conv="stem", channels=channels)
    got = bench.migrate(recipe, {"stem.weight": kernel})["stem.weight"]
    torch.testing.assert_close(got, adapt_input_conv(channels, kernel))


@pytest.mark.parametrize(
    ("old", "new", "prefix", "dtype"),
    [
        ([4, 4], [7, 7], 1, torch.float32),
        ([6, 6], [3, 5], 0, torch.float32),
        ([2, 8], [5, 4], 5, torch.float16),
        ([4, 4], [4, 4], 1, torch.float32),
    ],
)
def test_resize_position_embedding(bench, old, new, prefix, dtype):
    table = torch.randn(1, prefix + old[0] * old[1], 6, dtype=dtype)
    params = {"size": new, "prefix_tokens": prefix, "old_size": old if old[0] != old[1] else []}
    got = bench.migrate(using("resize-position-embedding", **params), {"a.pos_embed": table})
    torch.testing.assert_close(
        got, {"a.pos_embed": resample_abs_pos_embed(table, new, old, prefix)}
    )


def test_a_position_embedding_takes_its_size_from_the_target(bench):
    source = {"positions": torch.randn(17, 6)}
    recipe = using("resize-position-embedding", embedding="positions")
    got = bench.migrate(recipe, source, "--target", bench.describe({"positions": [37, 6]}))
    wanted = resample_abs_pos_embed(source["positions"][None], [6, 6])[0]
    torch.testing.assert_close(got["positions"], wanted)
    assert list(codes(bench.fail(recipe, source))) == ["expectation"]
    report = bench.fail(recipe, {"positions": torch.randn(18, 6)}, "--target", "target.yaml")
    assert "prefix_tokens" in report["diagnostics"][0]["message"]


def float8(*shape):
    return (torch.randn(shape) * 50).to(torch.float8_e4m3fn)


def test_dequantize_fp8(bench):
    blocks = {
        "ragged": (float8(10, 17), torch.rand(3, 3)),
        "narrow": (float8(9, 8), torch.rand(3, 1)),
    }
    blocks["experts"] = float8(2, 8, 9), torch.rand(2, 2, 2)
    others = {"rows": (float8(5, 20), torch.rand(5, 1)), "whole": (float8(5, 20), torch.rand(()))}
    source, wanted = {"norm.weight": numbered(3)}, {"norm.weight": numbered(3)}
    for name, (weight, scale) in blocks.items():
        source |= {f"{name}.weight": weight, f"{name}.weight_scale_inv": scale}
        rows, columns = torch.arange(weight.shape[-2]) // 4, torch.arange(weight.shape[-1]) // 8
        wanted[f"{name}.weight"] = (weight.float() * scale[..., rows[:, None], columns]).bfloat16()
    for name, (weight, scale) in others.items():
        source |= {f"{name}.weight": weight, f"{name}.weight_scale": scale}
        source[f"{name}.input_scale"] = torch.rand(1)
        wanted[f"{name}.weight"] = (weight.float() * scale).bfloat16()
    bench.save(source, "old/model.safetensors")
    config = {"model_type": "any", "quantization_config": {"weight_block_size": [4, 8]}}
    bench.write("old/config.json", json.dumps(config))

    bench.run("dequantize-fp8", "old", "-o", "new", "--strict")
    assert_bits(bench.load("new"), wanted)
    assert json.loads((bench / "new/config.json").read_text()) == {"model_type": "any"}
    report = bench.json("dequantize-fp8", "old", "--dry-run", "--set", "rows=8", status=1)
    assert list(codes(report)) == ["quantized"]
    packed = {"weight": torch.zeros(4, 4, dtype=torch.uint8), "weight_scale": torch.ones(4, 1)}
    assert codes(bench.fail(using("dequantize-fp8"), packed)) == {"quantized": ["weight"]}


def test_dequantize_fp8_as_transformers_does(bench):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    weight, scale = float8(256, 384), torch.rand(2, 3)
    source = bench.save({"weight": weight, "weight_scale_inv": scale}, "old.safetensors")
    bench.run("dequantize-fp8", source, "-o", "new/w.safetensors", "--set", "to=float32")
    wanted = Fp8Dequantize(None)._dequantize_one(weight, scale, torch.float32)
    assert_bits(bench.load("new"), {"weight": wanted})
    assert [path.name for path in (bench / "new").iterdir()] == ["w.safetensors"]


def test_tensorflow_to_torch(bench):
    bench.tensorflow("""
        import numpy as np
        import tensorflow.compat.v1 as tf
        tf.disable_eager_execution()
        random = np.random.default_rng(0)

        def variable(name, *shape, **options):
            value = random.uniform(0.5, 1.5, shape) - (len(shape) > 1)
            return tf.get_variable(name, initializer=value.astype("f"), **options)

        x = tf.gather(variable("words/embeddings", 48, 3), np.arange(48).reshape(1, 6, 8))
        x = tf.nn.conv2d(x, variable("net/0/weights", 3, 2, 3, 3), 1, "VALID")
        x += variable("net/0/biases", 3)
        moments = [variable(f"net/1/moving_{n}", 3, trainable=False) for n in ["mean", "variance"]]
        affine = variable("net/1/beta", 3), variable("net/1/gamma", 3)
        x = tf.nn.batch_normalization(x, *moments, *affine, 1e-5)
        kernel = variable("net/2/depthwise_kernel", 2, 3, 3, 2)
        x = tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "VALID")
        kernel = variable("net/3/kernel", 2, 2, 4, 6)
        x = tf.nn.conv2d_transpose(x, kernel, [1, 4, 6, 4], 1, "VALID")
        kernels = [variable("net/4/depthwise_kernel", 2, 2, 4, 2)]
        kernels += [variable("net/4/pointwise_kernel", 1, 1, 8, 4)]
        x = tf.nn.separable_conv2d(x, *kernels, [1] * 4, "VALID") + variable("net/4/bias", 4)
        x = tf.nn.conv1d(x[:, 0], variable("line/kernel", 3, 4, 5), 1, "VALID")
        x = x @ variable("dense/kernel", 5, 5) + variable("dense/bias", 5)
        for optimizer in tf.train.AdamOptimizer(), tf.train.MomentumOptimizer(0.1, 0.9):
            optimizer.minimize(tf.reduce_sum(x), tf.train.get_or_create_global_step())
        tf.train.ExponentialMovingAverage(0.9).apply(tf.trainable_variables())
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            tf.train.Saver().save(session, "old/model")
            open("output.json", "w").write(str(session.run(x).tolist()))
    """)
    net = nn.Sequential(
        nn.Conv2d(3, 3, (3, 2)),
        nn.BatchNorm2d(3),
        nn.Conv2d(3, 6, (2, 3), groups=3, bias=False),
        nn.ConvTranspose2d(6, 4, 2, bias=False),
        nn.Sequential(
            OrderedDict(
                depthwise=nn.Conv2d(4, 8, 2, groups=4, bias=False), pointwise=nn.Conv2d(8, 4, 1)
            )
        ),
    )
    layers = {"line": nn.Conv1d(4, 5, 3, bias=False), "dense": nn.Linear(5, 5)}
    model = nn.ModuleDict({"words": nn.Embedding(48, 3), "net": net, **layers}).eval()
    target = bench.describe(model.state_dict())
    bench.run("tensorflow-to-torch", "old", "-o", "new.pt", "--target", target, "--strict")
    model.load_state_dict(bench.load(), strict=True)

    x = net(model.words(torch.arange(48).view(1, 6, 8)).movedim(-1, 1))
    wanted = torch.tensor(json.loads((bench / "output.json").read_text()))
    torch.testing.assert_close(model.dense(model.line(x[:, :, 0]).mT), wanted)


def test_keras_3_weights_that_are_saved_under_the_optimizer_are_kept(bench):
    printed = bench.tensorflow("""
        import keras, numpy as np, tensorflow as tf
        model = keras.Sequential([keras.Input([3]), keras.layers.Dense(2)])
        model.compile("adam", "mse")
        model.train_on_batch(np.ones([1, 3]), np.ones([1, 2]))
        tf.train.Checkpoint(model=model, optimizer=model.optimizer).write("old/ckpt")
        print(model(np.ones([1, 3])).numpy().tolist())
    """)
    report = bench.json("tensorflow-to-torch", "old", "-o", "new.pt")
    assert list(codes(report, "warning")) == ["expectation"]
    assert [tensor.shape for tensor in bench.load().values()] == [(3, 2), (2,)]

    bench.recipe(r"""
        rules:
          - match: '^optimizer/_trainable_variables/(\d+)'
            rename: ${['kernel', 'bias'][$1]}
          - use: tensorflow-to-torch
    """)
    bench.run("migrate.yaml", "old", "-o", "new.pt", "--force", "--strict")
    layer = nn.Linear(3, 2)
    layer.load_state_dict(bench.load())
    torch.testing.assert_close(layer(torch.ones(1, 3)), torch.tensor(json.loads(printed)))

"""make.py FOLDER: writes small files with Flax, JAX, ONNX and Paddle.

Beside each, NAME.expected has the arrays that its library reads back, as safetensors.
`zero-N` is what examples/zero/train.py saves on three ranks in stage N.
"""

import pickle
import sys
from pathlib import Path

import flax
import jax
import ml_dtypes
import numpy as np
import onnx
import paddle
from flax import serialization, traverse_util
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

random = np.random.default_rng(0)


def values(shape, dtype="float32"):
    return np.asarray(random.normal(0, 50, shape)).astype(dtype)


def expect(path, arrays):
    save_file(
        {name: np.array(array, order="C") for name, array in arrays.items()}, f"{path}.expected"
    )


def write_flax(folder):
    kinds = ["float16", "bfloat16", "int8", "int32", "bool", "float8_e4m3fn"]
    tree = {"kinds": {kind: values((2, 3), kind) for kind in kinds}, "none": values((0, 2))}
    tree |= {"cut": values((9, 7)), "list": [values(()), np.float32(2)], "é" * 20: values(1)}
    serialization.MAX_CHUNK_SIZE = 100
    path = folder / "tree.msgpack"
    path.write_bytes(serialization.to_bytes(tree))
    back = serialization.msgpack_restore(path.read_bytes())
    expect(path, traverse_util.flatten_dict(back, sep="/"))

    state = {"step": 300, "params": {"w": values(2)}, "opt_state": {"0": {"mu": values(2)}}}
    path = folder / "state.msgpack"
    path.write_bytes(serialization.to_bytes(state | {"ema": {"a": {"w": values(2)}}, "lr": 0.5}))
    expect(path, {"params/w": state["params"]["w"]})

    frozen = flax.core.freeze(jax.tree.map(jax.numpy.asarray, {"a": tree["kinds"]}))
    path = folder / "jax.pkl"
    path.write_bytes(pickle.dumps({"params": frozen, "step": 1}))
    expect(path, traverse_util.flatten_dict(pickle.loads(path.read_bytes())["params"], sep="/"))


def write_onnx(folder):
    kinds = ["float32", "float64", "float16", "int8", "uint32", "int64", "bool", "complex64"]
    arrays = {f"{kind}": values((2, 3), kind) for kind in [*kinds, "bfloat16"]}
    tensors = [numpy_helper.from_array(array, f"raw.{name}") for name, array in arrays.items()]
    for name, array in arrays.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensors.append(helper.make_tensor(f"list.{name}", kind, array.shape, array.flatten()))
    body = helper.make_graph([], "body", [], [], [numpy_helper.from_array(values(300), "inner")])
    constant = helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(values(99)))
    nodes = [helper.make_node("Loop", [], ["y"], body=body), constant]
    model = helper.make_model(helper.make_graph(nodes, "main", [], [], tensors))
    for name, options in [("inline", {}), ("external", {"save_as_external_data": True})]:
        path = folder / f"{name}.onnx"
        onnx.save(model, path, location="external.data", **options)
        graph = onnx.load(path).graph
        found = [*graph.initializer, *graph.node[0].attribute[0].g.initializer]
        expect(path, {each.name: numpy_helper.to_array(each) for each in found})


def write_paddle(folder):
    layer = paddle.nn.Linear(20, 15)
    state = layer.state_dict() | {"brain": layer.weight[:2].astype("bfloat16")}
    for protocol in [2, 4]:
        path = folder / f"protocol-{protocol}.pdparams"
        paddle.save(state, str(path), protocol=protocol)
        back = {name: each.numpy() for name, each in paddle.load(str(path)).items()}
        expect(path, back | {"brain": back["brain"].view(ml_dtypes.bfloat16)})


if __name__ == "__main__":
    for write in [write_flax, write_onnx, write_paddle]:
        write(Path(sys.argv[1]))

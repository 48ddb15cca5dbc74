"""Seeds for hdf5_fuzzer.cc: a config, what the lister would say of a file, and that file."""

import json
import zlib


def group(path, **attributes):
    return {"path": path, "group": True, "attributes": attributes}


def dataset(path, shape, **storage):
    kind = {"type": "float16", "big_endian": False, "fill": [0, 60], "attributes": {}}
    return {"path": path, "shape": shape, **kind, **storage}


def seed(config, messages, content=bytes(range(32))):
    lines = [config, {"started": True}, {"read": [0, 8]}, *messages, {"done": True}]
    return "\n".join(map(json.dumps, lines)).encode() + b"\n\n" + content


def hdf5_seeds(_):
    packed = zlib.compress(bytes(range(8)))
    filters = [[2, 2, "shuffle"], [1, 4, "deflate"], [3, 0, "fletcher32"]]
    rows = [[0, 0, len(packed), 4], [3, len(packed), 12, 2]]
    chunked = [dataset("a/w", [3, 3], chunk=[2, 2], filters=filters), {"chunks": rows}]
    others = [dataset("b", [1], content=[1, 2]), dataset("c", []), {"path": "d", "passed": "is"}]
    yield seed(None, chunked + others, packed + bytes(12))

    layer = [group("a", weight_names=["b/kernel:0"]), dataset("a/b/kernel:0", [2], range=[0, 4])]
    yield seed(None, [group("", layer_names=["a"]), *layer])

    def entry(kind, name, **options):
        return {"module": "keras.layers", "class_name": kind, "config": {"name": name, **options}}

    both = entry("Bidirectional", "both", layer=entry("GRU", "forward_gru"))
    config = entry("Sequential", "m", layers=[entry("LayerNormalization", "n", scale=False), both])
    norm, gru = "layers/layer_normalization", "layers/bidirectional/forward_layer"
    layers = [norm, "layers/bidirectional", gru, f"{gru}/cell"]
    messages = [group(path) for path in ["", "vars", "layers", *layers]]
    messages += [group(f"{path}/vars") for path in layers]
    places = [f"{norm}/vars/0", f"{gru}/cell/vars/0", f"{gru}/cell/vars/1"]
    yield seed(config, messages + [dataset(path, [1, 3], range=[2, 6]) for path in places])

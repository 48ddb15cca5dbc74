"""examples/deepspeech, on checkpoints that TensorFlow writes and restores."""

import json

import pytest
from example_runner import copy_example, follow_readme
from workbench import Workbench, codes

LSTM = "cudnn_lstm/rnn/multi_rnn_cell/cell_0/cudnn_compatible_lstm_cell"
LAYERS = ["layer_1", "layer_2", "layer_3", LSTM, "layer_5", "layer_6"]

GRAPH = f"""
    import json, os
    import numpy as np
    import tensorflow.compat.v1 as tf
    tf.disable_eager_execution()

    def build(training):
        tf.reset_default_graph()
        parts = [(layer + "/weights", (4, 4)) for layer in {LAYERS}]
        parts += [(layer + "/bias", (4,)) for layer in {LAYERS}]
        loss = sum(tf.reduce_sum(tf.get_variable(name, shape)) for name, shape in parts)
        step = tf.train.get_or_create_global_step()
        if training:
            rate = tf.get_variable("learning_rate", (), trainable=False)
            tf.train.AdamOptimizer(rate).minimize(loss, step)
        return tf.Session(), {{variable.op.name: variable for variable in tf.global_variables()}}

    def values(session, variables):
        return {{name: value.tobytes().hex() for name, value in session.run(variables).items()}}
"""

SAVE = """
    random, saved = np.random.default_rng(0), {}

    def save(label, path, training=True, keep=lambda name: True, **options):
        session, variables = build(training)
        for variable in variables.values():
            variable.load(random.uniform(0, 1e6, variable.shape), session)
        variables = {name: variable for name, variable in variables.items() if keep(name)}
        tf.train.Saver(variables).save(session, os.path.abspath(path), **options)
        saved[label] = values(session, variables)

    save("best", "checkpoints/best_dev", global_step=5, latest_filename="best_dev_checkpoint")
    save("last", "checkpoints/train", global_step=9)
    save("older", "no-best/train", keep=lambda name: name != "learning_rate")
    save("cudnn", "cudnn/train", keep=lambda name: not ("lstm" in name and "Adam" in name))
    save("broken", "broken/train", keep=lambda name: not name.startswith("layer_3/bias"))
    save("fresh", "fresh/init")
    save("evaluation", "evaluation/init", training=False)
    print(json.dumps(saved))
"""

RESTORE = """
    restored = {}
    for training in True, False:
        session, variables = build(training)
        saver = tf.train.Saver()
        for folder in os.listdir("out"):
            if ("evaluation" not in folder) == training:
                saver.restore(session, tf.train.latest_checkpoint("out/" + folder))
                restored[folder] = values(session, variables)
    print(json.dumps(restored))
"""

# The source folder, the params, the checkpoint that is chosen, and the names that start afresh.
CASES = {
    "best-first": ("checkpoints", [], "best", ()),
    "else-last": ("no-best", [], "older", ("learning_rate",)),
    "else-fresh": ("empty", [], "fresh", ()),
    "forced-best": ("checkpoints", ["load=best"], "best", ()),
    "forced-last": ("checkpoints", ["load=last"], "last", ()),
    "forced-fresh": ("checkpoints", ["load=init"], "fresh", ()),
    "rate": ("checkpoints", ["force_initialize_learning_rate=true"], "best", ("learning_rate",)),
    "cudnn": ("cudnn", ["load_cudnn=true"], "cudnn", (f"{LSTM}/weights/A", f"{LSTM}/bias/A")),
    "drop-3": ("checkpoints", ["drop_source_layers=3"], "best", tuple(LAYERS[3:])),
    "drop-5": ("checkpoints", ["drop_source_layers=5"], "best", (*LAYERS[1:], "beta2")),
    "drop-9": ("checkpoints", ["drop_source_layers=9"], "best", (*LAYERS[1:], "beta2")),
    "evaluation": ("checkpoints", ["training=false", "drop_source_layers=2"], "best", ()),
}


def command(source, params):
    target = "evaluation" if "training=false" in params else "fresh"
    return ["migrate.yaml", source, "--target", target, *(f"--set={param}" for param in params)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The example's folder, and the bits of every checkpoint in it."""
    example = copy_example(Workbench(tmp_path_factory.mktemp("deepspeech")), "deepspeech")
    (example / "empty").mkdir()
    return example, json.loads(example.tensorflow(GRAPH + SAVE))


def test_tensorflow_restores_the_chosen_values(run):
    example, saved = run
    for name, (source, params, _, _) in CASES.items():
        example.run(*command(source, params), "-o", f"out/{name}")
    follow_readme(example)
    (example / "start").rename(example / "out/readme")
    restored = json.loads(example.tensorflow(GRAPH + RESTORE))

    for name, (*_, chosen, afresh) in (CASES | {"readme": ("best", ("layer_6",))}).items():
        graph = saved["evaluation" if name == "evaluation" else "fresh"]
        wanted = {key: (graph if key.startswith(afresh) else saved[chosen])[key] for key in graph}
        assert restored[name] == wanted, name


@pytest.mark.parametrize(
    ("source", "params"),
    [
        ("empty", ["training=false"]),
        ("empty", ["load=last"]),
        ("no-best", ["load=best"]),
        ("checkpoints", ["training=false", "load=init"]),
    ],
)
def test_having_no_checkpoint_to_load_is_an_error(run, source, params):
    example, _ = run
    report = example.json(*command(source, params), "-o", "none", status=2)
    assert list(codes(report)) == ["bad-input"]
    assert not (example / "none").exists()


def test_only_adam_slots_may_be_absent_and_only_from_cudnn(run):
    example, _ = run
    report = example.json(*command("broken", ["load_cudnn=true"]), "--dry-run", status=1)
    assert codes(report) == {"missing": ["layer_3/bias"]}
    report = example.json(*command("cudnn", []), "--dry-run", status=1)
    assert len(codes(report)["missing"]) == 4

"""train.py FOLDER: saves a small Flax model's training state, by Flax and by Orbax."""

import sys
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import serialization
from flax.training import train_state


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = nn.Conv(8, (3,), name="conv")(nn.Embed(20, 6, name="embed")(tokens))
        x = nn.BatchNorm(use_running_average=True, name="bn")(x)
        x = nn.LayerNorm(name="norm")(x + nn.MultiHeadDotProductAttention(2, name="attention")(x))
        return nn.Dense(3)(x.mean(1))


class State(train_state.TrainState):
    batch_stats: Any


folder, random = Path(sys.argv[1]).absolute(), np.random.default_rng(0)
model, tokens = Classifier(), random.integers(20, size=(4, 5))
shapes = jax.eval_shape(model.init, jax.random.key(0), tokens)
variables = jax.tree.map(lambda x: random.uniform(0.1, 0.9, x.shape).astype("f4"), shapes)
state = State.create(apply_fn=model.apply, tx=optax.adam(0.01), **variables)

folder.mkdir(parents=True, exist_ok=True)
(folder / "state.msgpack").write_bytes(serialization.to_bytes(state))
with ocp.StandardCheckpointer() as saver:
    saver.save(folder / "orbax", variables, force=True)
np.savez(folder / "sample.npz", tokens=tokens, logits=model.apply(variables, tokens))

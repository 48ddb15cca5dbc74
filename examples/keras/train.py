"""train.py FOLDER: trains a small model in Keras, and saves it with a sample of its output."""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
tf.config.run_functions_eagerly(True)  # For three steps, faster than tracing a graph.
layers = keras.layers

tokens = keras.Input((7,), dtype="int32")
x = layers.Embedding(20, 6, name="words")(tokens)
x = layers.Conv1D(10, 3, padding="same", name="conv")(x)
x = layers.ReLU()(layers.BatchNormalization(momentum=0.5, name="conv_norm")(x))
x = layers.Bidirectional(layers.GRU(4, return_sequences=True), name="gru")(x)
x = layers.LayerNormalization(name="norm")(x + layers.MultiHeadAttention(2, 4, name="mix")(x, x))
model = keras.Model(tokens, layers.Dense(3)(layers.GlobalAveragePooling1D()(x)))

texts = np.random.randint(20, size=(9, 7))
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.Adam(0.05), loss)
model.fit(texts, np.arange(9) % 3, epochs=3, verbose=0)

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
model.save(folder / "classifier.keras")
np.savez(folder / "sample.npz", texts=texts, logits=model(texts))

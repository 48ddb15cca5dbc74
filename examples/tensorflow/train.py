"""train.py FOLDER: trains a small model in TensorFlow, and saves it with a sample of its output."""

import sys

import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
layers = {
    "conv": keras.layers.Conv2D(8, 3),
    "norm": keras.layers.BatchNormalization(momentum=0.5),
    "lstm": keras.layers.LSTM(16),
    "dense": keras.layers.Dense(10),
}


def read(images: np.ndarray, training: bool) -> tf.Tensor:
    x = tf.nn.relu(layers["norm"](layers["conv"](images), training=training))
    columns = tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [len(images), x.shape[2], -1])
    return layers["dense"](layers["lstm"](columns))


images = np.random.normal(size=(10, 6, 9, 3)).astype("float32")
optimizer = keras.optimizers.Adam(0.05)
for _ in range(3):
    with tf.GradientTape() as tape:
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(range(10), read(images, True))
    weights = [weight for layer in layers.values() for weight in layer.trainable_weights]
    optimizer.apply(tape.gradient(loss, weights), weights)

tf.train.Checkpoint(**layers, optimizer=optimizer).save(f"{sys.argv[1]}/reader")
np.savez(f"{sys.argv[1]}/sample.npz", images=images, logits=read(images, False))

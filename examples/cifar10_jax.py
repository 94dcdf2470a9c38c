"""Trains a small network on CIFAR-10 with plain JAX, each batch shared among all local devices."""

import jax
import jax.numpy as jnp
import numpy as np
from cifar10_input import arguments, datasets
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def initial_weights(key):
    shapes = [(3, 3, 3, 16), (3, 3, 16, 32), (32 * 8 * 8, 10)]
    draw = jax.nn.initializers.lecun_normal()
    return [draw(own, shape) for own, shape in zip(jax.random.split(key, len(shapes)), shapes)]


@jax.jit
def logits(weights, images):
    for kernel in weights[:-1]:
        axes = "NHWC", "HWIO", "NHWC"
        images = jax.nn.relu(jax.lax.conv_general_dilated(images, kernel, (2, 2), "SAME", None, None, axes))
    return images.reshape(len(images), -1) @ weights[-1]


@jax.jit
def train_step(weights, velocity, images, labels):
    def loss(weights):
        return -jnp.take_along_axis(jax.nn.log_softmax(logits(weights, images)), labels[:, None], 1).mean()

    velocity = jax.tree.map(lambda old, slope: 0.9 * old - 0.01 * slope, velocity, jax.grad(loss)(weights))
    return jax.tree.map(jnp.add, weights, velocity), velocity


def main():
    options = arguments(__doc__).parse_args()
    train, held_out = datasets(options.data)
    train = train.to_jax(NamedSharding(Mesh(jax.local_devices(), "batch"), PartitionSpec("batch")))

    weights = initial_weights(jax.random.key(0))
    velocity = jax.tree.map(jnp.zeros_like, weights)
    for epoch in range(options.epochs):
        for images, labels in train:
            weights, velocity = train_step(weights, velocity, images, labels)
        hits = [logits(weights, images).argmax(1) == labels for images, labels in held_out.to_jax()]
        print(f"epoch {epoch + 1}: held-out accuracy {np.concatenate(hits).mean():.3f}")


if __name__ == "__main__":
    main()

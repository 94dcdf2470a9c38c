"""Trains a small network on CIFAR-10 with Keras 3. KERAS_BACKEND picks jax, torch or tensorflow."""

import keras
from cifar10_input import arguments, datasets


def network():
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            keras.layers.Conv2D(16, 3, strides=2, padding="same", activation="relu"),
            keras.layers.Conv2D(32, 3, strides=2, padding="same", activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(10),
        ]
    )


def main():
    options = arguments(__doc__).parse_args()
    train, held_out = (dataset.to_keras() for dataset in datasets(options.data))

    model = network()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(2e-3), loss, metrics=["accuracy"])
    model.fit(train, validation_data=held_out, epochs=options.epochs, verbose=2)
    print(f"held-out accuracy {model.evaluate(held_out, verbose=0)[1]:.3f}")


if __name__ == "__main__":
    main()

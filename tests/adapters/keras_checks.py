"""Run by test_training.py, in a process for each of Keras's back ends."""

import keras
import numpy as np
import pytest

import feedline as fl

X = np.random.default_rng(0).normal(size=(22, 3)).astype(np.float32)
Y = X @ np.array([[1], [-2], [3]], np.float32)
ROWS = fl.Dataset.from_tensor_slices((X, Y)).with_options(fl.Options(seed=0))


def new_model(**options):
    model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.05), "mse", **options)
    return model


def check(rows, **options):
    """Against Keras's own handling of the arrays."""
    ours, theirs, batches = new_model(**options), new_model(**options), rows.batch(4).to_keras()
    history = ours.fit(batches, validation_data=batches, epochs=3, verbose=0).history
    wanted = theirs.fit(X, Y, 4, validation_data=(X, Y), epochs=3, shuffle=False, verbose=0).history
    np.testing.assert_allclose(list(history.values()), list(wanted.values()), rtol=1e-4)
    for _ in range(2):
        assert ours.evaluate(batches, verbose=0) == pytest.approx(wanted["val_loss"][-1], rel=1e-4)
    predicted = ours.predict(rows.map(lambda x, y: x).batch(4).to_keras(), verbose=0)
    np.testing.assert_allclose(predicted, theirs.predict(X, verbose=0), atol=1e-5)


def main():
    check(ROWS, steps_per_execution=2)
    check(ROWS.filter(lambda x, y: y[0] < 100))

    model, endless = new_model(run_eagerly=True), ROWS.shuffle().repeat().batch(4).to_keras()
    model.fit(endless, steps_per_epoch=4, epochs=2, verbose=0)
    assert int(model.optimizer.iterations.numpy()) == 8
    with pytest.raises(ValueError, match="does not apply class_weight"):
        model.fit(endless, steps_per_epoch=1, class_weight={0: 2.0}, verbose=0)

import numpy as np
import pytest
from adapters.support import listed, numbers

import feedline as fl


def test_each_iterator_is_one_pass(tf):
    dataset, converted = numbers(seed=0), numbers(seed=0).to_tf()
    assert converted.element_spec == (tf.TensorSpec([None], tf.int64), tf.TensorSpec([None], tf.float32))
    assert [listed(converted) for _ in range(2)] == [listed(dataset) for _ in range(2)]


def test_spec_and_values_are_those_of_tf_data(tf):
    data = {"x": np.arange(24, dtype=np.uint8).reshape(6, 2, 2), "name": ["a", "é", "", "b\0", "c", "d"]}
    for drop in (False, True):
        ours = fl.Dataset.from_tensor_slices(data).batch(4, drop).to_tf()
        theirs = tf.data.Dataset.from_tensor_slices(data).batch(4, drop)
        assert (ours.element_spec, len(ours)) == (theirs.element_spec, len(theirs))
        np.testing.assert_equal(list(ours.as_numpy_iterator()), list(theirs.as_numpy_iterator()))


def test_lengths_that_are_endless_or_unknown(tf):
    endless = numbers().repeat().to_tf()
    assert endless.cardinality() == tf.data.INFINITE_CARDINALITY and len(list(endless.take(7))) == 7
    assert numbers().filter(lambda x, noise: x[0] > 3).to_tf().cardinality() == tf.data.UNKNOWN_CARDINALITY


def test_ragged_batches_and_tensors(tf):
    rows = [np.arange(n * m).reshape(n, m) for n, m in [(1, 2), (3, 1), (0, 2), (2, 2)]]
    [batch] = fl.Dataset.from_sequence(rows).ragged_batch(4).to_tf()
    assert batch.to_list() == [row.tolist() for row in rows]
    assert listed(numbers(seed=0).to_device("cpu").to_tf()) == listed(numbers(seed=0))


def test_a_late_change_of_shape_or_dtype_says_what_to_pass(tf):
    dataset = fl.Dataset.range(100).map(lambda n: np.zeros(1 + int(n == 99), np.float32))
    with pytest.raises(tf.errors.InvalidArgumentError, match="output_signature"):
        list(dataset.to_tf())
    assert len(list(dataset.to_tf(tf.TensorSpec([None], tf.float32)))[-1]) == 2
    with pytest.raises(tf.errors.InvalidArgumentError, match="dtype float32"):
        list(dataset.to_tf(tf.TensorSpec([None], tf.int32)))


def test_an_integer_too_large_for_the_signature_is_refused(tf):
    dataset = fl.Dataset.from_tensor_slices(np.array([-128, 127, 128]))
    iterator = iter(dataset.to_tf(tf.TensorSpec([], tf.int8)))
    assert [int(next(iterator)) for _ in range(2)] == [-128, 127]
    with pytest.raises(tf.errors.OpError, match="values from 128 to 128"):
        next(iterator)

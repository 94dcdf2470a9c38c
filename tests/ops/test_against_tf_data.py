"""The same pipeline, written once, gives the same elements in Feedline and in the installed TensorFlow."""

import inspect
import os

import numpy as np
import pytest
from ops import chains
from ops.support import MODES, outcomes, plain, values

import feedline as fl

CHAINS = int(os.environ.get("FEEDLINE_TEST_CHAINS", 50))


def assert_same(build, tf):
    theirs = build(chains.tf_data(tf))
    expected = [plain(element) for element in theirs]
    for mode in ("default", "debug"):
        ours = build(chains.FEEDLINE).with_options(MODES[mode])
        assert ours.cardinality() in (len(expected), theirs.cardinality(), fl.UNKNOWN_CARDINALITY)
        assert outcomes(ours) == expected, mode
        assert outcomes(ours) == expected, f"{mode}, second pass"


@pytest.mark.parametrize("name", chains.STEPS)
def test_each_operator(tf, name):
    names = chains.names_around(name)
    assert_same(lambda lib: chains.build(names, 0, lib, lib.Dataset.range(23)), tf)


@pytest.mark.parametrize("seed", range(CHAINS))
def test_random_chains(tf, seed):
    assert_same(lambda lib: chains.build(chains.names_for(seed, chains.STEPS), seed, lib), tf)


TEXT = [b"a", b"", b"b\0", b"a", "é".encode()]
NESTED = {"x": (np.arange(10.0).reshape(5, 2), np.arange(5)), "text": np.array(TEXT, object)}


def sentences(lib):
    return lib.Dataset.range(14).map(lambda x: lib.arange(x * 5 % 8))


def labelled_sentences(lib):
    return lib.Dataset.zip(sentences(lib), lib.Dataset.counter())


def boxes(lib):
    shapes = [(1, 3), (2, 2), (0, 4), (3, 1), (1, 1)]
    return lib.Dataset.from_generator(
        lambda: (np.full(shape, 0.5) for shape in shapes),
        output_signature=lib.TensorSpec((None, None), np.float32),
    )


CASES = {
    "nested text": lambda lib: lib.Dataset.from_tensor_slices(NESTED).batch(2),
    "nested text, unbatched": lambda lib: lib.Dataset.from_tensors(NESTED).repeat(2).unbatch(),
    "unique text": lambda lib: lib.Dataset.from_tensor_slices(TEXT).unique(),
    "windows of dicts": lambda lib: lib.Dataset.from_tensor_slices(NESTED).window(3, 1),
    "a list of datasets": lambda lib: lib.Dataset.from_tensor_slices(
        [lib.Dataset.range(2), lib.Dataset.range(5, 9)]
    ).interleave(lambda part: part, 2),
    "range of floats": lambda lib: lib.Dataset.range(5, -4, -2, output_type=np.float32),
    "counter of int32": lambda lib: lib.Dataset.counter(5, -3, np.int32).take(4),
    "a batch of everything": lambda lib: lib.Dataset.range(9).batch(10**6),
    "generator arguments": lambda lib: lib.Dataset.from_generator(
        lambda n: ((i, b"x", [i] * i) for i in range(n)),
        args=(3,),
        output_signature=(
            lib.TensorSpec((), np.int32),
            lib.TensorSpec((), np.bytes_),
            lib.TensorSpec([None], np.float32),
        ),
    ),
    "output_types": lambda lib: lib.Dataset.from_generator(lambda: [{"a": 1}], {"a": np.int16}, {"a": ()}),
    "padding to shapes": lambda lib: labelled_sentences(lib).padded_batch(
        3, ([9], []), (np.int64(-1), np.int64(0))
    ),
    "padding two axes": lambda lib: boxes(lib).padded_batch(2, [4, -1], 2.0),
    "padding text": lambda lib: lib.Dataset.from_tensor_slices(TEXT).batch(3).padded_batch(2),
    "padding to boundaries": lambda lib: labelled_sentences(lib).bucket_by_sequence_length(
        lambda x, _: lib.length(x), [3, 6, 9], [3, 2, 2, 1], pad_to_bucket_boundary=True
    ),
    "buckets without padding": lambda lib: sentences(lib).bucket_by_sequence_length(
        lib.length, list(range(1, 9)), [2] * 9, no_padding=True
    ),
    "negative keys": lambda lib: lib.Dataset.range(20).group_by_window(
        lambda x: 2 - x % 5, lambda key, group: group.map(lambda x: (key, x)), 3
    ),
    "a state that nests": lambda lib: lib.Dataset.range(6).scan(
        (np.int64(0), {"b": np.int64(1)}), lambda s, x: ((s[1]["b"], {"b": s[0] + s[1]["b"]}), (x, s[0]))
    ),
    "weights of zero": lambda lib: lib.Dataset.sample_from_datasets(
        [lib.Dataset.range(3), lib.Dataset.range(7, 9)], [0.0, 1.0]
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_cases(tf, name):
    assert_same(CASES[name], tf)


def test_a_pipeline_can_be_ported_one_step_at_a_time(tf):
    def build(lib):
        rows = lib.Dataset.from_tensors(tf.constant([[1, 2], [3, 4], [5, 6]])).unbatch()
        return rows.map(lambda x: (tf.cast(x, tf.float32), tf.reduce_sum(x))).padded_batch(
            2, (tf.TensorShape([None]), tf.TensorShape([]))
        )

    assert_same(build, tf)
    assert build(chains.FEEDLINE).element_spec[0] == fl.TensorSpec((None, None), tf.float32)


def test_ragged_batch(tf):
    theirs = [batch.to_list() for batch in sentences(chains.tf_data(tf)).ragged_batch(4)]
    assert [[row.tolist() for row in batch] for batch in sentences(chains.FEEDLINE).ragged_batch(4)] == theirs


def test_reduce_and_get_single_element(tf):
    def results(lib):
        pairs = lib.Dataset.range(3, 9).enumerate()
        total = pairs.reduce(np.int64(1), lambda state, pair: 2 * state + pair[0] * pair[1])
        return plain((total, pairs.batch(6).get_single_element()))

    assert results(chains.FEEDLINE) == results(chains.tf_data(tf))


@pytest.mark.parametrize(
    "build",
    [
        lambda lib: lib.Dataset.range(0),
        lambda lib: lib.Dataset.range(200).filter(lambda x: x < 0).batch(4, drop_remainder=True),
        lambda lib: lib.Dataset.from_tensor_slices(NESTED).shuffle(3).batch(2),
        lambda lib: lib.Dataset.range(999).batch(2).filter(lambda x: True).enumerate(),
        lambda lib: lib.Dataset.range(999).window(2).flat_map(lambda w: w.batch(2)).map(lambda x: x + 1),
        lambda lib: lib.Dataset.range(999).map(lambda x: lib.arange(1 + x // 900)).padded_batch(2, [None]),
        lambda lib: sentences(lib).padded_batch(2, [9], drop_remainder=True),
        lambda lib: lib.Dataset.range(999).batch(2, drop_remainder=True).batch(3).unbatch(),
        boxes,
    ],
)
def test_element_spec(tf, build):
    expected = tf.nest.map_structure(
        lambda spec: fl.TensorSpec(spec.shape, spec.dtype), build(chains.tf_data(tf)).element_spec
    )
    assert build(chains.FEEDLINE).element_spec == expected


def test_a_buffer_moves_elements_as_far_as_tf_data(tf):
    def moves(lib):
        order = np.array(values(lib.Dataset.range(4000).shuffle(50, seed=1).batch(4000)))[0]
        assert sorted(order) == list(range(4000))
        return np.arange(4000) - order

    ours, theirs = moves(chains.FEEDLINE), moves(chains.tf_data(tf))
    assert ours.min() == theirs.min() == -49
    np.testing.assert_allclose(np.percentile(ours, [10, 50, 90]), np.percentile(theirs, [10, 50, 90]), atol=6)


@pytest.mark.parametrize(
    "build",
    [
        lambda lib: lib.Dataset.sample_from_datasets(
            [lib.Dataset.from_tensors(np.int64(i)).repeat() for i in range(3)], [0.1, 0.6, 0.3], seed=2
        ),
        lambda lib: (
            lib.Dataset.counter()
            .map(lambda x: x % 7 // 3)
            .rejection_resample(lambda x: lib.cast(x, np.int32), [0.3, 0.4, 0.3], seed=2)
            .map(lambda label, x: x)
        ),
        lambda lib: lib.Dataset.random(seed=3).map(lambda x: x // 2**30),
    ],
)
def test_random_operators_have_the_same_distribution(tf, build):
    ours, theirs = (
        np.bincount(build(lib).take(1500).batch(1500).get_single_element()) / 1500
        for lib in (chains.FEEDLINE, chains.tf_data(tf))
    )
    np.testing.assert_allclose(ours, theirs, atol=0.06)


NOT_PROVIDED = {"fingerprint", "sparse_batch"}


def test_every_call_that_tf_data_takes_is_taken(tf):
    names = (
        {name for name in dir(tf.data.Dataset) if name[0] != "_"} - NOT_PROVIDED - {"element_spec", "range"}
    )
    pairs = [(getattr(fl.Dataset, name), getattr(tf.data.Dataset, name)) for name in sorted(names)]
    readers = ("TFRecordDataset", "TextLineDataset", "FixedLengthRecordDataset")
    for ours, theirs in [*pairs, *[(getattr(fl, name), getattr(tf.data, name)) for name in readers]]:
        own, wanted = (list(inspect.signature(each).parameters.values()) for each in (ours, theirs))
        assert [(p.name, p.kind) for p in own[: len(wanted)]] == [(p.name, p.kind) for p in wanted], ours
        for parameter, model in zip(own, wanted):
            if isinstance(model.default, bool | int | str | None):
                assert parameter.default == model.default, (ours, parameter)


def test_options_can_be_set_one_by_one():
    options = fl.Options()
    options.deterministic = False
    dataset = fl.Dataset.range(3).with_options(options)
    options.deterministic = dataset.options().seed = True
    assert dataset.options() == fl.Options(deterministic=False)
    with pytest.raises(AttributeError, match="no autotune; it has seed"):
        options.autotune = None


def test_iterators_have_next_and_get_next():
    iterator = fl.Dataset.range(3).as_numpy_iterator()
    assert (iterator.next(), iterator.get_next()) == (0, 1)

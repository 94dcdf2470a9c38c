"""The data and arguments that people really pass."""

import collections
import functools
import pathlib
import pickle

import cloudpickle
import numpy as np
import pytest
from ops import chains
from ops.support import Spy, outcomes, plain, values

import feedline as fl

Dataset = fl.Dataset
Point = collections.namedtuple("Point", "x y")


def objects(*items):
    return np.fromiter(items, object)


ADD_ELEMENTS = {"concatenate", "choose_from_datasets", "sample_from_datasets"}


@pytest.mark.parametrize("name", [name for name in chains.ALL_STEPS if name not in ADD_ELEMENTS])
def test_every_operator_takes_an_empty_dataset(name):
    for empty in (Dataset.from_tensor_slices([]), Dataset.from_generator(list)):
        assert outcomes(chains.build(chains.names_around(name), 1, start=empty)) == []


@pytest.mark.parametrize(
    ("given", "first_batch"),
    [
        ([("a.jpg", 1), ("b.jpg", 2)], (objects("a.jpg", "b.jpg"), np.array([1, 2]))),
        ([(1, 2), (3, 4)], np.array([[1, 2], [3, 4]])),
        ([{"a": 1, "b": 2.0}, {"b": 4.0, "a": 3}], {"a": np.array([1, 3]), "b": np.array([2.0, 4.0])}),
        (Point([1, 2], range(2)), Point(np.array([1, 2]), np.arange(2))),
        ([b"a\0", b""], objects(b"a\0", b"")),
        (["a", None], objects("a", None)),
        ([pathlib.Path("a"), pathlib.Path("b")], objects(pathlib.Path("a"), pathlib.Path("b"))),
        ([2**63 + 1, 1], np.array([2**63 + 1, 1], np.uint64)),
        (np.array(["a", "bc"]), objects("a", "bc")),
        (np.arange(6).reshape(3, 2).T, np.array([[0, 2, 4], [1, 3, 5]])),
    ],
)
def test_slices_batch_as_they_were_given(given, first_batch):
    assert outcomes(Dataset.from_tensor_slices(given).batch(2)) == [plain(first_batch)]


@pytest.mark.parametrize("method", ["batch", "padded_batch"])
@pytest.mark.parametrize("lines", [["a b", "c d"], [b"a b", b"c d"]])
def test_arrays_of_text_are_batched_in_object_arrays(method, lines):
    words = Dataset.from_tensor_slices(lines).map(lambda line: np.array(line.split()))
    [batch] = getattr(words, method)(2)
    assert (batch.dtype, batch.tolist()) == (object, [line.split() for line in lines])


def test_lists_of_different_lengths_are_arrays_too():
    doubled = Dataset.from_tensor_slices([[1], [2.5, 3], []]).map(lambda x: x * 2)
    assert outcomes(doubled) == [plain(np.array(row, np.float64)) for row in ([2], [5, 6], [])]
    assert values(Dataset.from_tensor_slices([["a", "b"], [], ["c"]]).padded_batch(3)) == [
        [["a", "b"], ["", ""], ["c", ""]]
    ]


@pytest.mark.parametrize("kind", [list, np.array])
def test_documents_of_tokens_are_packed(kind):
    documents = [list(range(100 * n, 100 * n + 1 + n % 7)) for n in range(200)]
    tokens = Dataset.range(200).map(lambda n: {"id": kind(documents[n]), "text": ["a"] * len(documents[n])})
    packed = tokens.unbatch().batch(16)
    assert [x for batch in packed for x in batch["id"]] == [x for document in documents for x in document]
    assert outcomes(packed) == outcomes(packed.with_options(fl.Options(debug=True)))


def test_editing_elements_changes_neither_the_source_nor_the_next_pass():
    array = np.arange(12).reshape(4, 3)
    for dataset in (Dataset.from_tensor_slices(array), Dataset.from_tensors(array).repeat(2).unbatch()):
        for variant in (dataset, dataset.batch(2), dataset.ragged_batch(2), dataset.map(chains.add_in_place)):
            assert outcomes(variant) == outcomes(variant)
    assert array.tolist() == np.arange(12).reshape(4, 3).tolist()


def test_a_generator_may_reuse_its_buffer():
    def fill():
        buffer = np.zeros(2, int)
        for buffer[:] in range(4):
            yield {"a": buffer}

    assert [batch["a"][:, 0].tolist() for batch in Dataset.from_generator(fill).batch(4)] == [[0, 1, 2, 3]]


def test_unproved_functions_run_as_in_a_loop():
    spy = Spy()
    dataset = Dataset.from_generator(lambda: map(spy, range(0, 90, 10))).map(lambda x: spy(x + 1))
    iterator = iter(dataset.filter(lambda x: spy(x + 1) != 12).flat_map(Dataset.from_tensors).batch(2))
    assert next(iterator).tolist() == [1, 21]
    assert spy.seen == [0, 1, 2, 10, 11, 12, 20, 21, 22]


def test_a_huge_batch_size_means_everything():
    assert values(Dataset.range(3).shuffle(seed=0).map(abs).batch(2**62).map(np.sort)) == [[0, 1, 2]]
    assert values(Dataset.range(3).batch(40).repeat(30)) == [[0, 1, 2]] * 30


@pytest.mark.parametrize("join", [lambda a, b: a.concatenate(b), lambda a, b: b.concatenate(a)])
def test_a_thousand_datasets_can_be_concatenated(join):
    whole = functools.reduce(join, [Dataset.range(start, start + 2) for start in range(0, 2000, 2)])
    assert sorted(whole.shuffle()) == list(range(2000))


def test_a_chain_of_a_hundred_operators():
    dataset = Dataset.range(100)
    for _ in range(34):
        dataset = dataset.map(lambda x: x + 1).filter(lambda x: x > 0).skip(1)
    assert values(dataset) == list(range(68, 134))


def test_a_dataset_can_be_pickled():
    dataset = Dataset.range(9).map(lambda x: x + 1).shuffle().batch(2)
    assert values(pickle.loads(cloudpickle.dumps(dataset))) == values(dataset)


def test_lengths_are_known_where_they_can_be(tmp_path):
    numbers = Dataset.range(10)
    assert len(numbers.batch(3).rebatch(4)) == 3
    assert len(numbers.batch(3, drop_remainder=True).unbatch()) == 9
    assert numbers.repeat().batch(2).unbatch().cardinality() == fl.INFINITE_CARDINALITY
    assert numbers.filter(bool).cardinality() == fl.UNKNOWN_CARDINALITY
    (tmp_path / "lines").write_text("a\nb\nc\n")
    with pytest.raises(TypeError, match=r"cardinality\(scan=True\)"):
        len(fl.TextLineDataset(tmp_path / "lines"))
    assert fl.TextLineDataset(tmp_path / "lines").cardinality(scan=True) == 3
    assert len(fl.TextLineDataset(tmp_path / "lines").shuffle().batch(2)) == 2


def shapes(*each):
    return Dataset.from_generator(lambda: map(np.ones, each))


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (lambda: Dataset.from_tensor_slices(([1, 2], [1])), r"lengths \[1, 2\]"),
        (lambda: Dataset.from_tensor_slices("abc"), "not str"),
        (lambda: Dataset.from_generator(x for x in ()), "a function that makes a generator"),
        (lambda: Dataset.from_generator(lambda: [1.5], np.int32), "int32 cannot"),
        (lambda: Dataset.from_generator(lambda: [[1]], np.int32, [2]), r"shape \(1,\)"),
        (lambda: Dataset.range(3).batch(0), "batch_size must be at least 1"),
        (lambda: Dataset.range(3).shard(2, 2), "below num_shards"),
        (lambda: Dataset.range(3).unbatch(), "has a scalar"),
        (lambda: Dataset.range(3).flat_map(lambda x: [x]), "must return a Dataset, not list"),
        (lambda: Dataset.range(3).scan(0, lambda state, x: state), r"\(new state, output\)"),
        (lambda: Dataset.range(3).repeat().shuffle(), r"above repeat\(\)"),
        (lambda: Dataset.range(3).filter(bool).map(abs).shuffle(), r"filter.*Write shuffle\(buffer_size\)"),
        (lambda: Dataset.range(3).split(8, 2), "add up to 1"),
        (lambda: Dataset.range(3).get_single_element(), "more than one"),
        (lambda: Dataset.sample_from_datasets([Dataset.range(3)], [0.5, 0.5]), "1 datasets but 2 weights"),
        (lambda: Dataset.choose_from_datasets([Dataset.range(3)], Dataset.range(2)), "below 1, not"),
        (lambda: shapes(1, 2).batch(2), r"shapes \(1,\) \(row 0\) and \(2,\) \(row 1\).*padded_batch"),
        (lambda: shapes(1, 3).padded_batch(2, [2]), "axis of 3 to 2"),
        (lambda: Dataset.from_tensor_slices([{"a": 1}, {"b": 1}]).batch(2), "nest differently"),
        (lambda: Dataset.from_generator(lambda: [{1}]).batch(2), "type set.*collate_fn"),
    ],
)
def test_a_mistake_is_named(mistake, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        list(mistake())

"""What goes into a table comes out with the same types and bits."""

import collections
import datetime
import decimal
import pathlib
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from store.support import exact, stream

import feedline as fl
from feedline.store import writer

Point = collections.namedtuple("Point", "x y")

DTYPES = st.one_of(arrays.scalar_dtypes(), arrays.unicode_string_dtypes(), arrays.array_dtypes(max_size=2))
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_side=0, max_side=3, max_dims=2))
KINDS = [
    st.none() | st.booleans(),
    st.integers(),
    st.floats(),
    st.text(st.characters()),
    st.binary(),
    st.integers(-9, 9).map(np.int16),
    st.lists(st.integers(0, 9)).map(lambda items: np.array(items, np.float32)),
    st.tuples(st.binary(), st.floats(width=32).map(np.float32)),
    ARRAYS,
]
VALUES = st.recursive(
    st.one_of(*KINDS),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.builds(Point, inner, inner)
        | st.dictionaries(st.text(max_size=2) | st.integers(0, 3), inner, max_size=3)
    ),
    max_leaves=5,
)


def source(values):
    return fl.Dataset.from_generator(lambda: iter(values))


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.one_of(*[st.lists(kind, max_size=9) for kind in [*KINDS, VALUES]]), st.sampled_from([1, 3, 100]))
def test_any_values_come_back_in_order_and_by_position(tmp_path_factory, values, rows_in_block):
    folder, expected = tmp_path_factory.mktemp("values"), stream(source(values))
    order = [int(position) for position in fl.Dataset.range(len(values)).shuffle(seed=1)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "_MOST_WAITING", rows_in_block)
        source(values).save(folder)
        memory = source(values).cache()
        assert stream(memory) == expected
    for kept in (memory, fl.Dataset.load(folder)):
        assert stream(kept) == expected
        assert stream(kept.shuffle(seed=1)) == [expected[position] for position in order]


RARE = [
    2**80,
    -(2**63),
    1 + 2j,
    "\ud800",
    bytearray(b"a"),
    [bytearray(b"a"), (1, 2), {3}],
    frozenset({1}),
    collections.OrderedDict(b=1, a=2),
    {(1, 2): np.int8(3)},
    np.str_(""),
    np.bytes_(b"a"),
    np.datetime64("2020-01-02"),
    np.array([b"a\0", "b", None], object),
    np.array(["a", "bc"], "T"),
    np.asfortranarray(np.arange(6).reshape(2, 3)),
    np.arange(3, dtype=">i4"),
    pathlib.Path("a/b"),
    decimal.Decimal("1.10"),
    datetime.date(2020, 1, 2),
    datetime.datetime(2020, 1, 2, 3, 4, 5, 6, datetime.UTC),
    datetime.timedelta(1, 2, 3),
    (),
    {},
]


@pytest.mark.parametrize("value", RARE, ids=ascii)
def test_rarer_values(tmp_path, value):
    source([value, value]).save(tmp_path)
    assert stream(fl.Dataset.load(tmp_path)) == [exact(value)] * 2


def test_tensors_and_bfloat16(tmp_path):
    import ml_dtypes
    import torch

    tensors = [torch.arange(6.0).reshape(2, 3).T, torch.ones(2, dtype=torch.bfloat16), torch.tensor(True)]
    halves = np.arange(3).astype(ml_dtypes.bfloat16)
    source([(*tensors, halves)]).save(tmp_path)
    [(*loaded, loaded_halves)] = fl.Dataset.load(tmp_path)
    for got, expected in zip(loaded, tensors, strict=True):
        torch.testing.assert_close(got, expected, rtol=0, atol=0)
    assert exact(loaded_halves) == exact(halves)


class Thing:
    def __init__(self, number):
        self.numbers = [number]


def test_other_objects_stay_in_memory_and_are_refused_by_a_file(tmp_path):
    things = fl.Dataset.range(3).map(lambda x: (x, [Thing(int(x))]))
    memory = things.cache().with_options(fl.Options(memory_budget=1))
    for _ in range(3):
        for number, [thing] in memory:
            assert thing.numbers == [number]
            thing.numbers.append("edited")
    with pytest.raises(TypeError, match="cannot store an object of the class Thing"):
        next(iter(things.cache(tmp_path / "things")))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("shape", [(), (3,), (32, 32, 3), (120, 100, 3)])
def test_batches_from_many_blocks(cached, shape, monkeypatch):
    monkeypatch.setattr(writer, "_SMALLEST_BLOCK", 1)
    array = np.random.default_rng(0).integers(256, size=(90, *shape), dtype=np.uint8)
    ds = cached(source(array).enumerate())
    assert len(list(ds)) == 90
    for pipeline in (ds.batch(32), ds.shuffle().batch(32), ds.repeat(2).batch(100)):
        for positions, batch in pipeline:
            np.testing.assert_array_equal(batch, array[positions], strict=True)


def test_records_and_features_of_any_length(tmp_path):
    with fl.io.TFRecordWriter(tmp_path / "in.tfrecord") as out:
        for number in range(3000):
            out.write(fl.io.encode_example({"ids": [7] * (number % 5 + 1), "tag": f"secret{number % 2}"}))
    features = {"ids": fl.io.VarLenFeature(np.int64), "tag": fl.io.FixedLenFeature([], bytes)}
    ds = fl.TFRecordDataset(tmp_path / "in.tfrecord").map(
        lambda raw: (raw, fl.io.parse_example(raw, features))
    )
    ds = ds.filter(lambda _, example: example["tag"] == b"secret0")
    ds.save(tmp_path / "out")
    assert stream(fl.Dataset.load(tmp_path / "out")) == stream(ds)
    assert b"secret1" not in (tmp_path / "out" / "data.feedline").read_bytes()


def test_a_loaded_dataset_is_pickled_by_its_path(tmp_path):
    fl.Dataset.range(100_000).save(tmp_path)
    pickled = pickle.dumps(fl.Dataset.load(tmp_path))
    assert len(pickled) < 2000
    assert sum(pickle.loads(pickled)) == sum(range(100_000))
    fl.Dataset.range(5).save(tmp_path)
    with pytest.raises(fl.DataError, match="replaced"):
        pickle.loads(pickled)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK", "I", "F"])
def test_pillow_images(tmp_path, mode):
    from PIL import Image

    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8))
    picture = picture.convert(mode)
    picture.info["dpi"] = (72, 72)
    source([picture]).save(tmp_path)
    assert list(fl.Dataset.load(tmp_path)) == [picture]

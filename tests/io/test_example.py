import dataclasses
import pickle

import numpy as np
import pytest

from feedline import io
from feedline.core.columns import Bytes, Dense, Objects, Ragged, object_array
from feedline.core.errors import DataError
from feedline.io.example import _PARSE_EXAMPLE
from feedline.io.schema import schema_of
from feedline.io.tfrecord import read_blocks

DTYPES = {"bytes_list": bytes, "float_list": np.float32, "int64_list": np.int64}
OTHER_MESSAGES = ("lingvo_en_fr", "magenta_", "nucleus_", "ranking_")


def same(ours, theirs):
    theirs = theirs.numpy() if hasattr(theirs, "numpy") else theirs
    if isinstance(theirs, bytes):
        assert type(ours) is bytes
        assert ours == theirs
    else:
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert (
            ours.tolist() == theirs.tolist() if ours.dtype.hasobject else ours.tobytes() == theirs.tobytes()
        )


def same_nested(ours, theirs):
    """Object arrays of arrays, against lists of lists."""
    assert len(ours) == len(theirs)
    for our_row, their_row in zip(ours, theirs):
        if isinstance(our_row, np.ndarray):
            same_nested(our_row, their_row)
        else:
            assert our_row == their_row or (our_row != our_row and their_row != their_row)


def to_tensorflow(tf, features):
    def convert(spec):
        dtype = tf.string if spec.dtype is bytes else tf.as_dtype(spec.dtype)
        if isinstance(spec, io.VarLenFeature):
            return tf.io.RaggedFeature(dtype)
        return getattr(tf.io, type(spec).__name__)(**dataclasses.asdict(spec) | {"dtype": dtype})

    return {name: convert(spec) for name, spec in features.items()}


def compare(ours, theirs):
    assert set(ours) == set(theirs)
    for name, value in theirs.items():
        if hasattr(value, "to_list"):
            same_nested(ours[name], value.to_list())
        else:
            same(ours[name], value)


def survey(named_features):
    """Each name's dtype, and the numbers of values that it is seen with."""
    found = {}
    for name, feature in named_features:
        if kind := feature.WhichOneof("kind"):
            found.setdefault(name, (DTYPES[kind], set()))[1].add(len(getattr(feature, kind).value))
    return found


def schemas(found):
    """The tightest specs, then both of the variable ones."""
    fixed = {
        name: io.FixedLenFeature([] if count == 1 else [count], dtype, b"?" if dtype is bytes else -1)
        for name, (dtype, counts) in found.items()
        if len(counts) == 1 and (count := max(counts))
    }
    free = {name: io.VarLenFeature(dtype) for name, (dtype, _) in found.items()}
    padded = {name: io.FixedLenSequenceFeature([], dtype, True) for name, (dtype, _) in found.items()}
    return free | fixed, free, padded


def records_of(path):
    return [record for block in read_blocks(str(path)) for record in block.records.rows()]


def test_shared_examples_parse_as_with_tensorflow(tf, shared_data):
    compared = 0
    for path in sorted((shared_data / "tfrecord").iterdir()):
        if path.name.startswith(OTHER_MESSAGES) or not (records := records_of(path)):
            continue
        examples = map(tf.train.Example.FromString, records)
        found = survey(item for example in examples for item in example.features.feature.items())
        for features in schemas(found) if found else ():
            theirs = to_tensorflow(tf, features)
            compare(io.parse_example(records, features), tf.io.parse_example(records, theirs))
            compare(
                io.parse_single_example(records[-1], features),
                tf.io.parse_single_example(records[-1], theirs),
            )
        compared += bool(found)
    assert compared >= 11


def test_shared_sequence_examples_parse_as_with_tensorflow(tf, shared_data):
    records = records_of(shared_data / "tfrecord" / "tfx_sequence_eval.gz")
    examples = list(map(tf.train.SequenceExample.FromString, records))
    context = schemas(survey(item for example in examples for item in example.context.feature.items()))[1]
    found = survey(
        (name, step)
        for example in examples
        for name, steps in example.feature_lists.feature_list.items()
        for step in steps.feature
    )
    free = schemas(found)[1]
    steps = {
        name: io.FixedLenSequenceFeature([max(counts)], dtype, True)
        for name, (dtype, counts) in found.items()
        if len(counts) == 1 and max(counts)
    }
    assert steps
    for sequences in free, free | steps:
        theirs = tf.io.parse_sequence_example(
            records, to_tensorflow(tf, context), to_tensorflow(tf, sequences)
        )
        for our_part, their_part in zip(io.parse_sequence_example(records, context, sequences), theirs):
            compare(our_part, their_part)


def test_other_messages_are_data_errors(shared_data):
    for path in (shared_data / "tfrecord").iterdir():
        for record in records_of(path)[:5] if path.name.startswith(OTHER_MESSAGES) else ():
            with pytest.raises(DataError):
                io.parse_example(record, {"label": io.FixedLenFeature([], np.int64)})


def test_sequences_as_with_tensorflow(tf):
    records = [
        io.encode_sequence_example(
            {"id": count}, {"xy": np.ones((count, 2)), "words": [[b"w\0"] * step for step in range(count)]}
        )
        for count in (3, 0, 2)
    ]
    context = {"id": io.FixedLenFeature([], np.int64)}
    sequences = {
        "xy": io.FixedLenSequenceFeature([2], np.float32),
        "words": io.VarLenFeature(bytes),
        "absent": io.FixedLenSequenceFeature([], bytes, allow_missing=True),
    }
    specs = to_tensorflow(tf, context), to_tensorflow(tf, sequences)
    for function, serialized in (
        ("parse_sequence_example", records),
        ("parse_single_sequence_example", records[0]),
    ):
        ours, theirs = (
            getattr(io, function)(serialized, context, sequences),
            getattr(tf.io, function)(serialized, *specs),
        )
        for our_part, their_part in zip(ours, theirs, strict=True):
            compare(our_part, their_part)


@pytest.mark.parametrize(
    "spec",
    [
        io.FixedLenFeature([], np.int64, 7),
        io.VarLenFeature(np.int64),
        io.FixedLenSequenceFeature([], np.int64, True, 9),
    ],
)
def test_duplicates_and_empty_features_as_with_tensorflow(tf, spec):
    values = [5, -6, None, np.zeros(0, int), 1.5, [1, 2]]
    theirs = to_tensorflow(tf, {"a": spec})
    for first in values:
        for second in values:
            batch = [io.encode_example({"a": first}) + io.encode_example({"a": second}), b""]
            try:
                expected = tf.io.parse_example(batch, theirs)
            except tf.errors.InvalidArgumentError:
                with pytest.raises(DataError):
                    io.parse_example(batch, {"a": spec})
            else:
                compare(io.parse_example(batch, {"a": spec}), expected)


@pytest.mark.parametrize(
    "record, spec, cause",
    [
        ({"b": 1}, io.FixedLenFeature([], np.int64), "'a' is missing"),
        ({"a": None}, io.FixedLenFeature([], np.int64), "'a' is missing"),
        ({"b": 1}, io.FixedLenSequenceFeature([], np.int64), "'a' is missing.*allow_missing"),
        ({"a": 1.0}, io.FixedLenFeature([], np.int64, 0), "'a' holds float32, not int64"),
        ({"a": "x"}, io.VarLenFeature(np.int64), "'a' holds bytes, not int64"),
        ({"a": [1, 2]}, io.FixedLenFeature([], np.int64), r"'a' has 2 values, but shape \(\) needs 1"),
        ({"a": [1, 2, 3]}, io.FixedLenSequenceFeature([2], np.int64), "'a' has 3 values.*multiple of 2"),
        (b"\xff\xd8\xff", io.VarLenFeature(np.int64), "not a valid Example"),
        (io.encode_example({"a": 1})[:-1] + b"\x80", io.VarLenFeature(np.int64), "'a' is malformed"),
    ],
)
def test_bad_records(record, spec, cause):
    record = record if isinstance(record, bytes) else io.encode_example(record)
    good = io.encode_example({"a": np.ones(getattr(spec, "shape", ()), int)})
    for serialized, row in (record, None), ([good, good, record], 2):
        with pytest.raises(DataError, match=cause) as raised:
            io.parse_example(serialized, {"a": spec})
        assert raised.value.row == row


def test_a_bad_step_is_named():
    records = [io.encode_sequence_example({}, {"a": steps}) for steps in ([1, 2], [], [1, [2, 3]])]
    with pytest.raises(DataError, match="row 2 of the batch: at step 1, feature 'a' has 2 values"):
        io.parse_sequence_example(records, sequence_features={"a": io.FixedLenSequenceFeature([], np.int64)})


FEATURES = {
    "float": io.FixedLenFeature([], np.float32),
    "text": io.FixedLenFeature([], bytes),
    "grid": io.FixedLenFeature([2, 2], np.int64, [1, 2, 3, 4]),
    "pair": io.FixedLenFeature([2], bytes, ["x", b"y\0"]),
    "free": io.VarLenFeature(np.int64),
    "steps": io.FixedLenSequenceFeature([], bytes, True, b"pad\0"),
}


def numbered(count):
    return [
        io.encode_example(
            {"float": row / 2, "text": b"%d\0" % row, "free": [row], "steps": [b"s"] * (row % 4)}
        )
        for row in range(count)
    ]


@pytest.mark.parametrize("count", [1, 3, 256, 273, 1024])
def test_columns(count):
    records = Bytes.pack(numbered(count))
    columns = _PARSE_EXAMPLE.run(records, schema=schema_of(FEATURES))
    assert list(columns) == list(FEATURES)
    assert [type(column) for column in columns.values()] == [Dense, Bytes, Dense, Dense, Ragged, Ragged]
    assert columns["text"].values is records.values
    for name in "float", "grid":
        flags = columns[name].array.flags
        assert (flags.c_contiguous, flags.aligned, flags.writeable) == (True, True, True)
    assert columns["float"].array.tolist() == [row / 2 for row in range(count)]
    assert columns["grid"].array.tolist() == [[[1, 2], [3, 4]]] * count
    assert columns["pair"].array.tolist() == [[b"x", b"y\0"]] * count


def test_each_batch_is_padded_on_its_own():
    records = object_array(numbered(4))
    schema = schema_of(FEATURES)
    for column in Dense(records.reshape(2, 2)), Objects([list(records[:2]), records[2:]]):
        columns = _PARSE_EXAMPLE.run(column, schema=schema)
        first, second = columns["steps"].rows()
        assert first.tolist() == [[b"pad\0"], [b"s"]]
        assert second.shape == (2, 3)
        assert columns["text"].rows()[1].tolist() == [b"2\0", b"3\0"]
        assert columns["free"].rows()[1][1].tolist() == [3]


def test_an_empty_batch():
    parsed = io.parse_example([], FEATURES)
    assert [value.shape for value in parsed.values()] == [(0,), (0,), (0, 2, 2), (0, 2), (0,), (0, 0)]


def test_only_fixed_features_run_on_rows():
    batches, fixed = Dense(object_array(numbered(2))[None]), {"schema": schema_of({"text": FEATURES["text"]})}
    assert _PARSE_EXAMPLE.on_rows([batches], fixed) == fixed
    assert _PARSE_EXAMPLE.on_rows([batches], {"schema": schema_of(FEATURES)}) is None


def test_what_counts_as_a_record():
    (record,) = numbered(1)
    for kind in bytearray, memoryview, np.bytes_:
        assert io.parse_example(kind(record), FEATURES)["text"] == b"0\0"
    for wrong in "text", 3, None, [record, 3], np.zeros(3, np.uint8), np.array([record]):
        with pytest.raises(TypeError, match="parse_example takes bytes"):
            io.parse_example(wrong, FEATURES)


def test_editing_the_dict_or_a_default_afterwards():
    default = np.array([1, 2])
    features = {"a": io.FixedLenFeature([2], np.int64, default)}
    default[0] = 9
    io.parse_example(b"", features)["a"][1] = 9
    assert io.parse_example(b"", features)["a"].tolist() == [1, 2]
    features["a"] = io.FixedLenFeature([], np.int64, 3)
    assert io.parse_example(b"", features) == {"a": 3}


def test_specs_are_values(tf):
    spec = io.FixedLenFeature([2], np.float32, [np.nan, 0.0])
    assert spec == io.FixedLenFeature(2, tf.float32, np.array([np.nan, 0]))
    assert spec != io.FixedLenFeature([2], np.float32, [np.nan, -0.0])
    assert io.VarLenFeature(tf.string) == io.VarLenFeature(bytes)
    assert pickle.loads(pickle.dumps(schema_of(FEATURES))) == schema_of(FEATURES)
    assert not pickle.loads(pickle.dumps(spec)).default_value.flags.writeable
    with pytest.raises(dataclasses.FrozenInstanceError):
        spec.shape = ()


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: io.VarLenFeature(np.int32), "bytes, np.int64 or np.float32"),
        (lambda: io.VarLenFeature(str), "bytes, np.int64 or np.float32"),
        (lambda: io.FixedLenFeature([None], bytes), "VarLenFeature"),
        (lambda: io.FixedLenFeature([-1], bytes), "VarLenFeature"),
        (lambda: io.FixedLenFeature([], np.int64, 0.5), "does not fit"),
        (lambda: io.FixedLenFeature([], bytes, 0), "does not fit"),
        (lambda: io.FixedLenFeature([3], np.int64, [1, 2]), "does not fit"),
        (lambda: io.parse_example(b"", {}), "empty"),
        (lambda: io.parse_example(b"", ["a"]), "must be a dict"),
        (lambda: io.parse_example(b"", {"a": [np.int64]}), "must be an fl.io"),
        (lambda: io.parse_sequence_example(b"", None, FEATURES), "sequence feature 'float'"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()

from itertools import product

import fsspec
import numpy as np
import pytest

from feedline import io
from feedline.core.columns import Bytes, Dense, Ragged, object_array
from feedline.core.errors import DataError
from feedline.io.raw import _DECODE_RAW

BYTES = {"stored": np.dtype(np.uint8), "fixed_length": None}


@pytest.mark.parametrize(
    "dtype, options",
    [
        *product(["uint8", "int16", "float32", "int64"], [{"fixed_length": 8}, {"fixed_length": 24}]),
        *product(["uint8", "int16", "float16", "float32", "int64", "bool"], [{}, {"little_endian": False}]),
    ],
)
def test_as_with_tensorflow(tf, dtype, options):
    for data in bytes(range(16)), [bytes(range(16)), bytes(range(1, 17))]:
        expected = tf.io.decode_raw(data, dtype, **options).numpy()
        found = io.decode_raw(data, tf.as_dtype(dtype), **options)
        np.testing.assert_array_equal(found, expected, strict=True)
        assert (found.flags.writeable, found.flags.aligned) == (True, True)


@pytest.mark.parametrize("dtype", ["<u1", "<f4", ">i2", "?"])
def test_long_values_are_decoded_into_an_array_of_their_own(dtype):
    values = [np.random.default_rng(seed).bytes(1 << 16) for seed in range(3)]
    expected = np.frombuffer(b"".join(values), np.uint8 if dtype == "?" else dtype).reshape(3, -1)
    native = np.dtype(dtype).newbyteorder("=")
    column = Bytes.pack(values)
    for found in (
        io.decode_raw(values, native, little_endian=dtype[0] != ">"),
        _DECODE_RAW.run(column, stored=np.dtype(dtype), fixed_length=None).array,
    ):
        assert found.dtype == native and found.tobytes() == expected.astype(native).tobytes()
        found[:] = 0
    assert column.rows() == values


def test_columns_are_dense_only_when_lengths_agree():
    for values, kind in ([b"ab", b"cd"], Dense), ([b"ab", b"", b"c"], Ragged), ([b"", b""], Dense):
        column = _DECODE_RAW.run(Bytes.pack(values), **BYTES)
        assert type(column) is kind
        assert [row.tobytes() for row in column.rows()] == values


def test_lengths_must_agree_within_a_batch_only():
    batches = Dense(object_array([b"a", b"b", b"cd", b"ef"]).reshape(2, 2))
    assert [batch.tobytes() for batch in _DECODE_RAW.run(batches, **BYTES).rows()] == [b"ab", b"cdef"]
    assert _DECODE_RAW.on_rows([batches], BYTES) is None
    assert _DECODE_RAW.on_rows([batches.take(slice(1))], BYTES) == BYTES
    with pytest.raises(DataError, match=r"row 1 of the batch.*equal lengths"):
        io.decode_raw([b"a", b"bc"], np.uint8)


def test_bad_input():
    with pytest.raises(DataError, match="3 bytes, not a multiple of 2"):
        io.decode_raw(b"abc", np.int16)
    with pytest.raises(TypeError, match="out_type"):
        io.decode_raw(b"abc", bytes)
    with pytest.raises(ValueError, match="fixed_length"):
        io.decode_raw(b"abc", np.int16, fixed_length=3)


def test_read_file(tmp_path):
    path, url = tmp_path / "a", f"memory://{tmp_path}/a"
    path.write_bytes(b"local\0")
    with fsspec.open(url, "wb") as file:
        file.write(b"remote")
    for name in path, str(path), bytes(path), np.str_(path):
        assert io.read_file(name) == b"local\0"
    assert io.read_file(url) == b"remote"
    with pytest.raises(FileNotFoundError):
        io.read_file(tmp_path / "b")
    with pytest.raises(TypeError, match="one path"):
        io.read_file(0)

import numpy as np
import pytest

from feedline import io

LIMITS = [0, 127, 128, -1, 2**63 - 1, -(2**63)]


@pytest.mark.parametrize(
    "value, kind, stored",
    [
        *((value, "int64_list", [value]) for value in LIMITS),
        (LIMITS * 50, "int64_list", LIMITS * 50),
        (True, "int64_list", [1]),
        (np.uint8(200), "int64_list", [200]),
        (np.arange(4, dtype=">i2").reshape(2, 2).T, "int64_list", [0, 2, 1, 3]),
        (np.zeros(0, int), "int64_list", []),
        (1.5, "float_list", [1.5]),
        (-np.inf, "float_list", [-np.inf]),
        ([1, 0.5], "float_list", [1, 0.5]),
        (np.ones((20, 20), np.float16), "float_list", [1] * 400),
        (b"", "bytes_list", [b""]),
        ("é", "bytes_list", ["é".encode()]),
        ([b"a\0" * 100, "b"], "bytes_list", [b"a\0" * 100, b"b"]),
        ([[b"a\0"], [b"b"]], "bytes_list", [b"a\0", b"b"]),
        (np.array(["a", "bc"]), "bytes_list", [b"a", b"bc"]),
        (None, None, None),
        ([], None, None),
    ],
)
def test_gives_the_bytes_that_protobuf_does(tf, value, kind, stored):
    feature = tf.train.Feature(**{kind: {"value": stored}} if kind else {})
    expected = tf.train.Example(features={"feature": {"é" * 70: feature}})
    assert io.encode_example({"é" * 70: value}) == expected.SerializeToString()


@pytest.mark.parametrize(
    "value",
    [2**63, 2**70, [-1, 2**63], np.array([2**63], np.uint64), 1j, [b"a", 1], [1, "a"], {"b": 1}, [[1], []]],
)
def test_what_does_not_fit_is_refused(value):
    with pytest.raises((TypeError, ValueError, OverflowError), match="in feature 'a'"):
        io.encode_example({"a": value})

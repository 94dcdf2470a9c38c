import bz2
import errno
import gzip
import io
import lzma
import zlib

import numpy as np
import pytest

from feedline.core.errors import DataError
from feedline.io.compression import Decompressed, compression_of

TEXT = np.random.default_rng(0).integers(97, 105, 700_000, np.uint8).tobytes()


def opened(data):
    return Decompressed(io.BytesIO(data), compression_of(data))


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lambda data: lzma.compress(data, preset=0)])
def test_streams_follow_each_other(pack):
    streams = pack(TEXT) + pack(b"") + bytes(100_000) + pack(b"end") + bytes(3)
    assert opened(streams).read() == TEXT + b"end"


def test_output_far_larger_than_its_input():
    assert opened(zlib.compress(bytes(5_000_000))).read() == bytes(5_000_000)


def test_serves_text_readers():
    lines = io.TextIOWrapper(io.BufferedReader(opened(gzip.compress(b"a\nb\n"))))
    assert list(lines) == ["a\n", "b\n"]


def unfinished(data):
    deflater = zlib.compressobj()
    return deflater.compress(data) + deflater.flush(zlib.Z_SYNC_FLUSH)


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda: unfinished(TEXT), "cut off"),
        (lambda: unfinished(TEXT) + b"\xff" * 9, "corrupt"),
        (lambda: zlib.compress(TEXT)[:-4] + b"oops", "corrupt"),
        (lambda: gzip.compress(TEXT)[:-8] + bytes(8), "corrupt"),
        (lambda: gzip.compress(TEXT) + b"trailing rubbish", "corrupt"),
        (lambda: gzip.compress(TEXT) + b"\x1f", "cut off"),
        (lambda: bz2.compress(TEXT) + b"?" + bz2.compress(b"more")[1:], "corrupt"),
        (lambda: bz2.compress(TEXT) + b"BZ", "no end"),
        (lambda: lzma.compress(TEXT, preset=0) + b"\xfd?" + lzma.compress(b"more")[2:], "corrupt"),
    ],
)
def test_all_before_the_damage_is_delivered(make, cause):
    stream, delivered = opened(make()), b""
    with pytest.raises(DataError, match=cause):
        while piece := stream.read(100_000):
            delivered += piece
    assert delivered == TEXT
    with pytest.raises(DataError, match=cause):
        stream.read(1)


@pytest.mark.parametrize("compression", ["gzip", "bz2", "xz", "zstd"])
@pytest.mark.parametrize("error", [ConnectionError("gave up"), OSError(errno.EIO, "Input/output error")])
def test_an_outage_is_not_called_damage(compression, error):
    class Failing(io.RawIOBase):
        def readable(self):
            return True

        def readinto(self, buffer):
            raise error

    with pytest.raises(type(error)):
        Decompressed(Failing(), compression).read()

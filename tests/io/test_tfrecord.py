import gzip
import struct
import subprocess
import sys
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from feedline.core import buffers
from feedline.core.errors import DataError
from feedline.io.stretches import read_stretches
from feedline.io.tfrecord import checked_records, is_compressed, read_blocks, record_offsets
from feedline.io.writer import TFRecordWriter

COMPRESSIONS = [None, "gzip", "zlib"]


def write(path, records, compression=None):
    with TFRecordWriter(path, compression) as writer:
        for record in records:
            writer.write(record)
    return str(path)


def read(path, offset=0):
    """The records, the numbers of the damaged ones, and the cause if the tail is lost."""
    records, damaged = [], []
    try:
        for block in read_blocks(str(path), offset):
            assert len(block.records)
            assert block.offset == offset + sum(map(len, records)) + 16 * len(records)
            damaged += (block.damaged + len(records)).tolist()
            records += block.records.rows()
    except DataError as error:
        return records, damaged, error.cause
    return records, damaged, None


def read_records(path, starts, stops):
    """The records between these offsets, and the rows that are damaged or gone."""
    frames, errors = read_stretches([path], np.zeros(len(starts), np.int64), starts, stops)
    records, damaged = checked_records(frames)
    return records, np.union1d(damaged, list(errors)).astype(int)


def random_records(sizes):
    generator = np.random.default_rng(0)
    return [generator.bytes(size) for size in sizes]


def header(length):
    data, crc = struct.pack("<Q", length), 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def test_shared_files_read_as_with_tensorflow(tf, shared_data):
    paths = sorted((shared_data / "tfrecord").iterdir())
    assert paths
    for path in paths:
        compression = {".gz": "GZIP", ".tfr": "ZLIB"}.get(path.suffix, "")
        expected = list(tf.data.TFRecordDataset(str(path), compression).as_numpy_iterator())
        assert read(path) == (expected, [], None)
        assert is_compressed(str(path)) == bool(compression)


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tensorflow_and_we_read_each_other(tf, tmp_path, compression):
    records = random_records([*range(300), 70_000, 0, 5_000_000, 3])
    ours = write(tmp_path / "ours", records, compression)
    assert list(tf.data.TFRecordDataset(ours, compression).as_numpy_iterator()) == records
    with tf.io.TFRecordWriter(str(tmp_path / "theirs"), compression) as writer:
        for record in records:
            writer.write(record)
    assert read(tmp_path / "theirs") == (records, [], None)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_no_records(tmp_path, compression):
    assert read(write(tmp_path / "a", [], compression)) == ([], [], None)


@pytest.mark.parametrize("length", [0x8B1F, 0x088B1F, 0x9C78, 0x0178])
def test_a_length_that_looks_like_a_compression_mark(tmp_path, length):
    path = write(tmp_path / "a", [bytes(length)])
    assert not is_compressed(path)
    assert read(path) == ([bytes(length)], [], None)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_resumes_at_an_offset(tmp_path, compression):
    records = random_records([1000] * 500)
    path = write(tmp_path / "a", records, compression)
    for done in (1, 321, 500):
        assert read(path, 1016 * done) == (records[done:], [], None)
    assert "cut off" in read(path, 1016 * 501)[2]


def test_blocks_start_small_and_stay_bounded(tmp_path):
    path = write(tmp_path / "a", [bytes(1000)] * 20_000, "gzip")
    sizes = [len(block.records.values) for block in read_blocks(path)]
    assert sizes[0] == 1 << 16
    assert max(sizes) == 1 << 22


def test_every_flipped_byte_is_found(tmp_path):
    records = random_records([5, 150, 0, 9])
    path = tmp_path / "a"
    offsets, _ = record_offsets(write(path, records))
    good = path.read_bytes()
    for at in range(len(good)):
        path.write_bytes(good[:at] + bytes([good[at] ^ 0x10]) + good[at + 1 :])
        row = int(np.searchsorted(offsets, at, "right")) - 1
        found, damaged, lost = read(path)
        if at - offsets[row] < 12:
            assert (found, damaged) == (records[:row], [])
            assert "damaged" in lost
        else:
            assert (damaged, lost, found[row + 1 :]) == ([row], None, records[row + 1 :])
        assert record_offsets(str(path))[1] == lost
        assert read_records(str(path), offsets[:-1], offsets[1:])[1].tolist() == [row]


def test_every_cut_is_found(tmp_path):
    records = random_records([5, 40, 0, 9])
    path = tmp_path / "a"
    offsets, _ = record_offsets(write(path, records))
    good = path.read_bytes()
    for size in range(len(good)):
        path.write_bytes(good[:size])
        whole = int(np.searchsorted(offsets, size, "right")) - 1
        found, damaged, lost = read(path)
        assert (found, damaged) == (records[:whole], [])
        assert lost is None if size in offsets else "cut off" in lost
        indexed, cause = record_offsets(str(path))
        assert (indexed.tolist(), cause) == (offsets[: whole + 1].tolist(), lost)
        assert read_records(str(path), offsets[:-1], offsets[1:])[1].tolist() == list(range(whole, 4))


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_a_cut_compressed_file_gives_its_records_and_then_an_error(tmp_path, compression):
    records = random_records([30] * 5)
    path = tmp_path / "a"
    write(path, records, compression)
    good = path.read_bytes()
    for size in range(1, len(good)):
        path.write_bytes(good[:size])
        found, damaged, lost = read(path)
        assert (found, damaged) == (records[: len(found)], [])
        assert "cut off" in lost
    assert found == records


@pytest.mark.parametrize(
    "content", [b"a,b\n1,2\n" * 9, b"hello", b"x^2 is a square\n", gzip.compress(b"a" * 99)]
)
def test_not_a_tfrecord(tmp_path, content):
    (tmp_path / "a").write_bytes(content)
    records, _, lost = read(tmp_path / "a")
    assert not records
    assert "not a TFRecord" in lost


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
@pytest.mark.parametrize("length, cause", [(2**30, "cut off"), (2**40, "limit"), (2**64 - 1, "limit")])
def test_an_absurd_length_is_refused_without_allocating_it(tmp_path, monkeypatch, pack, length, cause):
    path = tmp_path / "a"
    read(write(path, [b"good"]))
    path.write_bytes(pack(path.read_bytes() + header(length) + bytes(300_000)))
    monkeypatch.setattr(buffers, "empty", np.empty)  # whose memory is always traced
    tracemalloc.start()
    records, _, lost = read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert records == [b"good"]
    assert cause in lost
    assert peak < 10_000_000
    if pack is bytes:
        assert record_offsets(str(path))[1] == lost


@pytest.mark.parametrize("folder", ["{}", "memory://{}"])
def test_records_by_offset(tmp_path, folder):
    sizes = [3] * 60_000 + [40_000, 0, 700_000, 50_000, 7] * 3
    records = random_records(sizes)
    path = write(folder.format(tmp_path) + "/a", records)
    offsets, lost = record_offsets(path)
    assert (np.diff(offsets).tolist(), lost) == ([size + 16 for size in sizes], None)
    rows = np.array([5, 6, 7, 60_002, 5, 0, 60_014, 60_001, 60_000])
    found, damaged = read_records(path, offsets[rows], offsets[rows + 1])
    assert (found.rows(), damaged.tolist()) == ([records[row] for row in rows], [])
    assert read_records(path, offsets[:0], offsets[:0])[0].rows() == []
    assert read_records(path, offsets[:1], offsets[2:3])[1].tolist() == [0]
    assert read(path, int(offsets[60_000]))[0] == records[60_000:]


def test_a_compressed_file_has_no_offsets(tmp_path):
    with pytest.raises(ValueError, match="compressed"):
        record_offsets(write(tmp_path / "a", [b"a"], "gzip"))


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_flush_makes_records_readable(tmp_path, compression):
    with TFRecordWriter(tmp_path / "a", compression) as writer:
        reused = bytearray(b"one")
        writer.write(reused)
        reused[:] = b"two"
        writer.write(memoryview(reused))
        writer.flush()
        assert read(tmp_path / "a")[0] == [b"one", b"two"]


def test_writer_refuses_misuse(tmp_path):
    with pytest.raises(ValueError, match="compression"):
        TFRecordWriter(tmp_path / "a", "zip")
    with TFRecordWriter(tmp_path / "a") as writer, pytest.raises(TypeError, match="bytes, not str"):
        writer.write("text")
    writer.close()
    for late in (lambda: writer.write(b""), writer.flush):
        with pytest.raises(ValueError, match="closed"):
            late()


def test_threads_share_a_writer(tmp_path):
    records = random_records([500] * 5000)
    with TFRecordWriter(tmp_path / "a") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(writer.write, records))
    assert sorted(read(tmp_path / "a")[0]) == sorted(records)


def test_a_writer_left_open_loses_nothing(tmp_path):
    script = (
        "import sys, feedline.io.writer as w; kept = w.TFRecordWriter(sys.argv[1], 'gzip'); kept.write(b'a')"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "a"], check=True)
    assert read(tmp_path / "a") == ([b"a"], [], None)

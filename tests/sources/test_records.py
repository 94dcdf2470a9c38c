"""TFRecord, text and fixed-length files, beside tf.data."""

import gzip

import numpy as np
import pytest
from sources.support import outcomes, saved, write_numbered, zipped

import feedline as fl
from feedline.io import lines


def test_shared_tfrecords_read_as_with_tensorflow(tf, shared_data):
    expected = []
    for path in sorted((shared_data / "tfrecord").iterdir()):
        compression = {".gz": "GZIP", ".tfr": "ZLIB"}.get(path.suffix, "")
        expected += tf.data.TFRecordDataset(str(path), compression).as_numpy_iterator()
    assert list(fl.TFRecordDataset(shared_data / "tfrecord" / "*")) == expected


def test_a_flipped_byte_costs_one_record(tmp_path):
    paths = write_numbered(tmp_path, "tfrecord", [3, 10])
    data = bytearray(paths[1].read_bytes())
    data[len(data) * 45 // 100] ^= 1
    paths[1].write_bytes(data)
    found = outcomes(fl.TFRecordDataset(paths))
    assert [type(each) for each in found] == [bytes] * 7 + [fl.DataError] + [bytes] * 5
    assert str(found[7]) == f"{paths[1]}, record 4: the record is damaged: its checksum (CRC) is wrong"
    assert sorted(map(str, outcomes(fl.TFRecordDataset(paths).shuffle()))) == sorted(map(str, found))


def test_a_file_that_is_no_tfrecord(tmp_path):
    path = saved(tmp_path / "a", "name,age\nAda,36\n")
    [error] = outcomes(fl.TFRecordDataset(path))
    assert str(error).startswith(f"{path}, record 0: not a TFRecord file")


@pytest.mark.parametrize(
    "example, cause", [({"y": 1}, "missing"), ({"x": [1.0, 2.0]}, "float"), ({"x": [1, 2, 3]}, "3")]
)
@pytest.mark.parametrize("order", [lambda ds: ds, lambda ds: ds.shuffle(seed=0)])
def test_a_bad_example_is_named(tmp_path, example, cause, order):
    with fl.io.TFRecordWriter(tmp_path / "a") as writer:
        for number in range(500):
            writer.write(fl.io.encode_example(example if number == 321 else {"x": [number, 0]}))
    features = {"x": fl.io.FixedLenFeature([2], np.int64)}
    found = outcomes(
        order(fl.TFRecordDataset(tmp_path / "a")).map(lambda r: fl.io.parse_example(r, features))
    )
    expected = [int(number) for number in order(fl.Dataset.range(500))]
    error = found.pop(expected.index(321))
    assert (error.path, error.record) == (str(tmp_path / "a"), 321)
    assert cause in error.cause
    assert [each["x"][0] for each in found] == [number for number in expected if number != 321]


def test_more_records_in_a_block_than_in_a_chunk(tmp_path):
    with fl.io.TFRecordWriter(tmp_path / "a") as writer:
        for number in range(200_000):
            writer.write(b"%d" % number)
    iterator = iter(fl.TFRecordDataset(tmp_path / "a").batch(10_000))
    for _ in range(16):
        next(iterator)
    resumed = iter(fl.TFRecordDataset(tmp_path / "a").batch(10_000))
    resumed.load_state_dict(iterator.state_dict())
    assert [int(record) for batch in resumed for record in batch] == list(range(160_000, 200_000))


def test_the_shared_book_reads_as_with_tensorflow(tf, shared_data):
    path = str(shared_data / "text" / "moby_dick.txt")
    expected = next(iter(tf.data.TextLineDataset(path).batch(10**6))).numpy().tolist()
    expected[0] = expected[0].removeprefix(b"\xef\xbb\xbf")
    assert list(fl.TextLineDataset(path)) == expected
    assert list(fl.TextLineDataset(path, encoding="utf-8")) == [line.decode() for line in expected]


@pytest.mark.parametrize("seed", range(6))
def test_random_lines(tmp_path, seed):
    generator = np.random.default_rng(seed)
    sizes = [3, *generator.choice([0, 1, 62, 63, 64, 65, 500, 65_535], 60), 1]
    expected = [generator.choice(list(b'a\0 ",\xff'), size).astype(np.uint8).tobytes() for size in sizes]
    expected[0] = b"abc"
    end = [b"\n", b"\r\n", b"\r"][seed % 3]
    dataset = fl.TextLineDataset(saved(tmp_path / "a", end.join(expected) + end * (seed % 2)))
    assert list(dataset) == expected
    assert sorted(dataset.shuffle()) == sorted(expected)


@pytest.mark.parametrize(
    "content, expected",
    [
        (b"", []),
        (b"\xef\xbb\xbf", []),
        (b"\n", [b""]),
        (b"a\rb\nc", [b"a\rb", b"c"]),
        (b"x^2 starts like ZLIB\n", [b"x^2 starts like ZLIB"]),
        (gzip.compress(b"a\n") + gzip.compress(b"b\n"), [b"a", b"b"]),
        (zipped(b"a\n", ["a.txt", "__MACOSX/._a.txt"]), [b"a"]),
    ],
)
def test_small_texts(tmp_path, content, expected):
    assert list(fl.TextLineDataset(saved(tmp_path / "a", content))) == expected


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig", "utf-32"])
def test_encodings(tmp_path, encoding):
    path = saved(tmp_path / "a", ("café\r\n" * 30_000).encode(encoding))
    assert list(fl.TextLineDataset(path, encoding=encoding)) == ["café"] * 30_000


@pytest.mark.parametrize(
    "content, cause",
    [
        ("café".encode("utf-16"), "encoding='utf-16'"),
        ("café".encode("cp1252"), "encoding='cp1252'"),
        (zipped(b"a", ["a", "b"]), "holds 2 files"),
        (zipped(b"a" * 99)[:-30], "cut off"),
    ],
)
def test_text_that_cannot_be_read(tmp_path, content, cause):
    [error] = outcomes(fl.TextLineDataset(saved(tmp_path / "a", content), encoding="utf-8"))
    assert cause in error.cause


def test_files_within_a_zip_archive(tmp_path):
    path = saved(tmp_path / "a.zip", zipped(b"x\ny\n", ["a.txt", "b.txt", "c.md"]))
    assert list(fl.TextLineDataset(f"zip://*.txt::{path}")) == [b"x", b"y"] * 2


@pytest.mark.parametrize("read", [fl.TextLineDataset, fl.CsvDataset, fl.JsonlDataset])
def test_an_endless_line_is_refused_at_the_limit(tmp_path, read):
    with open(tmp_path / "a", "wb") as file:
        file.truncate(1 << 40)  # takes no room, and could not be read to its end
    with pytest.raises(fl.DataError, match="limit of 64 MiB"):
        list(read(tmp_path / "a"))


def test_the_limit_is_exact(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "LONGEST_LINE", 5 << 20)
    longest = b"a" * lines.LONGEST_LINE
    found = outcomes(
        fl.TextLineDataset(saved(tmp_path / "a", b"\r\n".join([b"a", longest, longest + b"a", b""])))
    )
    assert (found[:2], found[2].record) == ([b"a", longest], 2)


@pytest.mark.parametrize(
    "size, header, footer", [(1, 0, 0), (3073, 0, 0), (7, 70_000, 90_000), (70_001, 5, 2)]
)
def test_fixed_length_records_read_as_with_tensorflow(tf, tmp_path, size, header, footer):
    path = saved(tmp_path / "a", np.random.default_rng(0).bytes(header + 50 * size + footer))
    expected = list(tf.data.FixedLengthRecordDataset(path, size, header, footer).as_numpy_iterator())
    dataset = fl.FixedLengthRecordDataset(path, size, header, footer)
    assert (list(dataset), len(expected)) == (expected, 50)
    assert sorted(dataset.shuffle()) == sorted(expected)


def test_raw_records_that_start_like_gzip(tmp_path):
    path = saved(tmp_path / "a", b"\x1f\x8b\x08\x00")
    assert list(fl.FixedLengthRecordDataset(path, 2, compression_type="")) == [b"\x1f\x8b", b"\x08\x00"]


def test_fixed_length_sizes_that_cannot_be(tmp_path):
    path = saved(tmp_path / "a", b"abc")
    for size in (0, 1 << 31):
        with pytest.raises(ValueError, match="record_bytes"):
            fl.FixedLengthRecordDataset(path, size)
    [error] = outcomes(fl.FixedLengthRecordDataset(path, 1, header_bytes=9))
    assert "fewer than header_bytes" in error.cause

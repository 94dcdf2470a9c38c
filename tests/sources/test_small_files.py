"""Small files are read together, and give what each of them gives alone."""

import codecs
import functools
import gzip
import itertools
from pathlib import Path

import numpy as np
import pytest
from sources.support import FORMATS, numbers, outcomes, saved, write_numbered

import feedline as fl
from feedline.io import stretches
from feedline.sources.indexed import SpanSource


def with_a_wrong_byte(data, random):
    at = random.integers(max(1, min(len(data), 900)))
    return data[:at] + b"\xff" + data[at + 1 :]


CHANGES = [
    with_a_wrong_byte,
    lambda data, random: data[: random.integers(len(data) + 1)],
    lambda data, random: data + random.bytes(5),
    lambda data, random: data * 2,
    lambda data, random: b"",
    lambda data, random: gzip.compress(data),
    lambda data, random: codecs.BOM_UTF8 + data,
    lambda data, random: codecs.BOM_UTF16_LE + data,
    lambda data, random: data.replace(b"\n", b"\r\n"),
    lambda data, random: data.replace(b"\n", b"\r"),
    lambda data, random: data.replace(b"\n", b"\n\n"),
    lambda data, random: data.rstrip(b"\n"),
]
READERS = {name: FORMATS[name] for name in ("tfrecord", "text", "fixed", "tar", "jsonl", "parquet")}
READERS["decoded text"] = FORMATS["text"][0], functools.partial(fl.TextLineDataset, encoding="utf-8")


def described(dataset):
    return [repr(each) + str(each) if isinstance(each, Exception) else each for each in outcomes(dataset)]


@pytest.mark.parametrize("format", READERS)
def test_odd_and_damaged_files_among_sound_ones(tmp_path, format):
    random, (write, read) = np.random.default_rng(0), READERS[format]
    paths = [tmp_path / f"{number:03}" for number in range(300)]
    for number, path in enumerate(paths):
        write(path, range(10 * number, 10 * number + random.integers(0 if number else 1, 4)))
    # Files that are read ahead have a stream each.
    together, alone = read(paths), read(paths, num_parallel_reads=fl.AUTOTUNE)
    for path, change in zip(paths[5::6], itertools.cycle(CHANGES)):
        path.write_bytes(change(path.read_bytes(), random))
    paths[100].unlink()
    expected = described(alone)
    assert described(together) == expected
    assert len(expected) > 300


@pytest.mark.parametrize("format", ["tfrecord", "text", "fixed", "tar", "jsonl"])
def test_sound_files_need_no_stream_each_and_resume_anywhere(tmp_path, monkeypatch, format):
    counts = np.random.default_rng(0).integers(1, 4, 90)
    dataset = FORMATS[format][1](write_numbered(tmp_path, format, counts))
    streams = []
    for kind in (SpanSource, *SpanSource.__subclasses__()):
        if "read" in vars(kind):
            read = kind.read
            monkeypatch.setattr(kind, "read", lambda *given, read=read: streams.append(1) or read(*given))
    assert numbers(dataset) == list(range(counts.sum()))
    assert len(streams) == 1
    for step, _ in enumerate(elements := iter(dataset), 1):
        if step % 13 == 0:
            (resumed := iter(dataset)).load_state_dict(elements.state_dict())
            assert numbers(resumed) == list(range(step, counts.sum()))


@pytest.mark.parametrize("new", [b"", b"n\n", b"new line\nand another\n"])
@pytest.mark.parametrize("reader", ["lines", "read_file"])
def test_a_file_that_is_replaced_after_it_was_measured_is_read_whole(tmp_path, monkeypatch, reader, new):
    paths = [saved(tmp_path / str(number), b"old\n") for number in range(200)]
    read_measured = stretches._read_measured

    def replacing(names, sizes):
        if paths[150].encode() + b"\0" in names[0].tobytes():
            saved(tmp_path / "150", new)
        return read_measured(names, sizes)

    monkeypatch.setattr(stretches, "_read_measured", replacing)
    if reader == "lines":
        dataset, changed = fl.TextLineDataset(paths), new.splitlines()
    else:
        dataset, changed = fl.Dataset.from_tensor_slices(paths).map(fl.io.read_file), [new]
    old = b"old" if reader == "lines" else b"old\n"
    assert next(iter(dataset.batch(256))).tolist() == [old] * 150 + changed + [old] * 49


@pytest.mark.parametrize("odd", [b"\n", gzip.compress(b'{"a": 1}\n')], ids=["no record", "compressed"])
def test_files_that_need_a_stream_are_not_read_over_and_over(tmp_path, monkeypatch, odd):
    paths = [saved(tmp_path / str(number), odd if number >= 300 else b'{"a": 1}') for number in range(600)]
    read_measured, counts = stretches._read_measured, []
    monkeypatch.setattr(
        stretches,
        "_read_measured",
        lambda names, sizes: counts.append(len(sizes)) or read_measured(names, sizes),
    )
    [batch] = fl.JsonlDataset(paths).batch(4096)
    assert len(batch["a"]) == (300 if odd == b"\n" else 600)
    assert sum(counts) < 2 * len(paths)


def test_only_the_files_that_the_kernel_cannot_read_are_read_again(tmp_path, monkeypatch):
    contents = [b"%d" % number * (number % 5) for number in range(100)]
    paths = [saved(tmp_path / str(number), data) for number, data in enumerate(contents)]
    paths[7], paths[40], paths[99] = str(tmp_path / "absent"), str(tmp_path), "/proc/self/comm"
    contents[7], contents[40], contents[99] = b"", b"", Path("/proc/self/comm").read_bytes()
    read_local, again = stretches._read_local, []
    monkeypatch.setattr(
        stretches, "_read_local", lambda path, *span: again.append(path) or read_local(path, *span)
    )
    files, errors = stretches.read_whole(paths)
    assert files.rows() == contents
    assert {row: type(error) for row, error in errors.items()} == {
        7: FileNotFoundError,
        40: IsADirectoryError,
    }
    assert again == [paths[7], paths[40], paths[99]]

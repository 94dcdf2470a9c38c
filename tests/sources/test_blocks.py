"""Readers cut their blocks to the size of large batches. The stream must not show it."""

import io
import json
import os
import tarfile
import threading

import numpy as np
import pyarrow.parquet
import pytest

import feedline as fl
from feedline.io import parquet

BATCH = 50


@pytest.fixture(scope="module")
def records():
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(9.5, 1, 1234).astype(int)
    sizes[[400, 401, 900]] = 3 << 20, 0, 2 << 20
    return [rng.bytes(size) for size in sizes]


def write(path, records, kind):
    if kind == "tar":
        with tarfile.open(path, "w") as archive:
            for number, record in enumerate(records):
                member = tarfile.TarInfo(f"{number:05}.bin")
                member.size = len(record)
                archive.addfile(member, io.BytesIO(record))
        return fl.TarDataset(path).map(lambda sample: sample["bin"])
    if kind == "text":
        path.write_text("".join(record.hex() + "\r\n" for record in records))
        return fl.TextLineDataset(path).map(lambda line: bytes.fromhex(line.decode()))
    with fl.io.TFRecordWriter(path, kind or None) as writer:
        for record in records:
            writer.write(record)
    return fl.TFRecordDataset(path)


@pytest.mark.parametrize("kind", ["", "gzip", "tar", "text"])
def test_batches_of_uneven_records_are_whole_also_after_a_resume(tmp_path, records, kind):
    dataset = write(tmp_path / "data", records, kind).repeat(2).batch(BATCH)
    batches = iter(dataset)
    seen = [record for _ in range(17) for record in next(batches)]
    resumed = iter(dataset)
    resumed.load_state_dict(json.loads(json.dumps(batches.state_dict())))
    for rest in (batches, resumed):
        assert seen + [record for batch in rest for record in batch] == records * 2


def test_a_damaged_length_loses_only_what_follows_it(tmp_path, records):
    dataset = write(tmp_path / "data", records, "")
    data = bytearray((tmp_path / "data").read_bytes())
    data[sum(len(record) + 16 for record in records[:702])] ^= 1
    (tmp_path / "data").write_bytes(data)
    batches = iter(dataset.batch(BATCH))
    assert [record for _ in range(14) for record in next(batches)] == records[:700]
    with pytest.raises(fl.DataError, match="702"):
        next(batches)


def test_read_file_on_many_files_blames_only_the_missing_one(tmp_path, records):
    paths = [str(tmp_path / str(number)) for number in range(100)]
    for number in {*range(100)} - {77}:
        (tmp_path / str(number)).write_bytes(records[350 + number])
    dataset = fl.Dataset.from_tensor_slices(paths).map(fl.io.read_file)
    assert list(dataset.ignore_errors()) == records[350:427] + records[428:450]
    with pytest.raises(FileNotFoundError, match="77"):
        list(dataset)


@pytest.mark.parametrize("suffix", ["txt", "tfrecord", "csv", "jsonl", "parquet"])
def test_many_small_files_keep_their_order_errors_and_resume_points(tmp_path, suffix):
    counts = np.random.default_rng(0).integers(0, 4, 60)
    counts[[0, 20, 41]] = 1, 9000, 2
    paths, expected = [], []
    for number, count in enumerate(counts):
        texts = [f"file {number} row {row}" for row in range(count)]
        paths.append(path := tmp_path / f"{number}.{suffix}")
        expected += texts if number != 41 else []
        if suffix == "parquet":
            pyarrow.parquet.write_table(pyarrow.table({"a": pyarrow.array(texts, "string")}), path)
        elif suffix == "tfrecord":
            write(path, [text.encode() for text in texts], "")
        else:
            lines = [json.dumps({"a": text}) for text in texts] if suffix == "jsonl" else texts
            path.write_text("\n".join(["a"] * (suffix == "csv") + lines))
    readers = {"txt": fl.TextLineDataset, "tfrecord": fl.TFRecordDataset, "csv": fl.CsvDataset}
    source = readers.get(suffix, fl.JsonlDataset if suffix == "jsonl" else fl.ParquetDataset)(paths)
    source = source.map(bytes.decode if suffix in ("txt", "tfrecord") else lambda row: row["a"])
    paths[41].write_bytes(b"\x1f\x8b\x08 cut off")
    with pytest.raises(fl.DataError, match=rf"41\.{suffix}"):
        list(source.batch(16))
    dataset = source.ignore_errors().batch(16)
    for steps in (1, 563, 565, 567):
        batches, resumed = iter(dataset), iter(dataset)
        seen = [text for _ in range(steps) for text in next(batches)]
        resumed.load_state_dict(json.loads(json.dumps(batches.state_dict())))
        assert seen + [text for batch in resumed for text in batch] == expected


def test_an_error_in_one_of_many_small_files_names_its_own_record(tmp_path):
    for number in range(30):
        (tmp_path / f"{number:02}.txt").write_text("1\n2\nthree\n" if number == 17 else "1\n2\n")
    with pytest.raises(ValueError, match="three") as caught:
        list(fl.TextLineDataset(tmp_path / "*.txt").map(int).batch(100))
    assert "17.txt, record 2" in " ".join(caught.value.__notes__)


@pytest.mark.parametrize("arrange", [lambda ds: ds, lambda ds: ds.shuffle(seed=0)])
@pytest.mark.parametrize("size", [1, 500])
def test_editing_a_batch_of_parquet_rows_changes_no_other(tmp_path, arrange, size):
    table = pyarrow.table({"a": np.arange(1000), "b": [[row, row] for row in range(1000)]})
    pyarrow.parquet.write_table(table, tmp_path / "data", row_group_size=300)
    seen = []
    for batch in arrange(fl.ParquetDataset(tmp_path / "data")).repeat(2).batch(size):
        assert (batch["b"] == batch["a"][:, None]).all()
        seen += batch["a"].tolist()
        batch["a"][...] = batch["b"][...] = -1
    assert sorted(seen) == sorted([*range(1000)] * 2)


def test_a_pipe_after_a_small_file_is_read_once(tmp_path):
    (tmp_path / "small").write_text("first\n")
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=("line\n" * 100_000,), daemon=True).start()
    dataset = fl.TextLineDataset([tmp_path / "small", tmp_path / "pipe"], compression_type="")
    assert list(dataset) == [b"first"] + [b"line"] * 100_000


@pytest.mark.parametrize("groups", [1, 2])
def test_wide_small_files_are_read_once_and_resume_anywhere(tmp_path, monkeypatch, groups):
    for number in range(12):
        rows = np.arange(4000) + 4000 * number
        table = pyarrow.table({f"c{column}": rows + column for column in range(16)})
        pyarrow.parquet.write_table(table, tmp_path / f"{number:02}.parquet", row_group_size=4000 // groups)
    dataset = fl.ParquetDataset(tmp_path / "*.parquet").batch(4500)
    read_group, reads = parquet.read_group, []
    monkeypatch.setattr(parquet, "read_group", lambda *given: reads.append(1) or read_group(*given))
    assert np.array_equal(np.concatenate([batch["c15"] for batch in dataset]), np.arange(48_000) + 15)
    assert len(reads) == 12 * groups
    for step, _ in enumerate(batches := iter(dataset), 1):
        (resumed := iter(dataset)).load_state_dict(batches.state_dict())
        assert [row for batch in resumed for row in batch["c0"].tolist()] == list(range(4500 * step, 48_000))

"""Readers cut their blocks to the size of large batches. The stream must not show it."""

import io
import json
import tarfile

import numpy as np
import pytest

import feedline as fl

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
    with fl.io.TFRecordWriter(path, kind or None) as writer:
        for record in records:
            writer.write(record)
    return fl.TFRecordDataset(path)


@pytest.mark.parametrize("kind", ["", "gzip", "tar"])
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

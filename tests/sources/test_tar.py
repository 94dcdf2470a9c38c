import tarfile

import numpy as np
import pytest
import webdataset
from sources.support import outcomes, saved, tar_of

import feedline as fl

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


def with_webdataset(path):
    samples = webdataset.WebDataset(str(path), shardshuffle=False, empty_check=False)
    return [{name: value for name, value in sample.items() if name != "__local_path__"} for sample in samples]


def test_shared_shards_read_as_with_webdataset(shared_data):
    paths = sorted((shared_data / "webdataset").iterdir())
    assert paths
    for path in paths:
        assert list(fl.TarDataset(path)) == with_webdataset(path)


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_random_archives_read_as_with_webdataset(tmp_path, format):
    generator = np.random.default_rng(format)
    folder = tarfile.TarInfo("v1.0")
    folder.type = tarfile.DIRTYPE
    files = [(folder, b""), ("README", b"no extension"), ("__meta__/a.json", b"{}")]
    for number in range(200):
        key = f"{generator.choice(['', './', 'v1.0/', 'é/', 'long' * 30 + '/'])}{number}"
        for extension in generator.permutation(["jpg", "CLS", "seg.png"])[: generator.integers(1, 4)]:
            files.append((f"{key}.{extension}", generator.bytes(generator.choice([0, 1, 511, 512, 9000]))))
    path = saved(tmp_path / "a.tar", tar_of(files, format))
    expected = with_webdataset(path)
    assert (list(fl.TarDataset(path)), len(expected)) == (expected, 200)
    assert sorted(fl.TarDataset(path).shuffle(), key=expected.index) == expected


def test_the_hidden_files_of_macos_do_not_split_a_sample(tmp_path):
    path = saved(tmp_path / "a", tar_of([(name, b"x") for name in ("._a.cls", "a.cls", "._a.jpg", "a.jpg")]))
    assert list(fl.TarDataset(path)) == [{"__key__": "a", "__url__": path, "cls": b"x", "jpg": b"x"}]


def test_archives_end_to_end(tmp_path):
    path = saved(tmp_path / "a", tar_of([("a.x", b"1")]) + tar_of([("b.x", b"2")]))
    assert [sample["x"] for sample in fl.TarDataset(path)] == [b"1", b"2"]


def test_a_bad_sample_costs_only_itself(tmp_path):
    link = tarfile.TarInfo("b.x")
    link.type, link.linkname = tarfile.LNKTYPE, "a.x"
    files = [("a.x", b"1"), (link, b""), ("c.x", b"3"), ("c.X", b"3"), ("d.x", b"4")]
    first, linked, doubled, last = outcomes(fl.TarDataset(saved(tmp_path / "a", tar_of(files))))
    assert (first["x"], last["x"], linked.record, doubled.record) == (b"1", b"4", 1, 2)
    assert "link" in linked.cause
    assert "twice" in doubled.cause


def test_no_cut_gives_part_of_a_sample(tmp_path):
    data = tar_of([(f"{key}.{extension}", b"x" * 600) for key in "ab" for extension in "xy"])
    for size in range(0, 4 * 1536 + 1, 256):
        *samples, error = outcomes(fl.TarDataset(saved(tmp_path / "a", data[:size])))
        assert [len(sample) for sample in samples] == [4] * (size >= 2 * 1536 + 512)
        assert "cut off" in error.cause


def test_damaged_headers(tmp_path):
    data = bytearray(tar_of([(f"{key}.x", b"1") for key in "abc"]))
    data[2048] ^= 1
    first, error = outcomes(fl.TarDataset(saved(tmp_path / "a", data)))
    assert (first["__key__"], error.record) == ("a", 1)
    assert "byte 2,048 is damaged" in error.cause
    assert "not a tar file" in outcomes(fl.TarDataset(saved(tmp_path / "a", "text " * 500)))[0].cause


def test_an_absurd_size_is_refused(tmp_path):
    member = tarfile.TarInfo("a.x")
    member.size = 1 << 40
    for format in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        [error] = outcomes(fl.TarDataset(saved(tmp_path / "a", member.tobuf(format) + bytes(99_999))))
        assert "limit of 2 GiB" in error.cause

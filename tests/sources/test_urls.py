"""Reading from real servers on loopback."""

import gzip
import io
import itertools

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from sources.servers import Conduct, s3_environment, s3_server, web_server
from sources.support import FORMATS, numbers, outcomes, rows, saved, write_numbered

import feedline as fl
from feedline.io import remote, remote_file
from feedline.io.files import open_file

COUNTS = [2500, 0, 30]
ALL = list(range(sum(COUNTS)))
_buckets = itertools.count()


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", (0.0,) * len(remote.PAUSES))


@pytest.fixture(scope="module")
def s3():
    conduct = Conduct()
    with s3_server(conduct) as endpoint, pytest.MonkeyPatch.context() as patch:
        for name, value in s3_environment(endpoint).items():
            patch.setenv(name, value)
        # With the client's own retries off, faults reach ours.
        settings = {"endpoint_url": endpoint, "config_kwargs": {"retries": {"total_max_attempts": 1}}}
        patch.setitem(fsspec.config.conf, "s3", settings)
        patch.setattr(fsspec.get_filesystem_class("s3"), "retries", 1)
        yield conduct


class Web:
    def __init__(self, url, conduct):
        self.url, self.conduct = url, conduct

    def publish(self):
        return self.url


class Bucket:
    def __init__(self, folder, conduct):
        self.folder, self.conduct, self.url = folder, conduct, f"s3://bucket-{next(_buckets)}"
        fsspec.filesystem("s3").mkdir(self.url)

    def publish(self):
        for path in filter(lambda path: path.is_file(), self.folder.rglob("*")):
            fsspec.filesystem("s3").pipe(f"{self.url}/{path.relative_to(self.folder)}", path.read_bytes())
        return self.url


@pytest.fixture
def web(tmp_path):
    conduct = Conduct()
    with web_server(tmp_path, conduct) as url:
        yield Web(url, conduct)


@pytest.fixture
def bucket(tmp_path, s3):
    yield Bucket(tmp_path, s3)
    vars(s3).update(vars(Conduct()))


@pytest.fixture(params=["web", "bucket"])
def server(request):
    """Serves `tmp_path`, as it is when published."""
    return request.getfixturevalue(request.param)


def make_unreliable(server):
    server.conduct.busy_every, server.conduct.drop_every = 5, 4


@pytest.mark.parametrize("format", FORMATS)
def test_drops_and_503s_lose_and_repeat_nothing(server, tmp_path, format):
    paths, read = write_numbered(tmp_path, format, COUNTS), FORMATS[format][1]
    files = f"{server.publish()}/part-{{00..02}}.{format}"
    make_unreliable(server)
    iterator = iter(read(files))
    assert numbers(itertools.islice(iterator, 2000)) == ALL[:2000]
    resumed = iter(read(paths))
    resumed.load_state_dict(iterator.state_dict())
    assert numbers(iterator) == numbers(resumed) == ALL[2000:]
    assert numbers(read(files).shuffle(seed=1).take(20)) == numbers(read(paths).shuffle(seed=1).take(20))
    assert server.conduct.faults > 5


def test_globs(server, tmp_path):
    write_numbered(tmp_path / "data", "text", [2, 3])
    saved(tmp_path / "data" / ".DS_Store", "stray")
    url = server.publish()
    for pattern in ("data/*.text", "data/*", "**/*.text", "d*/part-0[01]*"):
        assert numbers(fl.TextLineDataset(f"{url}/{pattern}")) == ALL[:5]
    for name in ("data/*.none", "data/none", "none/*"):
        with pytest.raises(FileNotFoundError, match=url):
            fl.TextLineDataset(f"{url}/{name}")


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: pa.compress(data, "zstd", asbytes=True)])
def test_compressed_files(server, tmp_path, pack):
    lines = [np.random.default_rng(seed).bytes(2000).hex().encode() for seed in range(400)]
    saved(tmp_path / "a", pack(b"\n".join(lines)))
    url = server.publish()
    make_unreliable(server)
    assert list(fl.TextLineDataset(f"{url}/a")) == lines


def test_image_folders_and_read_file(server, tmp_path):
    for number in range(20):
        saved(tmp_path / "root" / "ab"[number % 2] / f"{number}.jpg", b"%d" % number * 1000 * number)
    url = server.publish()
    dataset = fl.ImageFolderDataset(f"{url}/root")
    make_unreliable(server)
    assert rows(dataset) == rows(fl.ImageFolderDataset(tmp_path / "root"))
    assert fl.io.read_file(f"{url}/root/b/3.jpg") == b"3" * 3000


def test_a_busy_server_does_not_shorten_a_listing(server, tmp_path):
    for name in "abcdef":
        saved(tmp_path / "root" / name / "1.jpg", name)
    url = server.publish()
    server.conduct.busy_every = 3
    assert len(fl.ImageFolderDataset(f"{url}/root")) == 6
    assert b"".join(fl.TextLineDataset(f"{url}/root/*/*.jpg")) == b"abcdef"


def test_many_requests_are_under_way_at_once(server, tmp_path):
    data = np.random.default_rng(0).bytes(8 << 20)
    saved(tmp_path / "a", data)
    url = server.publish()
    server.conduct.latency = 0.2
    assert b"".join(fl.FixedLengthRecordDataset(f"{url}/a", 1 << 16)) == data
    assert server.conduct.most_at_once > 5


@pytest.mark.parametrize(
    "names", [lambda pattern: pattern, lambda pattern: fl.Dataset.list_files(pattern, False)]
)
def test_the_next_files_are_opened_early(web, tmp_path, names):
    write_numbered(tmp_path, "text", [1] * 8)
    dataset = fl.TextLineDataset(names(f"{web.url}/part-*"))
    vars(web.conduct).update(latency=0.1, most_at_once=0)
    assert numbers(dataset) == ALL[:8]
    assert web.conduct.most_at_once > 4


def test_a_server_that_stays_down_is_an_error_not_the_end(server, tmp_path):
    saved(tmp_path / "a", bytes(9 << 20))
    with open_file(f"{server.publish()}/a") as file:
        file.read(10)
        server.conduct.busy_every = 1
        with pytest.raises(OSError, match=r"gave up on .*/a after 9 tries"):
            file.read()


def test_a_file_that_is_replaced_meanwhile_is_an_error(server, tmp_path):
    saved(tmp_path / "a", b"a" * (1 << 20))
    with open_file(f"{server.publish()}/a") as file:
        file.read(10)
        saved(tmp_path / "a", b"b" * (1 << 20))
        server.publish()
        with pytest.raises(fl.DataError, match="changed"):
            file.read()


def test_an_index_follows_the_file_on_the_server(server, tmp_path):
    saved(tmp_path / "a", "a\nbbb\n")
    dataset = fl.TextLineDataset(f"{server.publish()}/a").shuffle()
    assert sorted(dataset) == [b"a", b"bbb"]
    saved(tmp_path / "a", "a\nb\nc\n")
    server.publish()
    assert sorted(dataset) == [b"a", b"b", b"c"]


def test_an_outage_is_not_kept_in_the_index(web, tmp_path, monkeypatch):
    def stall():
        raise TimeoutError

    write_numbered(tmp_path, "parquet", [5])
    url = f"{web.url}/part-00.parquet"
    dataset = fl.ParquetDataset(url)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="gave up"):
        patch.setattr(remote_file.RemoteFile, "readinto", lambda *_: remote.retried(url, stall))
        list(dataset.shuffle())
    assert sorted(numbers(fl.ParquetDataset(url).shuffle())) == ALL[:5]


def test_parquet_fetches_the_chosen_columns_ahead_and_no_others(web, tmp_path):
    blobs = [np.random.default_rng(seed).bytes(1 << 16) for seed in range(320)]
    pyarrow.parquet.write_table(pa.table({"n": range(320), "blob": blobs}), tmp_path / "a", row_group_size=20)
    dataset = fl.ParquetDataset(f"{web.url}/a", ["n"])
    vars(web.conduct).update(latency=0.1, bytes_sent=0, most_at_once=0)
    assert [row["n"] for row in dataset] == ALL[:320]
    assert web.conduct.bytes_sent < (tmp_path / "a").stat().st_size / 8
    assert web.conduct.most_at_once > 5


@pytest.mark.parametrize("ranges", [True, False])
def test_random_reads_and_seeks(web, tmp_path, ranges):
    generator = np.random.default_rng(0)
    data = generator.bytes(3 << 20)
    saved(tmp_path / "a", data)
    vars(web.conduct).update(ranges=ranges, busy_every=11, drop_every=7)
    with open_file(f"{web.url}/a?signature=1") as file, io.BytesIO(data) as expected:
        for _ in range(40):
            if generator.random() < 0.4:
                file.seek(expected.seek(generator.integers(len(data))))
            size = generator.choice([1, 5000, 700_000])
            assert file.read(size) == expected.read(size)


def test_a_server_that_gives_no_sizes_is_refused(web, tmp_path):
    saved(tmp_path / "a" / "1.jpg", "text")
    dataset = fl.ImageFolderDataset(web.url)
    vars(web.conduct).update(ranges=False, sizes=False)
    assert "does not give the size" in outcomes(dataset)[0].cause
    with pytest.raises(fl.DataError, match="does not give the size"):
        fl.TextLineDataset(f"{web.url}/a/1.jpg")


def test_more_files_are_opened_early_where_they_are_small(web, tmp_path):
    write_numbered(tmp_path, "text", [1] * 60)
    dataset = fl.TextLineDataset(f"{web.url}/part-*").with_options(fl.Options(memory_budget=4 << 30))
    vars(web.conduct).update(latency=0.1, most_at_once=0)
    assert numbers(dataset) == ALL[:60]
    assert web.conduct.most_at_once > 12  # four files ask for eight things at most

"""The index that a global shuffle needs."""

import os
import subprocess
import sys

import pytest
from sources.support import FORMATS, numbers, saved, write_numbered

import feedline as fl
from feedline.sources import catalogue
from feedline.sources.text import TextLines

ALL = list(range(300))


@pytest.fixture(autouse=True)
def scans(monkeypatch):
    """The text files that get scanned. Small data is stored too."""
    scanned, scan = [], TextLines.scan
    monkeypatch.setattr(catalogue, "SMALLEST_STORED", 0)
    monkeypatch.setattr(TextLines, "scan", lambda self, path: scanned.append(path) or scan(self, path))
    return scanned


@pytest.fixture
def paths(tmp_path):
    return write_numbered(tmp_path, "text", [100, 200])


def shuffled(paths):
    return sorted(numbers(fl.TextLineDataset(paths).shuffle()))


def stored(indexes):
    [file] = [file for file in indexes.iterdir() if file.suffix != ".lock"]
    return file


def test_it_is_built_when_first_needed_and_once(paths, scans):
    dataset = fl.TextLineDataset(paths)
    dataset.shuffle()
    assert (numbers(dataset), scans) == (ALL, [])
    assert shuffled(paths) == shuffled(paths) == ALL
    assert len(scans) == 2
    assert sorted(paths[0].parent.iterdir()) == paths


@pytest.mark.parametrize("format", FORMATS)
def test_a_stored_index_gives_the_same_order(tmp_path, indexes, format):
    paths, read = write_numbered(tmp_path, format, [100, 0, 200]), FORMATS[format][1]
    first = numbers(read(paths).shuffle(seed=1))
    file = stored(indexes).stat().st_ino
    assert (numbers(read(paths).shuffle(seed=1)), sorted(first)) == (first, ALL)
    assert stored(indexes).stat().st_ino == file


def test_an_edit_that_keeps_size_and_date_is_noticed(tmp_path):
    path = saved(tmp_path / "a", "a\nbbb\n")
    dataset, before = fl.TextLineDataset(path).shuffle(), os.stat(path)
    assert sorted(dataset) == [b"a", b"bbb"]
    saved(tmp_path / "a", "a\nb\nc\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert sorted(dataset) == [b"a", b"b", b"c"]


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-5], lambda data: data[16:], bytes.upper]
)
def test_a_damaged_index_is_built_again(paths, indexes, scans, damage):
    shuffled(paths)
    stored(indexes).write_bytes(damage(stored(indexes).read_bytes()))
    assert (shuffled(paths), len(scans)) == (ALL, 4)


def test_another_version_is_not_read(paths, scans, monkeypatch):
    shuffled(paths)
    monkeypatch.setattr(catalogue, "VERSION", catalogue.VERSION + 1)
    assert (shuffled(paths), len(scans)) == (ALL, 4)


def test_a_full_disk_only_costs_a_scan(paths, indexes, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    assert shuffled(paths) == ALL
    assert [file.suffix for file in indexes.iterdir()] == [".lock"]


RANK = """
import os, sys, time
import feedline as fl
from feedline.sources import catalogue, text

catalogue.SMALLEST_STORED = 0
scan = text.TextLines.scan

def announced(self, path):
    print("scan", flush=True)
    time.sleep(float(sys.argv[2]))
    return scan(self, path)

text.TextLines.scan = announced
dataset = fl.TextLineDataset(sys.argv[1]).shuffle(seed=5)
print("ready", flush=True)
input()
print(*(int(line.rstrip(b"_")) for line in dataset))
"""


def start_ranks(path, count, scan_seconds):
    command = [sys.executable, "-c", RANK, path, str(scan_seconds)]
    ranks = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(count)]
    assert [rank.stdout.readline() for rank in ranks] == [b"ready\n"] * count
    for rank in ranks:
        rank.stdin.write(b"\n")
        rank.stdin.flush()
    return ranks


def test_ranks_that_start_together_scan_once(paths):
    outputs = [rank.communicate()[0].split() for rank in start_ranks(paths[0], 4, 0.5)]
    assert sum(output.count(b"scan") for output in outputs) == 1
    expected = numbers(fl.TextLineDataset(paths[0]).shuffle(seed=5))
    assert [list(map(int, output[-100:])) for output in outputs] == [expected] * 4


def test_a_killed_builder_leaves_nothing_to_clear(paths, indexes):
    [rank] = start_ranks(paths[0], 1, 100)
    assert rank.stdout.readline() == b"scan\n"
    rank.kill()
    rank.communicate()
    assert shuffled(paths[0]) == ALL[:100]
    assert stored(indexes).suffix == ""

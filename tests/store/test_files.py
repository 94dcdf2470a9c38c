"""Whatever happens to a write, no file reads as complete that is not."""

import errno
import json
import os
import struct
import threading

import numpy as np
import pytest
import xxhash
from store.support import counted, finish, names_in, numbers, start

import feedline as fl
from feedline.store import progress, sinks

# It stops in the middle of its write until it is given a line.
WRITER = """
    import sys, numpy as np, feedline as fl
    def generate():
        for number in range(40):
            if number == 20:
                print("half", flush=True)
                sys.stdin.readline()
            yield np.full(100_000, number, np.uint8)
    ds = fl.Dataset.from_generator(generate)
    if sys.argv[1] == "save":
        ds.save("kept")
    else:
        ds = getattr(ds, sys.argv[1])("kept", version=1)
        assert sorted(row[-1] for row in (ds.shuffle() if sys.argv[2:] else ds)) == list(range(40))
"""
WAYS = ["cache", "snapshot", "save"]


def files_under(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def assert_whole(folder):
    assert [(row[0], len(row)) for row in fl.Dataset.load(folder / "kept")] == [
        (n, 100_000) for n in range(40)
    ]
    assert len(files_under(folder)) == 1


def half_written(folder, *arguments):
    process = start(folder, WRITER, *arguments)
    assert process.stdout.readline() == "half\n"
    return process


@pytest.mark.parametrize("way", WAYS)
def test_kill_9(tmp_path, way):
    with half_written(tmp_path, way) as process:
        process.kill()
    [draft] = files_under(tmp_path)
    assert draft.stat().st_size > 500_000
    with pytest.raises(FileNotFoundError, match="no saved dataset"):
        fl.Dataset.load(tmp_path / "kept")
    with pytest.raises(fl.DataError, match="cut off"):
        fl.Dataset.load(draft)
    finish(half_written(tmp_path, way))
    assert_whole(tmp_path)


@pytest.mark.parametrize("way", ["cache", "save"])
def test_two_writers_at_once(tmp_path, way):
    writers = [half_written(tmp_path, way) for _ in range(2)]
    # Of two that would write the same cache, the later one leaves it to the first.
    assert len(files_under(tmp_path)) == (2 if way == "save" else 1)
    for process in reversed(writers):
        finish(process)
    assert_whole(tmp_path)


@pytest.mark.parametrize("first_dies", [False, True])
def test_a_shuffle_waits_for_the_writer_and_takes_over_if_it_dies(tmp_path, first_dies):
    with half_written(tmp_path, "cache", "shuffle") as first:
        second = start(tmp_path, WRITER, "cache", "shuffle")
        while len(files_under(tmp_path)) < 2:
            assert second.poll() is None
            threading.Event().wait(0.02)
        first.kill() if first_dies else finish(first)
    assert finish(second)[0] == "half\n" * first_dies
    assert_whole(tmp_path)


FULL = """
    import resource, signal
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))
"""


@pytest.mark.parametrize("way", ["cache", "save"])
def test_a_write_that_the_system_cuts_short(tmp_path, way):
    process = start(tmp_path, FULL + WRITER, way)
    _, errors = process.communicate()
    assert os.strerror(errno.EFBIG) in errors
    assert process.returncode == (way == "save"), "training goes on without its cache, and a save fails"
    assert not files_under(tmp_path)


def test_a_disk_that_fills_at_any_point(tmp_path, monkeypatch, caplog):
    ds, write = fl.Dataset.range(5).map(lambda x: np.full(70_000, x)), sinks.Draft._write_all
    fl.Dataset.range(2).save(tmp_path / "saved")
    size = (ds.save(tmp_path / "measured"), files_under(tmp_path / "measured")[0].stat().st_size)[1]
    before = files_under(tmp_path)
    for room in (0, 100, size // 2, size - 50):

        def write_what_fits(draft, view, room=room):
            free = room - draft._file.tell()
            write(draft, view[:free])
            if len(view) > free:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(sinks.Draft, "_write_all", write_what_fits)
        caplog.clear()
        assert [row[0] for row in ds.cache(tmp_path / "cache")] == list(range(5))
        assert "No space left" in caplog.text
        for needs_the_file in (
            lambda: ds.save(tmp_path / "saved"),
            lambda: list(ds.cache(tmp_path / "cache").shuffle()),
        ):
            with pytest.raises(OSError, match="No space left"):
                needs_the_file()
        assert files_under(tmp_path) == before
    assert numbers(fl.Dataset.load(tmp_path / "saved")) == [0, 1]


def test_a_spill_with_no_room_goes_on_without_the_cache(monkeypatch, caplog):
    monkeypatch.setattr(sinks.tempfile, "TemporaryFile", lambda dir: open("/dev/full", "r+b"))  # noqa: SIM115
    ds = counted(50, []).cache().with_options(fl.Options(memory_budget=1))
    assert numbers(ds) == numbers(ds) == list(range(50))
    assert "No space left" in caplog.text


def test_no_flipped_byte_or_cut_gives_other_elements(tmp_path):
    ds = fl.Dataset.range(6).map(lambda x: (x, b"ab" * int(x)))
    ds.save(tmp_path)
    file, expected = tmp_path / "data.feedline", list(ds)
    whole = file.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    unnoticed = 0
    for damaged in [*flipped, *[whole[:end] for end in range(0, len(whole), 7)]]:
        file.unlink()
        file.write_bytes(damaged)
        try:
            assert list(fl.Dataset.load(tmp_path)) == expected
            unnoticed += 1
        except fl.DataError as error:
            assert error.path == str(file)
    assert unnoticed < 64, "only the padding before the index is not checked"


def test_a_damaged_cache_is_written_again(tmp_path):
    def build():
        return fl.Dataset.range(1000).cache(tmp_path / "kept")

    list(build())
    file = tmp_path / "kept.feedline"
    file.write_bytes(file.read_bytes()[:-100])
    assert numbers(build()) == list(range(1000))
    file.write_bytes(file.read_bytes().replace(np.int64(777).tobytes(), np.int64(778).tobytes(), 1))
    with pytest.raises(fl.DataError, match="The next pass writes the cache again"):
        list(build())
    assert numbers(build()) == list(range(1000))


def test_the_file_is_as_the_manual_says(tmp_path):
    array = np.arange(12, dtype="<f4").reshape(1, 3, 4)
    fl.Dataset.from_tensor_slices(array).save(tmp_path)
    data = (tmp_path / "data.feedline").read_bytes()
    assert struct.unpack("<8sQ", data[:16]) == (b"FEEDLINE", 1)
    index_at, summary_at, _, magic = struct.unpack("<QQQ8s", data[-32:])
    summary = json.loads(data[summary_at:-32])
    rows, layout, first_slot, stop, checksum = struct.unpack_from("<4qQ", data, index_at)
    slots = np.frombuffer(data[index_at + 40 * summary["blocks"] : summary_at], "<i8")
    kind, slot, dtype, shape = summary["layouts"][layout][0]
    assert (magic, rows, kind, dtype, shape) == (b"FEEDLINE", 1, "dense", "'<f4'", [3, 4])
    assert checksum == xxhash.xxh3_64_intdigest(data[16:stop])
    assert data[slots[first_slot + slot] :].startswith(array.tobytes())
    (tmp_path / "data.feedline").write_bytes(data[:8] + struct.pack("<Q", 2) + data[16:])
    with pytest.raises(fl.DataError, match="format version 2; this Feedline reads 1"):
        fl.Dataset.load(tmp_path)


def test_files_that_are_not_its_own_are_never_replaced(tmp_path):
    ds = fl.Dataset.range(3)
    (tmp_path / "data.feedline").write_text("someone's notes")
    for write in (lambda: ds.save(tmp_path), lambda: list(ds.cache(tmp_path / "data"))):
        with pytest.raises(fl.DataError, match="not a file that Feedline wrote"):
            write()
    ds.save(tmp_path / "saved")
    with pytest.raises(FileExistsError, match="written by save"):
        list(ds.cache(tmp_path / "saved" / "data"))
    assert (tmp_path / "data.feedline").read_text() == "someone's notes"


def test_paths(tmp_path):
    ds = fl.Dataset.range(3)
    for path in (
        tmp_path,
        f"{tmp_path}/new/",
        tmp_path / "a [1]" / "é",
        os.fsencode(tmp_path / "b.feedline"),
    ):
        assert numbers(ds.cache(path)) == [0, 1, 2]
    found = [str(path.relative_to(tmp_path)) for path in files_under(tmp_path)]
    assert found == ["a [1]/é.feedline", "b.feedline", "cache.feedline", "new/cache.feedline"]
    with pytest.raises(ValueError, match="holds 2 datasets"):
        fl.Dataset.load(tmp_path)
    with pytest.raises(ValueError, match="local or mounted path"):
        ds.cache("s3://bucket/name")
    with pytest.raises(TypeError, match="needs a path"):
        ds.cache(True)
    with pytest.raises(ValueError, match="needs a dataset that ends"):
        ds.repeat().save(tmp_path)
    with pytest.raises(ValueError, match="compression must be"):
        ds.save(tmp_path, "rar")


def test_a_deleted_cache_is_written_again(tmp_path):
    calls = []
    ds = counted(2, calls).cache(tmp_path / "kept")
    list(ds), (tmp_path / "kept.feedline").unlink(), list(ds)
    assert len(calls) == 4 and names_in(tmp_path) == ["kept.feedline"]


def test_saving_over_what_is_being_read(tmp_path):
    fl.Dataset.range(5).save(tmp_path)
    old = fl.Dataset.load(tmp_path)
    old.map(lambda x: x * 2).save(tmp_path)
    assert (numbers(old), numbers(fl.Dataset.load(tmp_path))) == ([0, 1, 2, 3, 4], [0, 2, 4, 6, 8])


def test_an_error_ends_a_save_and_leaves_the_old_one(tmp_path):
    fl.Dataset.range(2).save(tmp_path)
    with pytest.raises(ZeroDivisionError):
        fl.Dataset.range(5).map(lambda x: 1 // (int(x) - 3)).save(tmp_path)
    assert numbers(fl.Dataset.load(tmp_path)) == [0, 1] and names_in(tmp_path) == ["data.feedline"]


def test_a_loaded_dataset_is_indexable_and_knows_its_state(tmp_path):
    fl.Dataset.range(1000).batch(10).save(tmp_path)
    ds = fl.Dataset.load(tmp_path, fl.TensorSpec([None], np.int64))
    assert len(ds) == 100 and ds.element_spec == fl.TensorSpec([None], np.int64)
    with pytest.raises(ValueError, match="do not fit element_spec"):
        fl.Dataset.load(tmp_path, fl.TensorSpec([None], np.float32))
    state = iter(ds).state_dict()
    fl.Dataset.range(1, 1001).batch(10).save(tmp_path)
    with pytest.raises(ValueError, match="other data"):
        iter(fl.Dataset.load(tmp_path)).load_state_dict(state)


def test_load_can_wait(tmp_path):
    timer = threading.Timer(0.1, lambda: fl.Dataset.range(3).save(tmp_path))
    timer.start()
    assert numbers(fl.Dataset.load(tmp_path, wait=True)) == [0, 1, 2]
    timer.join()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_long_writes_show_progress(tmp_path, capsys, monkeypatch, is_terminal):
    fl.Dataset.range(9).save(tmp_path)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress.sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("COLUMNS", "300")
    monkeypatch.setenv("TERM", "xterm")
    fl.Dataset.range(9).save(tmp_path)
    list(fl.Dataset.range(7).cache(tmp_path / "kept"))
    shown = capsys.readouterr().err
    assert "of 9 elements" in shown and "of 7 elements" in shown and shown.count("Wrote") == 2


def test_as_in_tf_data(tf, tmp_path):
    import inspect

    for name in ("cache", "snapshot", "save", "load"):
        ours, theirs = (inspect.signature(getattr(api.Dataset, name)).parameters for api in (fl, tf.data))
        defaults = [[(key, each.default) for key, each in side.items()] for side in (ours, theirs)]
        assert defaults[0][: len(theirs)] == defaults[1]

    def results(api, folder):
        ds = api.Dataset.range(10)
        ds.save(f"{folder}/plain")
        ds.save(f"{folder}/sharded", "GZIP", shard_func=lambda x: x % 3)
        sharded = api.Dataset.load(
            f"{folder}/sharded",
            compression="GZIP",
            reader_func=lambda shards: shards.skip(1).flat_map(lambda s: s),
        )
        caches = [ds.cache(), ds.cache(f"{folder}/cache"), ds.snapshot(f"{folder}/snapshot")]
        return [numbers(each.repeat(2)) for each in [api.Dataset.load(f"{folder}/plain"), sharded, *caches]]

    assert results(fl, tmp_path / "ours") == results(tf.data, tmp_path / "theirs")
    with pytest.raises(FileNotFoundError, match=r"tf\.data's files cannot be read"):
        fl.Dataset.load(tmp_path / "theirs" / "plain")


def test_two_pipelines_on_one_path_each_keep_their_own_elements(tmp_path):
    calls = []
    short, long = (counted(count, calls).cache(tmp_path / "kept") for count in (2, 3))
    for _ in range(3):
        assert (numbers(short), numbers(long)) == ([0, 1], [0, 1, 2])
    assert len(calls) == 5


def test_a_script_that_ends_or_forks_in_the_middle_of_a_pass(tmp_path):
    script = """
        import os, sys, feedline as fl
        def start(name):
            iterator = iter(fl.Dataset.from_generator(lambda: range(9)).cache(name))
            next(iterator)
            return iterator
        whole, half = start("whole"), start("half")
        if not os.fork():
            sys.exit()
        os.wait()
        list(whole)
    """
    finish(start(tmp_path, script))
    assert names_in(tmp_path) == ["whole.feedline"]
    assert list(fl.Dataset.load(tmp_path / "whole")) == list(range(9))

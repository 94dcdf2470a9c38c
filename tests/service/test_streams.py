"""A distributed pipeline gives the local one's stream."""

import collections
import functools
import gzip
import importlib
import itertools
import json
import os
import sys
import threading
import time

import numpy as np
import pytest
from service.streams import SEEDED, assert_same, augment, parse, stream, write_pictures
from sources.support import FORMATS, write_numbered

import feedline as fl
from feedline.service import ServiceError, fleet, pointers, pool
from feedline.sources import indexed

large_and_small = pytest.mark.parametrize(
    "files_count_as_large", [True, False], ids=["large", "small"], indirect=True
)


@pytest.fixture(scope="module", params=["plain", "gzip"])
def pictures(request, tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"), compressed=request.param == "gzip")


@pytest.fixture(scope="module")
def plain_pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("pictures"))


@pytest.fixture
def traffic(monkeypatch):
    """The bytes that the trainer sends to its stages' workers, and gets from them."""
    totals = collections.Counter()

    def counting(name, convert):
        def counted(pickled):
            totals[name, threading.get_ident()] += len(pickled.payload) + sum(map(len, pickled.buffers))
            return convert(pickled)

        return counted

    monkeypatch.setattr(pool, "for_ray", counting("sent", pool.for_ray))
    monkeypatch.setattr(pool, "borrowed_from_ray", counting("received", pool.borrowed_from_ray))
    return lambda wanted: sum(size for (name, _), size in totals.items() if name == wanted)


def branching(image, label):
    return (image[::-1] if label % 3 else image), label, os.path.basename("unproved/function")


def records(files):
    return fl.TFRecordDataset(files)


def listed(files):
    return fl.TFRecordDataset(fl.Dataset.list_files(files))


IN_ORDER = {
    "batch below": lambda files, remote: remote(records(files).map(parse).map(augment)).batch(32),
    "batch above": lambda files, remote: remote(records(files).repeat(2).map(parse).batch(48).map(augment)),
    "listed files": lambda files, remote: (
        remote(listed(files).repeat().map(parse).map(augment)).batch(50).take(20)
    ),
    "parallel reads": lambda files, remote: remote(
        fl.TFRecordDataset(files, num_parallel_reads=3).map(parse)
    ),
    "buffer and repeat": lambda files, remote: remote(
        records(files).map(parse).shuffle(64).repeat(2).map(augment)
    ),
    "draws above repeat": lambda files, remote: remote(
        records(files).map(parse).map(augment).repeat(2)
    ).batch(7),
    "a drawn sigma above repeat": lambda files, remote: remote(
        records(files).map(parse).map(lambda image, _: fl.image.gaussian_blur(image, 5, (0.1, 2.0))).repeat(2)
    ),
    "filter": lambda files, remote: remote(
        records(files).map(parse).filter(lambda _, n: n % 3 > 0).map(augment)
    ),
    "unproved": lambda files, remote: remote(records(files).map(parse).map(branching)).skip(5).shard(2, 1),
    "interleave": lambda files, remote: remote(
        fl.Dataset.list_files(files).interleave(records, 3, 2).map(parse)
    ),
    "maps inside interleave": lambda files, remote: remote(
        fl.Dataset.list_files(files).interleave(lambda name: records(name).map(parse).map(augment), 2)
    ),
    "zip": lambda files, remote: remote(
        fl.Dataset.zip(records(files).map(parse), listed(files)).batch(9, True)
    ),
    "cache": lambda files, remote: remote(records(files).map(parse).cache().repeat(2).map(augment)),
    "twice": lambda files, remote: remote(remote(records(files).map(parse)).batch(8).map(augment)).autotune(),
    "rank 1 of 3": lambda files, remote: (
        remote(listed(files).map(parse).map(augment)).batch(21).for_rank(1, 3)
    ),
    "rank below": lambda files, remote: remote(records(files).map(parse).batch(21).map(augment)).for_rank(
        0, 2
    ),
    "rank above": lambda files, remote: remote(
        records(files).map(parse).batch(21).for_rank(1, 2).map(augment)
    ),
}
BY_POSITION = {
    "ranks below repeat": lambda files, remote: (
        remote(records(files).shuffle().map(parse).map(augment).repeat(2)).batch(30).for_rank(1, 2)
    ),
    "buffer of batches": lambda files, remote: remote(
        records(files).shuffle().map(parse).batch(9).shuffle(5)
    ),
    "shuffle": lambda files, remote: remote(records(files).map(parse).shuffle().repeat(2).map(augment)).batch(
        32
    ),
    "split": lambda files, remote: remote(records(files).split(0.7, 0.3)[1].map(parse).map(branching)),
    "shuffled batches": lambda files, remote: remote(
        records(files).map(parse).batch(16).shuffle().map(augment)
    ),
    "shuffled zip": lambda files, remote: remote(
        fl.Dataset.zip(records(files).map(parse), fl.Dataset.range(400)).shuffle()
    ),
    "shuffle and ranks": lambda files, remote: (
        remote(records(files).shuffle().map(parse)).batch(9).for_rank(3, 4)
    ),
}


@large_and_small
@pytest.mark.parametrize("name", IN_ORDER)
def test_pipelines_in_order(cluster, pictures, name):
    assert_same(lambda remote: IN_ORDER[name](pictures, remote), cluster.address)


@large_and_small
@pytest.mark.parametrize("name", BY_POSITION)
def test_pipelines_by_position(cluster, plain_pictures, name):
    assert_same(lambda remote: BY_POSITION[name](plain_pictures, remote), cluster.address)


@large_and_small
@pytest.mark.parametrize("format", FORMATS)
def test_every_format(cluster, tmp_path, format):
    paths, read = write_numbered(tmp_path / "data", format, [200, 0, 1, 99]), FORMATS[format][1]
    assert_same(lambda remote: remote(read(paths).shuffle(20)), cluster.address)
    assert_same(lambda remote: remote(read(paths).shuffle()), cluster.address)
    if format != "parquet":
        paths[3].write_bytes(gzip.compress(paths[3].read_bytes()))
        assert_same(lambda remote: remote(read(paths)), cluster.address)


@pytest.mark.parametrize("files_count_as_large", [False], indirect=True)
@pytest.mark.parametrize(
    "read",
    [
        fl.TFRecordDataset,
        lambda files: fl.TFRecordDataset(files).shuffle(),
        lambda files: fl.TFRecordDataset(files, num_parallel_reads=3),
        lambda files: fl.Dataset.list_files(files).interleave(fl.TFRecordDataset),
    ],
    ids=["in order", "by position", "parallel reads", "interleave"],
)
def test_small_files_take_no_call_each(cluster, tmp_path, monkeypatch, read):
    files, errands, run = write_pictures(tmp_path, [2] * 40), set(), fleet.Fleet.run

    def noted(self, errand, *arguments, **settings):
        errands.add(errand.title.split()[0])
        return run(self, errand, *arguments, **settings)

    monkeypatch.setattr(fleet.Fleet, "run", noted)
    assert_same(lambda remote: remote(read(files).map(parse)), cluster.address)
    assert errands == {"map(parse)"}


def test_small_files_among_large_ones(cluster, plain_pictures, monkeypatch):
    monkeypatch.setattr(pointers, "_WORTH_A_CALL", 80_000)  # above two of the four, and under their mean
    for build in IN_ORDER["buffer and repeat"], IN_ORDER["interleave"], BY_POSITION["shuffle"]:
        assert_same(functools.partial(build, plain_pictures), cluster.address)


@pytest.mark.parametrize("files_count_as_large", [False], indirect=True)
def test_which_files_stay_on_the_trainer(tmp_path):
    def plan(counts, compressed, below=lambda ds: ds):
        files = write_pictures(tmp_path / f"{counts}{compressed}".replace(" ", ""), counts, compressed)
        return below(records(files).map(parse)).distribute("127.0.0.1:1").explain()

    for counts, compressed, stays in [
        ((200, 200), False, True),
        ((20, 800), False, False),
        ((20, 20), True, True),
        ((200, 200), True, False),
    ]:
        assert ("positions in" not in plan(counts, compressed)) == stays
    rows = plan((9, 9), False, lambda ds: ds.flat_map(lambda image, _: fl.Dataset.from_tensor_slices(image)))
    assert rows.count("on the cluster") == 1


def test_auto_is_the_cluster_that_the_process_has(cluster):
    numbers = fl.Dataset.range(3).map(lambda _: os.environ["MACHINE"])
    for address in (cluster.address, "auto"):
        assert set(numbers.distribute(address)) <= {"0", "1"}


def test_a_cache_file_is_shared_with_local_runs(cluster, plain_pictures, tmp_path):
    def build(remote, name):
        return remote(records(plain_pictures).map(parse).cache(tmp_path / name).map(augment)).with_options(
            SEEDED
        )

    def remote(ds):
        return ds.distribute(cluster.address)

    expected = stream(build(lambda ds: ds, "local"))
    for name in ("local", "remote", "remote"):
        assert stream(build(remote, name)) == expected


def test_a_device_below(cluster, plain_pictures):
    def build(remote):
        return remote(records(plain_pictures).map(parse).map(augment)).batch(32).to_device("cpu").to_host()

    assert_same(build, cluster.address)


def test_image_folders(cluster, tmp_path, shared_data):
    for number, photo in enumerate(sorted(shared_data.glob("photos/**/*.jpg"))[:6]):
        (tmp_path / str(number % 2)).mkdir(exist_ok=True)
        (tmp_path / str(number % 2) / photo.name).symlink_to(photo)
    (tmp_path / "0" / "broken.jpg").write_bytes(b"no picture")

    def prepare(jpeg, label):
        image = fl.image.random_resized_crop(fl.image.decode(jpeg), (32, 32))
        return fl.image.normalize(image, (0.5, 0.4, 0.3), (0.2, 0.2, 0.3), layout="CHW"), label

    found = assert_same(
        lambda remote: remote(fl.ImageFolderDataset(tmp_path).shuffle().map(prepare)), cluster.address
    )
    assert "broken.jpg" in str([each for each in found if each[0] is fl.DataError])


def test_sources_in_memory(cluster):
    arrays = np.arange(600, dtype=np.uint8).reshape(100, 2, 3)

    def scaled(x):
        return x.astype(np.float32) / 255 + fl.random.uniform()

    for source in (
        lambda: fl.Dataset.from_tensor_slices(arrays).shuffle(10),
        lambda: fl.Dataset.from_sequence(list(arrays)).shuffle(),
        lambda: fl.Dataset.from_generator(lambda: iter(arrays)),
    ):
        assert_same(lambda remote, source=source: remote(source().map(scaled)).batch(8), cluster.address)


def test_a_generator_stays_and_its_maps_go(cluster):
    ds = fl.Dataset.from_generator(lambda: (os.getpid() for _ in range(20))).map(
        lambda pid: (pid, os.getpid())
    )
    generators, mappers = map(set, zip(*ds.distribute(cluster.address)))
    assert generators == {os.getpid()}
    assert mappers <= {worker.pid for worker in cluster.workers()}


def test_each_epoch_draws_as_it_would_locally(cluster, plain_pictures):
    local, remote = (listed(plain_pictures).map(parse).map(augment).with_options(SEEDED) for _ in range(2))
    remote = remote.distribute(cluster.address)
    epochs = [stream(remote) for _ in range(3)]
    assert epochs == [stream(local) for _ in range(3)]
    assert epochs[0] != epochs[1]


@large_and_small
@pytest.mark.parametrize("name", ["listed files", "buffer and repeat", "filter", "interleave", "rank 1 of 3"])
def test_states_pass_between_local_and_distributed_runs(cluster, pictures, name):
    def build(is_remote):
        remote = (lambda ds: ds.distribute(cluster.address)) if is_remote else (lambda ds: ds)
        return iter(IN_ORDER[name](pictures, remote).with_options(SEEDED))

    expected = stream(build(False))
    found, iterator = [], build(True)
    for is_remote in (True, False, True):
        found += stream(iterator, len(expected) // 4)
        state = json.loads(json.dumps(iterator.state_dict()))
        iterator = build(is_remote)
        iterator.load_state_dict(state)
    assert found + stream(iterator) == expected


@large_and_small
@pytest.mark.parametrize("compressed", [False, True])
def test_damage_is_reported_in_its_place(cluster, tmp_path, compressed, caplog):
    files = write_pictures(tmp_path)
    for number, damage in [(1, lambda data: data[:2000] + b"!" + data[2001:]), (3, lambda data: data[:-900])]:
        data = damage((path := tmp_path / f"{number}.tfrecord").read_bytes())
        path.write_bytes(gzip.compress(data) if compressed else data)
    found = assert_same(lambda remote: remote(records(files).map(parse)), cluster.address)
    errors = [text for kind, text, *_ in found if kind is fl.DataError]
    assert ["1.tfrecord, record 2" in errors[0], "3.tfrecord, record 158" in errors[1]] == [True, True]
    for build in (
        lambda remote: remote(records(files).map(parse).map(augment)).ignore_errors().batch(10),
        lambda remote: remote(records(files).map(parse).ignore_errors().batch(10).map(augment)),
        lambda remote: remote(records(files).map(parse)).batch(23, drop_remainder=True),
    ):
        assert_same(build, cluster.address)
    assert "1.tfrecord, record 2" in caplog.text


def test_an_error_keeps_its_type_and_traceback(cluster):
    class OwnError(Exception):
        pass

    def picky(x):
        if x == 3:
            raise OwnError("not three")
        return x

    iterator = iter(fl.Dataset.range(5).map(picky).distribute(cluster.address))
    assert list(itertools.islice(iterator, 3)) == [0, 1, 2]
    with pytest.raises(OwnError, match="not three") as caught:
        next(iterator)
    assert "in picky" in "".join(caught.value.__notes__)
    assert list(iterator) == [4]


def test_raw_bytes_stay_off_the_trainer(cluster, tmp_path, traffic, monkeypatch):
    monkeypatch.setattr(indexed.SpanSource, "read_spans", None)
    monkeypatch.setattr("feedline.io.tfrecord.read_blocks", None)
    monkeypatch.setattr("feedline.io.tfrecord.record_offsets", None)
    for compressed in (False, True):
        files = write_pictures(tmp_path / str(compressed), (200, 200), compressed, side=128)  # 20 MB
        labels = (
            listed(files).repeat().map(lambda record: parse(record)[1]).distribute(cluster.address).batch(400)
        )
        assert sorted(next(iter(labels))) == list(range(400))
    assert traffic("sent") + traffic("received") < 2e6


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(
    "widen", [augment, lambda image, label: (image.astype(np.float32) / 255 - 0.5, label)]
)
def test_images_cross_as_uint8(cluster, tmp_path, traffic, batch_first, widen):
    files = write_pictures(tmp_path, (256,), side=64)

    def build(remote):
        images = records(files).map(parse)
        return remote(images.batch(32).map(widen)) if batch_first else remote(images.map(widen)).batch(32)

    assert_same(build, cluster.address)
    assert 1 < traffic("received") / (256 * 64 * 64 * 3) < 1.2
    assert "after the transfer" in build(lambda ds: ds.distribute(cluster.address)).explain()


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_a_trailing_cast_of_floats_that_do_not_fit(cluster):
    rows = fl.Dataset.from_tensor_slices(np.array([[0, 1], [255, 255]] * 50, np.uint8))
    assert_same(lambda remote: remote(rows.map(lambda x: (x * 300.0).astype(np.int16))), cluster.address)


def test_batches_are_the_trainers_own(cluster, plain_pictures):
    batches = list(records(plain_pictures).map(parse).batch(200).distribute(cluster.address))
    assert all(images.flags.writeable and labels.flags.writeable for images, labels in batches)


def test_the_users_modules_reach_the_workers(cluster, tmp_path, monkeypatch):
    (tmp_path / "own_words.py").write_text("class Word(str): pass\nENDING = '!'\n")
    (tmp_path / "own_steps.py").write_text(
        "import own_words\ndef shout(x): return own_words.Word(f'{x}{own_words.ENDING}')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    ds = fl.Dataset.range(2).map(importlib.import_module("own_steps").shout).distribute(cluster.address)
    assert [(type(word), word) for word in ds] == [(sys.modules["own_words"].Word, f"{x}!") for x in range(2)]
    sys.modules["own_words"].ENDING = "?"
    assert list(ds) == ["0?", "1?"]


def test_a_function_with_shared_state_stays_on_the_trainer(cluster, caplog):
    seen = []

    def count(x):
        seen.append(x)
        return len(seen)

    assert list(fl.Dataset.range(50).map(count).map(lambda n: n * 2).distribute(cluster.address)) == list(
        range(2, 102, 2)
    )
    assert "stays on the trainer" in caplog.text
    seen.clear()
    assert len(list(fl.Dataset.range(50).map(count, executor="process").distribute(cluster.address))) == 50
    assert not seen


def test_counters_come_back(cluster, plain_pictures):
    iterator = iter(records(plain_pictures).map(parse).map(branching).distribute(cluster.address))
    assert len(list(iterator)) == 400
    stages = iterator.stats()["stages"]
    for label in ("map(parse)", "map(branching)"):
        assert [(each["elements"], each["cpu"] > 0) for each in stages if each["label"] == label] == [
            (400, True)
        ]
    assert "cluster" in [each["executor"] for each in stages]


def test_what_is_in_flight_keeps_to_the_budget(cluster, tmp_path):
    def megabyte(x):
        (tmp_path / str(x)).touch()
        return np.full(1 << 20, x, np.uint8)

    ds = fl.Dataset.range(200).map(megabyte, executor="process").distribute(cluster.address)
    for taken, _ in enumerate(ds.with_options(fl.Options(memory_budget=8 << 20)), 1):
        time.sleep(0.2 * (taken % 50 == 0))
        assert len(os.listdir(tmp_path)) <= taken + 8


def test_a_function_that_cannot_be_pickled(cluster):
    lock = threading.Lock()

    def locked(x):
        with lock:
            return x

    with pytest.raises(TypeError, match=r"map\(locked\).*cannot be pickled.*_thread.lock"):
        list(fl.Dataset.range(3).map(locked).distribute(cluster.address).ignore_errors())
    with pytest.raises(TypeError, match=r"cannot be pickled.*generator"):
        list(fl.Dataset.range(3).map(lambda x: (y for y in [x])).distribute(cluster.address))


@pytest.mark.parametrize("kind", ["plain", "gzip", "read_file"])
def test_a_file_that_workers_cannot_see(cluster, tmp_path, monkeypatch, kind):
    # This name means another folder in each process.
    assert list(fl.Dataset.range(1).map(abs).distribute(cluster.address)) == [0]
    write_pictures(tmp_path, compressed=kind == "gzip")
    folder = os.open(tmp_path, os.O_RDONLY)
    path = f"/proc/self/fd/{os.dup2(folder, 999)}/0.tfrecord"
    ds = (
        fl.Dataset.from_tensors(path).map(fl.io.read_file)
        if kind == "read_file"
        else records(path).map(parse)
    )
    try:
        assert list(iter(ds))
        with pytest.raises(ServiceError, match=f"cannot see {path}"):
            list(iter(ds.distribute(cluster.address).ignore_errors()))
    finally:
        os.close(folder), os.close(999)


def test_relative_paths_follow_the_trainer(cluster, tmp_path, monkeypatch):
    write_pictures(tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    assert_same(lambda remote: remote(records("data/*.tfrecord").map(parse)), cluster.address)


def test_a_class_that_changes_back_is_as_the_trainer_has_it(cluster):
    class Scale:
        factor = 1

        def __call__(self, number):
            return number * self.factor

    dataset = fl.Dataset.range(4).map(Scale()).distribute(cluster.address)
    for Scale.factor in (1, 2, 1, 2, 1):
        assert list(dataset) == [number * Scale.factor for number in range(4)]


def test_batches_of_long_bytes_cross_whole_in_both_directions(cluster):
    random = np.random.default_rng(0)
    rows = [random.bytes(size) for size in random.integers(0, 90_000, 40)]
    dataset = fl.Dataset.from_tensor_slices([[row] for row in rows]).map(lambda row: row[0][::-1])
    batches = dataset.batch(8).distribute(cluster.address)
    assert np.concatenate(list(batches)).tolist() == [row[::-1] for row in rows]

import collections
import io
import itertools
import os
import random
import signal
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from engine.support import assert_same_stream, exact, outcomes, run_script, start_script
from PIL import Image, ImageFile

import feedline as fl

Pair = collections.namedtuple("Pair", "number process")
OFFSET = 0


class OddError(Exception):
    def __init__(self, number, reason):
        super().__init__(f"{number} is {reason}")
        self.number, self.lock = number, threading.Lock()


def in_processes(dataset, function, workers=2):
    return dataset.map(function, workers, executor="process")


def spin(number):
    return sum(range(20_000)) * 0 + number


def test_closures_run_elsewhere_and_give_the_reference_stream():
    table = np.arange(1 << 18).reshape(64, -1)
    dataset = in_processes(
        fl.Dataset.range(64).shuffle(), lambda i: (table[i] + fl.random.integers(9), str(i))
    )
    assert_same_stream(dataset.batch(5))
    pairs = list(in_processes(fl.Dataset.range(8), lambda i: Pair(i, os.getpid())))
    assert all(type(pair) is Pair and pair.process != os.getpid() for pair in pairs)


def test_workers_are_kept_and_see_what_changed_between_passes():
    global OFFSET
    table = np.zeros(1 << 16)
    dataset = in_processes(fl.Dataset.range(4), lambda i: (table[-1] + OFFSET, os.getpid()), workers=1)
    values, first = zip(*dataset)
    table[-1], OFFSET = 5, 2
    try:
        changed, second = zip(*dataset)
    finally:
        OFFSET = 0
    assert (values, changed) == ((0,) * 4, (7,) * 4)
    assert set(first) == set(second)


def test_an_error_keeps_its_type_place_and_traceback():
    def check(number):
        if number == 2:
            raise OddError(number, "odd")
        return open("/no/such/file") if number == 3 else number

    iterator = iter(in_processes(fl.Dataset.range(5), check))
    assert [next(iterator), next(iterator)] == [0, 1]
    with pytest.raises(OddError, match="2 is odd") as caught:
        next(iterator)
    assert caught.value.number == 2
    assert "in check" in "".join(caught.value.__notes__)
    with pytest.raises(FileNotFoundError, match="/no/such/file"):
        next(iterator)
    assert list(iterator) == [4]


def wait_for_stage(iterator, condition):
    deadline = time.monotonic() + 60
    for count in itertools.count():
        assert next(iterator) == count
        if count % 50 == 0 and any(map(condition, iterator.stats()["stages"])):
            return
        assert time.monotonic() < deadline


def test_a_function_that_holds_the_gil_moves_to_processes():
    dataset = fl.Dataset.counter().map(lambda n: spin(int(n))).with_options(fl.Options(cpu_budget=2))
    with iter(dataset) as iterator:
        wait_for_stage(iterator, lambda stage: stage["executor"] == "processes")


def test_where_one_function_runs_says_nothing_about_another_on_the_same_source():
    source = fl.Dataset.counter()
    with iter(source.map(lambda n: spin(int(n))).with_options(fl.Options(cpu_budget=2))) as iterator:
        wait_for_stage(iterator, lambda stage: stage["executor"] == "processes")
    other = source.map(lambda n: len({"a", "b"}) + n).with_options(fl.Options(cpu_budget=2))
    with iter(other) as iterator:
        assert list(itertools.islice(iterator, 5000)) == list(range(2, 5002))
        assert all(stage["executor"] != "processes" for stage in iterator.stats()["stages"])


def test_shared_state_hash_and_what_cannot_be_pickled_stay_on_threads():
    seen, lock = [], threading.Lock()

    def through_alias(number):
        log = seen
        log.append(number)
        return spin(number)

    cases = {
        "changes seen": lambda number: (seen.append(number), spin(number))[1],
        "calls hash": lambda number: spin(number) + 0 * hash("text"),
        "cannot be pickled": lambda number: spin(number) + lock.locked(),
        "change while it runs": through_alias,
    }
    for reason, function in cases.items():
        dataset = fl.Dataset.counter().map(function, fl.AUTOTUNE).with_options(fl.Options(cpu_budget=2))
        with iter(dataset) as iterator:
            wait_for_stage(iterator, lambda stage: stage["holds_gil"] and reason in dataset.explain())  # noqa: B023
            assert all(stage["executor"] != "processes" for stage in iterator.stats()["stages"])


def test_asking_for_processes_with_what_cannot_be_pickled_is_an_error():
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"cannot be pickled.*lock"):
        list(in_processes(fl.Dataset.range(3), lambda number: lock.locked()))


def test_random_generators_never_repeat_across_workers_or_passes():
    import torch

    class Augment:
        def __init__(self):
            self.sources = {"numpy": np.random.default_rng(0), "python": random.Random(0)}
            self.torch = torch.Generator().manual_seed(0)

        def __call__(self, _):
            own = [source.random() for source in self.sources.values()]
            drawn = [torch.rand((), dtype=torch.float64, generator=g).item() for g in (self.torch, None)]
            return np.array([random.random(), np.random.rand(), *own, *drawn])

    dataset = in_processes(fl.Dataset.range(40), Augment())
    draws = np.stack([*dataset, *dataset])
    assert len(np.unique(draws)) == draws.size


def test_albumentations_never_repeats():
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks a server for the newest version
    import albumentations

    transform = albumentations.Compose([albumentations.GaussNoise(p=1)], seed=0)
    image = np.full((8, 8, 3), 128, np.uint8)
    dataset = in_processes(fl.Dataset.range(30), lambda _: transform(image=image)["image"])
    assert len({picture.tobytes() for picture in [*dataset, *dataset]}) == 60


def test_a_dataset_that_holds_an_h5py_handle(tmp_path, caplog):
    import h5py

    path, rows = tmp_path / "rows.h5", np.arange(200).reshape(50, 4)
    with h5py.File(path, "w") as file:
        file["rows"] = rows

    class Table:
        def __init__(self, lazily=False):
            self.file = None if lazily else h5py.File(path)

        def __len__(self):
            return 50

        def __getitem__(self, index):
            self.file = self.file or h5py.File(path)
            return self.file["rows"][index], os.getpid()

    for source, elsewhere in ((Table, True), (Table(lazily=True), True), (Table(), False)):
        dataset = fl.Dataset.from_sequence(source, 2).batch(50)
        for _ in range(2):
            [(found, processes)] = dataset
            assert (found == rows).all()
            assert (os.getpid() not in processes) == elsewhere
    assert "cannot be pickled" in dataset.explain()
    assert "runs on one thread" in caplog.text


def test_a_killed_worker_is_replaced_and_the_stream_is_unchanged():
    found = []
    for number, process in in_processes(
        fl.Dataset.range(600), lambda n: (time.sleep(0.002), (n, os.getpid()))[1]
    ):
        found.append(number)
        if number in (20, 300):
            os.kill(process, signal.SIGKILL)
    assert found == list(range(600))


def test_an_element_that_keeps_killing_workers_is_named():
    def crash(number):
        return os.kill(os.getpid(), signal.SIGKILL) if number == 70 else number

    iterator = iter(in_processes(fl.Dataset.range(100), crash))
    assert list(itertools.islice(iterator, 70)) == list(range(70))
    with pytest.raises(RuntimeError, match=r"keeps killing.*SIGKILL") as caught:
        next(iterator)
    assert "element 70" in caught.value.__notes__[-1]
    assert outcomes(iterator) == list(range(71, 100))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_trainer(ending, tmp_path):
    trainer = start_script(
        tmp_path,
        """
        import signal, time, feedline as fl
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for _ in fl.Dataset.counter().map(lambda n: time.sleep(600 * (n > 0)), 2, executor="process"):
            print(flush=True)
        """,
    )
    trainer.stdout.readline()
    workers = psutil.Process(trainer.pid).children()
    trainer.send_signal(ending)
    trainer.wait(30)
    deadline = time.monotonic() + 30
    assert workers
    for worker in workers:
        with pytest.raises(psutil.NoSuchProcess):
            while worker.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.02)
            raise psutil.NoSuchProcess(worker.pid)


def test_it_needs_no_main_guard_no_dev_shm_and_few_descriptors(tmp_path):
    (tmp_path / "settings.py").write_text("SCALE = 1\ndef scaled(x):\n    return x * SCALE\n")
    output = run_script(
        tmp_path,
        """
        import os, resource, numpy as np, feedline as fl, settings
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        print("started")
        settings.SCALE = 3
        def big(n):
            return np.full(80 << 20, settings.scaled(n), np.uint8), os.environ["OMP_NUM_THREADS"]
        for array, threads in fl.Dataset.range(3).map(big, 2, executor="process"):
            print(array[-1], threads)
        import psutil
        print(any("/dev/shm" in m.path for m in psutil.Process().memory_maps()))
        """,
    )
    assert output.split() == ["started", "0", "1", "3", "1", "6", "1", "False"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's accounts of memory")
def test_a_mapped_file_is_mapped_by_workers_not_copied(tmp_path):
    np.save(tmp_path / "rows.npy", np.arange(1 << 16).reshape(-1, 4))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")[5::2, ::-1]

    def look_up(index):
        with open("/proc/self/maps") as maps:
            return rows[index], "rows.npy" in maps.read()

    [(found, mapped)] = in_processes(fl.Dataset.range(9), look_up).batch(9)
    assert (found == rows[:9]).all() and mapped.all()


def test_a_class_that_changes_back_is_as_the_trainer_has_it():
    class Scale:
        factor = 1

        def __call__(self, number):
            return number * self.factor

    dataset = in_processes(fl.Dataset.range(4), Scale(), workers=1)
    for Scale.factor in (1, 2, 1, 2):
        assert list(dataset) == [number * Scale.factor for number in range(4)]


def test_generators_that_elements_use_or_that_are_spawned_do_not_repeat():
    rng = np.random.default_rng(0)

    class Sample:
        def load(self):
            return rng.random()

    samples = in_processes(fl.Dataset.from_tensor_slices([Sample()] * 20), lambda sample: sample.load())
    assert len({*samples, *samples}) == 40
    children = [in_processes(fl.Dataset.range(5), lambda _, n=n: rng.spawn(1)[0].random()) for n in range(2)]
    assert len({*children[0], *children[1]}) == 10


def test_workers_follow_the_trainers_folder_environment_and_pillow_switches(tmp_path, monkeypatch):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (99, 99, 3), np.uint8)).save(file, "JPEG")
    cut = file.getvalue()[:3000]
    where = in_processes(fl.Dataset.range(1), lambda _: (os.getcwd(), os.environ.get("DATA_ROOT")), 1)
    decoded = in_processes(fl.Dataset.range(1), lambda _: np.array(Image.open(io.BytesIO(cut))).size, 1)
    for _ in range(2):
        assert list(where) == [(os.getcwd(), None)]
        assert outcomes(decoded)[0][0] == "OSError"
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path)
            patch.setenv("DATA_ROOT", "here")
            patch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
            assert list(where) == [(os.getcwd(), "here")]
            assert list(decoded) == [99 * 99 * 3]


def test_a_mapped_file_that_is_replaced_or_deleted_reads_as_it_does_in_the_trainer(tmp_path):
    def write(value):
        np.save(tmp_path / "new.npy", np.full(5000, value))
        return np.load((tmp_path / "new.npy").replace(tmp_path / "table.npy"), mmap_mode="r")

    table = write(1)
    dataset = in_processes(fl.Dataset.range(2), lambda index: table[index], workers=1)
    assert list(dataset) == [1, 1]
    table = write(2)
    assert list(dataset) == [2, 2]
    write(3)
    assert list(dataset) == [2, 2]
    (tmp_path / "table.npy").unlink()
    assert list(dataset) == [2, 2]


def test_one_stage_serves_every_turn_of_a_repeat():
    source = fl.Dataset.range(7).shuffle().map(lambda n: (time.time(), n + fl.random.uniform())[1], 3)
    dataset = source.repeat(4).batch(5).with_options(fl.Options(seed=1))
    expected = assert_same_stream(dataset)
    assert "\n  repeat(4)" in dataset.explain()
    dataset.set_epoch(0)
    first, resumed = iter(dataset), iter(dataset)
    next(first), next(first)
    resumed.load_state_dict(first.state_dict())
    assert exact(list(resumed)) == exact(expected[2:])


def test_a_traceable_function_is_compiled_in_processes_and_takes_no_other_map_along():
    source = fl.Dataset.range(1000).map(lambda x: x * 2, executor="thread")
    dataset = source.map(lambda x: x + fl.random.integers(0, 9), 2, executor="process").batch(64)
    dataset = dataset.with_options(fl.Options(seed=0))
    in_threads, in_processes = dataset.explain().split("in processes")
    assert in_threads.count("map(") == in_processes.count("map(") == 1
    assert "vectorised" in in_processes and "batch(64)" in in_processes
    batches = list(dataset)
    dataset.set_epoch(0)
    assert np.array_equal(*map(np.concatenate, (batches, list(dataset.with_options(fl.Options(debug=True))))))


def test_batches_of_long_bytes_come_back_whole_beside_arrays():
    random = np.random.default_rng(0)
    rows = [random.bytes(size) for size in random.integers(0, 90_000, 40)]
    dataset = fl.Dataset.from_tensor_slices(rows).map(
        lambda row: (row[::-1], np.full(5000, len(row))), 2, executor="process"
    )
    texts, arrays = (np.concatenate(column) for column in zip(*dataset.batch(8)))
    assert texts.tolist() == [row[::-1] for row in rows]
    assert np.array_equal(arrays, [[len(row)] * 5000 for row in rows])

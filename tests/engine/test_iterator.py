"""An iterator's life: what it starts, it stops; what it hands over stays as it was."""

import gc
import itertools
import signal
import threading
import time

import numpy as np
import psutil
import pytest
from engine.support import debug, run_script, start_script

import feedline as fl


def feedline_threads():
    return [thread for thread in threading.enumerate() if thread.name == "feedline"]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_thousand_peeks_leave_nothing_behind(tmp_path):
    for shard in range(3):
        with fl.io.TFRecordWriter(tmp_path / f"{shard}.tfrecord") as writer:
            for _ in range(50):
                writer.write(bytes(3072))
    dataset = (
        fl.TFRecordDataset(str(tmp_path / "*.tfrecord"), num_parallel_reads=3)
        .repeat()
        .map(lambda record: (time.time(), record)[1], 2)
        .map(lambda record: fl.io.decode_raw(record, np.uint8).astype(np.float32))
        .batch(32)
        .prefetch()
    )

    def usage(peeks):
        for _ in range(peeks):
            next(iter(dataset))
        wait_until(lambda: not feedline_threads())
        return psutil.Process().num_fds(), psutil.Process().memory_info().rss

    gc.disable()
    try:
        before, after = usage(50), usage(1000)
    finally:
        gc.enable()
    assert after[0] <= before[0]
    assert after[1] < before[1] + (60 << 20)


def test_closing_runs_a_generators_cleanup_on_the_thread_that_ran_it():
    threads = []

    def numbers():
        threads.append(threading.get_ident())
        try:
            yield from itertools.count()
        finally:
            threads.append(threading.get_ident())

    for dataset in (fl.Dataset.from_generator(numbers), fl.Dataset.from_generator(numbers).map(abs, 3)):
        threads.clear()
        with iter(dataset) as iterator:
            assert next(iterator) == 0
        wait_until(lambda: len(threads) == 2)
        assert threads[0] == threads[1]
        assert list(iterator) == []


@pytest.mark.parametrize("depth", [1, 5])
def test_prefetch_reads_as_far_ahead_as_it_is_told(depth):
    made = []
    dataset = fl.Dataset.counter().map(lambda n: (made.append(n), n)[1]).prefetch(depth).map(lambda n: n + 1)
    with iter(dataset) as iterator:
        for taken in (1, 2, 3):
            assert next(iterator) == taken
            wait_until(lambda: len(made) >= taken + depth)  # noqa: B023
            time.sleep(0.02)
            assert len(made) == taken + depth


def test_parallel_calls_are_as_many_as_asked_for():
    barrier, running, most = threading.Barrier(5), [], []

    def meet(number):
        running.append(number)
        most.append(len(running))
        barrier.wait(30)
        time.sleep(0.01)
        running.pop()
        return number

    assert list(fl.Dataset.range(20).map(meet, 5)) == list(range(20))
    assert max(most) == 5


def test_a_slow_source_is_not_held_back_to_fill_a_chunk():
    delivered = threading.Semaphore(1)

    def in_step():
        for number in range(300):
            assert delivered.acquire(timeout=30)
            yield np.int64(number)

    for number, found in enumerate(
        fl.Dataset.from_generator(in_step).map(lambda n: n + 1, fl.AUTOTUNE).prefetch()
    ):
        assert found == number + 1
        delivered.release()
    assert number == 299


def test_deterministic_false_delivers_past_a_slow_element():
    release = threading.Event()
    dataset = fl.Dataset.range(6).map(lambda n: (n or release.wait(30), n)[1], 3, deterministic=False)
    iterator = iter(dataset)
    early = list(itertools.islice(iterator, 5))
    release.set()
    assert sorted(early) + list(iterator) == [1, 2, 3, 4, 5, 0]


def test_batches_that_are_held_are_writable_and_never_change():
    images = np.random.default_rng(0).integers(0, 256, (256, 32, 32, 3), np.uint8)
    source = fl.Dataset.from_tensor_slices(images).repeat()
    for dataset in (source.batch(128), source.map(lambda x: fl.image.rescale(x, 0.5)).batch(128)):
        held = []
        for number, batch in enumerate(dataset.take(60)):
            batch[0] = number
            if number % 3 == 0:
                held.append((batch[:2], batch[:2].copy()))
        assert all((view == copy).all() for view, copy in held)
    assert (images == np.random.default_rng(0).integers(0, 256, images.shape, np.uint8)).all()


@pytest.mark.parametrize("parallel", [None, 2])
def test_stop_iteration_in_a_function_is_an_error(parallel):
    dataset = fl.Dataset.range(5).map(lambda n: next(iter([])) if n == 2 else n, parallel)
    for variant in (dataset, debug(dataset), dataset.batch(2)):
        with pytest.raises(RuntimeError, match="StopIteration"):
            list(variant)


def test_after_an_interrupt_the_iterator_goes_on_where_it_was():
    interrupts = [7]

    def interrupt_once(number):
        if number in interrupts:
            interrupts.clear()
            raise KeyboardInterrupt
        return number

    iterator = iter(fl.Dataset.range(12).map(interrupt_once).batch(3))
    found = [next(iterator), next(iterator)]
    with pytest.raises(KeyboardInterrupt):
        next(iterator)
    assert np.concatenate([*found, *iterator]).tolist() == list(range(12))


def test_threads_that_share_an_iterator_get_each_element_once():
    iterator, found = iter(fl.Dataset.range(50_000).map(lambda n: n * 2)), []
    threads = [threading.Thread(target=found.extend, args=(iterator,)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(found) == list(range(0, 100_000, 2))


STUCK = """
    import time, feedline as fl
    iterator = iter(fl.Dataset.counter().map(lambda n: (time.sleep(3600 * (n > 0)), n)[1], 4))
    print(next(iterator), flush=True)
"""


def test_a_script_ends_though_its_workers_are_stuck(tmp_path):
    assert run_script(tmp_path, STUCK) == "0\n"


def test_ctrl_c_ends_a_script_that_waits_for_input(tmp_path):
    with start_script(tmp_path, STUCK + "    next(iterator)\n") as script:
        script.stdout.readline()
        script.send_signal(signal.SIGINT)
        assert script.wait(30) == -signal.SIGINT


@pytest.mark.skipif(not psutil.LINUX, reason="reads Linux's accounts of memory")
def test_huge_elements_stay_within_the_memory_budget(tmp_path):
    output = run_script(
        tmp_path,
        """
        import time, numpy as np, psutil, feedline as fl
        def load(n):
            time.sleep(0.05)
            return np.full(50_000_000, n, np.uint8)
        dataset = fl.Dataset.range(30).map(load, fl.AUTOTUNE).map(lambda x: x + 1).prefetch()
        base = psutil.Process().memory_info().rss
        for n, element in enumerate(dataset.with_options(fl.Options(memory_budget=512 << 20))):
            time.sleep(0.5 * (n % 10 == 9))
        # getrusage would include the peak of the process that started this one.
        print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 - base)
        """,
    )
    assert int(output) < 512 << 20


def test_memory_is_flat_over_fifty_passes():
    images = np.zeros((512, 32, 32, 3), np.uint8)
    dataset = (
        fl.Dataset.from_tensor_slices(images)
        .shuffle()
        .map(lambda x: x.astype(np.float32))
        .batch(64)
        .autotune()
    )
    sizes = []
    for _ in range(55):
        assert sum(map(len, dataset)) == 512
        sizes.append(psutil.Process().memory_info().rss)
    assert min(sizes[-10:]) < max(sizes[:10]) + (16 << 20)

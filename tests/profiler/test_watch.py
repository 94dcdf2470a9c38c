import gc
import itertools
import json
import threading
import time

import numpy as np
import pytest
from service.clusters import eventually

import feedline as fl
from feedline.profiler import recording, system


class Clock:
    """Moves only when told to, so that every figure is exact."""

    now = 0.0

    def perf_counter(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    from feedline.profiler import watching

    monkeypatch.setattr(watching, "time", clock := Clock())
    return clock


def test_waiting_is_counted_over_epochs_without_the_first_step_or_the_pauses(clock):
    class Loader:
        def __iter__(self):
            for number in range(5):
                clock.now += 3 if clock.now else 60
                yield number

    watch = fl.watch(Loader())
    for _ in range(2):
        for _ in watch:
            clock.now += 1
        clock.now += 1000  # validation
    stats = json.loads(json.dumps(watch.stats()))
    assert (stats["steps"], stats["input_wait"], stats["step_time"], stats["first_wait"]) == (9, 0.75, 4, 60)
    report = watch.report()
    assert report.input_wait == 0.75 and report.bottleneck.label == "the Loader" and not report.stages


def test_it_stands_in_for_a_data_loader():
    torch = pytest.importorskip("torch")
    loader = torch.utils.data.DataLoader(range(20), batch_size=4)
    watch = fl.watch(loader)
    assert (len(watch), watch.batch_size) == (5, 4)
    assert torch.equal(torch.cat(list(watch)), torch.arange(20))
    assert watch.stats()["steps"] == 4 and watch.stats()["peak_memory"] > 0


def test_it_takes_tf_data(tf):
    watch = fl.watch(tf.data.Dataset.range(6))
    assert [int(value) for value in watch] == list(range(6))
    assert watch.report().steps == 5


def slow(value):
    time.sleep(0.02)
    return value


def started(ds):
    next(elements := iter(ds))
    return elements


def wrapped(ds):
    yield from ds


@pytest.mark.parametrize("wrap", [lambda ds: ds, started, wrapped, lambda ds: ds.to_torch()])
def test_a_feedline_pipeline_gets_its_stages(wrap):
    loader = wrap(fl.Dataset.range(8).map(slow))
    assert list(watch := fl.watch(loader))[-1] == 7
    assert watch.report().bottleneck.label == "map(slow)"


def test_after_a_cache_is_filled_the_report_is_of_the_later_epochs():
    watch = fl.watch(fl.Dataset.range(4).map(slow).cache())
    for _ in range(2):
        for _ in watch:
            time.sleep(0.1)
    report = watch.report()
    assert report.steps == 4 and "map(slow)" not in [stage.label for stage in report.stages]


def test_waits_at_the_start_of_each_epoch_call_for_repeat():
    def slow_to_start():
        time.sleep(0.1)
        yield from range(8)

    watch = fl.watch(fl.Dataset.from_generator(slow_to_start).prefetch(8))
    for _ in range(3):
        for _ in watch:
            time.sleep(0.02)
    assert watch.report().advice[0].change == ".repeat(epochs)"


def test_leaving_the_loop_stops_every_thread():
    before = set(threading.enumerate())
    for _ in fl.watch(fl.Dataset.counter().map(slow, 4)):
        break
    gc.collect()
    eventually(lambda: set(threading.enumerate()) <= before, 10)


def test_a_long_run_stays_bounded(monkeypatch, tmp_path):
    monkeypatch.setattr(recording, "MOST_SPANS", 300)
    monkeypatch.setattr(recording, "MOST_STEPS", 50)
    watch = fl.watch(fl.Dataset.from_generator(itertools.count))
    assert sum(itertools.islice(watch, 3000)) == 2999 * 1500
    report = watch.report()
    assert report.steps == 2998 and sum(len(track.events) for track in report.tracks) == 300 + 2 * 50
    report.save(tmp_path / "long.html")


def test_samples_are_thinned_out_and_keep_their_totals(monkeypatch):
    monkeypatch.setattr(system, "MOST_SAMPLES", 8)
    monitor, start = system.Monitor(), time.process_time()
    for _ in range(50):
        monitor.sample()
        np.sort(np.arange(50_000)[::-1])
    monitor.sample()
    samples = monitor.usage(0, time.perf_counter()).samples
    assert len(samples) <= 8
    assert samples[-1].own_cpu == pytest.approx(time.process_time() - start, rel=0.5)


def test_gpus_are_read_through_nvml(monkeypatch, tmp_path):
    import pynvml

    def utilisation(handle):
        if handle:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return pynvml.c_nvmlUtilization_t(gpu=40)

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: 2)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", int)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetName", lambda handle: "H100")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda handle: pynvml.c_nvmlMemory_t(used=10**9))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", utilisation)
    list(watch := fl.watch(range(5)))
    assert watch.stats()["gpu_busy"] == pytest.approx(0.4)
    watch.report().save(tmp_path / "gpu.html")
    assert "GPU 1 memory: 1.0 GB" in (tmp_path / "gpu.html").read_text()


def test_bad_use():
    with pytest.raises(TypeError, match="loop over"):
        fl.watch(3)
    list(watch := fl.watch([]))
    assert watch.input_wait == watch.stats()["steps"] == 0
    with pytest.raises(ValueError, match="nothing to report"):
        watch.report()


def test_an_iterators_stats_are_plain_numbers():
    elements = iter(fl.Dataset.range(100).shuffle(seed=0).repeat(2).map(lambda x: x + 1, 2).batch(10))
    assert len(list(elements)) == 20
    stages = json.loads(json.dumps(elements.stats()))["stages"]
    counts = {stage["label"]: stage["elements"] for stage in stages}
    assert (counts["shuffle()"], counts["map(<lambda>)"], counts["batch(10)"]) == (200, 200, 20)

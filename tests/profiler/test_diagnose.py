"""With sleeps so long that a busy machine cannot change the answer."""

import itertools
import sys
import time
import types

import numpy as np
import pytest

import feedline as fl
from feedline.profiler.synchronise import synchronise

QUICK = {"steps": 6, "seconds": 0.05}


def slow(value):
    time.sleep(0.03)
    return value


def quick(value):
    time.time()
    return value


def test_it_names_the_function_with_its_file_and_line():
    ds, line = fl.Dataset.range(1000).map(quick).map(slow).map(quick), sys._getframe().f_lineno
    report = fl.diagnose(ds, step=0.002, **QUICK)
    assert str(report.bottleneck) == f"map(slow) at {__file__}:{line}"
    assert report.input_bound and report.input_wait > 0.5 and report.ideal_step_time == 0.002
    assert report.bottleneck.io_bound and not report.bottleneck.gil_bound
    assert report.top_rate < 1 / 0.03 and report.advice[0].site.line == line
    assert str(report).startswith("The input is the bottleneck")


def test_a_slow_model_is_named_and_the_input_cleared():
    def train(batch):
        time.sleep(0.1)

    report = fl.diagnose(fl.Dataset.counter().batch(4), train, **QUICK)
    assert not report.input_bound and report.ideal_step_time >= 0.1
    assert str(report.bottleneck) == f"the step train at {__file__}:{train.__code__.co_firstlineno}"
    assert [advice.title for advice in report.advice] == ["The input is not the problem"]


def test_with_no_step_the_pipeline_is_measured_alone():
    report = fl.diagnose(fl.Dataset.range(1000).map(slow), seconds=0.05)
    assert report.bottleneck.label == "map(slow)" and "elements a second" in report.headline
    assert "prefetch" not in [advice.kind for advice in report.advice]


def test_a_pipeline_that_delivers_in_bursts_is_not_cleared_by_a_short_run():
    def bursts():
        while True:
            time.sleep(0.4)
            yield np.arange(50)

    report = fl.diagnose(fl.Dataset.from_generator(bursts).unbatch(), 0.0001, steps=3, seconds=0.05)
    assert report.input_bound and report.bottleneck.label == "from_generator(bursts)"
    assert report.top_rate < 2 * 50 / 0.4


def test_functions_below_a_shuffle_of_positions_are_told_apart():
    ds = fl.Dataset.from_sequence(list(range(100))).map(slow, 1).map(quick, 1).shuffle(seed=0)
    assert fl.diagnose(ds, **QUICK).bottleneck.label == "map(slow)"


def test_a_slow_open_is_told_from_a_slow_read():
    def part(number):
        time.sleep(0.05)
        yield from range(2)

    ds = fl.Dataset.counter().flat_map(lambda number: fl.Dataset.from_generator(part, args=(number,)))
    report = fl.diagnose(ds, **QUICK)
    assert (report.bottleneck.label, report.bottleneck.state) == ("from_generator(part)", "waits to open")
    assert {"open", "read"} <= {event.kind for track in report.tracks for event in track.events}


def spin(value):
    deadline = time.thread_time() + 0.03
    while time.thread_time() < deadline:
        pass
    return value


def test_python_holds_the_gil_and_a_sleep_beside_it_does_not():
    ds = fl.Dataset.counter().map(slow, 4, executor="thread").map(spin)
    stages = {stage.label: stage for stage in fl.diagnose(ds, steps=12, seconds=0.05).stages}
    assert stages["map(spin)"].gil_bound and not stages["map(slow)"].gil_bound


def test_native_code_that_releases_the_gil_is_not_said_to_hold_it():
    values = np.random.default_rng(0).random(2_000_000)
    ds = fl.Dataset.counter().map(lambda _: quick(np.sort(values, kind="stable")[0]))
    bottleneck = fl.diagnose(ds, steps=3, seconds=0.01).bottleneck
    assert bottleneck.label == "map(<lambda>)" and not bottleneck.gil_bound


@pytest.mark.parametrize("steps", [3, 4, 5, 13, 60])
@pytest.mark.parametrize("length", [1, 1000])
def test_the_step_is_called_as_often_as_was_asked(steps, length):
    calls = []
    fl.diagnose(fl.Dataset.range(length), calls.append, steps=steps, seconds=0.01)
    assert len(calls) == steps


def test_a_step_may_edit_its_element():
    def train(batch):
        pixels = batch.pop("pixels")
        assert (pixels == 1).all()
        pixels += 1

    data = {"pixels": np.ones((50, 4))}
    fl.diagnose(fl.Dataset.from_tensor_slices(data).batch(5), train, steps=24, seconds=0.01)
    assert (data["pixels"] == 1).all()


@pytest.mark.parametrize("tail", [lambda ds: ds, lambda ds: ds.batch(4).for_rank(0, 2)])
def test_no_epoch_is_used_up(tail):
    def build():
        ds = fl.Dataset.range(40).shuffle().map(lambda x: x + fl.random.uniform())
        return tail(ds).with_options(fl.Options(seed=1))

    diagnosed, untouched = build(), build()
    fl.diagnose(diagnosed, **QUICK)
    for _ in range(2):
        np.testing.assert_array_equal(list(diagnosed), list(untouched))


@pytest.mark.parametrize("keep", ["memory", "file", "snapshot"])
def test_a_cache_is_not_left_with_part_of_the_data(tmp_path, keep):
    pause = [0.02]

    def load(number):
        time.sleep(pause[0])
        return number

    ds = fl.Dataset.range(2000).map(load)
    ds = ds.snapshot(tmp_path, version=1) if keep == "snapshot" else ds
    ds = ds.cache(tmp_path / "kept" if keep == "file" else "", version=1) if keep != "snapshot" else ds
    report = fl.diagnose(ds, **QUICK)
    assert any("still filling" in note for note in report.notes)
    pause[0] = 0
    assert list(ds) == list(ds) == list(range(2000))


def test_a_small_cache_is_measured_once_it_is_full():
    report = fl.diagnose(fl.Dataset.range(3).map(slow).cache().repeat(), 0.05, steps=3, seconds=0.3)
    assert not report.input_bound and not any("still filling" in note for note in report.notes)


def test_an_error_in_the_step_or_the_pipeline_is_the_users_own():
    with pytest.raises(ZeroDivisionError):
        fl.diagnose(fl.Dataset.range(9), lambda x: 1 / 0, **QUICK)
    with pytest.raises(KeyError):
        fl.diagnose(fl.Dataset.range(9).map(lambda x: {}[x]), **QUICK)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"dataset": [1, 2]}, TypeError, "fl.watch"),
        ({"dataset": fl.Dataset.range(0)}, ValueError, "empty"),
        ({"step": "10ms"}, TypeError, "step must be"),
        ({"step": True}, TypeError, "step must be"),
        ({"step": -1}, ValueError, "step must be"),
        ({"step": float("nan")}, ValueError, "step must be"),
        ({"steps": 2}, ValueError, "steps"),
        ({"seconds": 0}, ValueError, "seconds"),
    ],
)
def test_bad_arguments(arguments, error, words):
    with pytest.raises(error, match=words):
        fl.diagnose(**{"dataset": fl.Dataset.range(9), **arguments})


def test_an_asynchronous_device_is_waited_for(monkeypatch):
    queued = []

    def device(is_used):
        return types.SimpleNamespace(
            is_initialized=lambda: is_used, synchronize=lambda: time.sleep(queued.pop()) if queued else None
        )

    mps = types.SimpleNamespace(mps=types.SimpleNamespace(is_available=bool))
    torch = types.SimpleNamespace(cuda=device(True), xpu=device(False), backends=mps)
    monkeypatch.setitem(sys.modules, "torch", torch)
    report = fl.diagnose(fl.Dataset.counter(), lambda _: queued.append(0.05), **QUICK)
    assert report.ideal_step_time >= 0.05 and report.step_time >= 0.05


def test_jax_is_waited_for():
    jnp = pytest.importorskip("jax.numpy")
    square = jnp.ones((600, 600))
    results = list(itertools.accumulate([square] * 8, jnp.matmul))
    synchronise()
    assert results[-1].is_ready()


def test_an_adapters_step_gets_its_frameworks_values():
    torch = pytest.importorskip("torch")
    seen = set()
    loader = fl.Dataset.range(100).batch(4).to_torch()
    fl.diagnose(loader, lambda batch: seen.add(type(batch)), **QUICK)
    assert seen == {torch.Tensor} and loader.epoch == 0


def test_the_copy_to_a_device_is_in_the_plan_and_the_timeline():
    pytest.importorskip("torch")
    images = np.zeros((64, 16, 16, 3), np.uint8)
    ds = fl.Dataset.from_tensor_slices(images).repeat().batch(8).to_device("cpu").map(fl.image.random_flip)
    report = fl.diagnose(ds, 0.001, **QUICK)
    stages = {stage.label: stage for stage in report.stages}
    assert "lowered to torch" in stages["map(random_flip)"].compiled
    assert stages["to_device(cpu)"].bytes_out == pytest.approx(8 * 16 * 16 * 3, rel=0.2)
    assert "copy" in {event.kind for track in report.tracks for event in track.events}


def test_it_says_where_stages_run_and_with_which_instructions():
    images = np.zeros((64, 16, 16, 3), np.uint8)
    ds = fl.Dataset.from_tensor_slices(images).repeat().map(fl.image.random_flip).map(slow, 3).map(quick)
    report = fl.diagnose(ds, **QUICK)
    stages = {stage.label: stage for stage in report.stages}
    assert (stages["map(slow)"].place, stages["map(quick)"].place) == ("3 threads", "the calling thread")
    assert stages["map(random_flip)"].compiled == "vectorised: random_flip"
    assert stages["map(quick)"].bytes_in == pytest.approx(16 * 16 * 3, rel=0.2)
    features = np._core._multiarray_umath.__cpu_features__
    assert ("AVX2" in report.vector_instructions) == features["AVX2"]

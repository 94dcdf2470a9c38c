"""Each expected gain is worked out by hand from the planted costs, for four cores."""

import time

import numpy as np
import pytest
from profiler.planted import CORES, pictures, report_on
from pytest import approx

import feedline as fl
from feedline.runtime import budgets

MS = 1e-3


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(budgets, "default_cores", lambda: CORES)


def opaque(value):
    time.time()
    return value


def other_opaque(value):
    time.time()
    return value


def blur(image):
    return fl.image.gaussian_blur(image, 3, sigma=1.0)


def warp(images):
    return fl.image.random_affine(images, degrees=10)


def to_float(image):
    return fl.image.rescale(image, 1 / 255)


def numbers():
    return fl.Dataset.counter()


def images():
    return fl.Dataset.from_tensor_slices(pictures())


def advice_of(report, kind):
    [advice] = [advice for advice in report.advice if advice.kind == kind]
    return advice


def kinds(report):
    return [advice.kind for advice in report.advice]


def near(value):
    return approx(value, rel=0.06)


def test_computing_gains_the_cores_and_waiting_gains_all_but_the_step():
    ds = numbers().map(opaque).batch(10)
    computing = report_on(ds, 5 * MS, 105 * MS, cpu={"map": 10 * MS})
    waiting = report_on(ds, 5 * MS, 105 * MS, blocked={"map": 10 * MS})
    assert kinds(computing)[0] == kinds(waiting)[0] == "parallelise"
    assert computing.advice[0].speedup == near(105 / 25)
    assert waiting.advice[0].speedup == near(105 / 5)
    assert (computing.bottleneck.io_bound, waiting.bottleneck.io_bound) == (False, True)
    assert computing.bottleneck.self_time == near(0.1) and computing.bottleneck.rate == near(10 / 0.105)


def test_a_step_that_uses_the_cores_leaves_fewer():
    report = report_on(numbers().map(opaque), 20 * MS, 120 * MS, cpu={"map": 100 * MS}, step_cpu=80 * MS)
    assert advice_of(report, "parallelise").speedup == near(120 / 45)


def test_prefetch_comes_first_where_it_is_enough():
    report = report_on(numbers().map(opaque), 10 * MS, 18 * MS, cpu={"map": 8 * MS})
    assert (report.advice[0].kind, report.advice[0].speedup) == ("prefetch", near(1.8))


def test_two_serial_functions_are_freed_together():
    ds = numbers().map(opaque).map(other_opaque)
    report = report_on(ds, 10 * MS, 90 * MS, blocked={"map(opaque": 50 * MS, "map(other": 30 * MS})
    assert report.bottleneck.label == "map(opaque)"
    assert (report.advice[0].change, report.advice[0].speedup) == (".autotune()", near(9))
    alone = next(advice for advice in report.advice if advice.title == "Run map(opaque) in parallel")
    assert alone.speedup == near(90 / 40)


def test_the_bottleneck_is_the_narrowest_stage_and_not_the_one_with_most_time():
    ds = numbers().map(opaque, 16).map(other_opaque, 2)
    report = report_on(ds, 1 * MS, 10 * MS, blocked={"map(opaque": 80 * MS, "map(other": 20 * MS})
    assert report.bottleneck.label == "map(other_opaque)"
    assert report.advice[0].speedup == near(10 / 5)


def test_threads_that_hold_the_gil_are_sent_to_processes():
    ds = numbers().map(opaque, 4, executor="thread")
    report = report_on(ds, 1 * MS, 20 * MS, cpu={"map": 20 * MS}, gil=["map(opaque)"])
    assert report.bottleneck.gil_bound
    assert (report.advice[0].change, report.advice[0].speedup) == ('executor="process"', near(4))


def test_inner_datasets_are_named_and_interleaved():
    def part(number):
        return fl.Dataset.from_generator(lambda: range(100))

    report = report_on(numbers().interleave(part, 8), 1 * MS, 41 * MS, blocked={"from_generator": 40 * MS})
    assert (report.bottleneck.label, report.bottleneck.depth) == ("from_generator(<lambda>)", 1)
    assert (report.advice[0].kind, report.advice[0].speedup) == ("interleave", near(41 / 5))


def test_a_cycle_that_is_read_in_full_is_widened():
    ds = numbers().interleave(lambda _: fl.Dataset.from_generator(lambda: range(100)), 2, 1, 2)
    advice = report_on(ds, 1 * MS, 20 * MS, blocked={"from_generator": 40 * MS}).advice[0]
    assert "cycle_length=16" in advice.change and advice.speedup == near(8)


def test_a_loop_that_waits_always_gets_advice():
    ds = numbers().scan(0, lambda state, x: (state, opaque(x))).prefetch()
    slow = report_on(ds, 10 * MS, 40 * MS, cpu={"scan": 40 * MS})
    assert (kinds(slow), slow.advice[0].speedup) == (["cheaper"], near(4))
    assert [advice.title for advice in report_on(ds, 10 * MS, 12 * MS).advice] == ["Read further ahead"]


def test_a_cache_is_placed_above_the_draws_and_sized():
    ds = images().shuffle(seed=0).repeat().map(blur).batch(8).map(warp)
    report = report_on(ds, 1 * MS, 25 * MS, cpu={"map(blur": 10 * MS, "map(warp": 20 * MS})
    advice = report.advice[0]
    assert (advice.step, advice.title, advice.change) == (1, "Keep the results of map(blur)", ".cache()")
    assert advice.speedup == near(25 / 5)
    assert "about 197 kB of memory" in advice.detail and "Move shuffle() and repeat() below" in advice.detail


def test_what_does_not_fit_in_memory_goes_to_a_snapshot():
    ds = images().map(blur).repeat().with_options(fl.Options(memory_budget=100_000))
    advice = advice_of(report_on(ds, 1 * MS, 10 * MS, cpu={"map": 40 * MS}), "cache")
    assert advice.change.startswith(".snapshot(") and "on disk" in advice.detail


def test_the_size_of_a_cache_of_records_comes_from_their_files(tmp_path):
    with fl.io.TFRecordWriter(tmp_path / "a.tfrecord") as writer:
        for picture in pictures(100):
            writer.write(picture.tobytes())

    def load(record):
        return fl.io.decode_raw(record, np.uint8).astype(np.float32)

    ds = fl.TFRecordDataset(tmp_path / "a.tfrecord").map(load).repeat().batch(50)
    assert "about 1.2 MB" in advice_of(report_on(ds, MS, 25 * MS, cpu={"map": 2 * MS}), "cache").detail


def draws_after_other_work(value):
    time.time()
    return value + np.random.rand()


@pytest.mark.parametrize(
    "build",
    [
        lambda: images().repeat().map(warp),
        lambda: images().map(draws_after_other_work).repeat(),
        lambda: numbers().map(lambda x: x + 1),
        lambda: images().shuffle(seed=0).take(50).map(blur).repeat(),
    ],
)
def test_nothing_random_or_endless_is_cached(build):
    assert "cache" not in kinds(report_on(build(), 1 * MS, 41 * MS, cpu={"map": 40 * MS}))


def test_caching_an_unproved_function_ranks_below_a_sure_gain():
    report = report_on(images().map(opaque).repeat(), 1 * MS, 41 * MS, cpu={"map": 40 * MS})
    assert (
        kinds(report).index("parallelise") < kinds(report).index("cache") < kinds(report).index("distribute")
    )
    assert "only if map(opaque)" in advice_of(report, "cache").detail


def test_warps_are_merged():
    def twice(images):
        return fl.image.random_zoom(fl.image.random_rotation(images, degrees=5), 0.1)

    ds = images().repeat().batch(8).map(twice).map(warp)
    report = report_on(ds, 1 * MS, 30 * MS, cpu={"map(twice": 80 * MS, "map(warp": 40 * MS})
    assert (report.advice[0].title, report.advice[0].speedup) == ("Merge 3 warps into one", near(3))


def test_an_early_cast_and_a_shuffle_of_floats_are_found():
    def endless():
        while True:
            yield from pictures()

    ds = fl.Dataset.from_generator(endless).map(to_float).shuffle(16).batch(4).prefetch()
    report = report_on(ds, 1 * MS, 40 * MS, cpu={"shuffle": 10 * MS})
    assert advice_of(report, "hold small").title == "Move shuffle(16) above map(to_float)"
    assert advice_of(report, "hold small").speedup == near(4) == advice_of(report, "cast later").speedup


def test_a_cast_at_the_end_is_left_alone():
    ds = images().repeat().batch(4).map(warp).map(to_float)
    assert "cast later" not in kinds(report_on(ds, 1 * MS, 10 * MS, cpu={"map": 20 * MS}))


def test_float64_images_are_pointed_out_even_when_the_input_keeps_up():
    report = report_on(images().repeat().map(lambda image: image / 255).batch(4), 10 * MS, 10 * MS)
    assert kinds(report) == ["none", "float64"]
    table = fl.Dataset.from_tensor_slices(np.zeros((64, 512))).repeat().map(lambda row: row / 2).batch(4)
    assert kinds(report_on(table, 10 * MS, 10 * MS)) == ["none"]


def test_a_function_that_branches_is_told_why_it_is_not_compiled():
    def branchy(x):
        return x if x % 2 else -x

    report = report_on(numbers().map(branchy).batch(1000), 1 * MS, 10 * MS, cpu={"map": 0.04 * MS})
    assert advice_of(report, "compile").speedup == near(10)
    assert report.bottleneck.compiled.removeprefix("per element: ") in advice_of(report, "compile").detail


@pytest.mark.parametrize("gpu", [False, True])
def test_the_gpu_is_a_sure_fix_only_where_there_is_one(gpu):
    def load(image):
        return opaque(image)

    ds = images().repeat().map(load, 1).batch(8).map(warp)
    report = report_on(ds, 10 * MS, 40 * MS, cpu={"map(warp": 160 * MS}, gpu=gpu)
    advice = advice_of(report, "gpu")
    assert (advice.step, advice.speedup, advice.site) == (3, near(4), report.bottleneck.site)
    assert (report.usage.gpu_busy is not None) == gpu


def test_a_cluster_is_cut_where_elements_are_small_and_sized():
    ds = images().repeat().map(warp).map(to_float).batch(100)
    report = report_on(ds, 10 * MS, 100 * MS, cpu={"map(warp": 3.99 * MS})
    advice = advice_of(report, "distribute")
    assert advice.step == 4 and "map(warp)" in advice.title and advice.speedup == near(10)
    # 0.4 s of work for each 10 ms, and a fifth to spare; 100 images of 3 kB in that time.
    assert "48 cores" in advice.detail and "31 MB/s" in advice.detail


def test_a_low_budget_is_named():
    ds = images().repeat().map(warp).with_options(fl.Options(cpu_budget=1))
    report = report_on(ds, 1 * MS, 40 * MS, cpu={"map": 40 * MS})
    assert (report.advice[0].change, report.advice[0].speedup) == ("fl.Options(cpu_budget=4)", near(4))


def test_an_input_that_slows_the_step_is_the_bottleneck_without_any_waiting():
    ds = images().repeat().map(warp)
    report = report_on(ds, 10 * MS, 20 * MS, cpu={"map": 40 * MS}, step_cpu=40 * MS, waiting=0.0)
    assert report.input_bound and report.input_wait == 0 and report.bottleneck.label == "map(warp)"
    assert "2.0× as long" in report.headline
    idle = report_on(ds, 10 * MS, 20 * MS, cpu={"map": 0.1 * MS}, step_cpu=40 * MS, waiting=0.0)
    assert not idle.input_bound

"""What a dropped dataset leaves behind. The garbage collector cannot see the size of shared memory."""

import gc
import itertools
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import feedline as fl
from feedline.core import buffers


def test_a_dataset_built_anew_for_each_epoch_leaves_no_shared_memory_behind():
    def descriptors_after_epoch():
        assert list(fl.Dataset.range(3).map(abs, 1, executor="process")) == [0, 1, 2]
        return psutil.Process().num_fds()

    gc.disable()
    try:
        counts = [descriptors_after_epoch() for _ in range(10)]
    finally:
        gc.enable()
    assert counts[-1] <= counts[0] + 1


PASSES = """
import ctypes, psutil, numpy as np, feedline as fl
def resident():
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    return psutil.Process().memory_info().rss
images = np.ones((600, 224, 224, 3), np.uint8)
before = resident()
for size in (300, 7, 50, 120):
    held = list(fl.Dataset.from_tensor_slices(images).batch(size))
print((resident() - before) / images.nbytes)
del held
print((resident() - before) / 2**20)
"""


def test_passes_keep_little_memory_between_them():
    # In a process of its own, since any iterator that is still open elsewhere allows more.
    held_copies, kept_megabytes = map(float, subprocess.check_output([sys.executable, "-c", PASSES]).split())
    assert held_copies >= 1
    assert kept_megabytes < 40


@pytest.mark.parametrize("pause", [0, 0.002], ids=["copied as taken", "copied ahead"])
@pytest.mark.parametrize(
    "arrange",
    [
        lambda ds: ds,
        lambda ds: ds.batch(40),
        lambda ds: ds.batch(40).take(1),
        lambda ds: ds.batch(32).rebatch(20),
        lambda ds: ds.cache().repeat(3),
    ],
)
def test_large_elements_are_the_users_own(arrange, pause):
    images = np.random.default_rng(0).integers(1, 256, (90, 160, 160, 3), np.uint8)
    original, dataset = images.copy(), arrange(fl.Dataset.from_tensor_slices({"image": images}))
    expected = [element["image"] for element in dataset.with_options(fl.Options(debug=True))]
    for _ in range(2):
        held = []
        for element, wanted in zip(dataset, expected, strict=True):
            assert np.array_equal(element["image"], wanted)
            element["image"][...] = 0
            held.append(element["image"])
            time.sleep(pause)
        assert not any(map(np.any, held))
    assert np.array_equal(images, original)


@pytest.mark.parametrize("failing_copy", [1, 2, 3])
def test_an_interrupt_in_the_copy_of_a_large_element_loses_nothing(monkeypatch, failing_copy):
    images, copy, calls = np.arange(40)[:, None].repeat(10_000, 1), buffers.copy, itertools.count(1)

    def interrupted(array):
        if next(calls) == failing_copy:
            raise KeyboardInterrupt
        return copy(array)

    monkeypatch.setattr(buffers, "copy", interrupted)
    elements, seen = iter(fl.Dataset.from_tensor_slices(images)), []
    with pytest.raises(KeyboardInterrupt):
        while True:
            seen.append(next(elements)[0])
    assert elements.stats()["elements"] == len(seen)
    assert seen + [row[0] for row in elements] == list(range(40))


def test_ragged_rows_of_results_that_were_joined_are_writable():
    records = [fl.io.encode_example({"x": np.arange(1 + row % 5)}) for row in range(300)]
    features = {"x": fl.io.VarLenFeature(np.int64)}
    dataset = fl.Dataset.from_tensor_slices(records).map(lambda r: fl.io.parse_example(r, features), 2)
    for _ in range(2):
        for number, row in enumerate(dataset):
            assert row["x"].flags.writeable
            time.sleep(0.02 * (number < 12))

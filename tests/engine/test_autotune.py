"""`autotune(cache=True)` keeps costly deterministic work, and nothing else."""

import io
import random

import numpy as np
import pytest
from engine.support import debug, exact
from PIL import Image

import feedline as fl
from feedline.compiler import memo


def picture(number):
    pixels = np.random.default_rng(number).integers(0, 256, (90 + number % 7, 120, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG")
    return file.getvalue()


def crop(encoded):
    image = fl.image.random_resized_crop(fl.image.decode(encoded), (16, 16))
    return fl.image.rescale(image, 1 / 255)


def slow_sum(row):
    return [sum(int(value) for value in row)]


@pytest.fixture
def computed(monkeypatch):
    """How many rows the memos had to compute."""
    counts, through = [], memo.Memo.through

    def counting(self, chunk, compute):
        return through(self, chunk, lambda rows: (counts.append(len(rows)), compute(rows))[1])

    monkeypatch.setattr(memo.Memo, "through", counting)
    return counts


def check_pass(dataset, epoch, computed):
    dataset = dataset.with_options(fl.Options(seed=1))
    dataset.set_epoch(epoch)
    expected = exact(list(debug(dataset)))
    dataset.set_epoch(epoch)
    computed.clear()
    assert exact(list(dataset)) == expected
    return sum(computed)


def test_the_cut_falls_inside_a_function_below_a_shuffle(computed):
    dataset = (
        fl.Dataset.from_tensor_slices([picture(n) for n in range(40)]).shuffle().map(crop).batch(8).autotune()
    )
    assert [check_pass(dataset, epoch, computed) for epoch in range(3)] == [40, 0, 0]
    assert "kept between passes up to decode" in dataset.explain()


def test_what_fits_is_kept_and_the_rest_is_computed_again(computed):
    dataset = (
        fl.Dataset.from_tensor_slices([picture(n) for n in range(40)]).shuffle().map(crop).batch(4).autotune()
    )
    dataset = dataset.with_options(fl.Options(memory_budget=2 * 20 * 93 * 120 * 3))
    first, second, third = (check_pass(dataset, epoch, computed) for epoch in range(3))
    assert first == 40 and 18 <= second == third <= 24


def test_a_file_that_changes_is_decoded_again(tmp_path, computed):
    for number in range(10):
        (tmp_path / f"{number}.jpg").write_bytes(picture(number))
    dataset = (
        fl.Dataset.list_files(tmp_path / "*.jpg").map(lambda path: crop(fl.io.read_file(path))).autotune()
    )
    assert check_pass(dataset, 0, computed) == 10
    (tmp_path / "3.jpg").write_bytes(picture(99))
    assert check_pass(dataset, 1, computed) == 1


def test_a_function_that_is_not_traced_is_kept_whole_until_its_data_changes(computed):
    rows, settings = np.arange(600).reshape(60, 10), {"extra": 0}
    dataset = (
        fl.Dataset.from_tensor_slices(rows).shuffle(16).map(lambda row: [*slow_sum(row), settings["extra"]])
    )
    dataset = dataset.autotune()
    assert check_pass(dataset, 0, computed) == 60
    for result in dataset:
        result.clear()
    rows[7] += 1
    assert check_pass(dataset, 1, computed) == 1
    settings["extra"] = 1
    assert check_pass(dataset, 2, computed) == 60


@pytest.mark.parametrize(
    "build",
    [
        lambda ds: ds.map(lambda row: (random.random(), slow_sum(row))[1]).autotune(),
        lambda ds: ds.map(lambda row: slow_sum(row + fl.random.integers(9))).autotune(),
        lambda ds: ds.map(lambda row: row + fl.random.integers(9)).map(slow_sum).autotune(),
        lambda ds: ds.map(slow_sum).autotune(cache=False),
        lambda ds: ds.map(lambda row: row.reshape(30, 100)).autotune(),
    ],
)
def test_what_is_random_unproved_or_cheap_is_never_kept(build, computed):
    dataset = build(fl.Dataset.from_tensor_slices(np.ones((20, 3000), np.uint8)))
    assert check_pass(dataset, 0, computed) == 0
    assert "kept" not in dataset.explain()


def test_a_first_element_that_columns_cannot_do_is_still_delivered():
    images = np.full((3, 300, 300), 300.0)
    dataset = fl.Dataset.from_tensor_slices(images).map(lambda x: x.astype(np.uint8)).autotune()
    assert exact(list(dataset)) == exact([image.astype(np.uint8) for image in images])


def test_workers_in_processes_keep_no_results_of_their_own():
    def prepare(image):
        return fl.image.random_flip(fl.image.gaussian_blur(image, 11, 2.0))

    images = fl.Dataset.from_tensor_slices(np.zeros((8, 64, 64, 3), np.uint8))
    for executor, is_kept in ("thread", True), ("process", False):
        plan = images.map(prepare, executor=executor).autotune(cache=True).explain()
        assert ("kept between passes" in plan) == is_kept

"""A little plain Python in a function does not keep the rest of it off the columns."""

import json
import os

import numpy as np
import pytest
from engine.support import assert_same_stream, exact, outcomes

import feedline as fl

CLASSES = {"cat": 0, "dog": 1}
ROWS = np.arange(200, dtype=np.float32).reshape(50, 4)
SAMPLES = {
    "row": ROWS,
    "cls": [b"%d\n" % n for n in range(50)],
    "path": [f"data/{['cat', 'dog'][n % 2]}/{n}.jpg" for n in range(50)],
    "json": [
        json.dumps({"box": [n, n + 1], "weight": n / 2 if n < 40 else None}).encode() for n in range(50)
    ],
}


def label_of(path):
    return CLASSES[os.path.basename(os.path.dirname(path))]


class Loader:
    def __call__(self, sample):
        return sample["row"] / 2, np.int32(int(sample["cls"].decode().strip()) + 1)


def optional_weight(sample):
    weight = json.loads(sample["json"])["weight"]
    return (sample["row"] + 1) * (1 if weight is None else weight)


@pytest.mark.parametrize(
    "function",
    [
        lambda sample: (sample["row"] + 1, int(sample["cls"])),
        lambda sample: (sample["row"] + 1, label_of(sample["path"])),
        lambda sample: (
            sample["row"] * len(sample["path"]) + 1,
            CLASSES.get(sample["path"].split("/")[-2], -1),
        ),
        lambda sample: np.array(json.loads(sample["json"])["box"], dtype=np.float32) / sample["row"].max(),
        lambda sample: (sample["row"] - 1).astype(np.int16) * int(sample["row"][0]),
        lambda sample: (ROWS[int(sample["cls"])] * 2, (int(sample["cls"]) << 62) * 4),
        optional_weight,
        Loader(),
    ],
)
def test_the_rest_of_the_function_is_vectorised(function):
    source = fl.Dataset.from_tensor_slices(SAMPLES)
    dataset = source.map(function)
    plan = dataset.explain()
    assert "vectorised" in plan and "per row" in plan
    assert exact(assert_same_stream(dataset)) == exact([function(sample) for sample in source])


def test_a_conversion_that_fails_is_that_elements_error():
    dataset = fl.Dataset.from_tensor_slices((ROWS[:3], [b"1", b"x", b"3"])).map(
        lambda row, n: (row[0] + 1, int(n))
    )
    first, error, third = outcomes(dataset)
    assert (first, error[0], third) == ((1, 1), "ValueError", (9, 3))


def test_a_filter_on_text_does_not_take_a_wide_element_apart():
    dataset = fl.Dataset.from_tensor_slices(SAMPLES | {"number": np.arange(50)})
    dataset = dataset.filter(lambda sample: sample["path"].startswith("data/dog"))
    assert [sample["number"] for sample in assert_same_stream(dataset)] == list(range(1, 50, 2))
    assert "vectorised" in dataset.explain()


def test_a_function_with_nothing_to_vectorise_runs_per_element():
    assert "per element" in fl.Dataset.from_tensor_slices(SAMPLES).map(lambda s: int(s["cls"])).explain()

"""What recent Pythons compile in new ways is judged as its plain spelling is."""

import subprocess
import sys
import threading

import pytest
from engine.support import assert_same_stream

import feedline as fl
from feedline.compiler.proof import prove

SIZES = [1, 2, 3]
SEEN = []
LOCK = threading.Lock()


def with_none(x, offset=None):
    unset = offset is None
    return x + unset


def with_annotations(x):
    def twice(value: int) -> int:
        return 2 * value

    return twice(x)


def with_a_loop(x):
    total = x * 0
    for size in SIZES:
        total += size
    return total


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + any(size > 2 for size in SIZES),
        lambda x: x + all(size > 2 for size in SIZES),
        lambda x: x + sum(size for size in SIZES),
        lambda x: x + tuple(size + 1 for size in SIZES)[1:][0],
        lambda x: x + len(list(size for size in SIZES)),  # noqa: C400
        with_none,
        with_annotations,
        with_a_loop,
    ],
)
def test_it_is_proved_and_can_be_traced(function):
    proof = prove(function)
    assert (proof.unproved, proof.untraceable) == (None, None)
    assert_same_stream(fl.Dataset.range(50).map(function))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: any(SEEN.append(size) for size in SIZES),
        lambda x: tuple(size for size in SEEN.pop()),
        lambda x: all(size for size in [SEEN.clear()]),
    ],
)
def test_an_effect_in_a_generator_expression_is_seen(function):
    assert not prove(function).pure


def test_a_builtin_that_was_replaced_is_examined():
    def any(values):
        SEEN.extend(values)

    assert not prove(lambda x: any(size for size in SIZES)).pure


def test_with_is_not_taken_for_a_write():
    def locked(x):
        with LOCK:
            return x

    proof = prove(locked)
    assert not proof.pure and not proof.stays_home


LAZY = """
lazy import helper
lazy import numpy as np
lazy from helper import step
import feedline as fl
ds = fl.Dataset.range(3).map(lambda x: np.abs(helper.step(x)) + step(x){})
print([int(x) for x in {}], "vectorised" in ds.explain())
"""


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
@pytest.mark.parametrize(
    ("settings", "dataset"), [("", "ds"), (", executor='process'", "ds"), ("", "ds.cache('kept')")]
)
def test_lazy_imports(tmp_path, settings, dataset):
    (tmp_path / "main.py").write_text(LAZY.format(settings, dataset))
    for added in 1, 2, 2:
        (tmp_path / "helper.py").write_text(f"def step(x): return x + {added}")
        done = subprocess.run([sys.executable, "-B", "main.py"], cwd=tmp_path, capture_output=True, text=True)
        assert done.stdout == f"{[2 * (x + added) for x in range(3)]} True\n", done.stderr
        assert "pickle" not in done.stderr

"""What recent Pythons compile in new ways is judged as its plain spelling is."""

import functools
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from engine.support import assert_same_stream

import feedline as fl
from feedline.compiler.proof import prove

SIZES = [1, 2, 3]
SEEN = []
BUFFER = np.zeros(3)
FILE = Path("0.txt")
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
        lambda x: np.stack([x * size for size in SIZES]) - np.asarray(SIZES),
        lambda x: np.stack([x * a * b for a in SIZES for b in range(a) if b], axis=0).sum() + SIZES[0],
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
        lambda x: np.add([size for size in SIZES], x, BUFFER),  # noqa: C416
        lambda x: [row.append(x) for row in [SEEN]],
        lambda x: FILE.copy(f"{x}.txt"),
        lambda x: FILE.replace(f"{x}.txt"),
    ],
)
def test_an_effect_is_seen(function):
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


def test_a_partial_in_a_class_does_not_freeze_its_object():
    class Scaler:
        factor = 1
        double = functools.partial(lambda self, x, by: x * self.factor * by, by=2)

    scaler = Scaler()
    dataset = fl.Dataset.range(4).map(lambda x: scaler.double(x))
    assert list(dataset) == [0, 2, 4, 6]
    scaler.factor = 10
    assert list(dataset) == [0, 20, 40, 60]


ONLY_FOR_TYPES = """
import dataclasses, os, typing
import feedline as fl
if typing.TYPE_CHECKING:
    from torch import Tensor

def pid(x: Tensor, *, depth=1) -> Tensor:
    return pid(x, depth=0) if depth else os.getpid()

@dataclasses.dataclass
class Items:
    weights: Tensor
    def __len__(self): return 3
    def __getitem__(self, index) -> Tensor: return os.getpid()

mapped = fl.Dataset.range(3).map(pid, 2, executor="process")
print([os.getpid() in list(ds) for ds in (mapped, fl.Dataset.from_sequence(Items(None), 2))])
"""


def test_annotations_that_cannot_be_evaluated_go_to_processes():
    done = subprocess.run([sys.executable, "-c", ONLY_FOR_TYPES], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[False, False]\n", "")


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


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_lazy_submodules_and_missing_packages_go_to_processes():
    script = """
lazy import xml.dom.minidom
lazy import not_installed
import feedline as fl
def tag(x): return not_installed.tag(x) if x else xml.dom.minidom.parseString("<a/>").firstChild.tagName
tags = iter(fl.Dataset.range(2).map(tag, executor="process"))
print(next(tags))
next(tags)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "a\n" and "ImportError: <lazy_import 'not_installed'> cannot be" in done.stderr

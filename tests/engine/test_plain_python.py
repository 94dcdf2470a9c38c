"""Functions that are not proved pure behave as in a `for` loop; ordinary pure ones pass the proof."""

import argparse
import collections
import colorsys
import dataclasses
import functools
import gc
import itertools
import logging
import random
import re
import threading
import time
import typing

import numpy as np
import pytest
from engine.support import assert_same_stream, exact

import feedline as fl
from feedline.compiler.proof import prove

COUNT = 0
SCALE = 2
MEAN = np.array([1.0, 2.0, 3.0])
FEATURES = {"x": fl.io.FixedLenFeature([], np.int64)}
VOCABULARY = {"a": 1, "b": 2}
WORD = re.compile(r"\w+")
Pair = collections.namedtuple("Pair", "left right")


def make_effects():
    """Functions with state of their own, and a way to read all of that state."""
    seen, table, buffer, nested = [], {"calls": 0}, np.zeros(3), {"log": []}
    counter, total = itertools.count(), 0
    rng = np.random.default_rng(1)

    def note(x):
        seen.append(x.copy())
        return x

    def count_in_dict(x):
        table["calls"] += 1
        return x + table["calls"]

    def count_nonlocal(x):
        nonlocal total
        total += 1
        return x * total

    def count_global(x):
        global COUNT
        COUNT += 1
        return x + COUNT

    def reuse_buffer(x):
        buffer[:] = x
        return buffer

    def write_through_alias(x):
        alias = buffer
        alias += x
        return alias

    def default_argument(x, earlier=seen):
        earlier.append(1)
        return x + len(earlier)

    def write_in_helper(x):
        add_to(nested["log"], x)
        return x + len(nested["log"])

    def write_through_union(x):
        merged = nested | {"size": 1}
        merged["log"].append(1)
        return x + len(merged["log"])

    def write_through_update(x):
        merged = {}
        merged |= nested
        merged["log"].append(1)
        return x + len(merged["log"])

    def add_to(log, x):
        log += [x.sum()]

    class Counter:
        calls = 0

        def __call__(self, x):
            self.calls += 1
            return x + self.calls

    functions = {
        "np.random": lambda x: x + np.random.rand(),
        "random": lambda x: x + random.random(),
        "own generator": lambda x: x + rng.random(),
        "print": lambda x: (print(x), x)[1],
        "append": note,
        "append in a helper": lambda x: note(x) + 1,
        "bound append": lambda x, add=seen.append: (add(1), x + len(seen))[1],
        "dict": count_in_dict,
        "setdefault": lambda x: x + table.setdefault(int(x[0]) % 5, len(table)),
        "nonlocal": count_nonlocal,
        "global": count_global,
        "next": lambda x: x + next(counter),
        "buffer": reuse_buffer,
        "view of a buffer": lambda x: (reuse_buffer(x)[:],)[0],
        "alias": write_through_alias,
        "out": lambda x: np.add(buffer, x, out=buffer),
        "positional out": lambda x: np.add(x, 1, buffer),
        "out in a view": lambda x: np.add(buffer[:], x, buffer[:]) + 0,
        "view of a view": lambda x: (buffer.reshape(-1)[:].fill(buffer[0] + 1), x + buffer)[1],
        "method out": lambda x: x.clip(0, 50, buffer),
        "default": default_argument,
        "helper writes": write_in_helper,
        "union": write_through_union,
        "union in place": write_through_update,
        "partial": functools.partial(lambda log, x: (log.append(1), x + len(log))[1], seen),
        "object": Counter(),
        "comprehension": lambda x: np.array([note(item) for item in x]),
    }
    return functions, lambda: (seen, table, buffer, nested, total, COUNT)


def start_afresh():
    global COUNT
    COUNT = 0
    random.seed(0)
    np.random.seed(0)


ROWS = np.arange(300.0).reshape(100, 3)


@pytest.mark.parametrize("name", make_effects()[0])
def test_a_function_with_effects_runs_as_in_a_loop(name, capsys):
    start_afresh()
    functions, state = make_effects()
    expected = [np.array(functions[name](row.copy())) * 2 for row in ROWS[:42]]
    expected_state, printed = exact(state()), capsys.readouterr().out

    start_afresh()
    functions, state = make_effects()
    dataset = fl.Dataset.from_tensor_slices(ROWS).map(functions[name]).map(lambda x: x * 2).batch(7)
    assert "not proved pure" in dataset.explain()
    found = np.concatenate(list(itertools.islice(dataset, 6)))
    assert exact(found) == exact(np.stack(expected))
    assert exact(state()) == expected_state
    assert capsys.readouterr().out == printed


def test_unproved_functions_take_one_element_through_all_of_them_on_the_calling_thread():
    log = []

    def stage(name):
        return lambda x: (log.append((name, int(x), threading.get_ident())), x)[1]

    def numbers():
        for number in range(6):
            yield stage("source")(number)

    dataset = fl.Dataset.from_generator(numbers).map(stage("a")).map(lambda x: x).filter(stage("b")).batch(2)
    for batch in dataset:
        stage("train")(batch[-1])
    expected = []
    for number in range(6):
        expected += [(name, number) for name in ("source", "a", "b")] + [("train", number)] * (
            number in (2, 4)
        )
    assert [entry[:2] for entry in log] == [*expected, ("train", 5)]
    assert {entry[2] for entry in log} == {threading.get_ident()}


def test_a_pure_function_keeps_in_step_with_one_that_changes_what_it_reads():
    state, total = {"seen": 0}, 0

    def count(x):
        nonlocal total
        state["seen"] += 1
        total += 1
        return x

    for read in (lambda x: x * 0 + state["seen"], lambda x: x * 0 + total):  # noqa: B023
        state["seen"] = total = 0
        assert np.concatenate(list(fl.Dataset.range(500).map(read).map(count).batch(50))).tolist() == list(
            range(500)
        )


def test_pure_work_below_a_generator_is_shared_among_threads_without_reading_ahead(monkeypatch):
    monkeypatch.setattr("feedline.compiler.program._SHARE_SECONDS", 1e-9)
    made = []

    def rows():
        for row in ROWS:
            made.append(row)
            yield row

    dataset = fl.Dataset.from_generator(rows).map(lambda x: x * fl.random.uniform()).batch(10)
    dataset = dataset.with_options(fl.Options(cpu_budget=3))
    for number, _ in enumerate(dataset, 1):
        assert len(made) == 10 * number
        helpers = [thread for thread in threading.enumerate() if thread.name.startswith("feedline-helper")]
    assert helpers
    assert_same_stream(dataset)


def test_a_function_of_an_installed_package_passes_the_same_proof():
    assert prove(lambda x: colorsys.rgb_to_yiq(x, x, x)).pure
    assert prove(lambda x: logging.info(x)).unproved == "it calls logging.info"
    assert prove(lambda x: logging.info(x)).stays_home is None


def test_an_object_that_counts_its_calls_stays_in_this_process():
    class Counting:
        def __call__(self, x):
            self.calls += 1
            return x

    assert prove(Counting()).stays_home == "it changes self"


def test_time_is_not_frozen():
    stamps = list(fl.Dataset.range(50).map(lambda x: x * 0 + time.perf_counter_ns()))
    assert stamps == sorted(set(stamps))


def test_a_function_that_catches_an_exception_sees_it():
    def safe(x):
        try:
            return x[x[0].astype(int) % 5]
        except IndexError:
            return np.float64(-1)

    assert list(fl.Dataset.from_tensor_slices(ROWS).map(safe)) == [safe(row) for row in ROWS]


@pytest.mark.parametrize("parallel", [None, 2])
@pytest.mark.parametrize("cached", [False, True])
def test_edits_in_place_reach_neither_the_source_nor_a_cache(parallel, cached):
    def set_item(x):
        x[0] = -1
        return x

    def add(x):
        x += 1
        return x

    rows = ROWS.copy()
    source = fl.Dataset.from_tensor_slices(rows)
    source = source.map(lambda x: x * 1).cache() if cached else source
    for function in (set_item, add, lambda x: (random.random(), add(x))[1], lambda x: np.negative(x, x)):
        for _ in range(2):
            for found, row in zip(source.map(function, parallel), ROWS, strict=True):
                assert (found == function(row.copy())).all()
                found[:] = 0
    assert (rows == ROWS).all()
    assert (np.stack(list(source)) == ROWS).all()


@dataclasses.dataclass
class Config:
    size: int = 2


class Transform:
    def __init__(self):
        self.size, self.config, self.mean = 2, Config(), MEAN

    @property
    def double(self):
        return 2 * self.size

    @staticmethod
    def shift(x):
        return x + 1

    def scale(self, x):
        return self.shift(x) * self.config.size

    def __call__(self, x):
        return self.scale(x)[: self.size] * self.double - self.mean[:2]


class Compose:
    def __init__(self, *steps):
        self.steps = list(steps)

    def __call__(self, x):
        for step in self.steps:
            x = step(x)
        return x


def normalise_in_place(x):
    x = x - MEAN
    x /= SCALE
    return x


def normalise_with_views(x):
    x = np.maximum(x[None], MEAN)
    x -= MEAN[None, :]
    x /= MEAN.reshape(1, 3)
    return np.where(x > 9, x, MEAN.T)


def fill_dict(x):
    result = {}
    for name in FEATURES:
        result[name] = x * VOCABULARY["b"]
    return result


def with_settings(x, settings):
    return x[: settings.size]


ARGS = argparse.Namespace(size=2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[: ARGS.size],
        lambda x: with_settings(x, ARGS),
        lambda x, scale=SCALE: x * scale,
        functools.partial(with_settings, settings=Config()),
        functools.partial(np.multiply, 2),
        np.sqrt,
        Transform(),
        Transform().scale,
        Compose(Transform().scale, lambda x: x + 1),
        normalise_in_place,
        normalise_with_views,
        fill_dict,
        lambda x: {name: x + offset for name, offset in VOCABULARY.items()},
        lambda x: Pair(x[0], np.maximum(np.exp(x / 300) - MEAN, 0)),
        lambda x: sum(x[index] for index in range(3)) * np.pi,
        lambda x: np.clip(x, MEAN, 99) if SCALE is not None else x,
    ],
)
def test_ordinary_code_is_proved_and_vectorised(function):
    dataset = fl.Dataset.from_tensor_slices(ROWS).map(function)
    assert "vectorised" in dataset.explain()
    assert exact(assert_same_stream(dataset)) == exact([function(row.copy()) for row in ROWS])


def test_a_tokeniser_is_proved():
    def tokenise(line):
        ids = np.zeros(8, np.int32)
        words = [VOCABULARY.get(word, 0) for word in WORD.findall(line.decode().lower())]
        words.append(VOCABULARY["a"])
        ids[: len(words)] = words
        return ids

    assert prove(tokenise).unproved is None


def test_a_captured_value_that_changes_is_traced_again():
    global SCALE
    settings, offsets, config = {"add": 0}, np.zeros(3), Config(1)
    dataset = fl.Dataset.from_tensor_slices(ROWS).map(
        lambda x: (x * SCALE + settings["add"] + offsets * 2) * config.size
    )
    try:
        for change in range(5):
            SCALE, settings["add"], offsets[0], config.size = (
                2 + (change > 0),
                change > 1,
                change > 2,
                1 + (change > 3),
            )
            assert (
                np.stack(list(dataset)) == (ROWS * SCALE + settings["add"] + offsets * 2) * config.size
            ).all()
    finally:
        SCALE = 2


def test_a_schedule_takes_effect_within_a_pass():
    schedule = argparse.Namespace(value=0)
    iterator = iter(fl.Dataset.counter().map(lambda x: x * 0 + schedule.value).batch(1000))
    assert next(iterator)[0] == 0
    schedule.value = 1
    assert any(batch[0] == 1 for batch in itertools.islice(iterator, 5000))


def test_methods_of_the_users_own_objects_are_not_trusted():
    calls = []

    class Noisy:
        def mean(self):
            calls.append(threading.get_ident())
            return np.float64(len(calls))

    dataset = fl.Dataset.from_tensor_slices([Noisy() for _ in range(200)]).map(lambda item: item.mean())
    assert list(itertools.islice(dataset, 3)) == [1, 2, 3]
    assert calls == [threading.get_ident()] * 3


def test_a_slow_serial_function_is_named_once(caplog, monkeypatch):
    monkeypatch.setattr("feedline.runtime.iterator._ADVICE_SECONDS", 0.01)

    def slow(x):
        time.sleep(0.005)
        return x

    dataset = fl.Dataset.range(30).map(slow)
    with caplog.at_level(logging.WARNING, "feedline"):
        assert list(dataset) == list(dataset)
    [message] = caplog.messages
    assert "map(slow)" in message and "num_parallel_calls" in message and "time.sleep" in message


def test_pipelines_built_on_one_base_never_run_each_others_functions():
    base = fl.Dataset.range(40).map(lambda x: x + 1)
    for factor in range(30):
        assert list(base.map(lambda x, factor=factor: x * factor)) == [x * factor for x in range(1, 41)]
        gc.collect(1)


def make_hidden_settings():
    """Functions that reach a factor indirectly, each with a way to change it."""

    def scaled(x, settings):
        return x * settings.factor

    class Defaults:
        factor = 1

    class Step:
        def __init__(self):
            self.factor = 1

        def __call__(self, x):
            return scaled(x, self)

    class Schedule(Step):
        def __getitem__(self, name):
            return self.factor

        def __call__(self, x):
            return x * self["factor"]

    class Tuple(typing.NamedTuple):
        size: int

        @property
        def factor(self):
            return table[1][0]

    defaults, step, schedule, fields = Defaults(), Step(), Schedule(), Tuple(1)
    partial = functools.partial(lambda x, factor: x * factor, factor=1)
    table = {1: [1]}
    large = {number: [1] for number in range(3000)}
    return {
        "class attribute": (lambda x: scaled(x, defaults), lambda: setattr(Defaults, "factor", 2)),
        "self": (step, lambda: setattr(step, "factor", 2)),
        "operator": (schedule, lambda: setattr(schedule, "factor", 2)),
        "named tuple": (lambda x: x * fields.factor, lambda: table[1].insert(0, 2)),
        "partial": (partial, lambda: partial.keywords.update(factor=2)),
        "large table": (lambda x: x * large[7][0], lambda: large[7].insert(0, 2)),
    }


@pytest.mark.parametrize("name", make_hidden_settings())
def test_a_setting_that_is_reached_indirectly_is_not_frozen(name):
    function, double = make_hidden_settings()[name]
    dataset = fl.Dataset.from_tensor_slices(ROWS).map(function)
    assert prove(function).pure
    assert (np.stack(list(dataset)) == ROWS).all()
    double()
    assert (np.stack(list(dataset)) == 2 * ROWS).all()


def test_draws_behind_a_property_or_a_listed_method_name_are_not_frozen():
    class Noise(typing.NamedTuple):
        level: float

        @property
        def sample(self):
            return self.level * random.random()

    class Tokeniser:
        def __call__(self, x):
            return x

        def encode(self, x):
            return x + random.random()

    noise, tokenisers, zeros = Noise(1.0), [Tokeniser()], fl.Dataset.from_tensor_slices(np.zeros(50))
    for dataset in (
        zeros.map(lambda x: x + noise.sample),
        zeros.map(lambda x: Noise(x + 1).sample),
        zeros.map(lambda x: tokenisers[0].encode(x)),
        fl.Dataset.from_tensor_slices(Noise(np.ones(50))).map(lambda element: element.sample),
    ):
        assert len(set(dataset)) == 50


def test_a_function_that_depends_on_the_order_of_a_set_stays_in_this_process():
    names = {"cat", "dog"}
    assert prove(lambda name: list(names).index(name)).stays_home
    assert prove(lambda row: [row[name] for name in {"cat", "dog", "cow"}]).stays_home
    assert not prove(lambda name: name in names or name in {"cow", "hen"}).stays_home


def test_raising_an_error_of_the_users_own_class_is_pure():
    class BadRow(ValueError):
        pass

    class Logged(ValueError):
        def __init__(self):
            print("bad row")

    def checker(error):
        def check(x):
            if x.ndim != 1:
                raise error()
            return x

        return check

    assert prove(checker(BadRow)).pure
    assert not prove(checker(Logged)).pure


def test_an_element_that_cannot_tell_its_size_is_delivered():
    class Sparse:
        @property
        def nbytes(self):
            raise RuntimeError("nbytes is not defined for sparse tensors")

    assert len(list(fl.Dataset.range(5).map(lambda _: Sparse()).prefetch(2))) == 5

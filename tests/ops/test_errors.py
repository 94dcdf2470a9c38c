"""Errors travel in their element's place."""

import logging

import numpy as np
import pytest
from ops.support import MODES, Spy, fails_on, outcomes, plain, resumed, values

import feedline as fl

ERROR = "KeyError: 5"


@pytest.fixture(params=["default", "debug", "parallel", "unproved", "stream"])
def failing(request):
    """Makes the numbers below `count`, with errors in place of the `bad` ones."""

    def make(count=12, bad=(5,)):
        numbers, check = fl.Dataset.range(count), fails_on(*bad)
        if request.param == "stream":
            return numbers.filter(lambda x: True).map(check)
        if request.param in MODES:
            return numbers.map(check).with_options(MODES[request.param])
        spy = Spy()
        return numbers.map(lambda x: check(spy(x)), 3 if request.param == "parallel" else None)

    return make


def expect(*elements):
    return [each if each == ERROR else plain(np.int64(each)) for each in elements]


@pytest.mark.parametrize(
    ("below", "expected"),
    [
        (lambda ds: ds.prefetch(8).skip(3), expect(3, 4, ERROR, 6, 7, 8, 9, 10, 11)),
        (lambda ds: ds.take(5), expect(0, 1, 2, 3, 4)),
        (lambda ds: ds.skip(6), expect(6, 7, 8, 9, 10, 11)),
        (lambda ds: ds.shard(4, 0), expect(0, 4, 8)),
        (lambda ds: ds.shard(4, 1), expect(1, ERROR, 9)),
        (lambda ds: ds.batch(4), expect([0, 1, 2, 3], ERROR, [8, 9, 10, 11])),
        (lambda ds: ds.batch(4).skip(2), expect([8, 9, 10, 11])),
        (lambda ds: ds.padded_batch(5), expect([0, 1, 2, 3, 4], ERROR, [10, 11])),
        (lambda ds: ds.batch(4).unbatch(), expect(0, 1, 2, 3, ERROR, 8, 9, 10, 11)),
        (lambda ds: ds.filter(lambda x: x % 4 == 0), expect(0, 4, ERROR, 8)),
        (lambda ds: ds.take_while(lambda x: x < 4), expect(0, 1, 2, 3)),
        (lambda ds: ds.map(lambda x: x // 4).unique(), expect(0, 1, ERROR, 2)),
        (lambda ds: ds.take(7).scan(0, lambda s, x: (s + x, s + x)), expect(0, 1, 3, 6, 10, ERROR, 16)),
        (lambda ds: ds.skip(4).take(3).flat_map(lambda x: fl.Dataset.range(x, 7)), expect(4, 5, 6, ERROR, 6)),
        (lambda ds: ds.window(4).flat_map(lambda w: w.batch(4)), expect([0, 1, 2, 3], ERROR, [8, 9, 10, 11])),
        (lambda ds: ds.enumerate().map(lambda i, x: i + x).skip(4).take(3), expect(8, ERROR, 12)),
        (lambda ds: fl.Dataset.zip(ds.skip(8), ds.skip(4)).map(lambda a, b: a - b), expect(4, ERROR, 4, 4)),
        (
            lambda ds: ds.take(8).group_by_window(lambda x: x % 2, lambda _, w: w.batch(3), 3),
            expect([0, 2, 4], ERROR, [1, 3, 7], [6]),
        ),
    ],
)
def test_an_error_is_raised_in_its_place_or_dropped_with_its_row(failing, below, expected):
    assert outcomes(below(failing())) == expected


def test_a_shuffle_moves_an_error_like_an_element(failing):
    order = values(fl.Dataset.range(12).shuffle(4, seed=0))
    assert outcomes(failing().shuffle(4, seed=0)) == expect(*[ERROR if x == 5 else x for x in order])


def test_an_error_keeps_its_type_and_traceback_and_names_the_stage(failing):
    with pytest.raises(KeyError) as caught:
        values(failing().batch(3))
    assert caught.traceback[-1].name == "check"
    [note] = caught.value.__notes__
    assert "map(" in note and "test_errors.py:" in note and "element 5" in note


def stop(*_):
    return next(iter(()))


@pytest.mark.parametrize(
    "call",
    [
        lambda ds: ds.map(stop),
        lambda ds: ds.filter(stop),
        lambda ds: ds.take_while(stop),
        lambda ds: ds.flat_map(stop),
        lambda ds: ds.scan(0, stop),
        lambda ds: ds.batch(2, collate_fn=stop),
        lambda ds: ds.group_by_window(abs, lambda _, group: group, window_size_func=stop),
        lambda ds: fl.Dataset.from_generator(stop),
    ],
)
def test_stop_iteration_in_a_function_is_not_the_end(call):
    with pytest.raises(RuntimeError, match="StopIteration"):
        values(call(fl.Dataset.range(3)))


def test_ignore_errors_above_batch_keeps_batches_full(failing):
    bad = tuple(range(3, 200, 7))
    good = [x for x in range(200) if x not in bad]
    iterator = iter(failing(200, bad).ignore_errors().batch(9))
    assert values(iterator) == np.reshape(good, (-1, 9)).tolist()
    assert iterator.stats()["skipped"] == len(bad)


def test_ignore_errors_below_batch_drops_the_batch(failing):
    assert values(failing().batch(4).ignore_errors()) == [[0, 1, 2, 3], [8, 9, 10, 11]]


@pytest.mark.parametrize(("log_warning", "lines"), [(False, 10 + 2 + 1), (True, 50)])
def test_ignore_errors_logs_the_first_ones_and_the_total(failing, caplog, log_warning, lines):
    with caplog.at_level(logging.WARNING, "feedline"):
        values(failing(100, tuple(range(1, 100, 2))).ignore_errors(log_warning))
    assert len(caplog.messages) == lines
    assert "KeyError: 1" in caplog.messages[0] and "test_errors.py:" in caplog.messages[0]
    assert "50" in caplog.messages[-1]


def test_past_its_limit_ignore_errors_raises_also_after_a_resume(failing):
    def build():
        return failing(8, (1, 3, 5)).ignore_errors(limit=2)

    iterator = iter(build())
    assert outcomes(iterator, 3) == expect(0, 2, 4)
    assert outcomes(resumed(build(), iterator.state_dict())) == expect(ERROR, 6, 7)
    with pytest.raises(KeyError) as caught:
        next(iterator)
    assert "limit of 2" in caught.value.__notes__[-1]


def test_a_lost_tail_is_reported_as_such(caplog):
    def breaks():
        yield 1
        raise OSError("the connection was lost")

    assert values(fl.Dataset.from_generator(breaks).repeat(2).ignore_errors()) == [1, 1]
    assert caplog.text.count("all the rest of a source, which is lost") == 2


def test_ignore_errors_lets_an_interrupt_through():
    def interrupt(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        values(fl.Dataset.range(3).map(interrupt).ignore_errors())

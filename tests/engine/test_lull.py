"""When workers start, on a simulated clock."""

import sys
import threading
import time

import pytest

import feedline as fl
from feedline.runtime import lull

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's clock of a thread")


class Trainer:
    """Stands for the `time` module. Each step computes for `busy` seconds, and then rests."""

    def __init__(self, busy, step):
        self.busy, self.step, self.since = busy, step, 0.0
        self.lull = lull.Lull()

    def perf_counter(self):
        return self.since

    def thread_time(self):
        return min(self.since, self.busy)

    def clock_gettime(self, clock):
        return self.thread_time()

    def one_step(self):
        """When in the step the workers started, and how often they woke while it was computing."""
        self.since, intrusions = 0.0, 0
        self.lull.step_begins(self.step)
        while pause := self.lull.pause():
            self.since += pause
            intrusions += self.since < self.busy
        return self.since, intrusions


@pytest.fixture
def trainer(monkeypatch):
    def make(busy, step):
        monkeypatch.setattr(lull, "time", made := Trainer(busy, step))
        return made

    return make


@pytest.mark.parametrize("busy, step", [(0.002, 0.005), (0.008, 0.024), (0.1, 0.3)])
def test_work_starts_soon_after_the_step_begins_to_rest(trainer, busy, step):
    loop = trainer(busy, step)
    for start, intrusions in [loop.one_step() for _ in range(10)][1:]:
        assert busy <= start <= 1.2 * busy + 0.001
        assert intrusions == 0


def test_it_follows_a_step_that_changes(trainer):
    loop = trainer(0.002, 0.024)
    for loop.busy in 0.002, 0.012, 0.004:
        start, _ = [loop.one_step() for _ in range(2)][-1]
        assert loop.busy <= start <= 1.2 * loop.busy + 0.001


def test_a_loop_that_never_rests_is_seldom_waited_for_and_never_for_a_whole_step(trainer):
    loop = trainer(0.024, 0.024)
    starts = [loop.one_step()[0] for _ in range(1000)]
    assert max(starts) < 0.02
    assert sum(map(bool, starts)) < 25
    loop.busy = 0.008
    assert all([loop.one_step()[0] for _ in range(100)][-30:])


def test_a_loop_that_only_waits_is_seldom_waited_for(trainer):
    loop = trainer(0.0001, 0.024)
    assert sum(bool(loop.one_step()[0]) for _ in range(1000)) < 25


def test_a_short_step_is_not_waited_for(trainer):
    assert trainer(0.001, 0.002).one_step() == (0, 0)


def test_the_clock_is_the_consumers():
    (watch := lull.Lull()).step_begins(1)
    assert watch._clock == time.pthread_getcpuclockid(threading.get_ident())


def test_an_iterator_can_pass_between_threads_that_compute_and_end():
    elements, seen = iter(fl.Dataset.from_generator(lambda: range(20)).prefetch(2)), []

    def step():
        seen.append(next(elements))
        until = time.perf_counter() + 0.01
        while time.perf_counter() < until:
            pass

    for _ in range(20):
        (thread := threading.Thread(target=step)).start()
        thread.join()
    assert seen == list(range(20))
    assert next(elements, None) is None

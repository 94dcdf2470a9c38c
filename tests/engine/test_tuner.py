"""The real tuner, driven by a simulated window, machine and clock."""

import heapq
import itertools
import random
from collections import deque
from dataclasses import dataclass

import pytest

from feedline.runtime.tuner import Tuner

HANDOFF = 50e-6  # a task's cost beside its rows


@dataclass
class Task:
    rows: int
    start: float
    cpu: float
    done: bool = False


def simulate(cores, cost, consumer=0.0, may_wait=True, seconds=3.0, measured_from=2.0, capacity=None):
    """Rows a second, and the tuner. `cost(now)` is a row's CPU and waiting time; a server has `capacity`."""
    tuner, tasks, events, order = Tuner(cores, None, may_wait), deque(), [], itertools.count()
    now, waits, running, load, delivered = 0.0, True, 0, 0.0, 0
    while now < seconds:
        while running < tuner.workers and len(tasks) < tuner.depth:
            cpu, wait = map(sum, zip(*[cost(now) for _ in range(min(tuner.rows, 8))]))
            cpu, wait = (total * tuner.rows / min(tuner.rows, 8) for total in (cpu, wait))
            share = (cpu + HANDOFF) / (cpu + HANDOFF + wait)
            running, load = running + 1, load + share
            wall = (cpu + HANDOFF) * max(1, load / cores) + wait * max(1, running / (capacity or running))
            tasks.append(Task(tuner.rows, now, cpu + HANDOFF))
            heapq.heappush(events, (now + wall, next(order), tasks[-1], share))
        if waits and tasks[0].done:
            rows, waits = tasks.popleft().rows, False
            delivered += rows * (now >= measured_from)
            tuner.saw_consumer(rows, rows * consumer)
            heapq.heappush(events, (now + rows * consumer, next(order), None, 0))
            continue
        tuner.saw_time(now, events[0][0], running, waits, running < tuner.workers)
        now, _, task, share = heapq.heappop(events)
        if task is None:
            waits = True
        else:
            task.done, running, load = True, running - 1, load - share
            tuner.saw_task(task.rows, 1000 * task.rows, task.start, now, task.cpu)
    return delivered / (seconds - measured_from), tuner


@pytest.mark.parametrize("cores", [2, 16, 64, 256])
class TestReachesTheLimit:
    @pytest.mark.parametrize("may_wait", [False, True])
    def test_of_the_cores(self, cores, may_wait):
        rate, tuner = simulate(cores, lambda now: (7e-3, 0), may_wait=may_wait)
        assert rate > 0.9 * cores / 7e-3
        assert tuner.workers <= cores + 1

    def test_with_cheap_rows(self, cores):
        rate, _ = simulate(cores, lambda now: (20e-6, 0), may_wait=False, seconds=1.2, measured_from=1)
        assert rate > 0.9 * cores / 20e-6

    def test_of_waiting_and_computing(self, cores):
        rate, _ = simulate(cores, lambda now: (10e-3, 10e-3))
        assert rate > 0.9 * cores / 10e-3

    def test_with_a_heavy_tail(self, cores):
        rng = random.Random(0)
        rate, _ = simulate(
            cores, lambda now: (0.1 if rng.random() < 0.02 else 4e-3, 0), may_wait=False, seconds=6
        )
        assert rate > 0.85 * cores / (0.02 * 0.1 + 0.98 * 4e-3)

    def test_after_the_cost_changes(self, cores):
        rate, _ = simulate(
            cores, lambda now: (5e-3, 0) if now < 2 else (1e-3, 50e-3), 1e-3, seconds=5, measured_from=4
        )
        assert rate > 900

    def test_of_the_consumer_with_few_workers(self, cores):
        rate, tuner = simulate(cores, lambda now: (6e-3, 0), consumer=4e-3, may_wait=False)
        assert rate > 0.97 / 4e-3
        assert tuner.workers <= 3

    def test_of_a_server_without_flooding_it(self, cores):
        rate, tuner = simulate(cores, lambda now: (20e-6, 20e-3), capacity=20, seconds=6)
        assert rate > 0.9 * 20 / 20e-3
        assert tuner.workers <= 100

    def test_of_a_map_that_sleeps(self, cores):
        rate, _ = simulate(cores, lambda now: (20e-6, 50e-3))
        assert rate > 1000


def test_an_explicit_number_is_obeyed():
    tuner = Tuner(64, 3, may_wait=True)
    for step in range(1000):
        tuner.saw_time(step * 0.01, step * 0.01 + 0.01, 3, True, False)
        tuner.saw_task(1, 10, step * 0.01, step * 0.01 + 0.03, 0)
    assert tuner.workers == 3


def test_a_pause_of_the_consumer_costs_no_workers():
    tuner, now, workers = Tuner(4, None, may_wait=False), 0.0, set()
    for step in range(200):
        pause = 5.0 * (step == 100)
        tuner.saw_time(now, now + pause, 0, False, True)
        tuner.saw_time(now + pause, now := now + pause + 0.004, 3, False, False)
        tuner.saw_task(1, 1 << 25, now - 0.012, now, 0.012)
        workers.add(tuner.workers)
    assert workers == {4}


def test_processes_are_expected_to_gain_only_where_work_computes():
    rate, sleeping = simulate(2, lambda now: (60e-6, 50e-3))
    assert sleeping.rate_without_gil(8, 0) < rate / 2
    rate, computing = simulate(1, lambda now: (2e-3, 0))
    computing.cores = 4
    assert computing.rate_without_gil(4, 0) > 3 * rate
    assert computing.rate_without_gil(4, 10e-3) < rate


def test_the_next_chunk_is_small_as_soon_as_the_consumer_is_seen_to_be_slow():
    tuner = Tuner(2, None, may_wait=False)
    for _ in range(3):
        tuner.saw_task(tuner.rows, tuner.rows, 0.0, 1e-5, 1e-5)
    assert tuner.rows == 512
    tuner.saw_consumer(1, 0.025)
    assert tuner.rows == 2

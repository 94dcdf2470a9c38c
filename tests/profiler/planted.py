"""Reports from a real pass over a pipeline, with its measured times replaced by planted ones."""

import dataclasses
import itertools

import numpy as np

from feedline.compiler.stages import Stage
from feedline.core.counters import key_of
from feedline.core.options import AUTOTUNE
from feedline.profiler.analysis import Trial, analyse
from feedline.profiler.recording import Recording, Step
from feedline.profiler.system import Gpu, Monitor, Sample, Usage

CORES, STEPS = 4, 100


def pictures(count=64, side=32):
    return np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)


def report_on(dataset, step, step_time, cpu=(), blocked=(), gil=(), gpu=False, step_cpu=0.0, waiting=None):
    """`cpu` and `blocked` give seconds for each element of the operators whose labels start so."""
    recording = Recording(Monitor())
    with iter(dataset) as elements:
        recording.follow(elements)
        for _ in itertools.islice(elements, 40):
            pass
    evidence = recording.evidence()
    for counters in evidence.counters.values():
        counters.waited = counters.away = 0.0
        counters.cpu = _planted(counters, dict(cpu))
        counters.wall = counters.cpu + _planted(counters, dict(blocked))
    for stage in (node for node in evidence.plan.walk() if isinstance(node, Stage)):
        counters = evidence.counters[key_of(stage)]
        counters.cpu = counters.wall = 0.0
        counters.executor, counters.workers = "threads", CORES if stage.workers == AUTOTUNE else stage.workers
        counters.holds_gil = any(node.label() in gil for node in stage.work.members)
    gpus = (Gpu("H100", 0.2, 1 << 30),) * gpu
    waiting = step_time - step if waiting is None else waiting
    evidence = dataclasses.replace(
        evidence,
        step_count=STEPS,
        waited=STEPS * waiting,
        stepped=STEPS * (step_time - waiting),
        seconds=STEPS * step_time,
        steps=[Step(0.0, waiting, step_time)],
        spans=(),
        openings={},
        usage=Usage([Sample(moment, (0.0,) * CORES, 0.0, 0.0, 0.0, 1 << 20, gpus) for moment in (0.0, 1.0)]),
    )
    return analyse(evidence, Trial(ideal=step, ideal_cpu=step_cpu))


def _planted(counters, seconds):
    if counters.is_plumbing:
        return 0.0
    return counters.elements * sum(
        each for label, each in seconds.items() if counters.label.startswith(label)
    )

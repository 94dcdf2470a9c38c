"""Diagnoses a planted pipeline, times it from outside, follows the first advice and times it again."""

import itertools
import time
from dataclasses import dataclass

import feedline as fl

WARM_SECONDS, TIMED_SECONDS, FEWEST_STEPS = 0.7, 1.5, 20
PROCESS_START_SECONDS = 2.0


@dataclass(frozen=True)
class Result:
    named: str
    is_named_rightly: bool
    reported_wait: float
    timed_wait: float
    advice: str
    predicted: float
    gained: float | None  # None if the advice was not one that the pipeline can follow

    @property
    def wait_error(self):
        return abs(self.reported_wait - self.timed_wait)

    @property
    def is_predicted_well(self):
        return self.gained is not None and abs(self.gained / self.predicted - 1) <= 0.25


def time_loop(dataset, step, warm_steps=0, warm_seconds=WARM_SECONDS):
    """The seconds for a step, and the share of them spent in `next`. It uses nothing of the profiler."""
    take_step = step if callable(step) else lambda _: time.sleep(step)
    with iter(dataset) as elements:
        for _ in range(1 + warm_steps):
            next(elements)
        for seconds in (warm_seconds, TIMED_SECONDS):
            waited, start = 0.0, time.perf_counter()
            for count in itertools.count(1):
                asked = time.perf_counter()
                element = next(elements)
                waited += time.perf_counter() - asked
                take_step(element)
                if (elapsed := time.perf_counter() - start) > seconds and count >= FEWEST_STEPS:
                    break
    return elapsed / count, waited / elapsed


def judge(planted, show=lambda report: None):
    dataset = planted.build("")
    report = fl.diagnose(dataset, planted.step)
    show(report)
    before, timed_wait = time_loop(dataset, planted.step)
    advice = report.advice[0] if report.advice else None
    try:
        fixed = planted.build(advice.kind if advice else "no advice")
    except KeyError:
        gained = None
    else:
        warm_seconds = PROCESS_START_SECONDS if advice.kind == "parallelise" else WARM_SECONDS
        gained = before / time_loop(fixed, planted.step, planted.epoch, warm_seconds)[0]
    return Result(
        report.bottleneck.label,
        planted.culprit in report.bottleneck.label,
        report.input_wait,
        timed_wait,
        advice.kind if advice else "",
        advice.speedup if advice else 1.0,
        gained,
    )

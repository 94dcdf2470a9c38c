"""`cifar` feeding a stand-in for a GPU step that is bound by launching kernels. It needs no GPU.

The step makes hundreds of tiny torch calls, each of which lets go of the GIL, and then sleeps for as long.
"""

import functools
import itertools
import math
import time
from unittest import mock

from benchmarks import accelerator
from benchmarks.harness import units
from benchmarks.harness.job import FEEDLINE, Job, Reading, Row, Trial
from benchmarks.jobs import cifar, train

LAYERS = 100


def launching_step():
    import torch
    from torch import nn

    torch.set_num_threads(1)
    blocks = [nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.ReLU()) for _ in range(LAYERS)]
    model, inputs = nn.Sequential(*blocks), torch.rand(2, 2, 2, 2)

    def step(images, labels, rest=0.0):
        model(inputs).sum().backward()
        time.sleep(rest)

    busy = train.seconds_per_step(step, lambda: None, itertools.repeat((None, None)), 0.3)
    return functools.partial(step, rest=busy)


def measure(waits_for_lull, seconds):
    from feedline.runtime import lull

    step, shortest = launching_step(), lull._SHORTEST_STEP if waits_for_lull else math.inf
    dataset = cifar.feedline(accelerator.cifar_files())
    with mock.patch.object(lull, "_SHORTEST_STEP", shortest), iter(dataset) as batches:
        train.seconds_per_step(step, lambda: None, batches, train.WARM_SECONDS)
        return Reading(*train.fed_and_ideal(step, lambda: None, batches, seconds, turns=6))


def describe(outcomes):
    for outcome in outcomes.values():
        if outcome.error:
            yield Row(outcome.trial.system, "no result", remark=outcome.error)
        else:
            remark = f"of the ideal step, which takes {units.duration(outcome.median('cpu'))}"
            yield Row(outcome.trial.system, train.with_range(train.shares_of(outcome)), remark=remark)


JOB = Job(
    [
        Trial(FEEDLINE, functools.partial(measure, True), train.check),
        Trial(f"{FEEDLINE}, not waiting for a lull", functools.partial(measure, False), train.check),
    ],
    make_inputs=accelerator.cifar_files,
    describe=describe,
)

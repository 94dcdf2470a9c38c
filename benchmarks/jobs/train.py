"""`cifar` feeding a training step, beside the same step on one cached batch.

On a GPU the step is ResNet-50's. With none it is a sleep, so short that the input needs 70% of the cores.
"""

import itertools
import statistics
import time

from benchmarks import accelerator
from benchmarks.accelerator import DEVICE
from benchmarks.harness import units
from benchmarks.harness.job import FEEDLINE, Job, Reading, Row, Trial
from benchmarks.harness.meter import CORES, drain
from benchmarks.harness.targets import judged
from benchmarks.jobs import cifar, device

LEAST_SHARE, BUSY_CORES = 0.98, 0.7
WARM_SECONDS, WARM_STEPS, TURNS = 0.5, 8, 2


def resnet_step():
    import torch

    from benchmarks.resnet import resnet50

    torch.backends.cudnn.benchmark = True
    model = resnet50(classes=10).to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def step(images, labels):
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(images.permute(0, 3, 1, 2)), labels)
        loss.backward()
        optimizer.step()

    return step, getattr(torch, DEVICE).synchronize


def sleeping_step(batches):
    # A batch costs more until chunks have grown, and a step sized then would leave the cores half idle.
    drain(batches, 1.5, fewest=1)
    before, (count, _) = time.process_time(), drain(batches, 1, fewest=1)
    seconds = (time.process_time() - before) / count / (BUSY_CORES * CORES)
    return lambda images, labels: time.sleep(seconds), lambda: None


def seconds_per_step(step, wait, batches, seconds):
    # The first steps would live on what was read ahead while the cached batch was timed.
    for batch in itertools.islice(batches, WARM_STEPS):
        step(*batch)
    wait()
    started = time.perf_counter()
    for count, batch in enumerate(batches, 1):
        step(*batch)
        if count >= WARM_STEPS and time.perf_counter() - started >= seconds:
            wait()
            return (time.perf_counter() - started) / count


def fed_and_ideal(step, wait, batches, seconds, ideal_step=None, turns=TURNS):
    """Seconds for a step on `batches` and on one of them. They take turns, since a machine's speed drifts."""
    sides = (step, batches), (ideal_step or step, itertools.repeat(next(batches)))
    timings = [
        [seconds_per_step(own_step, wait, source, seconds / turns) for own_step, source in sides]
        for _ in range(turns)
    ]
    return tuple(map(statistics.mean, zip(*timings)))


def measure(seconds):
    """`wall` holds the seconds of a step that is fed, and `cpu` those of the ideal one."""
    with iter(device.cifar_at_the_end() if DEVICE else cifar.feedline(accelerator.cifar_files())) as batches:
        step, wait = resnet_step() if DEVICE == "cuda" else sleeping_step(batches)
        seconds_per_step(step, wait, batches, WARM_SECONDS)
        return Reading(*fed_and_ideal(step, wait, batches, seconds))


def check():
    if DEVICE:
        device.check("cifar", iter(device.cifar_at_the_end()))
    else:
        cifar.check(iter(cifar.feedline(accelerator.cifar_files())))


def shares_of(outcome):
    return [reading.cpu / reading.wall for reading in outcome.readings]


def with_range(shares):
    return f"{statistics.median(shares):.1%} ({min(shares):.1%}–{max(shares):.1%})"


def describe(outcomes):
    [outcome] = outcomes.values()
    label = f"target: {LEAST_SHARE:.0%} of {'ResNet-50' if DEVICE == 'cuda' else 'a sleep'} on a cached batch"
    if outcome.error:
        return [Row(label, "no result", remark=outcome.error)]
    shares, remark = shares_of(outcome), f"the step takes {units.duration(outcome.median('cpu'))}"
    is_met = statistics.median(shares) >= LEAST_SHARE
    return [judged(label, is_met, [outcome.trial], remark, result=with_range(shares))]


JOB = Job(
    [Trial(FEEDLINE, measure, check)], make_inputs=accelerator.cifar_files, describe=describe, uses_gpu=True
)

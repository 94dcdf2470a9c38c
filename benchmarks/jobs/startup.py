"""What Feedline costs before it delivers: import time, time to the first `cifar` batch, and memory."""

import itertools
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import inputs
from benchmarks.harness.job import Job, Reading, Row, Trial
from benchmarks.harness.meter import consume, tree_peak_bytes
from benchmarks.harness.targets import NOT_MEASURED, Ceiling, judged, measured
from benchmarks.jobs import cifar

FIRST_BATCH = "from benchmarks.jobs import cifar; next(iter(cifar.feedline()))"
IMPORT, WARM, COLD = "feedline import", "feedline warm first batch", "feedline cold first batch"
ONE_PASS, TENFOLD_PASS = "feedline 30 passes", "feedline 3 passes of 10× the data"
MEMORY_LIMIT = 600e6


def time_in_new_interpreter(statement, **environment):
    """A new interpreter, because this one has already imported NumPy."""
    script = f"import time; started = time.perf_counter(); {statement}; print(time.perf_counter() - started)"
    command = [sys.executable, "-c", script]
    # pip leaves bytecode beside an installed package. In a checkout, the first import has to.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
    return Reading(float(subprocess.check_output(command, env=environment).split()[-1]))


def measure_cold_start(_seconds):
    with tempfile.TemporaryDirectory() as empty:
        return time_in_new_interpreter(FIRST_BATCH, FEEDLINE_CACHE_DIR=empty)


def tenfold_files():
    def link(folder):
        for copy, file in itertools.product(range(10), cifar.files()):
            os.link(file, folder / f"{copy}-{Path(file).name}")

    return inputs.record_files(inputs.made_once("cifar-tenfold", link))


def measure_pass(files):
    """As many steps on either set of files, since chunks grow during a run's first second."""
    records = 30 * cifar.RECORDS
    started = time.perf_counter()
    batches = iter(cifar.feedline(files))
    consume(itertools.islice(batches, math.ceil(records / cifar.BATCH)))
    return Reading(time.perf_counter() - started, peak_bytes=tree_peak_bytes())


class FlatMemory:
    """Ten times the data takes at most a tenth more memory."""

    def rivals(self, outcomes):
        return []

    def judge(self, outcomes):
        label = "target: the same memory on 10× the data"
        small, large = measured(outcomes, ONE_PASS), measured(outcomes, TENFOLD_PASS)
        if not small or not large:
            return Row(label, remark=NOT_MEASURED)
        growth = large.median("peak_bytes") / small.median("peak_bytes")
        return judged(label, growth <= 1.1, [large.trial], result=f"{growth - 1:+.0%}")


def check():
    """Also fills the caches of kernels and bytecode."""
    cifar.check(iter(cifar.feedline()))
    time_in_new_interpreter(FIRST_BATCH)


JOB = Job(
    trials=[
        Trial(IMPORT, lambda _: time_in_new_interpreter("import feedline"), check),
        Trial(WARM, lambda _: time_in_new_interpreter(FIRST_BATCH), check, note="imports included"),
        Trial(COLD, measure_cold_start, note="empty kernel cache; imports included"),
        Trial(ONE_PASS, lambda _: measure_pass(cifar.files()), check),
        Trial(TENFOLD_PASS, lambda _: measure_pass(tenfold_files()), check),
    ],
    targets=[
        Ceiling(0.3, IMPORT),
        Ceiling(1.5, WARM),
        Ceiling(15, COLD),
        Ceiling(MEMORY_LIMIT, ONE_PASS, metric="peak_bytes"),
        Ceiling(MEMORY_LIMIT, TENFOLD_PASS, metric="peak_bytes"),
        FlatMemory(),
    ],
    make_inputs=tenfold_files,
    is_stream=False,
)

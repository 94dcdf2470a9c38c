"""Writing and reading `cache`, `snapshot` and `save`, beside tf.data's. Reads hit the page cache."""

import functools
import itertools
import statistics
import tempfile
import time

import numpy as np

from benchmarks import inputs, peers
from benchmarks.harness import units
from benchmarks.harness.job import FEEDLINE, Job, Reading, Row, Trial
from benchmarks.harness.meter import consume, tree_peak_bytes
from benchmarks.harness.targets import NOT_MEASURED, judged, measured

TF_DATA, TIMES = "tf.data", 2
# Elements, and how many of them make a batch.
DATA = {"numbers": (10_000, 256), "lines": (10_000, 256), "32×32": (5_000, 256), "224×224": (800, 16)}
WAYS = ["cache()", "cache(path)", "snapshot", "save and load"]


@functools.cache
def make(kind):
    count = DATA[kind][0]
    if kind == "numbers":
        return (np.random.default_rng(0).integers(1 << 40, size=count),)
    if kind == "lines":
        lines = inputs.public_data("text/moby_dick.txt").read_bytes().splitlines()
        return (np.array(list(itertools.islice(itertools.cycle(filter(None, lines)), count)), object),)
    from PIL import Image

    side = int(kind.partition("×")[0])
    photos = [Image.open(path).convert("RGB").resize((side, side)) for path in inputs.photo_paths()]
    return np.stack(photos)[np.arange(count) % len(photos)], np.arange(count)


def passes(system, kind, way, folder):
    """A function that writes, and one that gives the batches of what was written."""
    if system == FEEDLINE:
        from feedline import Dataset

        options = {}
    else:
        import tensorflow as tf

        # Its default for a snapshot, Snappy, is slower on these inputs.
        Dataset, options = tf.data.Dataset, {"compression": None}

    def batches(ds):
        return ds.batch(DATA[kind][1]).prefetch(-1)

    source, path = Dataset.from_tensor_slices(make(kind)), f"{folder}/data"
    if way == "save and load":
        return lambda: source.save(path), lambda: batches(Dataset.load(path))
    kept = source.snapshot(path, **options) if way == "snapshot" else source.cache(path * (way != "cache()"))
    return lambda: consume(batches(kept)), lambda: batches(kept)


def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


@functools.cache
def readings(system, kind, way):
    """Of writing and of reading. The first run pays for imports, and for fresh memory."""
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            write, read = passes(system, kind, way, folder)
            times = {"write": timed(write), "read": timed(lambda read=read: consume(read()))}
    return {phase: Reading(*pair, tree_peak_bytes()) for phase, pair in times.items()}


def trial(system, kind, way, phase):
    def check():
        if system == FEEDLINE and phase == "read":
            with tempfile.TemporaryDirectory() as folder:
                write, read = passes(system, kind, way, folder)
                write()
                for batches, expected in zip(zip(*read()), make(kind), strict=True):
                    np.testing.assert_array_equal(
                        np.concatenate(list(map(peers.to_numpy, batches))), expected
                    )

    return Trial(system, lambda _: readings(system, kind, way)[phase], check, f"{phase} {way}, {kind}")


CASES = list(itertools.product(DATA, WAYS, ["write", "read"]))


def describe(outcomes):
    yield Row(f"for each element; target {TIMES}× tf.data", "ours / tf.data")
    for kind, way, phase in CASES:
        case = f"{phase} {way}, {kind}"
        ours, theirs = (measured(outcomes, system, case) for system in (FEEDLINE, TF_DATA))
        if not ours or not theirs:
            yield Row(case, remark=NOT_MEASURED)
            continue
        speedups = ours.speedups_over(theirs)
        wall, cpu = (
            " / ".join(units.duration(side.median(metric) / DATA[kind][0]) for side in (ours, theirs))
            for metric in ("wall", "cpu")
        )
        is_met = statistics.median(speedups) >= TIMES
        yield judged(case, is_met, [ours.trial], result=wall, ratio=units.ratio_with_range(speedups), cpu=cpu)


JOB = Job(
    trials=[trial(system, *case) for system in (FEEDLINE, TF_DATA) for case in CASES],
    is_stream=False,
    describe=describe,
)

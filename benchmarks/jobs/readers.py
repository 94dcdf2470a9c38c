"""Each reader beside its usual peer: one pass over a file in batches, opening it included.

Building a dataset settles its column types once for all passes, so that is timed apart.
"""

import dataclasses
import io
import itertools
import statistics
import tarfile
import time

import numpy as np

from benchmarks import inputs
from benchmarks.harness import units
from benchmarks.harness.job import FEEDLINE, Job, Row, Trial
from benchmarks.harness.meter import consume, time_runs
from benchmarks.harness.targets import judged, measured

BATCH, SAMPLES_IN_BATCH = 4096, 64
COPIES = {"small": 1, "medium": 20, "large": 200}  # of about 1 MB
SHARDS = 50
SIZES = [*COPIES, "sharded"]  # the small file, so many times over
MOST_MEMORY_GROWTH = 1.25
AHEAD, LEVEL = 2.0, 1 / 1.1


def write_inputs(folder):
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    taxi = inputs.public_data("csv") / "chicago_taxi.csv"
    header, rows = taxi.read_bytes().split(b"\n", 1)
    table = pyarrow.csv.read_csv(taxi)
    table = table.select([field.name for field in table.schema if not pa.types.is_null(field.type)])
    problems = (inputs.public_data("jsonl") / "gsm8k_test.jsonl").read_bytes()
    book = (inputs.public_data("text") / "moby_dick.txt").read_text("utf-8-sig").encode()
    pictures = np.load(inputs.public_data("cifar10.npz"))["images"]
    for size, copies in COPIES.items():
        (folder / f"{size}.csv").write_bytes(header + b"\n" + rows * copies)
        (folder / f"{size}.jsonl").write_bytes(problems * copies)
        (folder / f"{size}.text").write_bytes(book * copies)
        # Shuffled, since repeats in order would compress to nothing.
        order = np.random.default_rng(0).integers(len(table), size=len(table) * copies)
        pyarrow.parquet.write_table(table.take(order), folder / f"{size}.parquet")
        with tarfile.open(folder / f"{size}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for number, picture in zip(range(200 * copies), itertools.cycle(pictures)):
                for extension, data in (("rgb", picture.tobytes()), ("cls", b"%d" % (number % 10))):
                    member = tarfile.TarInfo(f"{number:06}.{extension}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))


def folder():
    return inputs.made_once("readers", write_inputs)


def listed(path):
    return path if isinstance(path, list) else [path]


def feedline(kind, path):
    import feedline as fl

    if kind == "tar":
        return fl.TarDataset(path).batch(SAMPLES_IN_BATCH)
    readers = {"text": fl.TextLineDataset, "csv": fl.CsvDataset, "jsonl": fl.JsonlDataset}
    return readers.get(kind, fl.ParquetDataset)(path).batch(BATCH)


def tf_data(kind, path):
    import tensorflow as tf

    if kind == "text":
        return tf.data.TextLineDataset(path).batch(BATCH).prefetch(tf.data.AUTOTUNE)
    with open(listed(path)[0]) as file:
        names = file.readline().strip().split(",")
    text, number = tf.constant([""]), tf.constant([np.nan], tf.float64)
    defaults = [text if name in ("payment_type", "company") else number for name in names]
    batches = tf.data.experimental.CsvDataset(path, defaults, header=True).batch(BATCH)
    return batches.map(lambda *columns: dict(zip(names, columns))).prefetch(tf.data.AUTOTUNE)


class PyArrowBatches:
    def __init__(self, kind, path):
        self.kind, self.path = kind, path

    def __iter__(self):
        return (batch for path in listed(self.path) for batch in _pyarrow_pass(self.kind, path))


def _pyarrow_pass(kind, path):
    import pyarrow.csv
    import pyarrow.json
    import pyarrow.parquet

    if kind == "parquet":
        batches = pyarrow.parquet.ParquetFile(path).iter_batches()
    else:
        batches = (pyarrow.csv.open_csv if kind == "csv" else pyarrow.json.open_json)(path)
    for batch in batches:
        yield {name: batch[name].to_numpy(zero_copy_only=False) for name in batch.schema.names}


def webdataset(_kind, path):
    import webdataset as wds

    return wds.WebDataset(path, shardshuffle=False).batched(SAMPLES_IN_BATCH)


# For each format: the column that is checked, and each peer with the speed-up to reach.
FORMATS = {
    "text": (None, {"tf.data": (tf_data, AHEAD)}),
    "csv": ("fare", {"tf.data": (tf_data, AHEAD), "PyArrow": (PyArrowBatches, LEVEL)}),
    "jsonl": ("answer", {"PyArrow": (PyArrowBatches, LEVEL)}),
    "parquet": ("fare", {"PyArrow": (PyArrowBatches, LEVEL)}),
    "tar": ("rgb", {"webdataset": (webdataset, AHEAD)}),
}


def values(build, kind, path):
    column = FORMATS[kind][0]
    parts = (batch if column is None else batch[column] for batch in build(kind, path))
    return [value for part in parts for value in (part.numpy() if hasattr(part, "numpy") else part)]


def trial(system, build, kind, size):
    def path():
        return (
            [str(folder() / f"small.{kind}")] * SHARDS
            if size == "sharded"
            else str(folder() / f"{size}.{kind}")
        )

    def measure(seconds):
        consume(build(kind, str(folder() / f"small.{kind}")))  # pays for imports
        started = time.perf_counter()
        dataset = build(kind, path())
        building = time.perf_counter() - started
        reading = time_runs(lambda: dataset, consume, seconds / 10, fewest=1)
        return dataclasses.replace(reading, first_batch=building)

    def check():
        if build is not feedline and size == "medium":
            assert values(build, kind, path()) == values(feedline, kind, path()), "the values differ"

    return Trial(system, measure, check, f"{kind}, {size}")


def ours(kind):
    """A system of its own for each format, so that each has its own process and peak memory."""
    return f"{FEEDLINE} {kind}"


def describe(outcomes):
    for outcome in outcomes.values():
        if outcome.error:
            yield Row(f"{outcome.trial.case}: {outcome.trial.system}", "no result", remark=outcome.error)
    for kind, (_, peers) in FORMATS.items():
        own = {size: measured(outcomes, ours(kind), f"{kind}, {size}") for size in SIZES}
        for size, (peer, (_, target)) in itertools.product(SIZES, peers.items()):
            if own[size] and (theirs := measured(outcomes, peer, f"{kind}, {size}")):
                speedups = own[size].speedups_over(theirs)
                yield judged(
                    f"{kind}, {size}: {'2×' if target == AHEAD else 'within 10% of'} {peer}",
                    statistics.median(speedups) >= target,
                    [own[size].trial],
                    result=" / ".join(units.duration(side.median()) for side in (own[size], theirs)),
                    ratio=units.ratio_with_range(speedups),
                    cpu=" / ".join(units.duration(side.median("cpu")) for side in (own[size], theirs)),
                    remark=f"built in {units.duration(own[size].median('first_batch'))}",
                )
        if own["medium"] and own["large"]:
            before, after = (own[size].median("peak_bytes") for size in ("medium", "large"))
            memory = f"{units.megabytes(before)} → {units.megabytes(after)}"
            is_flat = after <= MOST_MEMORY_GROWTH * before
            yield judged(f"{kind}: memory at ten times the size", is_flat, [], memory=memory)


JOB = Job(
    trials=[
        *(trial(ours(kind), feedline, kind, size) for kind in FORMATS for size in SIZES),
        *(
            trial(peer, build, kind, size)
            for kind, (_, peers) in FORMATS.items()
            for peer, (build, _) in peers.items()
            for size in SIZES
        ),
    ],
    make_inputs=folder,
    is_stream=False,
    describe=describe,
)

"""The `jpeg` job from servers on loopback, beside the same files on disk.

The servers run on the same cores. Their CPU time is not counted as Feedline's, but it does slow the pipeline.
"""

import contextlib
import functools
import os
import subprocess
import sys
import time

from benchmarks.harness.job import Job, Trial
from benchmarks.harness.meter import stream_trial
from benchmarks.harness.targets import Speedup
from benchmarks.jobs import jpeg
from tests.sources import servers

LATENCY, RATE = 0.05, 10e6  # seconds to the first byte; bytes a second for each connection
TURNS = 50  # of the shards in one epoch, which then outlasts the measurement
STEP_SECONDS = jpeg.BATCH / 1000


@contextlib.contextmanager
def server(*arguments):
    # In the background of a shell, so that it is no descendant whose CPU time the meter would count.
    command = [
        "sh",
        "-c",
        'exec 3<&0; "$@" <&3 &',
        "sh",
        sys.executable,
        servers.__file__,
        *map(str, arguments),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()


def on_the_web():
    return server(jpeg.folder(), "--latency", LATENCY, "--rate", RATE)


@contextlib.contextmanager
def in_a_bucket():
    import fsspec

    with server() as endpoint:
        os.environ.update(servers.s3_environment(endpoint))
        fsspec.config.conf["s3"] = {"endpoint_url": endpoint}
        s3 = fsspec.filesystem("s3")
        s3.mkdir("photos")
        for path in jpeg.folder().glob("*.tfrecord"):
            s3.pipe(f"photos/{path.name}", path.read_bytes())
        yield "s3://photos"


def pipeline(root):
    import feedline as fl

    names = [path.name for path in sorted(jpeg.folder().glob("*.tfrecord"))]
    _, prepare = jpeg.feedline_parts("tfrecord")
    return (
        fl.TFRecordDataset([f"{root}/{name}" for name in names] * TURNS)
        .repeat()
        .map(prepare)
        .batch(jpeg.BATCH)
    )


def training(root):
    """With a step that takes 1,000 images a second, which leaves the servers cores to run on."""
    for batch in pipeline(root):
        yield batch
        time.sleep(STEP_SECONDS)


def on_disk():
    return contextlib.nullcontext(jpeg.folder())


def trial(system, place, build):
    def run(step, *arguments):
        with place() as root:
            stream = stream_trial(system, functools.partial(build, root), jpeg.check, jpeg.BATCH)
            return getattr(stream, step)(*arguments)

    return Trial(system, functools.partial(run, "measure"), functools.partial(run, "check"))


PLACES = {"disk": on_disk, "http": on_the_web, "s3": in_a_bucket}
PACES = {"flat out": pipeline, "training": training}
JOB = Job(
    trials=[
        trial(f"feedline {pace}, {place}", PLACES[place], PACES[pace]) for pace in PACES for place in PLACES
    ],
    targets=[
        Speedup(0.9, "its speed from disk", [f"feedline {pace}, disk"], f"feedline {pace}, {place}")
        for pace in PACES
        for place in ("http", "s3")
    ],
    make_inputs=jpeg.folder,
)

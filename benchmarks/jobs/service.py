"""`cifar` on two worker nodes against the tf.data service, and what is left of `jpeg`'s CPU on the trainer.

All nodes share this machine's cores. TensorFlow's servers cannot be kept to loopback, so on a machine that
others can reach, run this in a network namespace.
"""

import dataclasses
import itertools
import statistics
import subprocess
import sys
import time

import numpy as np

from benchmarks import peers
from benchmarks.cluster import cluster
from benchmarks.harness import units
from benchmarks.harness.job import FEEDLINE, Job, Reading, Row, Trial
from benchmarks.harness.meter import consume, stream_trial
from benchmarks.harness.targets import NOT_MEASURED, Speedup, judged, measured
from benchmarks.jobs import cifar, jpeg

WARM_SECONDS = 10  # for the second worker to start, and for the pages of Ray's stores to be touched once
LOCAL, TRAINER, NODE = "jpeg, local", "jpeg, trainer process", "jpeg, trainer's Ray node"

TF_WORKER = """
import sys, tensorflow as tf
service = tf.data.experimental.service
worker = service.WorkerServer(service.WorkerConfig(sys.argv[1], worker_address="localhost:%port%"))
print(flush=True)
worker.join()
"""


def tf_service():
    import tensorflow as tf

    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    command = [sys.executable, "-c", TF_WORKER, dispatcher.target.partition("://")[2]]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    # The service cannot call Python, so the warps are drawn in the graph, from a table.
    rng = np.random.default_rng(0)
    warps = tf.constant(np.pad(cifar.random_warps(rng).reshape(-1, 6), [(0, 0), (0, 2)]), tf.float32)

    def process(records):
        examples = tf.io.parse_example(records, peers.tf_image_features(tf))
        images = tf.reshape(tf.io.decode_raw(examples["image"], tf.uint8), [-1, cifar.SIDE, cifar.SIDE, 3])
        images = tf.raw_ops.ImageProjectiveTransformV3(
            images=cifar.tf_blur(tf, cifar.tf_dilate(tf, images)),
            transforms=tf.random.shuffle(warps),
            output_shape=[cifar.SIDE, cifar.SIDE],
            fill_value=0.0,
            interpolation="BILINEAR",
            fill_mode="REFLECT",
        )
        return tf.saturate_cast(images + 0.5, tf.uint8), examples["label"]

    ds = peers.tf_records(tf, cifar.files()).batch(cifar.BATCH, drop_remainder=True)
    ds = ds.map(process, tf.data.AUTOTUNE)
    ds = ds.apply(service.distribute(service.ShardingPolicy.OFF, dispatcher.target, compression=None))
    try:
        for worker in workers:
            worker.stdout.readline()
        yield from ds.map(lambda images, labels: (tf.cast(images, tf.float32) / 255, labels)).prefetch(
            tf.data.AUTOTUNE
        )
    finally:
        for worker in workers:
            worker.kill()


def remote_jpeg():
    source, prepare = jpeg.feedline_parts("tfrecord")
    return source.repeat().map(prepare).distribute(cluster().grown_to(2)).batch(jpeg.BATCH)


def cpu_trial(case, build, clock):
    def measure(seconds):
        with iter(build()) as batches:
            for limit in (WARM_SECONDS * (case == TRAINER) + 1, seconds):
                consume(itertools.islice(batches, 4))
                started, cpu, samples = time.perf_counter(), clock(), 0
                while (elapsed := time.perf_counter() - started) < limit:
                    samples += len(next(batches)[1])
            return Reading(elapsed / samples, (clock() - cpu) / samples)

    return Trial(FEEDLINE, measure, lambda: jpeg.check(iter(build())) if case == TRAINER else None, case)


@dataclasses.dataclass(frozen=True)
class LessTrainerCpu:
    times: float

    def rivals(self, outcomes):
        return []

    def judge(self, outcomes):
        label = f"target: {self.times:g}× less CPU in the trainer process"
        local, remote = (measured(outcomes, FEEDLINE, case) for case in (LOCAL, TRAINER))
        if not local or not remote:
            return Row(label, remark=NOT_MEASURED)
        ratios = [before.cpu / after.cpu for before, after in zip(local.readings, remote.readings)]
        return judged(
            label,
            statistics.median(ratios) >= self.times,
            [remote.trial],
            ratio=units.ratio_with_range(ratios),
        )


def remote_cifar():
    return cifar.feedline().distribute(cluster().grown_to(2))


JOB = Job(
    trials=[
        stream_trial(FEEDLINE, remote_cifar, cifar.check, cifar.BATCH, warm_seconds=WARM_SECONDS),
        stream_trial("tf.data service", tf_service, cifar.check, cifar.BATCH, "batches first; sends uint8"),
        cpu_trial(LOCAL, lambda: jpeg.feedline("tfrecord"), time.process_time),
        cpu_trial(TRAINER, remote_jpeg, time.process_time),
        cpu_trial(NODE, remote_jpeg, lambda: cluster().trainer_node_cpu_seconds()),
    ],
    targets=[Speedup(5, "the tf.data service", ["tf.data service"]), LessTrainerCpu(5)],
    make_inputs=lambda: (cifar.files(), jpeg.folder()),
)

"""`jpeg`, shuffled and under `autotune()`, from the second epoch. The peers do not shuffle."""

import functools
import itertools
import math

from benchmarks import peers
from benchmarks.harness.job import Job
from benchmarks.harness.meter import stream_trial
from benchmarks.harness.targets import Speedup
from benchmarks.jobs import jpeg
from benchmarks.jobs.jpeg import BATCH, RECORDS, SIDE

BATCHES_IN_EPOCH = math.ceil(RECORDS / BATCH)


def feedline(layout):
    source, prepare = jpeg.feedline_parts(layout)
    # A tar file has no index, so it is shuffled through a buffer.
    shuffled = source.shuffle(RECORDS, seed=0) if layout == "tar" else source.shuffle(seed=0)
    return shuffled.repeat().map(prepare).batch(BATCH).autotune()


def dali_outputs(dali):
    cv2 = peers.single_threaded_opencv()
    jpegs, all_labels = jpeg.samples_in_memory()
    decoded = [cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB) for encoded in jpegs]

    def batches():
        for number in itertools.count():
            positions = peers.batch_positions(number, BATCH, RECORDS)
            yield [decoded[position] for position in positions], all_labels[positions]

    images, labels = dali.fn.external_source(batches(), num_outputs=2, layout=["HWC", ""], no_copy=True)
    crops = dali.fn.random_resized_crop(
        images, size=[SIDE, SIDE], random_area=jpeg.AREA, random_aspect_ratio=jpeg.ASPECT, antialias=True
    )
    return jpeg.dali_normalise(dali, crops), labels


def trial(system, build, note=""):
    check = functools.partial(jpeg.check, skip=BATCHES_IN_EPOCH)
    return stream_trial(system, build, check, BATCH, note, warm_batches=BATCHES_IN_EPOCH)


OURS = [trial(f"feedline {layout}", functools.partial(feedline, layout)) for layout in jpeg.LAYOUTS]
DECODED = "decoded images in memory; no shuffle"
CACHING = [
    trial("dali cached", lambda: peers.dali_loader(dali_outputs, BATCH), f"{DECODED}; reuses its batches"),
    trial("dataloader cached", lambda: jpeg.with_torchvision(caches_decoded=True), f"torchvision; {DECODED}"),
]
JOB = Job(
    trials=[*OURS, *CACHING, *jpeg.ANTIALIASING],
    targets=[
        Speedup(times, title, [peer.system for peer in rivals], ours.system)
        for ours in OURS
        for times, title, rivals in [
            (8, "the best that antialiases", jpeg.ANTIALIASING),
            (2, "the best that caches", CACHING),
        ]
    ],
    make_inputs=jpeg.folder,
)

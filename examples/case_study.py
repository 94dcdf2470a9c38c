"""ResNet-50 on CIFAR-10: what each remedy for a slow input buys, beside tf.data's starting point.

Run it from the repository's root, after `make bench` has installed the peers:

    python -m examples.case_study [--cluster ADDRESS]

With a GPU the step is ResNet-50's. With none it is a sleep. The GPU remedies then run for correctness, and
only their part on the host is timed. A row that needs TensorFlow or Ray is left out where that is missing.
"""

import argparse
import importlib.util
import itertools
import tempfile
import time

import numpy as np
import torch

import feedline as fl
from benchmarks import accelerator
from benchmarks.cluster import cluster
from benchmarks.jobs import cifar, train
from feedline.nn import Augment

START = 2.1  # times the ideal epoch, in the walk-through that this follows
WARM_SECONDS = 4  # for workers to start, and for chunks to grow
HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
TURNS = 4 if HAS_GPU else 1  # a real step's time drifts, and a sleep's does not
wait = torch.cuda.synchronize if HAS_GPU else lambda: None

records, parse, clean, augment = cifar.feedline_parts(accelerator.cifar_files())


def dilate(image, label):
    return fl.image.dilate(image, 3), label


def blur(images, labels):
    return fl.image.gaussian_blur(images, cifar.TAPS, sigma=cifar.SIGMA), labels


def rescale(images, labels):
    return fl.image.rescale(images, 1 / 255), labels


def remedies(folder, address):
    """Each pipeline, whether the model's head augments, and if it needs a GPU, its part on the host."""
    parsed, size = records.map(parse), cifar.BATCH
    prepared = parsed.map(dilate).snapshot(folder)
    for _ in prepared.batch(size):
        pass
    dilated = prepared.repeat().batch(size)
    first = records.repeat().map(parse).map(clean).batch(size).map(augment)
    blurred, on_device = dilated.map(blur), dilated.to_device(DEVICE).map(blur).map(rescale)
    return {
        "as first written": (first, False, None),
        "dilation in data preparation": (blurred.map(augment), False, None),
        "... and the blur too": (parsed.map(clean).cache().repeat().batch(size).map(augment), False, None),
        # A trailing `rescale` is done after the transfer.
        "augmentation at the model's head": (blurred.map(rescale).to_device(DEVICE), True, blurred),
        "blur on the GPU": (on_device, True, dilated),
        "on the GPU, no augmentation": (on_device, False, dilated),
    } | ({"auxiliary machine": (first.distribute(address), False, None)} if address else {})


def seconds_per_step(batches, step, seconds):
    """By a timer of its own, not the profiler's."""
    return train.seconds_per_step(step, wait, batches, seconds)


def check_on_device(dataset, head):
    """A GPU remedy's images, against the same work on the host."""
    images, labels = next(iter(dataset))
    expected, expected_labels = next(iter(records.map(parse).map(clean).batch(cifar.BATCH).map(rescale)))
    np.testing.assert_allclose(images.cpu().numpy(), expected, atol=1.01 / 255)
    np.testing.assert_array_equal(labels.cpu().numpy(), expected_labels)
    assert head(images).shape == images.shape and not torch.equal(head(images), images)


def run_steps(title, pipelines, step, seconds):
    head = Augment(lambda x: fl.image.random_affine(x, degrees=cifar.DEGREES, zoom=cifar.ZOOM, flip=True))
    print(f"\n{title}")
    for name, (dataset, head_augments, on_host) in pipelines.items():
        remark = ""
        if on_host is not None and not HAS_GPU:
            check_on_device(dataset, head)
            dataset, head_augments, remark = (
                on_host,
                False,
                " (right on torch's CPU device; host's part only)",
            )
        elif on_host is None and HAS_GPU:
            dataset = dataset.to_device(DEVICE)

        def own_step(images, labels, head_augments=head_augments):
            step(head(images) if head_augments else images, labels)

        with iter(dataset) as batches:
            seconds_per_step(batches, own_step, WARM_SECONDS)
            fed, ideal = train.fed_and_ideal(own_step, wait, batches, seconds, step, TURNS)
        report = fl.diagnose(dataset, step=(lambda batch: own_step(*batch)) if HAS_GPU else ideal, seconds=1)
        limit = report.bottleneck.label if report.input_bound else "the step"
        verdict = f"waits {report.input_wait:.0%}, limited by {limit}"
        print(f"  {name:34} {fed / ideal:.3f}× the ideal {ideal * 1000:.1f} ms; {verdict}{remark}")


def sleeping(seconds):
    return lambda images, labels: time.sleep(seconds)


def starting_point():
    """Times tf.data, and gives the step. A sleep is sized by tf.data's speed."""
    if HAS_GPU and not importlib.util.find_spec("tensorflow"):
        print("The step is ResNet-50. TensorFlow is not installed, so tf.data is not run.")
        return train.resnet_step()[0]
    peer = cifar.tf_data().as_numpy_iterator()
    seconds_per_step(peer, sleeping(0), WARM_SECONDS)
    step = train.resnet_step()[0] if HAS_GPU else sleeping(seconds_per_step(peer, sleeping(0), 10) / START)

    def peer_step(*batch):
        step(*[torch.as_tensor(np.array(part), device=DEVICE) for part in batch])

    ideal = seconds_per_step(itertools.repeat(next(peer)), peer_step, 1)
    print(f"The step is {'ResNet-50' if HAS_GPU else 'a sleep'}, of {ideal * 1000:.0f} ms.")
    seconds_per_step(peer, peer_step, WARM_SECONDS)
    print(f"  {'tf.data':34} {seconds_per_step(peer, peer_step, 10) / ideal:.3f}× ideal")
    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cluster", help="an auxiliary machine; by default, workers on this one")
    address = parser.parse_args().cluster
    if address is None and importlib.util.find_spec("ray"):
        address = cluster().grown_to(2)
    step = starting_point()
    with tempfile.TemporaryDirectory() as folder:
        pipelines = remedies(folder, address)
        run_steps("Feedline, with that step:", pipelines, step, 2)
        with iter(pipelines["as first written"][0]) as batches:
            seconds_per_step(batches, sleeping(0), WARM_SECONDS)
            short = seconds_per_step(batches, sleeping(0), 2) / START
        run_steps(f"With a sleep of {short * 1000:.1f} ms for a step:", pipelines, sleeping(short), 2)


if __name__ == "__main__":
    main()

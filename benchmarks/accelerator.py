"""What the jobs that end on a GPU share. Their inputs need neither TensorFlow nor OpenCV to make."""

import io
import itertools
import math
import os
import shutil

import numpy as np

from benchmarks import inputs
from benchmarks.jobs import cifar, jpeg

# FEEDLINE_BENCH_DEVICE=cpu rehearses the jobs. Asking torch would make every other job wait for its import.
DEVICE = os.environ.get("FEEDLINE_BENCH_DEVICE") or ("cuda" if shutil.which("nvidia-smi") else None)


def cifar_files():
    images, labels = cifar.pictures()
    return _record_files("device-cifar", lambda: [image.tobytes() for image in images], labels, cifar.RECORDS)


def jpeg_files():
    """A label is its photo's number."""
    return _record_files("device-jpeg", photos, itertools.count(), jpeg.RECORDS)


def photos():
    from PIL import Image

    def encoded(path):
        photo, file = Image.open(path).convert("RGB"), io.BytesIO()
        scale = math.sqrt(jpeg.PIXELS / (photo.width * photo.height))
        photo.resize([round(side * scale) for side in photo.size]).save(file, "JPEG", quality=jpeg.QUALITY)
        return file.getvalue()

    def write(folder):
        for number, path in enumerate(inputs.photo_paths()):
            (folder / f"{number:03}.jpg").write_bytes(encoded(path))

    return [path.read_bytes() for path in sorted(inputs.made_once("device-photos", write).iterdir())]


def _record_files(name, images, labels, count):
    def write(folder):
        import feedline as fl

        examples = [
            fl.io.encode_example({"image": image, "label": int(n)}) for image, n in zip(images(), labels)
        ]
        records = list(itertools.islice(itertools.cycle(examples), count))
        with fl.io.TFRecordWriter(folder / "000.tfrecord") as writer:
            for record in records:
                writer.write(record)
        inputs.write_index(folder / "000.tfrecord", records)

    return inputs.record_files(inputs.made_once(name, write))


def finished(batches):
    """Each batch once the device has made it. Otherwise only the queueing of the work would be timed."""
    import torch

    for batch in batches:
        if DEVICE != "cpu":
            torch.cuda.current_stream().synchronize()
        yield batch


def to_numpy(tensor):
    if hasattr(tensor, "as_cpu"):  # DALI's
        return tensor.as_cpu().as_array()
    assert tensor.device.type == DEVICE, "the batch is not on the device"
    return np.asarray(tensor.cpu())

"""What the jobs that end on a GPU share. Their inputs need neither TensorFlow nor OpenCV to make."""

import io
import itertools
import math
import os
import shutil

import numpy as np

from benchmarks import inputs
from benchmarks.jobs import cifar, jpeg, table

# FEEDLINE_BENCH_DEVICE=cpu rehearses the jobs. Asking torch would make every other job wait for its import.
DEVICE = os.environ.get("FEEDLINE_BENCH_DEVICE") or ("cuda" if shutil.which("nvidia-smi") else None)


def cifar_files():
    def examples():
        return [{"image": image.tobytes(), "label": int(label)} for image, label in zip(*cifar.pictures())]

    return _record_files("device-cifar", examples, cifar.RECORDS)


def jpeg_files():
    """A label is its photo's number."""

    def examples():
        return [{"image": photo, "label": number} for number, photo in enumerate(photos())]

    return _record_files("device-jpeg", examples, jpeg.RECORDS)


def table_files():
    """A tenth of the job's rows, ten times over."""

    def examples():
        columns = table.columns()
        return [{name: each[row] for name, each in columns.items()} for row in range(table.RECORDS // 10)]

    return _record_files("device-table", examples, table.RECORDS)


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


def _record_files(name, examples, count):
    def write(folder):
        import feedline as fl

        records = list(itertools.islice(itertools.cycle(map(fl.io.encode_example, examples())), count))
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

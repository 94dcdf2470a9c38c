"""The peers' set-up that several jobs share, as their manuals advise it."""

import itertools

import numpy as np

from benchmarks.harness.meter import CORES


def to_numpy(tensor):
    return tensor.as_array() if hasattr(tensor, "as_array") else np.asarray(tensor)


def batch_positions(number, batch_size, length):
    """The positions in batch `number` of a dataset that repeats for ever."""
    return np.arange(number * batch_size, (number + 1) * batch_size) % length


def single_threaded_opencv():
    """OpenCV without its own pool, which would fight the workers for the cores."""
    import cv2

    cv2.setNumThreads(1)
    return cv2


def dataloader(make_batch, pin_memory=False):
    """DataLoader over `make_batch(number)`: whole batches, so nothing is fetched or collated by the item."""
    import torch

    class Batches(torch.utils.data.Dataset):
        def __getitem__(self, number):
            return make_batch(number)

    torch.set_num_threads(1)
    return torch.utils.data.DataLoader(
        Batches(),
        batch_size=None,
        sampler=itertools.count(),
        num_workers=CORES,
        prefetch_factor=4,
        pin_memory=pin_memory,
        multiprocessing_context="fork",
    )


def grain_loader(make_batch):
    """Grain over `make_batch(number)`, in processes and without reader threads, as the data is in memory."""
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    batches = grain.MapDataset.range(10**9).map(make_batch)
    batches = batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    return batches.mp_prefetch(grain.MultiprocessingOptions(num_workers=CORES, per_worker_buffer_size=4))


def dali_loader(define_outputs, batch_size):
    """DALI on the CPU. Its batches stay in its own buffers, which it reuses."""
    from nvidia import dali

    pipeline = dali.Pipeline(batch_size, num_threads=CORES, device_id=None, seed=0)
    with pipeline:
        pipeline.set_outputs(*define_outputs(dali))
    pipeline.build()
    while True:
        yield pipeline.run()


def dali_read_examples(dali, files):
    """The "image" bytes and "label" of each record."""
    from nvidia.dali import tfrecord

    features = {
        "image": tfrecord.FixedLenFeature((), tfrecord.string, ""),
        "label": tfrecord.FixedLenFeature((), tfrecord.int64, -1),
    }
    indexes = [f"{file}.index" for file in files]
    example = dali.fn.readers.tfrecord(path=files, index_path=indexes, features=features)
    return example["image"], example["label"]


def tf_records(tf, files):
    return tf.data.TFRecordDataset(files, buffer_size=1 << 20).repeat()


def tf_image_features(tf):
    return {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}

"""What a dropped dataset leaves behind. The garbage collector cannot see the size of shared memory."""

import gc

import psutil

import feedline as fl


def test_a_dataset_built_anew_for_each_epoch_leaves_no_shared_memory_behind():
    def descriptors_after_epoch():
        assert list(fl.Dataset.range(3).map(abs, 1, executor="process")) == [0, 1, 2]
        return psutil.Process().num_fds()

    gc.disable()
    try:
        counts = [descriptors_after_epoch() for _ in range(10)]
    finally:
        gc.enable()
    assert counts[-1] <= counts[0] + 1

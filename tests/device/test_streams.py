"""Races between the side stream and the consumer's. Each is made likely by stalling one of the two."""

import numpy as np
import torch

import feedline as fl

COUNT, SIZE = 150, 1 << 20
STALL_CYCLES = 4_000_000  # about 2 ms


def filled():
    """Batch n holds only n, so any stale or reused memory shows."""
    return fl.Dataset.range(COUNT).map(lambda n: np.full(SIZE, int(n), np.uint8))


def stalled(batch):
    torch.cuda._sleep(STALL_CYCLES)
    return batch + 0


def wrong_batches(dataset, stream, stalls):
    """The consumer only queues its reads, and drops each batch long before the device gets to them."""
    with torch.cuda.stream(stream):
        verdicts = []
        for number, batch in enumerate(dataset):
            if stalls:
                torch.cuda._sleep(STALL_CYCLES)
            verdicts.append((batch != number).any())
        assert len(verdicts) == COUNT
        return int(torch.stack(verdicts).sum())


def test_a_batch_is_complete_when_it_arrives_and_is_not_reused_while_in_use(cuda):
    pipelines = [
        filled().to_device(cuda),
        filled().map(lambda x: x.astype(np.float32)).to_device(cuda).map(lambda x: x * 2 / 2),
        filled().to_device(cuda).map(stalled),
        filled().to_device(cuda).map(stalled).prefetch(2).map(lambda x: x + 0),
        filled().to_device(cuda).map(stalled, fl.AUTOTUNE).batch(3).unbatch(),
        filled().to_device(cuda).map(stalled, fl.AUTOTUNE).to_host().to_device(cuda),
    ]
    for number, dataset in enumerate(pipelines):
        for stream in torch.cuda.default_stream(), torch.cuda.Stream():
            for stalls in False, True:
                assert not wrong_batches(dataset, stream, stalls), (number, stream, stalls)


def test_batches_come_while_the_consumers_stream_is_busy(cuda):
    dataset = filled().to_device(cuda).map(lambda x: x + 1)
    list(dataset)  # loading a kernel and allocating pinned memory can wait for the whole device
    batches, busy = iter(dataset), torch.cuda.Event()
    next(batches)
    torch.cuda._sleep(1000 * STALL_CYCLES)
    busy.record()
    for _ in range(8):
        next(batches)
    assert not busy.query()
    torch.cuda.synchronize()


def test_memory_does_not_grow_from_pass_to_pass(cuda):
    dataset, reserved = filled().to_device(cuda), []
    for _ in range(6):
        assert not wrong_batches(dataset, torch.cuda.default_stream(), False)
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= reserved[0] + 32 * SIZE

"""Where the memory of large arrays comes from."""

import platform
import subprocess
import sys
import time
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from feedline.core import buffers

HUGE_PAGE_REQUESTS = """
import re, numpy as np
from feedline.core import buffers

def requested_megabytes():
    mappings = re.findall(r"^Size: +(\\d+).*?^VmFlags:(.*?)$", open("/proc/self/smaps").read(), re.M | re.S)
    return sum(int(size) for size, flags in mappings if " hg" in flags) >> 10

np.empty(30 << 20, np.uint8)  # once it is freed, glibc takes smaller blocks from its heap
buffers.start_reuse(0)
before = requested_megabytes()
large = buffers.empty((20 << 20,), np.uint8)
in_use = requested_megabytes() - before
del large
print(in_use, requested_megabytes() - before)
"""


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs huge pages")
def test_no_request_for_huge_pages_outlives_its_buffer():
    in_use, left = map(int, subprocess.check_output([sys.executable, "-c", HUGE_PAGE_REQUESTS]).split())
    assert in_use >= 20
    assert left == 0


@pytest.fixture
def reuse():
    allowance = buffers.start_reuse(buffers._MOST_IDLE_BYTES)
    yield
    buffers.stop_reuse(allowance)


@pytest.mark.parametrize("size", [1 << 18, 900_000, 1 << 20, 1 << 25])
def test_buffers_are_aligned_and_writable(reuse, size):
    array = buffers.empty((size,), np.uint8)
    assert (array.nbytes, array.ctypes.data % 64, array.flags.writeable) == (size, 0, True)


def test_large_buffers_are_whole_huge_pages_and_none_wastes_over_a_third(reuse):
    for size in np.random.default_rng(0).integers(1 << 20, 24 << 20, 300).tolist():
        mapping = buffers.empty((size,), np.uint8).base.base.obj.base.obj
        assert size <= len(mapping) <= size * 4 / 3
        assert size < 5 << 20 or len(mapping) % (2 << 20) == 0


@pytest.mark.parametrize("size", [1 << 60, 1 << 70])
def test_memory_that_cannot_be_had_is_a_memory_error(reuse, size):
    with pytest.raises(MemoryError, match="cannot allocate"):
        buffers.empty((size,), np.uint8)


def block_for(size):
    return weakref.ref(buffers.empty((size,), np.uint8).base.base.obj)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=time.monotonic(), monotonic=lambda: clock.now)
    monkeypatch.setattr(buffers, "time", clock)
    monkeypatch.setattr(buffers, "_idle", {})
    return clock


def test_a_new_size_takes_the_place_of_outgrown_ones_only(reuse, clock):
    outgrown = block_for(3 << 20)
    in_turn = [block_for(1 << 20) for _ in range(40)][-1]
    larger = block_for(9 << 20)
    assert [block() is None for block in (outgrown, in_turn, larger)] == [True, False, False]


def test_sizes_that_a_slow_step_takes_in_turn_keep_their_blocks(reuse, clock):
    blocks = []
    for megabytes in [2, 4, 8] * 30:
        blocks.append(block_for(megabytes << 20))
        clock.now += 0.2
    assert [block() is not None for block in blocks] == [True] * 90


def test_a_size_that_is_no_longer_asked_for_goes_back_to_the_system(reuse, clock):
    once, again = block_for(3 << 20), block_for(9 << 20)
    assert once() is not None
    for _ in range(3):
        clock.now += 1
        assert block_for(9 << 20)() is again() is not None
    assert once() is None


FAULTS_FOR_BYTES = """
import resource, sys, feedline as fl
batches = iter(fl.FixedLengthRecordDataset(sys.argv[1], 100_000).repeat().batch(32))
def faults(count):
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(count):
        rows = [bytes(bytearray(row)) for row in next(batches)]
        del rows
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before
faults(30)
print(faults(100) * resource.getpagesize() / (100 * 32 * 100_000))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's heap")
def test_batches_of_bytes_reuse_their_pages(tmp_path):
    (path := tmp_path / "records").write_bytes(bytes(128 * 100_000))
    assert float(subprocess.check_output([sys.executable, "-c", FAULTS_FOR_BYTES, path])) < 0.2

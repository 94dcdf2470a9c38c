"""Where the memory of large arrays comes from."""

import subprocess
import sys
from pathlib import Path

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
    allowance = buffers.start_reuse()
    yield
    buffers.stop_reuse(allowance)


@pytest.mark.parametrize("size", [1 << 18, 900_000, 1 << 20, 1 << 25])
def test_buffers_are_aligned_and_writable(reuse, size):
    array = buffers.empty((size,), np.uint8)
    assert (array.nbytes, array.ctypes.data % 64, array.flags.writeable) == (size, 0, True)


@pytest.mark.parametrize("size", [1 << 60, 1 << 70])
def test_memory_that_cannot_be_had_is_a_memory_error(reuse, size):
    with pytest.raises(MemoryError, match="cannot allocate"):
        buffers.empty((size,), np.uint8)

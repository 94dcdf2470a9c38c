"""Large arrays whose memory is reused once nothing refers to it.

Touching fresh pages costs more than most kernels do, and the C allocator gives large blocks straight
back to the system. Between passes only a few blocks are kept, with which the next one starts.
"""

from __future__ import annotations

import contextlib
import functools
import math
import mmap
import time
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from feedline.core.spread import current_spread, even_slices

_SMALLEST_BLOCK = 1 << 18
_SMALLEST_MAPPED = 1 << 20
_HUGE_PAGE = 2 << 20
_WORTH_SHARING = 1 << 24
_ALIGNMENT = 64
_MOST_IDLE_BLOCKS = 64
_MOST_IDLE_BYTES = 384 << 20
_MOST_IDLE_SECONDS = 2.0  # or sizes that are no longer asked for would pile up
_OUTGROWN_AFTER_CLAIMS = 32  # not seconds: the sizes that a slow step takes in turn are all still in use
_KEPT_BETWEEN_PASSES = 32 << 20
_MOST_EXPECTED = 16 << 20
_SHARE_BYTES = 16 << 20


class _Idle(NamedTuple):
    block: NDArray[np.uint8]
    since: float
    since_claim: int


# A block comes back from a finaliser, which can run on any thread at any point. So there is no lock:
# every step on these containers is atomic.
_idle: dict[int, _Idle] = {}  # oldest first
_claims = 0  # one that a race loses does no harm
_users: deque[int] = deque()  # for each running pipeline, the idle bytes that it allows


def empty(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """Like `np.empty`."""
    dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALLEST_BLOCK or not _users or dtype.hasobject:
        return np.empty(shape, dtype)
    block = _claim(size)
    # NumPy makes `owner` the base of every view, because its own base is not an array.
    owner = np.frombuffer(block.data, np.uint8, size)
    weakref.finalize(owner, _give_back, block).atexit = False
    return owner.view(dtype).reshape(shape)


def contiguous(array: NDArray[Any]) -> NDArray[Any]:
    """The array itself if it is C-contiguous and aligned, else a copy that is."""
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else copy(array)


def copy(array: NDArray[Any]) -> NDArray[Any]:
    if array.nbytes < _SMALLEST_BLOCK:
        return array.copy()
    result = empty(array.shape, array.dtype)
    copy_into(result, array)
    return result


def copy_into(result: NDArray[Any], array: NDArray[Any]) -> None:
    if array.nbytes < _WORTH_SHARING or (spread := current_spread.get()) is None or spread.cores == 1:
        result[...] = array
        return
    # More shares than cores, so that a thread that starts late or runs slowly does fewer.
    shares = spread.cores * -(-array.nbytes // (spread.cores * _SHARE_BYTES))
    axis = next((axis for axis, size in enumerate(array.shape) if size >= shares), 0)
    parts = [(*[slice(None)] * axis, share) for share in even_slices(array.shape[axis], shares)]
    spread.map(lambda part: np.copyto(result[part], array[part]), parts)


def start_reuse(most_idle_bytes: int) -> int:
    """Gives the allowance to pass to `stop_reuse`."""
    allowance = min(most_idle_bytes, _MOST_IDLE_BYTES)
    _users.append(allowance)
    return allowance


def stop_reuse(allowance: int) -> None:
    _users.remove(allowance)
    _trim()


def expect_objects(size: int) -> None:
    """Before so many bytes of Python objects are made at once, as they will be again for each batch.

    glibc keeps free memory up to twice the largest allocation that it has seen freed, and it sees none of the
    mapped blocks. So each batch would get fresh pages. It is not told sooner, since every thread's heap then
    keeps that much.
    """
    if size >= _SMALLEST_MAPPED:
        _free_untouched(min(2 << size.bit_length(), _MOST_EXPECTED))


@functools.cache
def _free_untouched(size: int) -> None:
    bytes(size)


def _claim(size: int) -> NDArray[np.uint8]:
    global _claims
    _claims += 1
    most = size + size // 3
    # Newest first: it is the likeliest to be in the CPU's cache.
    for name, (block, _, _) in reversed(_idle.copy().items()):
        if size <= len(block) <= most and _idle.pop(name, None) is not None:
            return block
    _make_way_for(size)
    roomy = size + size // 16  # so that it also fits the next one, if sizes vary
    if roomy >= _SMALLEST_MAPPED:
        # Linux aligns a mapping of whole huge pages. The ends of any other are ordinary pages, and those
        # take over ten times as long to touch.
        whole_pages = [least + -least % _HUGE_PAGE for least in (roomy, size)]
        return _mapped(next((length for length in whole_pages if length <= most), roomy))
    # JAX on the CPU takes an array without copying it only if it starts on such a boundary.
    block = np.empty(roomy + _ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % _ALIGNMENT :][:roomy]


def _make_way_for(size: int) -> None:
    """While chunks grow, a new block takes the place of outgrown ones, and is not added to them."""
    passed_over = _claims - _OUTGROWN_AFTER_CLAIMS
    for name, (block, _, since_claim) in _idle.copy().items():
        if size <= 0 or since_claim > passed_over:
            break
        _idle.pop(name, None)
        size -= len(block)


def _mapped(size: int) -> NDArray[np.uint8]:
    """Memory outside the C allocator's heaps, in which a process would grow for many minutes.

    Each thread has a heap, which keeps the size that it once reached. And a request for huge pages, which
    NumPy makes too, outlives its block there: any small thing put in its place then holds on to 2 MB.
    """
    try:
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:  # a reader would take an OSError for a fault of its file
        raise MemoryError(f"cannot allocate {size:,} bytes: {error}") from None
    with contextlib.suppress(AttributeError, OSError):  # not every system has them
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


def _give_back(block: NDArray[np.uint8]) -> None:
    if len(block) <= _allowance():  # or it would push out all others, and then go itself
        _idle[id(block)] = _Idle(block, time.monotonic(), _claims)
        _trim()


def _allowance() -> int:
    return max(_users.copy(), default=_KEPT_BETWEEN_PASSES)


def _trim() -> None:
    blocks, most_bytes = _idle.copy(), _allowance()
    count, size = len(blocks), sum([len(block) for block, _, _ in blocks.values()])
    too_old = time.monotonic() - _MOST_IDLE_SECONDS
    for name, (oldest, since, _) in blocks.items():
        if count <= _MOST_IDLE_BLOCKS and size <= most_bytes and since > too_old:
            break
        _idle.pop(name, None)
        count, size = count - 1, size - len(oldest)

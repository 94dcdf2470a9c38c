"""Lets the training thread have a core as soon as it wakes, while workers keep all cores busy."""

from __future__ import annotations

import ctypes
import os
import struct
import sys

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # Python does not wrap this system call
_ATTRIBUTES = struct.Struct("IIQiIQQQ")  # size, policy, flags, nice, priority, runtime, deadline, period
_RESET_ON_FORK = 1
_SLICE_NANOSECONDS = 10_000_000


def give_way_to_waking_threads() -> None:
    """For a thread that only computes. Its share of the CPU stays the same.

    From Linux 6.12, a thread that wakes preempts one that has a longer time slice. Otherwise it would wait
    for the end of that slice, for up to milliseconds. Earlier kernels ignore the request.
    """
    if sys.platform != "linux" or (number := _SCHED_SETATTR.get(os.uname().machine)) is None:
        return
    if os.sched_getscheduler(0) == os.SCHED_OTHER and (nice := os.getpriority(os.PRIO_PROCESS, 0)) >= 0:
        wanted = _ATTRIBUTES.size, os.SCHED_OTHER, _RESET_ON_FORK, nice, 0, _SLICE_NANOSECONDS, 0, 0
        ctypes.CDLL(None).syscall(number, 0, _ATTRIBUTES.pack(*wanted), 0)

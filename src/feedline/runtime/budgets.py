"""How many cores and bytes a pipeline may use when its options do not say."""

from __future__ import annotations

import functools
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path

_RANKS_ON_HOST = (
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_NTASKS_PER_NODE",
)
_REREAD_SECONDS = 10
CGROUP_ROOT, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def default_cores() -> int:
    own, ranks = _allowed_cores(0), ranks_on_host()
    # A rank that is pinned to fewer cores than its launcher has had its share cut out already.
    shared = max(own, _allowed_cores(os.getppid())) if ranks > 1 else own
    return max(1, min(own, math.ceil(min(shared, _limits(_period())[0]) / ranks)))


def _allowed_cores(process: int) -> int:
    return len(os.sched_getaffinity(process)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_memory() -> int:
    return max(1, _limits(_period())[1] // 4 // ranks_on_host())


def ranks_on_host() -> int:
    counts = [os.environ.get(name, "") for name in _RANKS_ON_HOST]
    return next((max(1, int(count)) for count in counts if count.isdigit()), 1)


def _period() -> int:
    return int(time.monotonic() / _REREAD_SECONDS)


@functools.lru_cache(maxsize=1)
def _limits(period: int) -> tuple[float, int]:
    import psutil

    return cgroup_cores(), int(min(psutil.virtual_memory().available, cgroup_memory()))


def cgroup_cores() -> float:
    limits = [math.inf]
    for folder in _cgroup_folders("cpu"):
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(
            folder / "cpu.cfs_period_us"
        )
        if len(words) == 2 and words[0].isdigit():
            limits.append(int(words[0]) / int(words[1]))
    return min(limits)


def cgroup_memory() -> float:
    """Bytes that the control group may still take. The page cache gives way, so it is not counted."""
    limits = [math.inf]
    for folder in _cgroup_folders("memory"):
        limit = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            words = _words(folder / "memory.stat")
            statistics = dict(zip(words[::2], words[1::2]))
            limits.append(
                max(0, int(limit[0]) - int(statistics.get("anon") or statistics.get("total_rss", "0")))
            )
    return min(limits)


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's group and those that hold it, in cgroup v2 or v1."""
    for entry in _words(OWN_CGROUPS):
        controllers, _, path = entry.partition(":")[2].partition(":")
        if path and (not controllers or controller in controllers.split(",")):
            group = Path(path.lstrip("/"))
            for part in (group, *group.parents):
                yield CGROUP_ROOT / (controller if controllers else "") / part


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []

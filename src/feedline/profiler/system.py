"""Samples the machine in the background: CPU for each core, memory, GPUs, and whether the GIL is held."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import os
import resource
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import psutil

MOST_SAMPLES = 512
_MOST_PROBES = 8192
_SAMPLE_SECONDS, _PROBE_SECONDS, _SEARCH_SECONDS = 0.1, 0.01, 0.5
_REST_PER_CPU_SECOND = 200  # so that each sampler takes half a percent of one core at most

BUSY, MEMORY = "share busy", "bytes"
Point = tuple[float, float, float]  # from when, until when, and the value


class Gpu(NamedTuple):
    name: str
    busy: float
    memory: int


class Sample(NamedTuple):
    """Times are totals, so that samples can be thinned out."""

    time: float
    busy: tuple[float, ...]  # seconds, for each core
    own_cpu: float  # of this process and those that it started
    ran: float  # seconds on a core, and seconds in line for one, of Python's threads and the workers
    queued: float
    memory: int
    gpus: tuple[Gpu, ...]


@dataclass(frozen=True)
class Usage:
    """What the machine did over a stretch of time."""

    samples: Sequence[Sample] = ()
    gil_probes: Sequence[tuple[float, bool]] = ()  # when, and whether another thread held it

    def _rate(self, total: Callable[[Sample], float]) -> float:
        if len(self.samples) < 2:
            return 0.0
        first, last = self.samples[0], self.samples[-1]
        return (total(last) - total(first)) / (last.time - first.time)

    @property
    def own_cores(self) -> float:
        return self._rate(lambda sample: sample.own_cpu)

    @property
    def busy_cores(self) -> float:
        return self._rate(lambda sample: sum(sample.busy))

    @property
    def crowding(self) -> float:
        """How many seconds it took to get one second of CPU time."""
        ran = self._rate(lambda sample: sample.ran)
        return 1 + self._rate(lambda sample: sample.queued) / ran if ran else 1.0

    @property
    def peak_memory(self) -> int:
        return max([sample.memory for sample in self.samples], default=0)

    @property
    def gpu_busy(self) -> float | None:
        """The mean of the busiest GPU, if there is one."""
        histories = zip(*[sample.gpus for sample in self.samples])
        return max([sum(gpu.busy for gpu in history) / len(history) for history in histories], default=None)

    def series(self) -> dict[str, dict[str, list[Point]]]:
        """What can be drawn, by its unit and then by its name."""
        series: dict[str, dict[str, list[Point]]] = {BUSY: {}, MEMORY: {}}
        for before, after in itertools.pairwise(self.samples):
            seconds = after.time - before.time
            values = [
                (BUSY, f"core {number}", min(1.0, (now - then) / seconds))
                for number, (then, now) in enumerate(zip(before.busy, after.busy))
            ]
            values.append((MEMORY, "memory", after.memory))
            for number, gpu in enumerate(after.gpus):
                values += [(BUSY, f"GPU {number}", gpu.busy), (MEMORY, f"GPU {number} memory", gpu.memory)]
            for unit, name, value in values:
                series[unit].setdefault(name, []).append((before.time, after.time, value))
        return series


@dataclass
class _Total:
    """The sum of counters that come and go. What they had counted at the first reading is left out."""

    value: float = 0.0
    _last: dict[Hashable, float] | None = None

    def update(self, readings: dict[Hashable, float]) -> float:
        last = readings if self._last is None else self._last
        self.value += sum(max(0.0, reading - last.get(key, 0.0)) for key, reading in readings.items())
        self._last = readings
        return self.value


class Monitor:
    """It can be started and stopped many times, and holds a bounded history however long it runs."""

    def __init__(self) -> None:
        self._samples: list[Sample] = []
        self._probes: deque[tuple[float, bool]] = deque(maxlen=_MOST_PROBES)
        self._spacing = _SAMPLE_SECONDS
        self._lock = threading.RLock()
        self._process = psutil.Process()
        self._cpu, self._ran, self._queued = _Total(), _Total(), _Total()
        self._gpus = _find_gpus()
        self._find_children()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        stopped = threading.Event()
        self.sample()
        # Each has a thread, since reading many files takes long while another thread holds the GIL.
        for task, pause in (
            (self.sample, lambda: self._spacing),
            (self._probe, lambda: 0.0),
            (self._find_children, lambda: _SEARCH_SECONDS),
        ):
            threading.Thread(
                target=_repeat, args=(task, pause, stopped), name="feedline-profiler", daemon=True
            ).start()
        try:
            yield
        finally:
            stopped.set()
            if os.getpid() == self._process.pid:
                self.sample()

    def usage(self, start: float, end: float) -> Usage:
        samples = list(self._samples)
        times = [sample.time for sample in samples]
        first, last = max(0, bisect.bisect_right(times, start) - 1), bisect.bisect_left(times, end)
        probes = [probe for probe in self._probes.copy() if start <= probe[0] <= end]
        return Usage(samples[first : last + 1], probes)

    def sample(self) -> None:
        with self._lock:
            cpu: dict[Hashable, float] = {self._process: time.process_time()}
            memory = self._process.memory_info().rss
            for child in self._children:
                with contextlib.suppress(psutil.Error):
                    cpu[child] = sum(child.cpu_times()[:2])
                    memory += child.memory_info().rss
            tasks = [thread.native_id for thread in threading.enumerate()]
            schedules = _schedules([*tasks, *[child.pid for child in self._children]])
            cores = psutil.cpu_times(percpu=True)
            sample = Sample(
                time.perf_counter(),
                tuple(_busy_seconds(cores[core]) for core in allowed_cores() if core < len(cores)),
                self._cpu.update(cpu),
                self._ran.update({task: ran for task, (ran, _) in schedules.items()}),
                self._queued.update({task: queued for task, (_, queued) in schedules.items()}),
                memory,
                tuple(read() for read in self._gpus),
            )
            self._samples.append(sample)
            if len(self._samples) > MOST_SAMPLES:
                self._samples, self._spacing = self._samples[::2], 2 * self._spacing

    def _find_children(self) -> None:
        self._children = self._process.children(recursive=True)

    def _probe(self) -> None:
        """A thread that wakes while the GIL is held goes to sleep again, to wait for it."""
        sleeps, due = _times_slept(), time.perf_counter() + _PROBE_SECONDS
        time.sleep(_PROBE_SECONDS)
        if sys.platform == "linux":  # unlike lateness, the count is blind to how busy the cores are
            is_held = _times_slept() - sleeps > 1
        else:
            is_held = time.perf_counter() - due > 0.8 * sys.getswitchinterval()
        self._probes.append((due, is_held))


def allowed_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1))


def vector_instructions() -> str:
    """What Numba compiles the kernels for, or "" if none has run in this process."""
    if "feedline.kernels.cpu.jit" not in sys.modules:
        return ""
    from numba.core.registry import cpu_target

    _, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    names = {"avx512f": "AVX-512", "avx2": "AVX2", "avx": "AVX", "fma": "FMA", "sse4.2": "SSE4.2"}
    names |= {"sve2": "SVE2", "sve": "SVE", "neon": "NEON"}
    found = [name for flag, name in names.items() if f"+{flag}" in features.split(",")]
    return f"{', '.join(found) or 'the baseline instructions'} ({cpu or 'generic'})"


def _repeat(task: Callable[[], None], pause: Callable[[], float], stopped: threading.Event) -> None:
    cost = 0.0
    while not stopped.wait(pause() and max(pause(), cost * _REST_PER_CPU_SECOND)):
        start = time.thread_time()
        task()
        cost = time.thread_time() - start


def _times_slept() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw if sys.platform == "linux" else 0


def _busy_seconds(core: Any) -> float:
    fields = ("user", "nice", "system", "irq", "softirq", "steal")
    return float(sum(getattr(core, name, 0.0) for name in fields))


def _schedules(tasks: list[int | None]) -> dict[Hashable, tuple[float, float]]:
    """Linux's seconds running and seconds runnable, for those of the threads that still live."""
    found: dict[Hashable, tuple[float, float]] = {}
    for task in tasks:
        with contextlib.suppress(OSError, ValueError):
            ran, queued, _ = Path(f"/proc/{task}/schedstat").read_bytes().split()
            found[task] = int(ran) / 1e9, int(queued) / 1e9
    return found


def _find_gpus() -> list[Callable[[], Gpu]]:
    """A way to read each NVIDIA GPU. There are none without `nvidia-ml-py` or without a driver."""
    try:
        import pynvml
    except ImportError:
        return []

    def reader(handle: Any) -> Callable[[], Gpu]:
        name = pynvml.nvmlDeviceGetName(handle)

        def read() -> Gpu:
            busy = memory = 0
            with contextlib.suppress(pynvml.NVMLError):  # a partitioned GPU tells only its memory
                memory = pynvml.nvmlDeviceGetMemoryInfo(handle).used
                busy = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
            return Gpu(name, busy / 100, memory)

        return read

    try:
        pynvml.nvmlInit()
        return [reader(pynvml.nvmlDeviceGetHandleByIndex(n)) for n in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        return []

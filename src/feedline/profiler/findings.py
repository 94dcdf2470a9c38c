"""What a report says, as plain values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from feedline.core.site import Site
from feedline.profiler import units
from feedline.profiler.advice import Advice
from feedline.profiler.system import Usage


@dataclass(frozen=True)
class StageReport:
    """One operator, or the training step. Seconds and bytes are for one step of the loop."""

    label: str
    site: Site | None
    place: str  # where it runs
    self_time: float  # without its inputs, summed over its workers
    cpu: float
    time_per_step: float  # its self time, divided among the workers that can run at once
    rate: float = 0.0  # elements a second, at the loop's pace
    bytes_in: float = 0.0
    bytes_out: float = 0.0
    queue_fill: float | None = None  # the share of the read-ahead below it that was ready, if there is one
    gil_bound: bool = False
    io_bound: bool = False
    state: str = ""  # what it spends its time on, in words
    compiled: str = ""  # into what, or why not
    depth: int = 0  # inside how many `interleave`s

    def __str__(self) -> str:
        return f"{self.label} at {units.printable(str(self.site))}" if self.site else self.label

    @property
    def name(self) -> str:
        """The same without the file's folder."""
        return f"{self.label} at {units.printable(units.short(self.site))}" if self.site else self.label


class Event(NamedTuple):
    kind: str  # open, read, map, arrange, copy, wait or train; idle, where a thread waited for a stage
    label: str
    start: float
    seconds: float


class Track(NamedTuple):
    """One thread's events. They nest."""

    name: str
    process: int
    thread: int
    events: Sequence[Event]


@dataclass(frozen=True, repr=False)
class Findings:
    headline: str
    explanation: str
    input_bound: bool
    input_wait: float  # the share of the loop's time that it spent waiting for elements
    step_time: float  # seconds for one turn of the loop, with the waiting
    ideal_step_time: float | None  # the same on one cached element
    top_rate: float | None  # elements a second, with no step
    steps: int  # how many were measured
    first_wait: float  # for the first element, which no other figure includes
    bottleneck: StageReport
    stages: Sequence[StageReport]
    advice: Sequence[Advice]
    notes: Sequence[str]
    vector_instructions: str
    usage: Usage
    tracks: Sequence[Track]

    @property
    def verdict(self) -> str:
        return f"{self.headline} {self.explanation}"

    def step_parts(self) -> list[tuple[str, str, float]]:
        """The kind, name and seconds of each part of a step."""
        waiting = self.input_wait * self.step_time
        working = self.step_time - waiting
        ideal = min(working, working if self.ideal_step_time is None else self.ideal_step_time)
        parts = [
            ("wait", "waiting for input", waiting),
            ("slowed", "step slowed by other work", working - ideal),
            ("train", "training step", ideal),
        ]
        return [part for part in parts if part[2] > 0.005 * self.step_time]

    def facts(self) -> list[tuple[str, str]]:
        usage, gpu = self.usage, self.usage.gpu_busy
        facts = [
            ("Step", units.duration(self.step_time)),
            ("Step on a cached batch", self.ideal_step_time and units.duration(self.ideal_step_time)),
            ("Pipeline's top rate", self.top_rate and f"{units.number(self.top_rate)} elements/s"),
            ("First element", self.first_wait and units.duration(self.first_wait)),
            ("Steps measured", f"{self.steps:,}"),
            ("CPU", usage.samples and f"{usage.own_cores:.1f} of {len(usage.samples[0].busy)} cores"),
            ("Peak memory", usage.samples and units.size(usage.peak_memory)),
            ("GPU busy", gpu is not None and f"{gpu:.0%}"),
            ("Kernels compiled for", self.vector_instructions),
        ]
        return [(name, str(value)) for name, value in facts if value]

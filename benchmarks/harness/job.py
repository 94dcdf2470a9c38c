"""What a job declares, and what running it gives."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

FEEDLINE = "feedline"


@dataclass(frozen=True)
class Reading:
    """One measurement. Times are in seconds: per sample for a stream, per run otherwise."""

    wall: float
    cpu: float | None = None
    peak_bytes: int | None = None
    first_batch: float | None = None


@dataclass(frozen=True)
class Trial:
    """One system doing one case of a job. `measure` takes the seconds to spend; `check` raises if wrong."""

    system: str
    measure: Callable[[float], Reading]
    check: Callable[[], None] = lambda: None
    case: str = ""
    note: str = ""

    @property
    def is_ours(self):
        return self.system.startswith(FEEDLINE)


@dataclass
class Outcome:
    """A trial's readings, one for each round that it ran, or why it has none."""

    trial: Trial
    readings: list[Reading] = field(default_factory=list)
    error: str = ""
    is_retired: bool = False

    def median(self, metric="wall"):
        values = [getattr(reading, metric) for reading in self.readings]
        return None if not values or None in values else statistics.median(values)

    def speedups_over(self, other):
        """Paired by round, since the machine's speed drifts between rounds."""
        return [theirs.wall / ours.wall for ours, theirs in zip(self.readings, other.readings)]


Outcomes = dict[tuple[str, str], Outcome]  # by system and case


@dataclass(frozen=True)
class Row:
    """A line of the table. `missed` holds the trials that fell short, so that they can be profiled."""

    label: str
    result: str = ""
    ratio: str = ""
    cpu: str = ""
    memory: str = ""
    first_batch: str = ""
    remark: str = ""
    missed: Sequence[Trial] = ()


@dataclass(frozen=True)
class Job:
    trials: Sequence[Trial]
    targets: Sequence = ()
    make_inputs: Callable[[], object] = lambda: None
    is_stream: bool = True
    uses_gpu: bool = False
    describe: Callable[[Outcomes], Iterable[Row]] | None = None  # in place of one row for each trial

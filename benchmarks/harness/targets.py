"""What Feedline has to reach. A target judges a job's outcomes and gives one row."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.harness import units
from benchmarks.harness.job import FEEDLINE, Outcome, Row

NOT_MEASURED = "not measured"


def measured(outcomes, system, case=""):
    outcome = outcomes.get((system, case))
    return outcome if outcome and outcome.readings else None


def judged(label, is_met, trials, remark="", **cells):
    """A target's row."""
    remark = ", ".join(filter(None, [units.verdict(is_met), remark]))
    return Row(label, remark=remark, missed=() if is_met else trials, **cells)


@dataclass(frozen=True)
class Speedup:
    """`system` is `times` as fast as the best of `peers`."""

    times: float
    title: str
    peers: Sequence[str]
    system: str = FEEDLINE

    def rivals(self, outcomes):
        """The peers that were measured, fastest first."""
        return sorted(filter(None, (measured(outcomes, peer) for peer in self.peers)), key=Outcome.median)

    def judge(self, outcomes):
        label = f"target: {self.system} {self.times:g}× {self.title}"
        ours, rivals = measured(outcomes, self.system), self.rivals(outcomes)
        if not ours or not rivals:
            return Row(label, remark=NOT_MEASURED)
        speedups = ours.speedups_over(rivals[0])
        absent = ", ".join(peer for peer in self.peers if not measured(outcomes, peer))
        remark = f"against {rivals[0].trial.system}" + (f"; judged without {absent}" if absent else "")
        is_met = statistics.median(speedups) >= self.times
        return judged(label, is_met, [ours.trial], remark, ratio=units.ratio_with_range(speedups))


@dataclass(frozen=True)
class Ceiling:
    """A reading of `system` stays at or under `limit`."""

    limit: float
    system: str = FEEDLINE
    case: str = ""
    metric: str = "wall"

    def rivals(self, outcomes):
        return []

    def judge(self, outcomes):
        show = units.megabytes if self.metric == "peak_bytes" else units.duration
        label = f"target: {self.case or self.system} within {show(self.limit)}"
        if not (ours := measured(outcomes, self.system, self.case)):
            return Row(label, remark=NOT_MEASURED)
        value = ours.median(self.metric)
        return judged(label, value <= self.limit, [ours.trial], result=show(value))

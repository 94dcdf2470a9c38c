"""Advice: each rule proposes fixes, the model predicts their gain, and they are ranked by it.

To add a rule, write a function from a `Case` to `Fix`es and list it under its step.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from feedline.core.site import Site
from feedline.profiler import units
from feedline.profiler.advice import caching, hardware, overlap, work
from feedline.profiler.advice.case import Case, Fix, Needs, Rule
from feedline.profiler.model import Operator

STEPS: dict[str, list[Rule]] = {
    "cache": [caching.keep_results],
    "pipeline": [
        overlap.lift_limits,
        overlap.prefetch,
        overlap.run_epochs_together,
        overlap.parallelise,
        overlap.interleave_reads,
        work.make_compilable,
        work.merge_warps,
        work.hold_small_elements,
        work.cast_later,
        work.avoid_float64,
    ],
    "GPU": [hardware.move_to_gpu],
    "cluster": [hardware.distribute],
}
_WORTH_DOING, _NOTICEABLE = 1.1, 1.05
_ABOUT_EQUAL = 1.08
_CONDITIONS = {
    Needs.NOTHING: "",
    Needs.JUDGEMENT: "if your code allows",
    Needs.HARDWARE: "needs more hardware",
}


@dataclass(frozen=True)
class Advice:
    """One change. `step` is 1 (cache), 2 (pipeline), 3 (GPU) or 4 (cluster), or 0 if all is well."""

    step: int
    kind: str
    title: str
    speedup: float  # of the whole loop, as predicted
    detail: str = ""
    site: Site | None = None  # the line to change
    change: str = ""
    condition: str = ""  # why it is ranked below fixes that gain less

    @property
    def gain(self) -> str:
        return f"{units.times(self.speedup)} as fast" if self.speedup >= _NOTICEABLE else ""

    def __str__(self) -> str:
        gain = f": {self.gain}" if self.gain else ""
        where = f" At {units.printable(str(self.site))}: {self.change}" if self.site else ""
        return f"{self.title}{gain}. {self.detail}{where}"


def advise(case: Case, is_input_bound: bool) -> list[Advice]:
    """Best first. What needs no more hardware and no promise comes before what does."""
    found = []
    for step, rules in enumerate(STEPS.values(), 1):
        for fix in [fix for rule in rules for fix in rule(case)]:
            speedup = _speedup(case, fix) if is_input_bound else 1.0
            if speedup >= _WORTH_DOING or fix.is_worth_saying:
                title, change = units.printable(fix.title), units.printable(fix.change)
                advice = Advice(
                    step,
                    fix.kind,
                    title,
                    speedup,
                    units.printable(fix.detail),
                    fix.site,
                    change,
                    _CONDITIONS[fix.needs],
                )
                found.append((fix.needs if speedup >= _WORTH_DOING else math.inf, advice))
    ranked = []
    while found:
        needs = min(needs for needs, _ in found)
        best = max(advice.speedup for each, advice in found if each == needs)
        # The rules are listed in the order in which they are best tried.
        first = next(pair for pair in found if pair[0] == needs and pair[1].speedup * _ABOUT_EQUAL >= best)
        found.remove(first)
        ranked.append(first[1])
    return ranked


def _speedup(case: Case, fix: Fix) -> float:
    if fix.saves:
        return case.step_time / max(case.step_time - fix.saves, case.loop.tightest(fix.after).seconds)
    return max(1.0, case.speedup(fix.after, fix.loop))


def last_resort(case: Case, bottleneck: Operator) -> Advice:
    """For a loop that waits, where no rule gains enough."""
    charges = case.costs.charges_of(bottleneck)
    if (speedup := case.speedup(case.without(charges))) >= _NOTICEABLE:
        detail = "No other arrangement gains much. The gain is that of its taking no time at all."
        title = f"Make {bottleneck.label} itself cheaper"
        return Advice(2, "cheaper", title, speedup, detail, bottleneck.site, "", _CONDITIONS[Needs.JUDGEMENT])
    detail = "On average the pipeline keeps up, so the waits come in bursts. A deeper queue may cover them."
    return Advice(2, "prefetch", "Read further ahead", 1.0, detail, case.pipeline.site, ".prefetch(16)")

"""From evidence to a report: is the input the bottleneck, and which stage is."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from feedline.core.counters import Span
from feedline.core.site import Site
from feedline.profiler import units
from feedline.profiler.advice import Advice, advise, last_resort
from feedline.profiler.advice.caching import unfilled_cache
from feedline.profiler.advice.case import Case, blocked_of, cpu_of
from feedline.profiler.costs import HELD_GIL, Costs, costs_of
from feedline.profiler.findings import StageReport
from feedline.profiler.model import CALLER, Loop, Operator
from feedline.profiler.recording import Evidence
from feedline.profiler.report import Report
from feedline.profiler.spans import gil_shares, own_stretches
from feedline.profiler.system import vector_instructions
from feedline.profiler.trace import tracks_of
from feedline.runtime import budgets

NOTABLE_WAIT = 0.05
_NOTABLE_SLOWDOWN = 0.15  # of a step
_FED_FROM_STOCK = 1.5
_TRAINING = "train"


@dataclass(frozen=True)
class Trial:
    """What is known of the loop beside the recording."""

    step_label: str = "the training step"
    step_site: Site | None = None
    loader: str = "the loader"  # its name, if it is not Feedline's
    has_step: bool = True
    ideal: float | None = None
    ideal_cpu: float | None = None
    top_rate: float | None = None


def analyse(evidence: Evidence, trial: Trial) -> Report:
    step_time = (evidence.waited + evidence.stepped) / evidence.step_count
    waiting = evidence.waited / evidence.step_count
    notes = _notes(evidence)
    # A short run can live on one large chunk. No loop goes on faster than its pipeline's top rate.
    if trial.top_rate and not evidence.plan_changed and 1 / trial.top_rate > _FED_FROM_STOCK * step_time:
        waiting, step_time = waiting + 1 / trial.top_rate - step_time, 1 / trial.top_rate
        notes.append(
            "The steps lived on elements read ahead, so the waiting is worked out from the top rate."
        )
    gil = _gil_shares(evidence)
    costs = costs_of(evidence, gil)
    loop = _loop(evidence, trial, costs, gil.get(_TRAINING, 0.0) > HELD_GIL)
    stages = {operator: _stage(operator, costs, loop, step_time) for operator in costs.operators}

    # Workers that take the step's cores or its GIL slow it, without its ever waiting for them.
    slowdown, limit = step_time - waiting - loop.step, loop.tightest(costs.charges)
    competes = (
        slowdown > _NOTABLE_SLOWDOWN * step_time
        and limit.name != "lane"
        and limit.seconds - loop.step > slowdown / 3
    )
    is_input_bound = waiting >= NOTABLE_WAIT * step_time or competes

    if not is_input_bound:
        bottleneck = StageReport(
            trial.step_label, trial.step_site, CALLER.place, loop.step, loop.step_cpu, loop.step
        )
    elif stages:
        if not competes and sum(limit.shares.values()) < waiting / 3:  # the pipeline is slow only at times
            limit = loop.without_step().tightest(costs.charges)
        bottleneck = stages[max(costs.operators, key=lambda operator: limit.shares.get(operator, 0.0))]
    else:
        bottleneck = StageReport(trial.loader, None, CALLER.place, waiting, 0.0, waiting)

    advice = []
    if evidence.pipeline is not None:
        memory = evidence.options.memory_budget or budgets.default_memory()
        has_gpu = evidence.usage.gpu_busy is not None
        restarting = evidence.waited_at_starts / evidence.step_count
        case = Case(evidence.pipeline, evidence.options, costs, loop, step_time, memory, has_gpu, restarting)
        advice = advise(case, is_input_bound)
        if is_input_bound and all(each.kind == "float64" for each in advice):
            advice.insert(0, last_resort(case, next(key for key in stages if stages[key] is bottleneck)))
        notes += filter(None, [unfilled_cache(case)])
    if not is_input_bound:
        advice.insert(0, _leave_input_alone(step_time, waiting, trial.top_rate))
    elif not stages:
        advice = [_for_other_loader(evidence, step_time, waiting)]

    headline, explanation = _verdict(trial, bottleneck, step_time, waiting, is_input_bound, loop.step)
    return Report(
        headline,
        explanation,
        is_input_bound,
        waiting / step_time,
        step_time,
        trial.ideal,
        trial.top_rate,
        evidence.step_count,
        evidence.first_wait,
        bottleneck,
        list(stages.values()),
        advice,
        notes,
        vector_instructions() if stages else "",
        evidence.usage,
        tracks_of(evidence, costs),
    )


def _gil_shares(evidence: Evidence) -> dict[Hashable, float]:
    training = [
        Span(_TRAINING, step.got, step.done - step.got, evidence.process, step.thread)
        for step in evidence.steps
    ]
    return gil_shares(
        own_stretches([*evidence.spans, *training]), evidence.usage.gil_probes, evidence.process
    )


def _loop(evidence: Evidence, trial: Trial, costs: Costs, step_holds_gil: bool) -> Loop:
    cores = budgets.default_cores()
    step = evidence.stepped / evidence.step_count if trial.ideal is None else trial.ideal
    step_cpu = trial.ideal_cpu
    if step_cpu is None:
        in_all = evidence.usage.own_cores * (evidence.waited + evidence.stepped) / evidence.step_count
        of_pipeline = cpu_of(charge for charge in costs.charges if not charge.lane.is_remote)
        step_cpu = min(step * cores, max(0.0, in_all - of_pipeline))
    return Loop(
        min(cores, evidence.options.cpu_budget or cores),
        cores,
        step,
        step_cpu,
        step_holds_gil,
        evidence.usage.crowding,
    )


def _stage(operator: Operator, costs: Costs, loop: Loop, step_time: float) -> StageReport:
    charges = [charge for charge in costs.charges if charge.operator is operator]
    cpu, blocked = cpu_of(charges), blocked_of(charges)
    lane = max(charges, key=lambda charge: charge.seconds).lane if blocked > cpu else charges[0].lane
    on_cores = max(
        (each.cpu / (1 if each.takes_gil else loop.cores) for each in charges if not each.lane.is_remote),
        default=0,
    )
    if blocked > cpu and operator.opening > (cpu + blocked) / 2:
        state = "waits to open"
    elif blocked > cpu:
        state = "waits on I/O"
    else:
        state = "holds the GIL" if operator.holds_gil else "computes"
    compiled = f"vectorised: {', '.join(operator.primitives)}" if operator.primitives else operator.on_device
    depth, outer = 0, operator.within
    while outer is not None:
        depth, outer = depth + 1, outer.within
    return StageReport(
        operator.label,
        operator.site,
        lane.place,
        cpu + blocked,
        cpu,
        max(on_cores, sum(charge.seconds / charge.spread / charge.lane.workers for charge in charges)),
        operator.elements / step_time,
        operator.bytes_in,
        operator.bytes_out,
        lane.fill,
        operator.holds_gil,
        blocked > cpu,
        state if cpu + blocked > 0.01 * step_time else "",
        units.printable(f"per element: {operator.per_element}" if operator.per_element else compiled),
        depth,
    )


def _verdict(
    trial: Trial,
    bottleneck: StageReport,
    step_time: float,
    waiting: float,
    is_input_bound: bool,
    ideal: float,
) -> tuple[str, str]:
    waits = f"the loop waits {waiting / step_time:.0%} of the time"
    if not is_input_bound:
        return f"The input is not the bottleneck: {waits}.", f"The time goes to {bottleneck.name}."
    doing = ", which " + bottleneck.state if bottleneck.state not in ("", "computes") else ""
    where = f"The slowest stage is {bottleneck.name}{doing}."
    if bottleneck.site is None:
        where = f"It waits {units.duration(waiting)} for {bottleneck.name} in each step."
    if not trial.has_step:
        return f"The pipeline gives {units.number(1 / step_time)} elements a second.", where
    if waiting < NOTABLE_WAIT * step_time:
        slower = units.times(step_time / ideal)
        return f"The input is the bottleneck: competing with it, a step takes {slower} as long.", where
    return f"The input is the bottleneck: {waits}.", where


def _leave_input_alone(step_time: float, waiting: float, top_rate: float | None) -> Advice:
    detail = f"A faster pipeline would save {waiting / step_time:.1%} of the time at most."
    if top_rate is not None and top_rate * step_time > 1.1:
        detail += f" It can feed a step that is {units.times(top_rate * step_time)} as fast."
    return Advice(0, "none", "The input is not the problem", 1.0, detail)


def _for_other_loader(evidence: Evidence, step_time: float, waiting: float) -> Advice:
    """Nothing is known of its inside, only whether it leaves cores idle."""
    cores, used = budgets.default_cores(), evidence.usage.own_cores
    most = step_time / max(step_time - waiting, 1e-6)
    detail = f"The program keeps {used:.1f} of {cores} cores busy."
    if used > 0.8 * cores:
        return Advice(
            1,
            "cache",
            "Do less for each element, or do it elsewhere",
            most,
            f"{detail} The gain is the most there is.",
        )
    speedup = min(most, cores / max(used, 1e-3))
    return Advice(2, "parallelise", "Give the loader more workers, and let it read ahead", speedup, detail)


def _notes(evidence: Evidence) -> list[str]:
    notes, usage = [], evidence.usage
    others = usage.busy_cores - usage.own_cores
    if usage.samples and others > max(0.3, 0.2 * len(usage.samples[0].busy)):
        notes.append(f"Other programs kept {others:.1f} cores busy, so times and predictions are less sure.")
    if evidence.plan_changed:
        notes.append("A cache was filled meanwhile. The figures are of the passes after that.")
    return notes

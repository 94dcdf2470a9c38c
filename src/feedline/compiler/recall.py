"""Cuts a program after its costly deterministic steps, and keeps their results for each element."""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np

from feedline.compiler.memo import Memo
from feedline.compiler.routine import Guard, Routine, Setting, Slots, Step
from feedline.core import tree
from feedline.core.chunk import Chunk
from feedline.core.counters import Meter

# What keeping a row has to save: for each of its bytes, about twice the cost of a copy, and for the lookup.
_SECONDS_PER_BYTE, _SECONDS_PER_ROW = 0.4e-9, 0.5e-6
_TRIAL_BYTES, _TRIAL_ROWS = 2 << 20, 256


class Recall:
    """Runs as a routine does: first what reads files, then the `head` unless it is kept, then the rest."""

    def __init__(
        self,
        lead: list[Step],
        head: list[Step],
        tail: list[Step],
        needed: set[int],
        guards: Sequence[Guard],
        budget: int,
    ) -> None:
        self.head, self.memo = head, Memo(budget)
        later = needed.union(*[step.reads for step in tail])
        made = {slot for step in head for slot in step.outputs}
        self.stored = sorted(made & later)
        self._given = sorted({slot for step in head for slot in step.reads} - made)
        self._lead = Routine(lead, later | set(self._given), guards)
        self._head, self._tail = Routine(head, set(self.stored), guards), Routine(tail, needed, guards)
        self.steps = self._lead.steps + self._head.steps + self._tail.steps
        self.passing = self._lead.passing + self._tail.passing

    @classmethod
    def plan(
        cls,
        steps: list[Step],
        needed: set[int],
        guards: Sequence[Guard],
        row_bytes: dict[int, int],
        budget: int,
        setting: Setting,
    ) -> Recall | None:
        """The cut that saves the most time for the memory that it takes, if any saves some."""
        lead, candidates = _deterministic(steps)
        rows = max(2, min(_TRIAL_ROWS, _TRIAL_BYTES // max([1, *row_bytes.values()])))
        sample = setting.chunk.take(np.arange(rows) % len(setting.chunk))
        setting = setting._replace(chunk=sample, meter=Meter())
        slots = Routine(lead, set(row_bytes), ()).run(dict(enumerate(tree.leaves(sample.data))), setting)
        best, best_gain, saved = None, _SECONDS_PER_ROW, 0.0
        for count, step in enumerate(candidates, 1):
            saved += _seconds_of(Routine([step], set(row_bytes), ()), slots, setting) / rows
            head = candidates[:count]
            tail = [other for other in steps if other not in head and other not in lead]
            recall = cls(lead, head, tail, needed, guards, budget)
            gain = saved - _SECONDS_PER_BYTE * sum(slots[slot].nbytes for slot in recall.stored) / rows
            if gain > best_gain and recall.stored:
                best, best_gain = recall, gain
        return best

    def run(self, slots: Slots, setting: Setting) -> Slots:
        def compute(rows: Chunk) -> Chunk:
            made = self._head.run(dict(zip(self._given, rows.data)), setting._replace(chunk=rows, outs={}))
            return rows.with_data(tuple(made[slot] for slot in self.stored))

        slots = self._lead.run(slots, setting)
        given = setting.chunk.with_data(tuple(slots[slot] for slot in self._given))
        slots.update(zip(self.stored, self.memo.through(given, compute).data))
        return self._tail.run(slots, setting)


def _deterministic(steps: list[Step]) -> tuple[list[Step], list[Step]]:
    """The steps that no draw reaches: those up to the reading of files, which always run, and the others."""
    random: set[int] = set()
    fixed = []
    for step in steps:
        if step.calls or random.intersection(step.reads):
            random.update(step.outputs)
        else:
            fixed.append(step)
    reading = max((index + 1 for index, step in enumerate(fixed) if step.primitive.reads_files), default=0)
    return fixed[:reading], fixed[reading:]


def _seconds_of(routine: Routine, slots: Slots, setting: Setting) -> float:
    timings = []
    for _ in range(3):  # the first ones may have to compile, or touch new memory
        start = time.thread_time()
        routine.run(slots, setting)
        timings.append(time.thread_time() - start)
    return min(timings)

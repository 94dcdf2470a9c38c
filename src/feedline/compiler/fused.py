"""Fused operators: consecutive pure maps and batches, run as programs on whole columns where they can be.

The operators' own `apply`, one element at a time, is the reference. Whatever a program cannot do, an
element with an error included, is left to that.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from feedline.compiler.postpone import postponing
from feedline.compiler.program import Program
from feedline.compiler.routine import Mismatch, Setting
from feedline.compiler.tracer import BadExample, layout_of, trace
from feedline.core.chunk import Chunk, concatenate, scatter
from feedline.core.counters import Meter, meter_in_use
from feedline.core.function import Proof
from feedline.core.node import Node, Run, Transform, node_class
from feedline.core.spread import spreading_on
from feedline.ops.batch import Batch
from feedline.ops.map import Map

_MOST_LAYOUTS = 32
_MOST_MISSES = 4
_FEWEST_TO_HALVE = 32  # rows of a chunk that holds an error


@dataclass(eq=False)
class Refusal:
    reason: str
    proofs: list[Proof]

    def holds(self) -> bool:
        return all(proof.holds() for proof in self.proofs)


@dataclass(eq=False)
class Compiled:
    """What tracing gave, by the first operator and the layout of its input."""

    programs: dict[tuple[int, int, Hashable], Program | Refusal] = field(default_factory=dict)
    rows_seen: int = 0
    changes: int = 0  # times that a captured value had changed
    lock: threading.Lock = field(default_factory=threading.Lock)


@node_class
class Fused(Transform):
    fused: tuple[Transform, ...]
    # Rows to do one by one before tracing, where a dataset may be too short to be worth it.
    patience: int = 0
    postpones: bool = False  # a transfer follows, which does its trailing casts

    is_plumbing = True

    @property
    def parts(self) -> tuple[Node, ...]:
        return self.fused

    def label(self) -> str:
        return " → ".join(part.label() for part in self.fused)

    @cached_property
    def fan_in(self) -> int:
        return int(np.prod([part.fan_in for part in self.fused]))

    def output_length(self, rows: int) -> int:
        for part in self.fused:
            rows = part.output_length(rows)
        return rows

    @property
    def reads_ahead(self) -> bool:
        return any(part.reads_ahead for part in self.fused)

    @property
    def seekable(self) -> bool:
        in_processes = any(isinstance(part, Map) and part.executor == "process" for part in self.fused)
        return not in_processes and super().seekable

    @cached_property
    def varies(self) -> bool:
        return self.input.varies or any(part.varies for part in self.fused)

    @cached_property
    def compiled(self) -> Compiled:
        # Notes are shared by all bound copies of a node, so theirs tell these operators from others.
        names = [
            (part.notes.token, bool(part.memo_budget)) if isinstance(part, Map) else type(part.stacker)  # type: ignore[attr-defined]
            for part in self.fused
        ]
        # The last map keeps the programs: those above it may outlive any number of pipelines built on them.
        keeper = next((part for part in reversed(self.fused) if isinstance(part, Map)), self)
        return keeper.notes.setdefault(("compiled", self.postpones, *names), Compiled())  # type: ignore[no-any-return]

    @property
    def runs_per_element(self) -> bool:
        refusals = [
            key[0] for key, found in list(self.compiled.programs.items()) if isinstance(found, Refusal)
        ]
        return any(isinstance(self.fused[index], Map) for index in refusals)

    @property
    def changes(self) -> int:
        return self.compiled.changes

    def program_for(self, index: int) -> tuple[Program, int] | Refusal | None:
        """A program that holds this operator, with its place in it; or else why tracing gave none."""
        refusal = None
        for (first, _, _), found in list(self.compiled.programs.items()):
            if isinstance(found, Program) and first <= index < first + found.span:
                return found, index - first
            if isinstance(found, Refusal) and first == index:
                refusal = found
        return refusal

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "compiled"}

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        meter, index = meter_in_use(), 0
        self.compiled.rows_seen += len(chunk)
        while index < len(self.fused) and len(chunk):
            chunk, index = self._advance(chunk, index, len(self.fused), turn, meter)
        return chunk

    def apply_in(self, run: Run, chunk: Chunk) -> Chunk:
        with spreading_on(run.spread):
            return self.apply(chunk, run.turn)

    def _advance(self, chunk: Chunk, index: int, stop: int, turn: int, meter: Meter) -> tuple[Chunk, int]:
        """The chunk after one or more of the operators from `index` to `stop`, and the index of the next."""
        if chunk.failed or self.compiled.rows_seen < self.patience:
            return self._around_failures(chunk, index, turn, meter), index + 1
        if not (self.input.plain or chunk.is_plain()):
            return self._by_reference(chunk, index, turn, meter), index + 1
        if not any(isinstance(part, Map) for part in self.fused[index:stop]) and chunk.has_large_rows:
            return self._by_reference(chunk, index, turn, meter), index + 1  # columns would cost a copy
        chunk = chunk.columnar()
        program = self._program(chunk, index, stop, turn)
        if program is None:
            return self._by_reference(chunk, index, turn, meter), index + 1
        parts = self.fused[index : index + program.span]
        try:
            result = chunk.with_data(program.run(chunk, parts, turn, meter))
            program.misses = 0
        except Exception as error:
            program.misses += isinstance(error, Mismatch)
            if program.batch_at is not None:
                return self._advance(chunk, index, index + max(1, program.batch_at), turn, meter)
            end = index + program.span
            return self._after_error(chunk, index, end, turn, meter, isinstance(error, Mismatch)), end
        if program.batch_at is not None:
            result = self._by_reference(result, index + program.batch_at, turn, meter)
        for number, part in enumerate(parts):
            if number != program.batch_at:
                below_batch = program.batch_at is not None and number > program.batch_at
                counters = meter.of(part)
                counters.elements += len(result if below_batch else chunk)
                counters.bytes += program.result_bytes[number] * len(chunk)
                counters.arrays = program.result_arrays[number]
        return result, index + program.span

    def _program(self, chunk: Chunk, index: int, stop: int, turn: int) -> Program | None:
        if not any(isinstance(part, Map) for part in self.fused[index:stop]):
            return None
        compiled, key = self.compiled, (index, stop, layout_of(chunk))
        found = compiled.programs.get(key)
        if found is None or not found.holds():
            with compiled.lock:
                if compiled.programs.get(key) is found:
                    compiled.changes += found is not None
                    self._trace(chunk, key, turn)
                found = compiled.programs.get(key)
        if isinstance(found, Program) and found.misses >= _MOST_MISSES:
            if found.span > 1:
                return self._program(chunk, index, index + (found.batch_at or 1), turn)
            compiled.programs[key] = Refusal("it reads the shapes of values, which differ", found.proofs)
        return found if isinstance(found, Program) else None

    def _trace(self, chunk: Chunk, key: tuple[int, int, Hashable], turn: int) -> None:
        programs, parts = self.compiled.programs, self.fused[key[0] : key[1]]
        programs.pop(key, None)
        if len(programs) < _MOST_LAYOUTS * len(self.fused):
            try:
                traced = trace(parts, chunk, turn)
            except BadExample:
                return
            if self.postpones and isinstance(traced, Program):
                below = self.fused[key[0] + traced.span :]
                traced = traced if any(isinstance(part, Map) for part in below) else postponing(traced)
            budget = getattr(parts[0], "memo_budget", 0)
            # Shorter programs only stand in after an error. They get no memo, so that there is one.
            if budget and isinstance(traced, Program) and key[1] == len(self.fused):
                # It tries the steps on this row. If they fail, they will again where errors are handled.
                with contextlib.suppress(Exception):
                    traced.remember(budget, Setting(chunk.take(slice(1)), parts, turn, Meter()))
            proofs = [part.notes["proof"] for part in parts if "proof" in part.notes]
            programs[key] = Refusal(traced, proofs) if isinstance(traced, str) else traced

    def _by_reference(self, chunk: Chunk, index: int, turn: int, meter: Meter) -> Chunk:
        watch, part = meter.start(), self.fused[index]
        result = part.apply(chunk, turn)
        meter.stop(watch, part).count(result)
        return result

    def _around_failures(self, chunk: Chunk, index: int, turn: int, meter: Meter) -> Chunk:
        failed = chunk.failures()
        if isinstance(self.fused[index], Batch) or not chunk.failed or (~failed).sum() < _FEWEST_TO_HALVE:
            return self._by_reference(chunk, index, turn, meter)
        good, bad = np.flatnonzero(~failed), np.flatnonzero(failed)
        result, _ = self._advance(chunk.take(good), index, index + 1, turn, meter)
        return scatter([result, chunk.take(bad)], [good, bad])

    def _after_error(
        self, chunk: Chunk, index: int, end: int, turn: int, meter: Meter, all_rows: bool
    ) -> Chunk:
        """Closes in on the rows at fault, so that the others still run as columns."""
        if all_rows or len(chunk) < _FEWEST_TO_HALVE:
            for number in range(index, end):
                chunk = self._by_reference(chunk, number, turn, meter)
            return chunk
        pieces, size = [], -(-len(chunk) // 8)
        for start in range(0, len(chunk), size):
            piece, number = chunk.take(slice(start, start + size)), index
            while number < end:
                piece, number = self._advance(piece, number, end, turn, meter)
            pieces.append(piece)
        return concatenate(pieces)

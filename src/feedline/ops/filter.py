"""Operators that drop elements by their values."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from feedline.core import keys as hashing
from feedline.core import ownership, tree
from feedline.core.chunk import ORIGIN, Chunk
from feedline.core.columns import Dense
from feedline.core.failure import Failure
from feedline.core.node import MOST_ROWS, START, Node, Place, Resume, Run, Unary, node_class
from feedline.ops.map import unpair
from feedline.ops.rows import rows_that_fit

_log = logging.getLogger("feedline")


def _candidates(node: Node, run: Run, place: Place, most: int = MOST_ROWS) -> Iterator[tuple[Place, Chunk]]:
    """Chunks with their places. Few rows may pass, so a pure input is asked for more than are wanted."""
    source, ahead = run.open(node, place), 1
    while (chunk := source.pull(min(max(run.want, ahead), most))) is not None:
        if node.pure:
            ahead = min(max(ahead, 8 * len(chunk)), rows_that_fit(chunk))
        yield place, chunk
        place = source.place()


def _select(chunk: Chunk, keep: Any) -> Chunk:
    rows = np.flatnonzero(keep)
    return chunk if len(rows) == len(chunk) else chunk.take(rows)


@node_class
class Filter(Unary):
    """Keeps the annotated elements whose scalar is true."""

    name = "filter"
    resume = Resume.MARK

    def stream(self, run: Run) -> Iterator[Chunk]:
        for place, chunk in _candidates(self.input, run, run.mark or START):
            yield _select(*unpair(chunk, on_failure=True)).with_mark(place)


@node_class
class TakeWhile(Unary):
    name = "take_while"
    resume = Resume.MARK

    def stream(self, run: Run) -> Iterator[Chunk]:
        source = run.open(self.input, run.mark or START)
        place = source.place()
        while (chunk := source.pull(1 if self.input.serial else run.want)) is not None:
            elements, goes_on = unpair(chunk, on_failure=True)
            stops = np.flatnonzero(np.logical_not(goes_on))
            yield (elements.take(slice(stops[0])) if len(stops) else elements).with_mark(place)
            if len(stops):
                return
            place = source.place()


@node_class
class Unique(Unary):
    name = "unique"
    decides_by_value = True

    def stream(self, run: Run) -> Iterator[Chunk]:
        seen: set[Hashable] = set()
        for _, chunk in _candidates(self.input, run, START):
            data = chunk.data
            scalars = isinstance(data, Dense) and data.array.ndim == 1
            values = data.array.tolist() if scalars else map(_hashable, chunk.rows())
            is_new = []
            for value in values:
                is_new.append(value not in seen)
                seen.add(value)
            yield _select(chunk, is_new)


def _hashable(value: Any) -> Any:
    if tree.is_branch(value):
        return tree.outline(value, _hashable)
    if ownership.is_tensor(value):  # tensors hash by identity
        value = value.tolist()
    if isinstance(value, np.ndarray):
        return value.shape, tuple(map(_hashable, value.flat)) if value.dtype.hasobject else value.tobytes()
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


@node_class
class Resample(Unary):
    """Keeps each annotated element with the chance that makes its class as common as `target` says."""

    target: tuple[float, ...]
    initial: tuple[float, ...] | None

    name = "rejection_resample"
    resume = Resume.MARK

    def arguments(self) -> str:
        return f"{list(self.target)}, {self.initial and list(self.initial)}"

    def stream(self, run: Run) -> Iterator[Chunk]:
        seed = self.seed_in(run.turn).flat()
        target = np.array(self.target)
        # Without a known start, ten imagined elements of each class steady the first estimates.
        start, counts = run.mark or (START, [10] * len(target))
        seen = np.array(counts)
        for place, chunk in _candidates(self.input, run, start, 1 + (1 << 20) // len(target)):
            mark = place, seen.tolist() if self.initial is None else []
            failed = chunk.failures()
            elements, values = unpair(chunk, on_failure=0)
            classes = np.asarray(values, np.int64)
            if ((classes < 0) | (classes >= len(target))).any():
                elements, failed = self._refuse_unknown(elements, classes, failed)
                classes = np.where(failed, 0, classes)
            if self.initial is None:
                counted = (classes[:, None] == np.arange(len(target))) & ~failed[:, None]
                shares = seen + np.cumsum(counted, axis=0)
                seen = shares[-1]
            else:
                shares = np.broadcast_to(self.initial, (len(classes), len(target)))
            ratios = np.divide(target, shares, out=np.zeros(shares.shape), where=shares > 0)
            chances = ratios[np.arange(len(classes)), classes] / ratios.max(axis=1)
            keep = failed | (hashing.unit(hashing.mix(seed, chunk.keys)) < chances)
            if elements.failed:
                pairs = zip(classes, elements.rows())
                labelled = elements.with_rows([row if type(row) is Failure else (c, row) for c, row in pairs])
            else:
                labelled = elements.with_data((Dense(classes), elements.data))
            yield _select(labelled, keep).with_mark(mark)

    def _refuse_unknown(self, elements: Chunk, classes: Any, failed: Any) -> tuple[Chunk, Any]:
        rows = list(elements.rows())
        unknown = (classes < 0) | (classes >= len(self.target))
        for row in np.flatnonzero(unknown):
            error = ValueError(f"class {classes[row]} is not among the {len(self.target)} of target_dist")
            rows[row] = Failure(error, str(self), int(elements.tags[row, ORIGIN]))
        return elements.with_rows(rows), failed | unknown


@node_class
class IgnoreErrors(Unary):
    log_each: bool
    most: int | None

    name = "ignore_errors"
    keeps_values = decides_by_value = True
    resume = Resume.MARK

    def stream(self, run: Run) -> Iterator[Chunk]:
        place, skipped = run.mark or (START, 0)
        source = run.open(self.input, place)
        told = skipped
        while True:
            mark = source.place(), skipped
            if (chunk := source.pull(run.want)) is None:
                break
            if chunk.failed:
                keep = ~chunk.failures()
                for row in np.flatnonzero(~keep):
                    failure = chunk.data.values[row]
                    if self.most is not None and skipped >= self.most:
                        failure.explained().add_note(f"{self} has already skipped its limit of {self.most}")
                        keep[row] = True
                        continue
                    skipped += 1
                    run.count_skipped(1)
                    # The first ten, then ever fewer, so that a long run's log stays short.
                    if self.log_each or failure.lost_tail or skipped <= 10 or skipped >= 2 * told:
                        told = skipped
                        self._report(failure, skipped)
                chunk = _select(chunk, keep)
            yield chunk.with_mark(mark)
        if skipped > told:
            _log.warning("%s skipped %d elements in this pass", self, skipped)

    def _report(self, failure: Failure, skipped: int) -> None:
        error = failure.explained()
        what = "all the rest of a source, which is lost" if failure.lost_tail else "an element"
        detail = f"{type(error).__name__}: {error} ({error.__notes__[-1]})"
        _log.warning("ignore_errors skipped %s (%d so far): %s", what, skipped, detail)

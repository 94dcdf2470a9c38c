"""`choose_from_datasets` and `sample_from_datasets`: one dataset says which other gives each element."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core import keys as hashing
from feedline.core.chunk import ORIGIN, Chunk, scatter
from feedline.core.columns import Dense
from feedline.core.failure import Failure
from feedline.core.node import START, Length, Multiple, Resume, Run, Transform, node_class
from feedline.ops.combine import from_branch
from feedline.ops.rows import by_reference


@node_class
class Choose(Multiple):
    """The last source holds the choices."""

    stop_on_empty: bool

    name = "choose_from_datasets"
    decides_by_value = True
    resume = Resume.MARK

    def arguments(self) -> str:
        return f"{len(self.sources) - 1} datasets, stop_on_empty_dataset={self.stop_on_empty}"

    def length(self, scan: bool = False) -> Length:
        return math.inf if all(source.length() == math.inf for source in self.sources) else None

    def stream(self, run: Run) -> Iterator[Chunk]:
        places = run.mark or [START] * len(self.sources)
        *cursors, chooser = every = [run.open(source, place) for source, place in zip(self.sources, places)]
        ended = np.zeros(len(cursors), bool)
        while not ended.all():
            mark = [cursor.place() for cursor in every]
            if (choices := chooser.pull(1 if self.serial else run.want)) is None:
                return
            branches, refused = self._branches(choices)
            parts, spots, end = [], [], len(choices)
            if refused is not None:
                parts, spots = [refused], [np.flatnonzero(branches < 0)]
            for branch in np.unique(branches[branches >= 0]).tolist():
                wanted = np.flatnonzero(branches == branch)
                part = cursors[branch].gather(len(wanted))
                got = 0 if part is None else len(part)
                if part is not None:
                    parts.append(by_reference(from_branch(part, branch)))
                    spots.append(wanted[:got])
                if got < len(wanted):
                    ended[branch], end = True, min(end, wanted[got])
            stops = self.stop_on_empty and ended.any()
            if parts:
                chunk = scatter(parts, spots)
                if stops:
                    chunk = chunk.take(slice(sum(int((spot < end).sum()) for spot in spots)))
                yield chunk.with_mark(mark)
            if stops:
                return

    def _branches(self, choices: Chunk) -> tuple[Any, Chunk | None]:
        """Each choice as an index, or -1; and an error for each -1."""
        count, data = len(self.sources) - 1, choices.data
        if isinstance(data, Dense) and data.array.ndim == 1 and data.array.dtype.kind in "iu":
            branches = np.where((data.array >= 0) & (data.array < count), data.array.astype(np.int64), -1)
        else:
            rows = choices.rows()
            branches = np.array(
                [int(r) if isinstance(r, int | np.integer) and 0 <= r < count else -1 for r in rows]
            )
        if branches.min() >= 0:
            return branches, None
        bad = choices.take(np.flatnonzero(branches < 0))
        failures = [
            row
            if type(row) is Failure
            else Failure(
                ValueError(f"a choice must be an integer below {count}, not {row!r}"), str(self), origin
            )
            for row, origin in zip(bad.rows(), bad.tags[:, ORIGIN].tolist())
        ]
        return branches, bad.with_rows(failures)


@node_class
class Pick(Transform):
    """Draws an index for each element. The weights are fixed, or else they are the element."""

    weights: tuple[float, ...] | None

    name = "sample_from_datasets"

    def arguments(self) -> str:
        return "" if self.weights is None else str(list(self.weights))

    def apply(self, chunk: Chunk, turn: int) -> Chunk:
        draws = hashing.unit(hashing.mix(self.seed_in(turn).flat(), chunk.keys))
        if self.weights is not None:
            return chunk.with_data(Dense(_pick(self.weights, draws)))
        picks = []
        for row, draw, origin in zip(chunk.rows(), draws, chunk.tags[:, ORIGIN].tolist()):
            try:
                picks.append(row if type(row) is Failure else _pick(checked_weights("weights", row), draw))
            except (TypeError, ValueError) as error:
                picks.append(Failure(error, str(self), origin))
        return chunk.with_rows(picks)


def checked_weights(name: str, weights: Any) -> tuple[float, ...]:
    array = np.asarray(weights, np.float64)
    if array.ndim != 1 or not np.isfinite(array).all() or (array < 0).any() or not array.any():
        raise ValueError(
            f"{name} must be a list of numbers that are not negative and not all zero, not {weights!r}"
        )
    return tuple(array.tolist())


def _pick(weights: tuple[float, ...], draws: Any) -> Any:
    bounds = np.cumsum(weights)
    return np.searchsorted(bounds / bounds[-1], draws, side="right")

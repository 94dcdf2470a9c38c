"""Spans nest, as calls do. This finds out which operator a thread was really in at each moment."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from feedline.core.counters import Span

Thread = tuple[int, int]  # with its process first
_FEWEST_PROBES = 4


def own_stretches(spans: Iterable[Span]) -> dict[Thread, list[Span]]:
    """Each thread's spans in order, with the time of those inside them cut out."""
    by_thread: dict[Thread, list[Span]] = defaultdict(list)
    for span in spans:
        by_thread[span.process, span.thread].append(span)
    return {thread: _flattened(own) for thread, own in by_thread.items()}


def _flattened(spans: list[Span]) -> list[Span]:
    stretches: list[Span] = []
    entered: list[Span] = []
    now = -np.inf

    def advance(until: float) -> None:
        nonlocal now
        while entered and now < until:
            inner = entered[-1]
            end = inner.start + inner.seconds
            if (stop := min(end, until)) > now:
                stretches.append(Span(inner.key, now, stop - now, inner.process, inner.thread))
                now = stop
            if end <= until:
                entered.pop()
        now = until

    for span in sorted(spans, key=lambda span: (span.start, -span.seconds)):
        advance(span.start)
        entered.append(span)
    advance(np.inf)
    return stretches


def overlap(spans: Sequence[Span]) -> float:
    """How many of these run at once, on average, while any does."""
    covered, until = 0.0, -np.inf
    for span in sorted(spans, key=lambda span: span.start):
        end = max(until, span.start + span.seconds)
        covered, until = covered + end - max(until, span.start), end
    return sum(span.seconds for span in spans) / covered if covered else 1.0


def found_at(stretches: Sequence[Span], moments: Sequence[float]) -> list[int]:
    """For each moment, the index of the one of a thread's stretches that holds it, or -1."""
    starts = np.array([stretch.start for stretch in stretches])
    ends = np.append(starts + [stretch.seconds for stretch in stretches], -np.inf)
    indices = np.searchsorted(starts, moments, side="right") - 1
    return np.where(moments < ends[indices], indices, -1).tolist()  # type: ignore[no-any-return]


def gil_shares(
    threads: Mapping[Thread, Sequence[Span]], probes: Sequence[tuple[float, bool]], process: int
) -> dict[Hashable, float]:
    """For each key that was probed often enough: how often the GIL was held while it ran in this process."""
    seen, held = Counter[Hashable](), Counter[Hashable]()
    moments = [moment for moment, _ in probes]
    for (owner, _), stretches in threads.items():
        for index, (_, is_held) in zip(found_at(stretches, moments) if owner == process else (), probes):
            if index >= 0:
                seen[stretches[index].key] += 1
                held[stretches[index].key] += is_held
    return {key: held[key] / count for key, count in seen.items() if count >= _FEWEST_PROBES}

from collections import deque

import numpy as np
import pytest

from feedline.core.counters import Meter, Span
from feedline.profiler.spans import found_at, overlap, own_stretches


def nested(rng, start, stop, depth=0):
    cuts = np.sort(rng.choice(np.arange(start, stop + 1), min(4, stop - start + 1) // 2 * 2, replace=False))
    for left, right in cuts.reshape(-1, 2).tolist():
        yield Span((depth, left), left, right - left, 0, 0)
        if depth < 4 and right - left > 2:
            yield from nested(rng, left, right - 1, depth + 1)


@pytest.mark.parametrize("seed", range(20))
def test_each_moment_belongs_to_the_innermost_span(seed):
    rng = np.random.default_rng(seed)
    spans, moments = list(nested(rng, 0, 200)), (np.arange(-2, 202) + 0.5).tolist()
    [stretches] = own_stretches([spans[index] for index in rng.permutation(len(spans))]).values()
    expected = [
        max((span.key for span in spans if span.start < moment < span.start + span.seconds), default=None)
        for moment in moments
    ]
    assert [
        stretches[index].key if index >= 0 else None for index in found_at(stretches, moments)
    ] == expected


def test_overlap_leaves_out_the_gaps():
    spans = [Span("", start, seconds, 0, 0) for start, seconds in [(0, 4), (1, 2), (10, 2), (10, 2)]]
    assert overlap(spans) == pytest.approx(10 / 6)


def test_another_machines_spans_are_put_on_this_ones_clock():
    here = Meter(spans=deque(), clock_origin=1000.0)
    here.absorb(Meter(spans=deque([Span("map", 900.0, 1.0, 7, 7)]), clock_origin=150.0))
    assert here.spans[0].start == 50.0

"""The page's drawings, as SVG: the timeline of a few steps, and the machine's use."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from feedline.core.counters import Span
from feedline.profiler import units
from feedline.profiler.findings import Event, Track
from feedline.profiler.markup import tag
from feedline.profiler.spans import found_at, own_stretches
from feedline.profiler.system import BUSY, MEMORY, Point, Usage

KINDS = {
    "train": "train",
    "wait": "wait for input",
    "open": "open",
    "read": "read",
    "map": "map",
    "arrange": "batch, shuffle",
    "copy": "copy to device",
}
_LEFT, _WIDTH, _ROW = 110, 890, 22
_STEPS, _MOST_TRACKS, _TICKS = 5, 12, 5


def timeline(tracks: Sequence[Track]) -> list[Element]:
    start, end = _few_steps(tracks)
    # Whatever a thread was doing at the middle of each pixel is drawn, however many events there are.
    moments = (start + (np.arange(_WIDTH) + 0.5) * (end - start) / _WIDTH).tolist()
    rows = [(track.name, runs) for track in tracks if (runs := list(_runs(track, moments)))]
    busiest = sorted(rows, key=lambda row: -sum(width for _, _, width in row[1]))[:_MOST_TRACKS]
    shown = [row for row in rows if row in busiest]
    shapes = []
    for number, (name, runs) in enumerate(shown):
        top = number * _ROW
        shapes += [_label(name, top), tag("rect.track", x=_LEFT, y=top, width=_WIDTH, height=_ROW - 4)]
        for event, left, width in runs:
            title = tag("title", f"{event.label}: {units.duration(event.seconds)}")
            gap = 0.6 if width > 3 else 0
            shapes.append(
                tag(f"rect.{event.kind}", title, x=_LEFT + left, y=top, width=width - gap, height=_ROW - 4)
            )
    kinds = {event.kind for _, runs in shown for event, _, _ in runs}
    legend = [tag("span", tag(f"i.{kind}"), name) for kind, name in KINDS.items() if kind in kinds]
    if hidden := len(rows) - len(shown):
        legend.append(tag("span", f"{units.counted(hidden, 'more worker')} in the .json trace"))
    return [tag("div.legend", *legend), _drawing("Timeline", shapes, len(shown) * _ROW, end - start)]


def _few_steps(tracks: Sequence[Track]) -> tuple[float, float]:
    """From the middle of the steps whose spans are still held: at an epoch's end the workers are idle."""
    oldest = min([event.start for track in tracks[1:] for event in track.events], default=-np.inf)
    steps = list(zip(tracks[0].events[::2], tracks[0].events[1::2]))
    steps = [step for step in steps if step[0].start >= oldest] or steps[-1:]
    chosen = steps[max(0, (len(steps) - _STEPS) // 2) :][:_STEPS]
    return chosen[0][0].start, chosen[-1][1].start + chosen[-1][1].seconds


def _runs(track: Track, moments: list[float]) -> Iterator[tuple[Event, int, int]]:
    """Each event that shows, with its first pixel and its width."""
    spans = [
        Span(event, event.start, event.seconds, 0, 0)
        for event in track.events
        if event.start <= moments[-1] and event.start + event.seconds >= moments[0]
    ]
    stretches, left = own_stretches(spans).get((0, 0), []), 0
    for index, pixels in itertools.groupby(found_at(stretches, moments)):
        width = len(list(pixels))
        if index >= 0 and isinstance(event := stretches[index].key, Event) and event.kind != "idle":
            yield event, left, width
        left += width


def machine(usage: Usage) -> Element:
    series, start = usage.series(), usage.samples[0].time
    seconds = usage.samples[-1].time - start
    shapes, top = [], 0

    def across(moment: float) -> float:
        return _LEFT + (moment - start) / seconds * _WIDTH

    height = _ROW if len(series[BUSY]) <= 8 else 12
    for name, points in series[BUSY].items():
        shapes += [
            _label(name, top, height),
            tag("rect.track", x=_LEFT, y=top, width=_WIDTH, height=height - 3),
        ]
        shapes.append(_area(name, points, 1.0, top, height - 3, across, f"{_mean(points):.0%} busy"))
        top += height
    for name, points in series[MEMORY].items():
        peak = max(value for _, _, value in points)
        shapes += [_label(name, top), tag("rect.track", x=_LEFT, y=top, width=_WIDTH, height=2 * _ROW - 3)]
        shapes.append(_area(name, points, 1.1 * peak or 1.0, top, 2 * _ROW - 3, across, units.size(peak)))
        shapes.append(tag("text", f"peak {units.size(peak)}", x=_LEFT - 8, y=top + 30, text_anchor="end"))
        top += 2 * _ROW
    return _drawing("Use of the machine", shapes, top, seconds)


def _area(
    name: str,
    points: list[Point],
    full: float,
    top: int,
    height: int,
    across: Callable[[float], float],
    remark: str,
) -> Element:
    bottom = top + height
    outline = "".join(
        f"V{bottom - height * value / full:.1f}H{across(until):.1f}" for _, until, value in points
    )
    path = f"M{across(points[0][0]):.1f} {bottom}{outline}V{bottom}Z"
    return tag(
        "path.gpu" if name.startswith("GPU") else "path.use", tag("title", f"{name}: {remark}"), d=path
    )


def _mean(points: list[Point]) -> float:
    return sum((until - since) * value for since, until, value in points) / (points[-1][1] - points[0][0])


def _label(name: str, top: int, height: int = _ROW) -> Element:
    return tag("text", name, x=_LEFT - 8, y=top + height // 2 + 2, text_anchor="end")


def _drawing(title: str, shapes: list[Element], height: int, seconds: float) -> Element:
    ticks = [
        tag(
            "text",
            units.duration(seconds * tick / _TICKS) if tick else "0",
            x=_LEFT + _WIDTH * tick / _TICKS,
            y=height + 12,
            text_anchor="start" if tick == 0 else "end" if tick == _TICKS else "middle",
        )
        for tick in range(_TICKS + 1)
    ]
    box = f"0 0 {_LEFT + _WIDTH} {height + 16}"
    return tag("svg", *shapes, *ticks, viewBox=box, role="img", aria_label=title)

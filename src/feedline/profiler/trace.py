"""The timeline's tracks, and the same in the Trace Event Format that Perfetto and chrome://tracing open."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

from feedline.profiler.costs import Costs
from feedline.profiler.findings import Event, Findings, Track
from feedline.profiler.recording import Evidence

VERSION = 1
LOOP = "training loop"


def tracks_of(evidence: Evidence, costs: Costs) -> list[Track]:
    """The loop first, then this process's threads, then the workers."""
    events: dict[tuple[int, int], list[Event]] = defaultdict(list)
    for span in evidence.spans:
        if (operator := costs.by_key.get(span.key)) is None:
            kind, label = "idle", "waiting for workers"
        else:
            is_first = (span.key, span.start) in evidence.first_spans and operator.kind == "read"
            kind, label = "open" if is_first else operator.kind, operator.label
        events[span.process, span.thread].append(Event(kind, label, span.start, span.seconds))
    loop = [
        event
        for step in evidence.steps
        for event in (
            Event("wait", "waiting for input", step.asked, step.got - step.asked),
            Event("train", "training step", step.got, step.done - step.got),
        )
    ]
    tracks, threads = [Track(LOOP, evidence.process, 0, loop)], 0
    callers = {(evidence.process, step.thread) for step in evidence.steps}
    for process, thread in sorted(events, key=lambda key: (key not in callers, key[0] != evidence.process)):
        if all(event.kind == "idle" for event in events[process, thread]):
            continue
        if (process, thread) in callers:
            name = "calling thread"
        elif process == evidence.process:
            name = f"thread {(threads := threads + 1)}"
        else:
            name = f"process {process}"
        tracks.append(Track(name, process, len(tracks), events[process, thread]))
    return tracks


def trace_json(findings: Findings) -> str:
    loop = findings.tracks[0]
    starts = [event.start for track in findings.tracks for event in track.events]
    origin = min([*starts, *[sample.time for sample in findings.usage.samples]])

    def microseconds(moment: float) -> float:
        return round((moment - origin) * 1e6, 3)

    entries: list[dict[str, Any]] = [
        {
            "ph": "M",
            "name": "process_name",
            "pid": pid,
            "args": {"name": "trainer" if pid == loop.process else "worker"},
        }
        for pid in dict.fromkeys(track.process for track in findings.tracks)
    ]
    for track in findings.tracks:
        # Perfetto takes a thread's number to be unique among all processes, and 0 to be the idle task.
        where = {"pid": track.process, "tid": track.thread + 1}
        entries.append({"ph": "M", "name": "thread_name", **where, "args": {"name": track.name}})
        for event in sorted(track.events, key=lambda event: (event.start, -event.seconds)):
            start, end = microseconds(event.start), microseconds(event.start + event.seconds)
            times = {"ts": start, "dur": round(end - start, 3)}
            entries.append({"ph": "X", "name": event.label, "cat": event.kind, **times, **where})
    for name, series in findings.usage.series().items():
        for label, points in series.items():
            entries += [
                {
                    "ph": "C",
                    "name": name,
                    "ts": microseconds(start),
                    "pid": loop.process,
                    "args": {label: value},
                }
                for start, _, value in points
            ]
    about = {"format": "feedline-trace", "version": VERSION, "verdict": findings.verdict}
    return json.dumps({"traceEvents": entries, "displayTimeUnit": "ms", "otherData": about})

"""For the tests of worker processes here, and of the cluster beside its fixtures in tests/service."""

import json
import os
import time


def sleeper():
    def slow(value):
        time.sleep(0.04)
        return value

    return slow


def check_timeline(report, path):
    """The workers' spans are theirs, and lie among the loop's."""
    report.save(path)
    events = [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]
    maps = [event for event in events if event["name"] == "map(slow)"]
    steps = [event["ts"] for event in events if event["cat"] == "wait"]
    assert maps and os.getpid() not in {event["pid"] for event in maps}
    assert any(min(steps) < event["ts"] + event["dur"] and event["ts"] < max(steps) for event in maps)
    assert "process " + str(maps[0]["pid"]) in [track.name for track in report.tracks]

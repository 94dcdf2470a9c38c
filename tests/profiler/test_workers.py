"""Other processes and machines in the same report and timeline."""

import json
import os
import time

from service.conftest import cluster, ray_environment  # noqa: F401

import feedline as fl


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


def test_processes(tmp_path):
    report = fl.diagnose(fl.Dataset.counter().map(sleeper(), 2, executor="process"), steps=12, seconds=0.2)
    assert (report.bottleneck.label, report.bottleneck.place) == ("map(slow)", "2 processes")
    check_timeline(report, tmp_path / "trace.json")


def test_a_cluster_that_is_too_small(cluster, tmp_path):  # noqa: F811
    ds = fl.Dataset.counter().map(sleeper()).distribute(cluster.address)
    report = fl.diagnose(ds, 0.002, steps=24, seconds=0.5)
    assert report.bottleneck.label == "map(slow)" and "on the cluster" in report.bottleneck.place
    assert "Add workers to the cluster" in [advice.title for advice in report.advice]
    check_timeline(report, tmp_path / "trace.json")


def test_a_slow_link_to_the_cluster(cluster):  # noqa: F811
    class SlowToArrive:
        def __reduce__(self):
            return time.sleep, (0.1,)

    ds = fl.Dataset.counter().map(lambda _: SlowToArrive()).distribute(cluster.address)
    report = fl.diagnose(ds, 0.002, steps=12, seconds=0.3)
    assert report.bottleneck.label == "transfer from the cluster", report
    assert report.advice[0].title == "Send fewer bytes from the cluster"

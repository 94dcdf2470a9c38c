"""The cluster in the profiler's report and timeline."""

import time

from profiler.workers import check_timeline, sleeper

import feedline as fl


def test_a_cluster_that_is_too_small(cluster, tmp_path):
    ds = fl.Dataset.counter().map(sleeper()).distribute(cluster.address)
    report = fl.diagnose(ds, 0.002, steps=24, seconds=0.5)
    assert report.bottleneck.label == "map(slow)" and "on the cluster" in report.bottleneck.place
    assert "Add workers to the cluster" in [advice.title for advice in report.advice]
    check_timeline(report, tmp_path / "trace.json")


def test_a_slow_link_to_the_cluster(cluster):
    class SlowToArrive:
        def __reduce__(self):
            return time.sleep, (0.1,)

    ds = fl.Dataset.counter().map(lambda _: SlowToArrive()).distribute(cluster.address)
    report = fl.diagnose(ds, 0.002, steps=12, seconds=0.3)
    assert report.bottleneck.label == "transfer from the cluster", report
    assert report.advice[0].title == "Send fewer bytes from the cluster"

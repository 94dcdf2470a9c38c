from profiler.workers import check_timeline, sleeper

import feedline as fl


def test_processes(tmp_path):
    report = fl.diagnose(fl.Dataset.counter().map(sleeper(), 2, executor="process"), steps=12, seconds=0.2)
    assert (report.bottleneck.label, report.bottleneck.place) == ("map(slow)", "2 processes")
    check_timeline(report, tmp_path / "trace.json")

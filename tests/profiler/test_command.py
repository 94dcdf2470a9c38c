import json
import subprocess
import sys

import pytest

from feedline import cli

TRAIN = """
import sys, time
import feedline as fl
from neighbour import slow

if __name__ == "__main__":
    print(sys.argv[1:])
    for epoch in range(2):
        for value in fl.Dataset.range(5).shuffle(seed=1).map(slow):
            print(value)
        list(fl.Dataset.range(3).batch(1))
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "neighbour.py").write_text("import time\ndef slow(x): time.sleep(0.03); return x\n")

    def run(script, *options, arguments=(), profiled=True):
        (tmp_path / "code" / "train.py").write_text(script)
        profile = ["-c", "import sys, feedline.cli; sys.exit(feedline.cli.main())", "profile", *options]
        command = [sys.executable, *profile * profiled, "code/train.py", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_the_script_runs_unchanged_and_each_pipeline_gets_a_report(run, tmp_path):
    arguments = ["--steps", "9", "-o", "two words"]
    result = run(TRAIN, "-o", "report.html", arguments=arguments)
    assert (result.returncode, result.stdout) == (0, run(TRAIN, arguments=arguments, profiled=False).stdout)
    assert "The slowest stage is map(slow) at train.py:9" in result.stderr.split("Pipeline:")[0]
    assert result.stderr.lstrip().startswith("The input is the bottleneck")
    assert sorted(path.name for path in tmp_path.glob("*.html")) == ["report-2.html", "report.html"]


def test_ranks_do_not_write_over_each_other(run, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    run(TRAIN, "-o", "report.html")
    assert (tmp_path / "report-rank1.html").exists() and not (tmp_path / "report.html").exists()


def test_chosen_steps_are_counted_over_epochs(run, tmp_path):
    run(TRAIN, "--steps", "4:8", "--output", "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event.get("cat") for event in events].count("train") == 4
    assert [event["name"] for event in events].count("map(slow)") in (4, 5)


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [("sys.exit(3)", 3, ""), ("1 / 0", 1, "ZeroDivisionError"), ("import os; os.chdir('/')", 0, "")],
)
def test_however_the_script_ends_there_is_a_report(run, tmp_path, ending, status, words):
    result = run(f"{TRAIN}    {ending}\n", "-o", "report.html")
    assert result.returncode == status and words in result.stderr and (tmp_path / "report.html").exists()


def test_functions_of_the_script_reach_processes_and_can_be_pickled(run):
    script = """
import pickle, feedline as fl
def double(x): return 2 * x
pickle.dumps(double)
print(sum(fl.Dataset.range(5).map(double, 2, executor="process")))
"""
    assert run(script).stdout == "20\n"


def test_steps_taken_with_next_and_get_next_are_counted(run):
    script = """
import feedline as fl
it = iter(fl.Dataset.range(9))
for _ in range(3): it.next(), it.get_next()
"""
    assert "the longest loop took 5." in run(script, "--steps", "50:60").stderr


def test_it_says_why_nothing_was_measured(run):
    assert "no Feedline dataset" in run("print(1)").stderr
    assert "starts at step 50" in run(TRAIN, "--steps", "50:60").stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--steps", "20", __file__], "FIRST:STOP"),
        (["--steps", "5:5", __file__], "holds no step"),
        (["-o", "report.pdf", __file__], ".html"),
        (["-o", "/no/such/folder/report.html", __file__], "cannot be written"),
        (["missing.py"], "no file missing.py"),
    ],
)
def test_bad_arguments_are_refused_before_the_script_runs(capsys, arguments, words):
    with pytest.raises(SystemExit):
        cli.main(["profile", *arguments])
    assert words in capsys.readouterr().err

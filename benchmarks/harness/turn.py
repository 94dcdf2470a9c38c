"""One step of a job in a process of its own: both the call and the process's entry point."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from benchmarks import jobs

CHECKOUT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 900
QUIET, NO_GPU = {"TF_CPP_MIN_LOG_LEVEL": "3"}, {"CUDA_VISIBLE_DEVICES": ""}


def take_turn(job_name, step, system="", cases=("",), seconds=0.0, wrapper=(), verbose=False):
    """Run `step` ("inputs", "check" or "measure"); give each case's {"value": …} or {"error": …}."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        answers_path = Path(folder, "answers.json")
        request = json.dumps([job_name, step, system, list(cases), seconds, str(answers_path)])
        environment = QUIET | ({} if jobs.load(job_name).uses_gpu else NO_GPU) | os.environ
        ending = _run(
            [*wrapper, sys.executable, "-m", __name__, request], environment, None if verbose else log
        )
        if answers_path.exists():
            return json.loads(answers_path.read_text())
        log.seek(0)
        last_words = log.read().strip().rpartition("\n")[2]
        return {case: {"error": f"{ending} {last_words}"} for case in cases}


def _run(command, environment, log):
    process = subprocess.Popen(
        command, cwd=CHECKOUT, env=environment, stdout=log, stderr=log, start_new_session=True
    )
    try:
        return f"exited with status {process.wait(TIMEOUT_SECONDS)}"
    except subprocess.TimeoutExpired:
        return f"took over {TIMEOUT_SECONDS} s"
    finally:
        # A worker left behind would take CPU from the next turn.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _perform(job, step, system, case, seconds):
    if step == "inputs":
        job.make_inputs()
        return None
    (trial,) = (trial for trial in job.trials if (trial.system, trial.case) == (system, case))
    return trial.check() if step == "check" else dataclasses.asdict(trial.measure(seconds))


def _serve(job_name, step, system, cases, seconds, answers_path):
    job = jobs.load(job_name)
    answers = {}
    for case in cases:
        try:
            answers[case] = {"value": _perform(job, step, system, case, seconds)}
        except Exception as error:
            traceback.print_exc()
            kind = "cannot be imported" if isinstance(error, ImportError) else type(error).__name__
            answers[case] = {"error": f"{kind}: {' '.join(str(error).split())[:200]}"}
    Path(answers_path).write_text(json.dumps(answers))


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))

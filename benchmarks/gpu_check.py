"""Runs the GPU tests, and then the `device` and `train` benchmarks, within five minutes.

It needs only torch, Triton and Numba, and takes Feedline from this checkout. What needs more, such as
torchvision or DALI, is reported as not run. To save time the systems take their turns in one process.
"""

import argparse
import importlib
import inspect
import os
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
TEST_FILES = ["test_streams", "test_images", "test_pipelines", "test_table", "test_decode", "test_augment"]
OPTIONAL = {"PIL", "torchvision"}
MOST_ROUNDS, TURN_SECONDS, MOST_TEST_PROCESSES = 5, 1.0, 9


def run_tests(name, shard, shards, device):
    """In a process of its own. Gives the number of failures."""
    try:
        module = importlib.import_module(f"device.{name}")
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL:
            raise
        print(f"not run  {name}: it needs {error.name}")
        return 0
    failures = 0
    for test in [test for title, test in vars(module).items() if title.startswith("test_")][shard::shards]:
        title = f"{name}: {test.__name__}"
        if device != "cuda" and "cuda" in inspect.signature(test).parameters:
            print(f"not run  {title}: it needs a GPU")
            continue
        try:
            test(device)
            print(f"passed   {title}", flush=True)
        except Exception:
            failures += 1
            print(f"FAILED   {title}\n{traceback.format_exc()}", flush=True)
    return failures


def all_tests_pass(device, deadline):
    """Side by side, since most of their time goes into compiling kernels."""
    from benchmarks.harness.meter import CORES

    def passes(part):
        command = [sys.executable, "-m", __spec__.name, "--device", device, "--part", *map(str, part)]
        try:
            environment = os.environ | {"OMP_NUM_THREADS": "1"}
            return not subprocess.run(
                command, env=environment, timeout=deadline - time.monotonic()
            ).returncode
        except subprocess.TimeoutExpired:
            print(f"FAILED   {part[0]}: out of time. Compiled kernels are kept, so a second run is faster.")
            return False

    shards = {name: 4 if name == "test_images" and CORES > 4 else 1 for name in TEST_FILES}
    parts = [(name, shard, count) for name, count in shards.items() for shard in range(count)]
    with ThreadPoolExecutor(min(CORES, MOST_TEST_PROCESSES)) as pool:
        return all(list(pool.map(passes, parts)))


def benchmarks_run(deadline):
    """Whether Feedline's own trials all gave a result. A missed ratio is printed, and is no failure."""
    from benchmarks import jobs
    from benchmarks.harness.job import Outcome
    from benchmarks.harness.report import job_rows

    by_job = {
        name: {(trial.system, trial.case): Outcome(trial) for trial in jobs.load(name).trials}
        for name in ("train", "device")
    }
    outcomes = [outcome for each in by_job.values() for outcome in each.values()]

    def go_round(step):
        for outcome in outcomes:
            try:
                if time.monotonic() > deadline:
                    raise TimeoutError("out of time")
                if not outcome.error and (reading := step(outcome.trial)):
                    outcome.readings.append(reading)
            except Exception as error:
                is_absent = isinstance(error, ImportError)
                if not outcome.readings or not isinstance(error, TimeoutError):
                    outcome.error = outcome.error or f"{'not run' if is_absent else 'FAILED'}: {error!r}"
                    outcome.readings.clear()

    go_round(lambda trial: trial.check())
    for _ in range(MOST_ROUNDS):
        started = time.monotonic()
        go_round(lambda trial: trial.measure(TURN_SECONDS))
        if 2 * time.monotonic() - started > deadline:
            break
    print(f"\nRounds: {max(len(outcome.readings) for outcome in outcomes)}.")
    for name, own in by_job.items():
        for row in job_rows(jobs.load(name), own):
            print(f"{name:7}{row.label:58}{row.result:>22}{row.ratio:>22}  {row.remark}")
    return not any(outcome.error.startswith("FAILED") and outcome.trial.is_ours for outcome in outcomes)


def main():
    started = time.monotonic()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu only rehearses the check"
    )
    parser.add_argument("--seconds", type=float, default=285, help="time allowed (default: %(default)s)")
    parser.add_argument("--only", choices=["tests", "benchmarks"])
    parser.add_argument("--part", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()

    sys.path[:0] = [str(CHECKOUT / "src"), str(CHECKOUT / "tests")]
    sys.path.append(str(CHECKOUT / "benchmarks" / "bare"))  # last, so that installed packages come first
    sys.stdout.reconfigure(line_buffering=True)
    if options.part:
        name, shard, shards = options.part
        sys.exit(run_tests(name, int(shard), int(shards), options.device) > 0)

    import feedline as fl

    try:
        fl.Dataset.range(1).to_device(options.device)
    except (ImportError, RuntimeError) as error:
        sys.exit(f"{error}\nTo rehearse the check with no GPU, pass --device cpu.")
    torch, os.environ["FEEDLINE_BENCH_DEVICE"] = sys.modules["torch"], options.device
    print(
        f"torch {torch.__version__} on",
        torch.cuda.get_device_name() if options.device == "cuda" else "the CPU",
    )
    deadline = started + options.seconds
    results = []
    if options.only != "benchmarks":
        results.append(all_tests_pass(options.device, deadline))
    if options.only != "tests":
        results.append(benchmarks_run(deadline))
    print(f"\n{'No failure' if all(results) else 'FAILED'}, in {time.monotonic() - started:.0f} s.")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()

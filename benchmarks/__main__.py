"""Time Feedline beside its peers and print one table."""

import argparse
import collections
import sys

from rich.console import Console

from benchmarks import jobs
from benchmarks.harness import profile, report
from benchmarks.harness.meter import CORES
from benchmarks.harness.rounds import run_job

NARROWEST_TABLE = 160


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(jobs.NAMES)}; all by default")
    add("--systems", nargs="+", default=[""], metavar="NAME", help="only systems whose names start so")
    add("--alone", dest="systems", action="store_const", const=["feedline"], help="only Feedline")
    add("--cases", nargs="+", default=[""], metavar="NAME", help="only cases whose names start so")
    add("--rounds", type=int, default=5, help="turns for each system (default: %(default)s)")
    add("--seconds", type=float, default=3, help="timed seconds in a turn (default: %(default)s)")
    add("--no-profile", action="store_true", help="do not profile what misses its target")
    add("--verbose", action="store_true", help="show the systems' own output and tracebacks")
    options = parser.parse_args()
    if unknown := [name for name in options.jobs if name not in jobs.NAMES]:
        parser.error(f"no job is called {unknown[0]!r}; choose from {', '.join(jobs.NAMES)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def is_chosen(trial, options):
    return trial.system.startswith(tuple(options.systems)) and trial.case.startswith(tuple(options.cases))


def print_profiles(job_name, rows, seconds):
    cases_by_system = collections.defaultdict(set)
    for row in rows:
        for trial in row.missed:
            cases_by_system[trial.system].add(trial.case)
    for system, cases in cases_by_system.items():
        print(f"\n{job_name}: where {system} spends its time in what it missed")
        print(*profile.busiest_lines(job_name, system, sorted(cases), seconds), sep="\n")


def main():
    options = parse_options()
    rows_by_job, has_failed = {}, False
    for name in options.jobs or jobs.NAMES:
        job = jobs.load(name)
        if trials := [trial for trial in job.trials if is_chosen(trial, options)]:
            outcomes = run_job(name, job, trials, options, announce=lambda text: print(text, file=sys.stderr))
            rows_by_job[name] = report.job_rows(job, outcomes)
            has_failed |= any(outcome.error and outcome.trial.is_ours for outcome in outcomes.values())
    if not rows_by_job:
        sys.exit("No system or case matches.")
    console = Console(width=max(Console().width, NARROWEST_TABLE))
    console.print(report.table(rows_by_job, f"Cores: {CORES}. Rounds: {options.rounds}."))
    if not options.no_profile:
        for name, rows in rows_by_job.items():
            print_profiles(name, rows, options.seconds)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()

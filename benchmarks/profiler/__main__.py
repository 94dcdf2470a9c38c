"""Diagnose pipelines with planted bottlenecks, and print each figure beside its target."""

import argparse
import logging

from rich.console import Console
from rich.table import Table

from benchmarks.harness import units
from benchmarks.harness.meter import CORES
from benchmarks.profiler import accuracy, overhead
from benchmarks.profiler.planted import PLANTED

SHORT_RUN, LONG_RUN = 30_000, 90_000


def accuracy_table(results):
    headings = ("pipeline", "work", "named", "wait", "outside", "first advice", "predicted", "gained", "")
    table = Table(*headings, title=f"Cores: {CORES}", box=None)
    for planted, result in results:
        misses = {
            "stage": not result.is_named_rightly,
            "wait": result.wait_error > 0.05,
            "gain": not result.is_predicted_well,
        }
        table.add_row(
            planted.name,
            "CPU" if planted.computes else "waits",
            result.named,
            f"{result.reported_wait:.1%}",
            f"{result.timed_wait:.1%}",
            result.advice,
            f"{result.predicted:.2f}×",
            "not followed" if result.gained is None else f"{result.gained:.2f}×",
            " ".join(f"MISSED {name}" for name, is_missed in misses.items() if is_missed),
        )
    return table


def accuracy_targets(results):
    count = len(results)
    named = sum(result.is_named_rightly for result in results)
    error = max(result.wait_error for result in results)
    predicted = sum(result.is_predicted_well for result in results)
    yield "the right stage", f"{named} of {count}", "all", named == count
    close = f"{sum(result.wait_error <= 0.05 for result in results)} of {count}; {100 * error:.1f} at most"
    yield "input_wait within 5 points of an outside timer", close, "all", error <= 0.05
    yield "gain within 25% of the prediction", f"{predicted} of {count}", "10", predicted >= min(10, count)


def overhead_targets():
    counting, tracing = overhead.shares_of_cpu()
    yield "counters on cifar", f"{counting:.2%} of its CPU time", "1%", counting < 0.01
    yield "tracing on cifar", f"{tracing:.2%} of its CPU time", "5%", tracing < 0.05
    short, long = overhead.memory_held(SHORT_RUN, LONG_RUN)
    held = f"{units.megabytes(short)}, then {units.megabytes(long)}"
    yield f"trace after {SHORT_RUN:,} and {LONG_RUN:,} steps", held, "no growth", long < 1.1 * short


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profiler", description=__doc__)
    parser.add_argument("names", nargs="*", help="only pipelines whose names start so; or 'overhead'")
    parser.add_argument("--reports", action="store_true", help="print each report")
    options = parser.parse_args()
    logging.getLogger("feedline").setLevel(logging.ERROR)  # the engine warns of some planted faults itself
    console, names, targets = Console(width=150), tuple(options.names or [""]), []
    show = print if options.reports else lambda report: None
    if results := [(each, accuracy.judge(each, show)) for each in PLANTED if each.name.startswith(names)]:
        console.print(accuracy_table(results))
        targets += accuracy_targets([result for _, result in results])
    if "overhead".startswith(names):
        targets += overhead_targets()
    table = Table("figure", "measured", "target", "", box=None)
    for *cells, is_met in targets:
        table.add_row(*cells, units.verdict(is_met))
    console.print(table)


if __name__ == "__main__":
    main()

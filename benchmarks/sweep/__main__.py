"""Times every source, operator and function beside its best peer, on shapes that nothing was tuned to.

    python -m benchmarks.sweep [PATTERN ...] the rows whose names match all the patterns, worst first
    python -m benchmarks.sweep --way to_jax  only through this way in
    python -m benchmarks.sweep --large-file  one pass over a 5 GB TFRecord file

All times are CPU time for one element, that of worker processes included.
"""

import argparse
import statistics
import time

from benchmarks.sweep.large_file import large_file
from benchmarks.sweep.rows import GROUPS, rows_through
from benchmarks.sweep.timing import in_a_new_process
from benchmarks.sweep.ways import WAYS


def sweep(ways, patterns, every_shape):
    started, rows = time.perf_counter(), []
    for way in ways:
        rows += in_a_new_process(rows_through, way, patterns, every_shape)
    print(f"{'speed-up':>8}  {'':10}{'name':28}{'input':26}{'way':10}{'Feedline':>10}{'peer':>10}")
    print(*sorted(rows), sep="\n")
    for way in ways:
        for group in GROUPS:
            if ratios := [row.speedup for row in rows if (row.group, row.way) == (group, way)]:
                slower, middle = sum(ratio < 1 for ratio in ratios), statistics.median(ratios)
                print(f"{way}, {group}: {slower} of {len(ratios)} slower, median speed-up {middle:.2f}")
    print(f"{time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--way", action="append", choices=WAYS)
    parser.add_argument("--every-shape", action="store_true", help="also through adapters and workers")
    parser.add_argument("--large-file", action="store_true")
    arguments = parser.parse_args()
    large_file() if arguments.large_file else sweep(
        arguments.way or WAYS, arguments.patterns, arguments.every_shape
    )

"""The rows of one way in."""

import collections
import importlib
import re
import sys
from typing import NamedTuple

from benchmarks.harness import units
from benchmarks.sweep.timing import compare
from benchmarks.sweep.ways import WAYS, WORKERS

GROUPS = "images", "records", "draws", "sources", "operators"
PLAIN_WAYS = "one", "batch", "pipeline"
TURNS = 3  # The other ways take turns at the shapes, since a row through them takes up to seconds.


class Row(NamedTuple):
    speedup: float
    ours: float
    peer: str
    theirs: float
    group: str
    name: str
    shape: str
    way: str

    def __str__(self):
        times = f"{units.duration(self.ours):>10}{units.duration(self.theirs):>10}"
        names = f"{self.group:10}{self.name:28}{self.shape:26}{self.way:10}"
        return f"{self.speedup:8.2f}  {names}{times}  {self.peer}"


def cases_for(way, group, every_shape):
    by_name = collections.defaultdict(list)
    for case in importlib.import_module(f"benchmarks.sweep.{group}").cases():
        if way in case.ways:
            by_name[case.name].append(case)
    for number, cases in enumerate(by_name.values(), WAYS.index(way)):
        step = 1 if every_shape or way in PLAIN_WAYS else min(TURNS, len(cases))
        yield from cases[number % step :: step]


def rows_through(way, patterns, every_shape):
    rows = []
    for group in GROUPS:
        for case in cases_for(way, group, every_shape):
            if all(re.search(pattern, f"{group} {case.name} {case.shape}") for pattern in patterns):
                try:
                    timing = compare(*case.build(way), has_workers=way in WORKERS)
                except Exception as error:
                    print(f"FAILED {case.name}, {case.shape}, {way}: {error!r:.300}", flush=True)
                else:
                    rows.append(Row(*timing, group, case.name, case.shape, way))
                    print(rows[-1], file=sys.stderr, flush=True)
    return rows

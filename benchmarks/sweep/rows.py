"""The rows of one way in."""

import importlib
import re

from benchmarks.sweep.timing import compare

GROUPS = "images", "records", "sources", "operators"


def rows_through(way, words):
    rows = []
    for group in GROUPS:
        for case in importlib.import_module(f"benchmarks.sweep.{group}").cases():
            if way in case.ways and all(
                re.search(word, f"{group} {case.name} {case.shape}") for word in words
            ):
                try:
                    timing = compare(*case.build(way), has_workers=way in ("processes", "service"))
                except Exception as error:
                    print(f"FAILED {case.name}, {case.shape}, {way}: {error!r:.300}", flush=True)
                else:
                    rows.append((*timing, group, case.name, case.shape, way))
    return rows

"""Where the time goes in a trial that missed its target."""

import collections
import sys
import tempfile
from pathlib import Path

from benchmarks.harness.turn import take_turn

PY_SPY = Path(sys.executable).with_name("py-spy")
BUSIEST = 8


def busiest_lines(job_name, system, cases, seconds):
    """The lines that working threads were most often seen in, imports left out."""
    if not PY_SPY.exists():
        return ["py-spy is not installed"]
    with tempfile.TemporaryDirectory() as folder:
        stacks = Path(folder, "stacks")
        wrapper = [PY_SPY, "record", "--format=raw", "--subprocesses", f"--output={stacks}", "--"]
        take_turn(job_name, "measure", system, cases, seconds, wrapper)
        lines = stacks.read_text().splitlines() if stacks.exists() else []
    counts = collections.Counter()
    for line in lines:
        stack, _, count = line.rpartition(" ")
        if "importlib" not in stack:
            counts[stack.rpartition(";")[2]] += int(count)
    shares = [f"{count / counts.total():4.0%}  {frame}" for frame, count in counts.most_common(BUSIEST)]
    return shares or ["py-spy could not sample the process"]

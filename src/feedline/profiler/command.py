"""`feedline profile`: runs an unchanged script, and reports on the pipelines that it loops over."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.text import Text

from feedline.profiler import units
from feedline.profiler.analysis import Trial, analyse
from feedline.profiler.recording import Evidence, Recording
from feedline.profiler.report import checked_suffix
from feedline.profiler.summary import show
from feedline.profiler.system import Monitor
from feedline.profiler.watching import is_the_loops_own
from feedline.runtime.iterator import DatasetIterator, observers

_MOST_PIPELINES = 16


class Steps(NamedTuple):
    """From the first until before the last, counted from 0 over all epochs."""

    first: int = 1  # workers start and models compile in step 0
    stop: float = float("inf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--steps",
        type=_steps,
        default=Steps(),
        metavar="FIRST:STOP",
        help="measure only these steps of each pipeline, as in 20:24 (default: all but the first)",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=_output,
        action="append",
        default=[],
        metavar="FILE",
        help="also save the report, as a page (.html) or a Perfetto trace (.json); may be given twice",
    )
    parser.add_argument("script", type=_script, help="the Python program to run")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to it")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    profile, process = Profile(args.steps), os.getpid()
    sys.argv = [args.script, *args.arguments]
    sys.path[0] = os.path.dirname(os.path.realpath(args.script))
    observers.append(profile.follow)
    try:
        with profile.monitor.running():
            runpy.run_path(os.path.abspath(args.script), run_name="__main__")
    finally:
        # A script that fails, exits or is interrupted gets its report too, and then ends as it would have.
        observers.remove(profile.follow)
        if os.getpid() == process:
            sys.stdout.flush()
            profile.report(Console(stderr=True), args.output)
    return 0


class _Loop:
    """The steps over one pipeline. It may be built anew for each epoch."""

    def __init__(self, name: str, monitor: Monitor, steps: Steps) -> None:
        self.name, self.recording, self.steps = name, Recording(monitor), steps
        self.taken = 0
        self.evidence: Evidence | None = None  # once the chosen steps are over

    def add_step(self, asked: float, got: float, done: float) -> None:
        recording, number = self.recording, self.taken
        self.taken += 1
        if number == 0:
            recording.first_wait = got - asked
        if self.steps.first <= number < self.steps.stop:
            recording.add_step(asked, got, done)
        if self.taken == self.steps.first:
            recording.restart()
        elif self.taken == self.steps.stop:
            recording.monitor.sample()
            self.evidence = recording.evidence()
            recording.let_go()


class _TimedIterator(DatasetIterator):
    """What the script's iterators are turned into. A step ends when the next element is asked for."""

    loop: _Loop
    last: tuple[float, float] | None = None  # when the last element was asked for, and when it came

    def __next__(self) -> Any:
        if self.last is not None:
            self.loop.add_step(*self.last, time.perf_counter())
        self.last, asked = None, time.perf_counter()
        element = super().__next__()
        self.last = asked, time.perf_counter()
        return element


class Profile:
    def __init__(self, steps: Steps) -> None:
        self.steps, self.monitor = steps, Monitor()
        self.loops: dict[object, _Loop] = {}
        self._process, self._lock = os.getpid(), threading.Lock()

    def follow(self, iterator: DatasetIterator) -> None:
        if os.getpid() != self._process or not is_the_loops_own(iterator):
            return
        nodes = list(iterator.root.walk())
        # One function often builds both the training and the validation pipeline, from other files.
        key = tuple((node.site, node.label() if not node.inputs else type(node)) for node in nodes)
        with self._lock:
            if key not in self.loops and len(self.loops) >= _MOST_PIPELINES:
                del self.loops[min(self.loops, key=lambda other: self.loops[other].taken)]
            name = units.printable(
                f"{nodes[0].label()} … {nodes[-1].label()} at {units.short(nodes[-1].site)}"
            )
            loop = self.loops[key] = self.loops.get(key) or _Loop(name, self.monitor, self.steps)
        if loop.evidence is None:
            loop.recording.follow(iterator)
            iterator.__class__ = _TimedIterator
            iterator.loop = loop  # type: ignore[attr-defined]

    def report(self, console: Console, outputs: list[Path]) -> None:
        """The pipeline whose loop took the longest comes first."""
        found = [(loop, loop.evidence or loop.recording.evidence()) for loop in self.loops.values()]
        measured = [(loop, evidence) for loop, evidence in found if evidence.step_count]
        measured.sort(key=lambda pair: -pair[1].waited - pair[1].stepped)
        if not measured:
            console.print(Text(self._why_nothing()))
        for number, (loop, evidence) in enumerate(measured, 1):
            report = analyse(evidence, Trial())
            console.print()
            show(report, console)
            console.print(Text(f"Pipeline: {loop.name}", "dim"))
            for output in outputs:
                # Each rank of a distributed job runs this same command.
                rank = os.environ.get("RANK", "0")
                stem = (
                    output.stem
                    + f"-{number}" * (number > 1)
                    + f"-rank{rank}" * (rank.isdigit() and rank != "0")
                )
                report.save(path := output.with_stem(stem))
                console.print(Text(units.printable(f"Saved {path}")), soft_wrap=True)

    def _why_nothing(self) -> str:
        if not self.loops:
            return (
                "The script looped over no Feedline dataset in this process. For another loader, loop over "
                "fl.watch(loader)."
            )
        most = max(loop.taken for loop in self.loops.values())
        return (
            f"Nothing was measured: that starts at step {self.steps.first}, and the longest loop took {most}."
        )


def _steps(text: str) -> Steps:
    first, colon, stop = text.partition(":")
    if not colon or not all(part.isdecimal() for part in (first, stop) if part):
        raise argparse.ArgumentTypeError(f"write FIRST:STOP, such as 20:24, not {text!r}")
    steps = Steps(int(first or 0), int(stop) if stop else Steps().stop)
    if steps.first >= steps.stop:
        raise argparse.ArgumentTypeError(f"{text} holds no step: STOP is not included")
    return steps


def _output(text: str) -> Path:
    """Checked now, not after hours of training. The script may change its folder."""
    try:
        checked_suffix(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    path = Path(text).absolute()
    if path.is_dir() or not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text} cannot be written")
    return path


def _script(text: str) -> str:
    if not os.path.isfile(text):
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return text

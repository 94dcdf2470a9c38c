"""What a write tells the user: how far it is, and why it is not kept."""

from __future__ import annotations

import logging
import math
import sys
import time
from typing import Any

from feedline.core.node import Length, Notes

QUIET_SECONDS, LINE_SECONDS = 2.0, 30.0


class Progress:
    """A bar where the user `waits` for the write at a terminal. Otherwise a line now and then, which gets
    along with a log file and with the training loop's own bar."""

    def __init__(self, title: str, total: Length, waits: bool) -> None:
        self.title, self.waits = title, waits
        self.total = None if total is None or total == math.inf else int(total)
        self._started = time.monotonic()
        self._due = self._started + QUIET_SECONDS
        self._is_shown = False
        self._bar: Any = None

    def update(self, count: int, size: int) -> None:
        if (now := time.monotonic()) < self._due:
            return
        if not self._is_shown and self.waits and sys.stderr.isatty():
            self._start_bar()
        self._is_shown = True
        amount = (
            f"{count:,}{'' if self.total is None else f' of {self.total:,}'} elements, {_megabytes(size)}"
        )
        if self._bar is None:
            print(f"Writing {self.title}: {amount}", file=sys.stderr, flush=True)
            self._due = now + LINE_SECONDS
        else:
            self._bar.update(self._bar.task_ids[0], completed=count, amount=amount, refresh=True)
            self._due = now + 0.2

    def finish(self, count: int, size: int) -> None:
        self.close()
        if self._is_shown:
            seconds = time.monotonic() - self._started
            line = f"Wrote {self.title}: {count:,} elements, {_megabytes(size)}, in {seconds:,.0f} s"
            print(line, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def _start_bar(self) -> None:
        from rich import console, progress

        self._bar = progress.Progress(
            progress.TextColumn("Writing {task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[amount]}"),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        self._bar.add_task(self.title, total=self.total, amount="")
        self._bar.start()


def warn_once(notes: Notes, message: str, *arguments: Any) -> None:
    """Under a `repeat`, each turn would say it again."""
    if (text := message % arguments) not in notes.setdefault("warnings", set()):
        notes["warnings"].add(text)
        logging.getLogger("feedline").warning("%s", text)


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"

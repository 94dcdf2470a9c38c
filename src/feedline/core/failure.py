"""An error that travels in its element's place, and is raised when that element is consumed."""

from __future__ import annotations

from dataclasses import dataclass

from feedline.core import origins
from feedline.core.errors import DataError


@dataclass(eq=False)
class Failure:
    error: Exception
    stage: str  # what was running, and the line that added it
    origin: int
    in_batch: bool = False  # `origin` is only the first row of the batch at fault
    lost_tail: bool = False  # it stands for all that was left of a file or a generator
    _explained: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.error, StopIteration):
            # Raised from `next`, it would look like the end of the data.
            cause, self.error = self.error, RuntimeError("a function raised StopIteration")
            self.error.__cause__ = cause

    def explained(self) -> Exception:
        """The error, with where it happened added."""
        error = self.error
        if not self._explained:
            self._explained = True
            path, record = origins.locate(self.origin)
            if path is None:
                place = f"element {record} of the source"
            else:
                place = path if record is None else f"{path}, record {record}"
            if self.in_batch:
                place = f"the batch that starts at {place}"
            elif isinstance(error, DataError) and error.path is None:
                error.path, error.record = path, record
            error.add_note(f"In {self.stage}, on {place}")
        return error

"""The error for bad data."""

from __future__ import annotations


class DataError(ValueError):
    """Bad data: a damaged file, or a record that does not hold what was asked for.

    Code that sees only a value gives the cause. The pipeline knows where the value came from, and
    fills in `path` and `record` (counted from 0 within the file) before the error reaches the user.
    A function that was handed a batch sets `row`, so that the pipeline can name the right record.
    """

    def __init__(
        self, cause: str, path: str | None = None, record: int | None = None, row: int | None = None
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.path = path
        self.record = record
        self.row = row

    def __str__(self) -> str:
        place = [] if self.path is None else [self.path]
        if self.record is not None:
            place.append(f"record {self.record}")
        elif self.row is not None:
            place.append(f"row {self.row} of the batch")
        return f"{', '.join(place)}: {self.cause}" if place else self.cause

"""Where in the user's program a stage was added."""

from __future__ import annotations

import sys
from types import FrameType
from typing import NamedTuple


class Site(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def caller_site() -> Site:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not frame.f_globals.get("__name__", "").startswith("feedline."):
            return Site(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return Site("<feedline>", 0)

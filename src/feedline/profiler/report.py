"""The report: the verdict, the stages and the advice, from what was recorded."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from feedline.profiler.findings import Findings
from feedline.profiler.page import fragment, page
from feedline.profiler.summary import summary
from feedline.profiler.trace import trace_json


@dataclass(frozen=True, repr=False)
class Report(Findings):
    """`print` gives a summary, and a notebook shows the page."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one self-contained page for a name that ends in .html, or a trace for Perfetto for .json."""
        suffix = checked_suffix(path)
        Path(path).write_text(trace_json(self) if suffix == ".json" else page(self), encoding="utf-8")

    def __repr__(self) -> str:
        return summary(self)

    def _repr_html_(self) -> str:
        return fragment(self)


def checked_suffix(path: str | os.PathLike[str]) -> str:
    if (suffix := Path(path).suffix.lower()) not in (".html", ".htm", ".json"):
        raise ValueError(
            f"a report is saved as .html (a page) or .json (a trace), not as {os.fspath(path)!r}"
        )
    return suffix

"""Numbers and names as a report shows them."""

from __future__ import annotations

import os

from feedline.core.site import Site


def number(value: float) -> str:
    """Two or three digits, never with an exponent."""
    return f"{value:,.0f}" if value >= 9.95 else f"{value:.1f}" if value >= 0.995 else f"{value:.2f}"


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{number(seconds)} s"
    return f"{number(seconds * 1e3)} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.0f} µs"


def size(count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= 0.9995 * scale:
            return f"{number(count / scale)} {unit}"
    return f"{count:.0f} B"


def times(speedup: float) -> str:
    return f"{number(speedup)}×"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else noun + ('es' if noun.endswith('s') else 's')}"


def short(site: Site) -> str:
    return f"{os.path.basename(site.file)}:{site.line}"


def printable(text: str) -> str:
    """A user's name for something, without what a terminal would obey or an encoder refuse."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)

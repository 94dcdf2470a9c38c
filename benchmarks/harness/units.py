"""Numbers as the table shows them."""

import statistics


def duration(seconds):
    if seconds is None:
        return ""
    for scale, unit in [(1, "s"), (1e-3, "ms"), (1e-6, "µs")]:
        if seconds >= scale * 0.9995:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def megabytes(size):
    return "" if size is None else f"{size / 1e6:,.0f} MB"


def ratio_with_range(ratios):
    if not ratios:
        return ""
    digits = 2 if statistics.median(ratios) < 10 else 1
    return f"{statistics.median(ratios):.{digits}f}× ({min(ratios):.{digits}f}–{max(ratios):.{digits}f})"


def verdict(is_met):
    return "met" if is_met else "MISSED"

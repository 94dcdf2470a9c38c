"""Checks on what users pass, so that a mistake is reported on the line that made it."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any


def whole_number(name: str, value: Any, least: int | None = None) -> int:
    try:
        number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def optional_number(name: str, value: Any, least: int | None = None) -> int | None:
    return None if value is None else whole_number(name, value, least)


def tunable(name: str, value: Any) -> int | None:
    """None, a positive integer or AUTOTUNE."""
    number = optional_number(name, value)
    if number is not None and number < 1 and number != -1:
        raise ValueError(f"{name} must be at least 1, or fl.AUTOTUNE, not {number}")
    return number


def in_fixed_order[Item](values: Iterable[Item]) -> list[Item]:
    """A set is sorted, since its own order differs from one process to the next."""
    return sorted(values, key=str) if isinstance(values, set | frozenset) else list(values)

"""Finds how a CSV file is laid out: its delimiter, and which row is the header."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from feedline.core.errors import DataError
from feedline.io.lines import excerpt

ROWS_LOOKED_AT = 100
NUMBER = r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*"

_DELIMITERS = ",;\t|"
_NUMBER = re.compile(NUMBER)


def delimiter_of(lines: Sequence[str], quote: str | None) -> str:
    """The one that gives the most rows the same number of cells."""
    text = "\n".join(lines)
    if quote:
        mark = re.escape(quote)
        text = re.sub(f"(?<![^{_DELIMITERS}\n]){mark}(?:[^{mark}]++|{mark}{mark})*+(?:{mark}|$)", "", text)
    rows = text.split("\n")

    def agreement(delimiter: str) -> tuple[int, int]:
        # In a tie, the wider rows are the table and the others its title.
        often, count = max(
            (often, count) for count, often in Counter(row.count(delimiter) for row in rows).items()
        )
        return (often, count) if count else (0, int(delimiter in rows[0]))

    return max(_DELIMITERS, key=agreement)


def cells_of(row: str, delimiter: str, quote: str | None) -> list[str]:
    if not quote or quote not in row:
        return [cell.strip() for cell in row.split(delimiter)]
    between, mark = re.escape(delimiter), re.escape(quote)
    cells = re.findall(
        f"{between} *{mark}((?:[^{mark}]++|{mark}{mark})*+){mark}|{between}([^{between}]*)", delimiter + row
    )
    return [(quoted.replace(2 * quote, quote) or plain).strip() for quoted, plain in cells]


def quotes_first(text: bytes, delimiter: str, quote: str | None) -> bytes:
    """`a, "b"` as `a," b"`, since Arrow opens a quote only at a cell's start. Line feeds enclose each row."""
    if not quote or delimiter == " " or f" {quote}".encode() not in text:
        return text
    edge, mark = f"[{re.escape(delimiter)}\n]", re.escape(quote)
    # Values that start with their quote are matched only so that nothing inside them is.
    quoted = f"({mark}(?:[^{mark}]++|{mark}{mark})*+{mark})"
    spaced = f"( ++)({mark})((?:[^{mark}\n]++|{mark}{mark})*+{mark})(?= *{edge})"
    return re.sub(f"(?<={edge})(?:{quoted}|{spaced})".encode(), rb"\1\3\2\4", text)


def header_row(rows: Sequence[Sequence[str]]) -> int:
    """Which of a file's first rows names the columns. Raises DataError where that is not evident."""
    filled = [sum(map(bool, row)) for row in rows]
    usual_length = max((often, length) for length, often in Counter(map(len, rows)).items())[1]
    width = max(count for count, row in zip(filled, rows) if len(row) == usual_length)
    # A title fills few cells, though spreadsheets pad it to the table's width.
    wide = (at for at, row in enumerate(rows) if 2 * filled[at] > width and len(row) + 1 >= usual_length)
    number = next(wide, 0)
    if len(rows[0]) == 2 and not rows[0][0]:  # an unnamed index and one column, as pandas writes them
        number = 0
    if len(rows[number]) < usual_length:
        raise DataError(
            f"the row {excerpt(rows[number])} has fewer cells than the rows below. If it is a title, pass "
            f"skip_rows={number + 1}; if it is the header, pass skip_rows={number + 1} and all names="
        )
    numbers = [cell for cell in rows[number] if _NUMBER.fullmatch(cell)]
    if number and (numbers or not any(_NUMBER.fullmatch(cell) for row in rows[number:] for cell in row)):
        raise DataError(
            f"the first row, {excerpt(rows[0])}, has fewer cells than the rows below. If it is a title, pass "
            f"skip_rows={number}; if it is the header, pass skip_rows=0 and check delimiter="
        )
    if numbers and 2 * len(numbers) >= filled[number] and numbers != list(map(str, range(len(numbers)))):
        raise DataError(
            f"the first row, {excerpt(rows[0])}, looks like data. If the file has no header, pass names=; "
            "if this is the header, pass skip_rows=0"
        )
    return number

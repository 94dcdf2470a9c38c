"""Parses rows of CSV into columns."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, types

from feedline.core import tree
from feedline.core.columns import Bytes
from feedline.core.errors import DataError
from feedline.io import csv_layout, tables
from feedline.io.csv_cells import CellParser
from feedline.io.lines import NOT_UTF8, Dialect, excerpt, first_lines, joined
from feedline.io.tables import Choices, Field
from feedline.io.window import Spans

_GAPS = tuple(csv.ConvertOptions().null_values)
_INTEGER = r"^\s*[-+]?\d+\s*$"
_CODE = r"^\s*[-+]?0[\dxX]"  # such as a postcode, whose zeros would be lost
_DECIMAL_COMMA = r"^\s*[-+]?\d*,\d+([eE][-+]?\d+)?\s*$"
_THOUSANDS = r"^\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*$"
_TOTAL = r"(?i)^\s*(grand )?totals?:?\s*$"
_DRESSED_NUMBER = (
    r"^\s*[-+−(]?[$€£¥]? ?[-−]?"
    r"(\d+|\d{1,3}([,.'’ \x{a0}\x{202f}]\d{3})+)([.,]\d+)?"
    r"[ \x{a0}]?[$€£¥%]?[)-]?\s*$"
)


class Header(NamedTuple):
    names: tuple[str, ...]
    end: int  # the rows of data start at this offset, or after it


@dataclass(frozen=True)
class CsvFormat:
    dialect: Dialect
    names: tuple[str, ...] | None  # for files with no header
    skip_rows: int | None
    na_values: tuple[str, ...]
    decimal: str | None
    fields: tuple[Field, ...] = ()
    takes_all: bool = True
    # Unnamed columns that spreadsheets add at the side. They are checked to be empty, and left out.
    padding: frozenset[str] = frozenset()
    first_header: tuple[str, ...] = ()
    trims_text: bool = False  # a space follows each delimiter

    def usual_header(self, first: Spans) -> Header | None:
        """The header, if a file's first row is the first file's header again."""
        [row], end = first.records.take(slice(1)).rows(), first.base + int(first.records.stops[0])
        with contextlib.suppress(UnicodeDecodeError):
            if _as_names(self._cells(row.decode())) == self.first_header:
                return Header(self.first_header, end)
        return None

    def _cells(self, row: str) -> list[str]:
        assert self.dialect.delimiter is not None
        return csv_layout.cells_of(row, self.dialect.delimiter, self.dialect.quote)

    def header(self, path: str) -> Header | None:
        """None for a file with no rows."""
        skipped = self.skip_rows or 0
        rows, places = first_lines(path, 0, self.dialect, count=skipped + csv_layout.ROWS_LOOKED_AT)
        if len(rows) <= skipped:
            return None
        if self.names is not None:
            return Header(self.names, int(places[skipped, 0]))
        lines, number = rows.rows(), skipped
        if self.skip_rows is None and _as_names(self._cells(_text(lines[0]))) != self.first_header:
            number = csv_layout.header_row([self._cells(_text(line)) for line in lines])
        try:
            cells = self._cells(lines[number].decode())
        except UnicodeDecodeError:
            raise DataError(NOT_UTF8) from None
        return Header(_as_names(cells), int(places[number, 1]))

    def check(self, names: Sequence[str]) -> None:
        tables.check_columns(
            self.fields, [name for name in names if name not in self.padding], self.takes_all
        )
        counts = Counter(names)
        if twice := [field.name for field in self.fields if counts[field.name] > 1]:
            raise DataError(
                f"the header names {twice} twice; pass names= and skip_rows=1, or choose columns="
            )

    def quick_parser(self, names: Sequence[str]) -> CellParser | None:
        if self.trims_text:
            return None
        unfilled = {field.name for field in self.fields if field.default is None}
        return CellParser(
            names, self.types_under(names), self.dialect, self.decimal or ".", self.gaps, unfilled
        )

    def parse(
        self, rows: Bytes, names: Sequence[str], quick: CellParser | None = None
    ) -> dict[str, tree.Tree]:
        arrays = (quick and quick.arrays(rows)) or self._by_arrow(rows, names)
        for field in self.fields:
            is_cleaned = self.trims_text or field.default is not None
            if is_cleaned and field.name in arrays and tables.is_text(field.type):
                arrays[field.name] = self._cleaned(arrays[field.name], field)
        return tables.columns_of(arrays, len(rows), self.fields)

    def types_under(self, names: Sequence[str]) -> dict[str, Any]:
        """How to parse the columns that are read from rows with this header."""
        present = set(names)
        wanted = {field.name: _parsed_type(field) for field in self.fields if field.name in present}
        return wanted | dict.fromkeys(self.padding & present, pa.null())

    @property
    def gaps(self) -> list[str]:
        return [space + gap for space in ("", " ") for gap in (*_GAPS, *self.na_values)]

    def _by_arrow(self, rows: Bytes, names: Sequence[str]) -> dict[str, Any]:
        try:
            table = self._read(self._arrow_text(rows), names, self.types_under(names))
        except pa.ArrowInvalid as error:
            raise self._explained(str(error), names) from None
        if len(table) != len(rows):
            raise DataError("the row is not where the index has it: the file has changed")
        return tables.arrays_of(table)

    def _cleaned(self, texts: Any, field: Field) -> Any:
        if self.trims_text:
            texts = pc.utf8_ltrim(texts.cast(pa.string()), " ")
        if field.default is None:
            return texts
        # "NA" may be a name, so in text only the user's own marks are gaps.
        return pc.if_else(pc.is_in(texts, pa.array(["", *self.na_values], texts.type)), None, texts)

    def _arrow_text(self, rows: Bytes) -> Any:
        """Rows in Arrow's own memory, which its threads can let go of without the GIL."""
        buffer = pa.allocate_buffer(1 + int(rows.lengths.sum()) + len(rows))
        text = np.frombuffer(buffer, np.uint8)
        # An empty line goes first: Arrow refuses empty input, and would drop a BOM from the first row alone.
        text[0] = ord("\n")
        joined(rows, text[1:])
        if self.trims_text:
            assert self.dialect.delimiter is not None
            moved = csv_layout.quotes_first(text.tobytes(), self.dialect.delimiter, self.dialect.quote)
            text[:] = np.frombuffer(moved, np.uint8)
        return buffer

    def _read(self, text: Any, names: Sequence[str], wanted: dict[str, Any], lenient: bool = False) -> Any:
        """A type of None is inferred. `lenient` passes over rows of another width, and broken UTF-8."""
        return csv.read_csv(
            text,
            csv.ReadOptions(use_threads=False, block_size=min(len(text) + 1, 2**31 - 1), column_names=names),
            csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                quote_char=self.dialect.quote or False,
                newlines_in_values=True,
                invalid_row_handler=(lambda _: "skip") if lenient else None,
            ),
            csv.ConvertOptions(
                check_utf8=not lenient,
                column_types={name: kind for name, kind in wanted.items() if kind is not None},
                include_columns=list(wanted),
                null_values=self.gaps,
                decimal_point=self.decimal or ".",
            ),
        )

    def _explained(self, message: str, names: Sequence[str]) -> DataError:
        if widths := re.search(r"Expected (\d+) columns, got (\d+): (.*)", message):
            return DataError(
                f"the row has {widths[2]} cells, and the header {widths[1]}: {excerpt(widths[3])}"
            )
        if "invalid UTF8" in message:
            return DataError(NOT_UTF8)
        if value := re.search(r"column #(\d+).*?invalid value '(.*)'", message, re.DOTALL):
            name = names[int(value[1])]
            for field in self.fields:
                if field.name == name:
                    return tables.misfit(field, excerpt(value[2]) if value[2] else "a missing value")
            return DataError(f"the unnamed column {name!r} holds {excerpt(value[2])}; choose columns=")
        return DataError(message[:200])

    def settled(self, paths: Sequence[str], choices: Choices) -> CsvFormat:
        """With the delimiter and the types, from the first file that has rows."""
        settled = self
        for path in paths:
            with tables.blaming(path):
                settled, has_rows = self._settled_by(path, choices) or (settled, False)
            if has_rows:
                break
        return settled

    def _settled_by(self, path: str, choices: Choices) -> tuple[CsvFormat, bool] | None:
        dialect = self.dialect
        if dialect.delimiter is None:
            by_line = dataclasses.replace(dialect, quote=None)
            lines = first_lines(path, 0, by_line, count=(self.skip_rows or 0) + csv_layout.ROWS_LOOKED_AT)[0]
            texts = list(map(_text, lines.rows()[self.skip_rows :]))
            dialect = dataclasses.replace(dialect, delimiter=csv_layout.delimiter_of(texts, dialect.quote))
        form = dataclasses.replace(self, dialect=dialect, takes_all=choices.columns is None)
        if (header := form.header(path)) is None:
            return None
        rows = first_lines(path, header.end, dialect, size=tables.SAMPLED_BYTES)[0]
        wanted = choices.names(dict.fromkeys(header.names), path)
        form = dataclasses.replace(form, trims_text=form._is_spaced(rows, header.names))
        text = _as_utf8(form._arrow_text(rows))
        # The layout is judged from all columns, so that choosing some does not change their values.
        texts = form._read(text, header.names, dict.fromkeys(header.names, pa.string()), lenient=True)
        if len(rows) and not len(texts):
            form.parse(rows.take(slice(1)), header.names)
        if form.decimal is None and dialect.delimiter == ";" and _has_decimal_commas(texts):
            form = dataclasses.replace(form, decimal=",")
        typed = form._read(text, header.names, dict.fromkeys(wanted), lenient=True)
        unnamed = (
            {f"column_{at}" for at in range(len(header.names))}
            if form.takes_all and not form.names
            else set()
        )
        padding = {name for name in unnamed.intersection(wanted) if types.is_null(typed[name].type)}
        fields = [
            form._field(name, typed[name].combine_chunks(), texts[name].combine_chunks(), choices)
            for name in wanted
            if name not in padding
        ]
        if header.names[0] not in choices.dtypes:
            _refuse_total(header.names[0], texts[0])
        form = dataclasses.replace(
            form, fields=tuple(fields), padding=frozenset(padding), first_header=header.names
        )
        form.check(header.names)
        return form, len(rows) > 0

    def _is_spaced(self, rows: Bytes, names: Sequence[str]) -> bool:
        """Whether a space follows each delimiter."""
        rows = rows.take(slice(csv_layout.ROWS_LOOKED_AT))
        plain, text = (
            dataclasses.replace(self, trims_text=trims)._arrow_text(rows) for trims in (False, True)
        )
        later = self._read(_as_utf8(text), names, dict.fromkeys(names, pa.string()), lenient=True).columns[1:]
        # The spaces of a single column may be data, unless they stand outside its quotes.
        if len(later) < 2 and text.equals(plain):
            return False
        return 2 * sum(_count(column, "^ ") for column in later) > sum(map(len, later))

    def _field(self, name: str, typed: Any, texts: Any, choices: Choices) -> Field:
        if name in choices.dtypes:
            field = choices.field(name, texts)
            return dataclasses.replace(field, type=field.type or pa.string())
        is_number = types.is_integer(typed.type) or types.is_floating(typed.type)
        if is_number and _count(texts, _CODE):
            return choices.field(name, texts)
        is_huge = types.is_floating(typed.type) and (pc.max(pc.abs(typed)).as_py() or 0) >= 2**53
        if types.is_boolean(typed.type) or (is_number and not is_huge):
            return choices.field(name, typed)
        trimmed = pc.utf8_trim(texts, " ")
        is_gap = pc.is_in(trimmed, pa.array([*_GAPS, *self.na_values]))
        values = texts.filter(pc.invert(is_gap))
        if not len(values):
            is_text = isinstance(choices.defaults.get(name), str)
            return choices.field(name, texts if is_text else pa.nulls(len(texts), pa.float64()))
        if not is_huge:
            _refuse_near_numbers(name, values)
        elif _count(values, _INTEGER) < len(values):
            return choices.field(name, typed)
        else:
            # Arrow makes floats of integers past int64. Those past uint64 stay text.
            with contextlib.suppress(pa.ArrowInvalid):
                return choices.field(name, pc.if_else(is_gap, None, trimmed).cast(pa.uint64()))
        return choices.field(name, texts)


def _as_names(cells: Sequence[str]) -> tuple[str, ...]:
    return tuple(name or f"column_{at}" for at, name in enumerate(cells))


def _parsed_type(field: Field) -> Any:
    if field.widened_from == pa.bool_():
        return pa.bool_()
    return pa.float32() if field.type == pa.float16() else field.type


def _text(row: bytes) -> str:
    return row.decode(errors="replace")


def _as_utf8(text: Any) -> Any:
    """For a sample. The rows that are not UTF-8 raise in their own places."""
    return pa.py_buffer(_text(text.to_pybytes()).encode())


def _count(values: Any, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(values, pattern)).as_py() or 0)


def _has_decimal_commas(texts: Any) -> bool:
    """Some column is all numbers, and has a comma that cannot mark thousands."""
    for column in texts.columns:
        values = column.filter(pc.invert(pc.is_in(column, pa.array(_GAPS))))
        commas = values.filter(pc.match_substring_regex(values, _DECIMAL_COMMA))
        if len(commas) > _count(commas, _THOUSANDS) and len(commas) + _count(values, _INTEGER) == len(values):
            return True
    return False


def _refuse_total(name: str, texts: Any) -> None:
    if len(texts) > 2 and _count(texts[-1:], _TOTAL) == _count(texts, _TOTAL) == 1:
        raise DataError(
            f"a row that starts with {excerpt(texts[-1].as_py())} follows the data. If it holds sums, "
            f"delete it; if it is data, pass dtypes={{{name!r}: str}}"
        )


def _refuse_near_numbers(name: str, values: Any) -> None:
    """A column of numbers must not turn into text, unnoticed, over the spelling of some."""
    others = values.filter(pc.invert(pc.match_substring_regex(values, f"^{csv_layout.NUMBER}$")))
    as_text = f"to keep the column as text, pass dtypes={{{name!r}: str}}"
    if not len(others):
        odd = values.filter(pc.invert(pc.match_substring_regex(values, _INTEGER)))
        mark, example = "," if _count(values, ",") else ".", (odd if len(odd) else values)[0].as_py()
        raise DataError(
            f"column {name!r} has numbers such as {excerpt(example)}. If {mark!r} is the decimal mark in all "
            f"columns, pass decimal={mark!r}; {as_text}"
        )
    example = excerpt(others[0].as_py())
    if _count(others, _DRESSED_NUMBER) == len(others):
        raise DataError(f"column {name!r} has numbers with signs or separators, such as {example}; {as_text}")
    if 2 * len(others) <= len(values) and pc.count_distinct(others).as_py() <= 2:
        raise DataError(
            f"column {name!r} holds {example} among numbers. If that marks a gap, pass na_values=; {as_text}"
        )

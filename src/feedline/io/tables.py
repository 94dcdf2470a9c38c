"""What Parquet, CSV and JSONL share: column types that are settled once, and Arrow arrays as columns."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from feedline.core import tree
from feedline.core.arguments import in_fixed_order
from feedline.core.columns import Bytes, Column, Dense, Objects, Ragged
from feedline.core.errors import DataError

# How much of the first file decides the types.
SAMPLED_BYTES = 1 << 20
REPEATED_TEXT = pa.dictionary(pa.int32(), pa.string())

_NUMBER_TYPES = "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"
_NUMPY_TYPES = {pa.from_numpy_dtype(dtype).id: dtype for dtype in map(np.dtype, _NUMBER_TYPES)}
_LARGEST_EXACT = 2**53
_LOOKED_AT_FOR_REPEATS = 1000


@dataclass(frozen=True)
class Field:
    name: str
    type: Any  # Arrow's, or None for Python values as they are
    default: Any = None
    # Integers or booleans with gaps, read as float64 for as long as that is exact.
    widened_from: Any = None

    def __str__(self) -> str:
        return f"{self.name}: {type_name(self.type)}" + (
            "" if self.default is None else f" = {self.default!r}"
        )


class Choices(NamedTuple):
    """What the user asked for."""

    columns: Sequence[str] | None
    dtypes: Mapping[str, Any]
    defaults: Mapping[str, Any]

    @classmethod
    def of(cls, columns: Any, dtypes: Any, defaults: Any) -> Choices:
        for name, value in (("dtypes", dtypes), ("defaults", defaults)):
            if value is not None and not isinstance(value, Mapping):
                raise TypeError(f"{name} must be a dict by column name, not {value!r}")
        names = (
            None if columns is None else [columns] if isinstance(columns, str) else in_fixed_order(columns)
        )
        if names is not None and not 0 < len(names) == len(set(names)):
            raise ValueError(f"columns must name at least one column, and each only once, not {names}")
        return cls(names, dict(dtypes or {}), dict(defaults or {}))

    def names(self, present: Collection[str], path: str) -> list[str]:
        """The columns to read."""
        for argument, names in zip(self._fields, self):
            if missing := [name for name in names or () if name not in present]:
                raise ValueError(
                    f"{argument}= names {missing}, but {path} has the columns {_listed(present)}"
                )
        return list(self.columns or present)

    def field(self, name: str, sample: Any) -> Field:
        """The type of a column, given its start as an Arrow array, or None if it has no Arrow type."""
        default, widened_from = self.defaults.get(name), None
        if name in self.dtypes:
            kind = _arrow_type(name, self.dtypes[name])
            if kind is not None and sample is not None and is_list(sample.type):
                kind = pa.list_(kind)
        elif sample is None or (types.is_struct(sample.type) and sample.null_count):
            kind = None
        elif default is not None:
            kind = _usual_type(sample.type)
        elif (kind := _type_for_gaps(sample)) != _usual_type(sample.type):
            widened_from = sample.type
        elif types.is_string(kind) and _repeats(sample[:_LOOKED_AT_FOR_REPEATS].cast(kind)):
            kind = REPEATED_TEXT  # one Python object for each distinct value
        if default is not None and kind is not None:
            default = _checked_default(name, default, kind)
        return Field(name, kind, default, widened_from)


@contextlib.contextmanager
def blaming(path: str) -> Iterator[None]:
    """Names the file in errors that are raised outside a pipeline."""
    try:
        yield
    except DataError as error:
        error.path = path
        raise


def check_columns(fields: Sequence[Field], present: Collection[str], takes_all: bool) -> None:
    """A later file has to have the columns of the first."""
    if missing := [field.name for field in fields if field.name not in present and field.default is None]:
        raise DataError(
            f"the file lacks the columns {missing}; it has {_listed(present)}. See columns= and defaults="
        )
    names = {field.name for field in fields}
    if takes_all and (extra := [name for name in present if name not in names]):
        raise DataError(f"the file has columns that the first lacks: {extra}. Choose with columns=")


def is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.binary(), REPEATED_TEXT)


def type_name(kind: Any) -> str:
    if kind is None or is_text(kind):
        return "object" if kind is None else "bytes" if kind == pa.binary() else "str"
    if is_list(kind):
        return f"list of {type_name(kind.value_type)}"
    return {"halffloat": "float16", "float": "float32", "double": "float64"}.get(str(kind), str(kind))


def misfit(field: Field, what: str) -> DataError:
    return DataError(
        f"column {field.name!r} is read as {type_name(field.type)}, and {what} does not fit; "
        "choose its type with dtypes=, or a value for its gaps with defaults="
    )


def arrays_of(table: Any) -> dict[str, Any]:
    """The columns of an Arrow table or batch."""
    return dict(zip(table.schema.names, table.columns))


def columns_of(arrays: Mapping[str, Any], count: int, fields: Sequence[Field]) -> dict[str, tree.Tree]:
    """Raises DataError if any row does not fit. The columns may take over the arrays' memory, to edit."""
    return {
        field.name: to_column(_whole(arrays[field.name]) if field.name in arrays else pa.nulls(count), field)
        for field in fields
    }


def good_and_bad(
    count: int, convert: Callable[[slice], tree.Tree]
) -> Iterator[tuple[int, tree.Tree | DataError]]:
    """Runs of rows that convert, and between them the error of each row that does not, with their sizes.

    Arrow does not say which row is at fault, so a run that fails is halved. The same code thus decides
    on every row, whatever rows stand beside it.
    """
    runs = [(0, count)]
    while runs:
        start, stop = runs.pop()
        try:
            result = convert(slice(start, stop))
        except DataError as error:
            if stop - start > 1:
                runs += [((start + stop) // 2, stop), (start, (start + stop) // 2)]
                continue
            result = error.with_traceback(None)
        yield stop - start, result


def _listed(names: Collection[str]) -> str:
    return str(list(names)) if len(names) <= 40 else f"{list(names)[:40]} and {len(names) - 40:,} more"


def _whole(array: Any) -> Any:
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def _arrow_type(name: str, dtype: Any) -> Any:
    if dtype is str or dtype is bytes or getattr(dtype, "name", None) == "string":
        return pa.string() if dtype is str else pa.binary()
    try:
        numpy_type = np.dtype(getattr(dtype, "as_numpy_dtype", dtype))
        return None if numpy_type.hasobject else pa.from_numpy_dtype(numpy_type)
    except (TypeError, pa.ArrowException):
        raise TypeError(
            f"dtypes[{name!r}] must be a NumPy type, str, bytes or object, not {dtype!r}"
        ) from None


def _checked_default(name: str, default: Any, kind: Any) -> Any:
    fills_items = is_list(kind) and not isinstance(default, list | tuple | np.ndarray)
    try:
        value, wanted = pa.scalar(default), kind.value_type if fills_items else kind
        _check_booleans(pa.repeat(value, 1), wanted)
        return value.cast(wanted).as_py()
    except (pa.ArrowException, OverflowError):
        raise ValueError(
            f"defaults[{name!r}] is {default!r}, but the column is {type_name(kind)}; see dtypes="
        ) from None


def _check_booleans(array: Any, kind: Any) -> None:
    """Before a cast to `kind`, in which Arrow would make True of any number but 0."""
    given = _usual_type(array.type)
    if is_list(kind) and is_list(array.type):
        _check_booleans(array.flatten(), kind.value_type)
    elif types.is_struct(kind) and types.is_struct(array.type):
        for child, values in zip(array.type, array.flatten()):
            if (at := kind.get_field_index(child.name)) >= 0:
                _check_booleans(values, kind.field(at).type)
    elif types.is_boolean(kind) and (
        types.is_integer(given) or types.is_floating(given) or types.is_decimal(given)
    ):
        numbers = array.cast(pa.float64(), safe=False).drop_null().to_numpy()
        if len(others := numbers[(numbers != 0) & (numbers != 1)]):
            raise pa.ArrowInvalid(f"{others[0]:g} is neither 0 nor 1")


def _safe_to_cast(nested: Any, kind: Any) -> Any:
    if str(nested.type).count("list_view<") > str(kind).count("list_view<"):  # at any depth
        raise pa.ArrowInvalid("Arrow loses items when it casts list views to lists")
    # Of a slice of lists, Arrow may cast the items of other rows too, and fail on those.
    return pa.concat_arrays([nested])


def _usual_type(kind: Any) -> Any:
    """One type for all the layouts that Arrow has for the same values."""
    if types.is_dictionary(kind):
        return _usual_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return _usual_type(kind.storage_type)
    if types.is_large_string(kind) or types.is_string_view(kind):
        return pa.string()
    if types.is_large_binary(kind) or types.is_binary_view(kind) or types.is_fixed_size_binary(kind):
        return pa.binary()
    return kind


def _type_for_gaps(sample: Any) -> Any:
    kind = _usual_type(sample.type)
    sample = sample.cast(kind)
    if types.is_struct(kind):
        return pa.struct(
            [child.with_type(_type_for_gaps(values)) for child, values in zip(kind, sample.flatten())]
        )
    if is_list(kind) and _is_number(kind.value_type):
        items = _type_for_gaps(sample.flatten())
        return kind if items == kind.value_type else pa.list_(items)
    if sample.null_count and (types.is_integer(kind) or types.is_boolean(kind)):
        return pa.float64() if _is_exact(sample.cast(pa.float64(), safe=False)) else kind
    return kind


def _repeats(texts: Any) -> bool:
    return bool(2 * pc.count_distinct(texts).as_py() < len(texts))


def _is_exact(floats: Any) -> bool:
    return (pc.max(pc.abs(floats)).as_py() or 0) < _LARGEST_EXACT


def _is_number(kind: Any) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def objects(values: Sequence[Any], field: Field) -> Objects:
    """Each gap gets a default of its own, since a function may edit it."""
    return Objects([copy.deepcopy(field.default) if value is None else value for value in values])


def to_column(array: Any, field: Field) -> tree.Tree:
    kind, default = field.type, field.default
    try:
        if kind is None:
            return objects(array.to_pylist(), field)
        if array.type != kind and not (kind == REPEATED_TEXT and array.type == pa.string()):
            array = _safe_to_cast(array, kind) if array.type.num_fields else array
            _check_booleans(array, kind)
            array = array.cast(pa.string() if kind == REPEATED_TEXT else kind)
        if array.null_count and default is not None and isinstance(default, list) == is_list(kind):
            array = array.fill_null(pa.scalar(default, kind))
        return _convert(array, field)
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise misfit(field, f"this value ({error})") from None


def _convert(array: Any, field: Field) -> tree.Tree:
    kind = array.type
    if _is_number(kind):
        return Dense(_numbers(array, field))
    # Text goes into object arrays, as it does in a batch, so that batching has nothing left to do.
    if types.is_dictionary(kind) and len(array.dictionary) <= len(array):
        texts = np.append(array.dictionary.to_numpy(zero_copy_only=False), np.array([None]))
        indices = array.indices.fill_null(-1) if array.null_count else array.indices
        return Dense(texts.take(indices.to_numpy()))
    if types.is_string(kind) or types.is_dictionary(kind):
        return Dense(array.cast(pa.string()).to_numpy(zero_copy_only=False))
    if types.is_binary(kind):
        _, offsets, data = array.buffers()
        edges = np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset).astype(np.int64)
        values = np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8)
        return _with_gaps(Bytes(values, edges[:-1], edges[1:]), array)
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        return Dense(array.to_numpy(zero_copy_only=False))
    if types.is_struct(kind) and kind.num_fields:
        return {child.name: _convert(values, field) for child, values in zip(kind, array.flatten())}
    if is_list(kind) and _is_number(kind.value_type):
        items = array.flatten()
        if items.null_count and not isinstance(field.default, list | dict | None):
            items = items.fill_null(field.default)
        values, lengths = _numbers(items, field), pc.list_value_length(array).fill_null(0).to_numpy()
        if (lengths == lengths[0]).all():
            return _with_gaps(Dense(values.reshape(len(lengths), lengths[0])), array)
        return _with_gaps(Ragged.from_lengths(values, lengths), array)
    return Objects(array.to_pylist())


def _numbers(array: Any, field: Field) -> Any:
    if array.null_count and not types.is_floating(array.type):
        raise misfit(field, "a missing value")
    if array.null_count or not len(array) or types.is_boolean(array.type):
        values = array.to_numpy(zero_copy_only=False)
    else:  # `to_numpy` would mark it read-only, which costs a copy later
        dtype = _NUMPY_TYPES[array.type.id]
        values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    # Parsing has rounded such a value already. Casts refuse it by themselves.
    widened = field.widened_from is not None and not types.is_struct(field.type)
    if widened and (np.abs(values) >= _LARGEST_EXACT).any():
        raise misfit(field, "an integer too large to be exact")
    return values


def _with_gaps(column: Column, array: Any) -> Column:
    if not array.null_count:
        return column
    return Objects(
        [row if valid else None for row, valid in zip(column.rows(), array.is_valid().to_pylist())]
    )

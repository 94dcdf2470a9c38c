"""The quick CSV parser gives what Arrow's reader does, to the bit, or declines."""

import decimal
import random
import struct

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from feedline.core.columns import Bytes
from feedline.io.csv_cells import CellParser
from feedline.io.lines import Dialect
from feedline.io.tables import REPEATED_TEXT

GAPS = pyarrow.csv.ConvertOptions().null_values
TYPES = [
    pa.int64(),
    pa.uint8(),
    pa.float64(),
    pa.float32(),
    pa.bool_(),
    pa.string(),
    pa.binary(),
    REPEATED_TEXT,
]
ODD = [
    *GAPS, "-0", "+1", " 1", "1 ", "1.", ".5", "-", "1e", "1e+", "1e5", "1E-3", "0x1f", "inf", "1_0", "1.2.3",
    "256", "9223372036854775807", "9223372036854775808", "-9223372036854775808", "18446744073709551617",
    "1e400", "1e-400", "0e999", "4.9e-324", "1e39", "1e-46", "16777217.000000000001", "yes", "2", '"7"', '""',
    '"1""2"', 'a"b', '"a,b"', '"a\nb"', '""""', "٣", "\0",
]  # fmt: skip


def quick(rows, types, point=".", delimiter=","):
    wanted = {str(at): kind for at, kind in enumerate(types)}
    parser = CellParser(list(wanted), wanted, Dialect("utf-8", True, delimiter, '"'), point, GAPS, set())
    return parser.arrays(Bytes.pack(rows))


def by_arrow(rows, types):
    wanted = {str(at): kind for at, kind in enumerate(types)}
    return pyarrow.csv.read_csv(
        pa.py_buffer(b"\n".join(rows) + b"\n"),
        pyarrow.csv.ReadOptions(column_names=list(wanted)),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=wanted),
    )


def ordinary(rng, kind):
    if pa.types.is_integer(kind):
        limits = np.iinfo(str(kind))
        return str(rng.randint(limits.min + 1, limits.max) >> rng.randrange(limits.bits))
    if pa.types.is_floating(kind):
        return rng.choice(["{:.2f}", "{!r}", "{:e}", "{:.18e}"]).format(
            rng.gauss() * 10 ** rng.randint(-9, 6)
        )
    if kind == pa.bool_():
        return rng.choice(["0", "1", "true", "False", "TRUE", ""])
    text = "".join(rng.choices('ab é,"\n', k=rng.choice([0, 1, 2, 9, 70, 200])))
    return '"{}"'.format(text.replace('"', '""')) if set(text) & set(',"\n') or rng.random() < 0.2 else text


def assert_same(arrays, table):
    assert {name: repr(array.to_pylist()) for name, array in arrays.items()} == {
        name: repr(values) for name, values in table.to_pydict().items()
    }


@pytest.mark.parametrize("seed", range(20))
def test_ordinary_rows_are_parsed_as_arrow_parses_them(seed):
    rng = random.Random(seed)
    types = [pa.int64(), *rng.choices(TYPES, k=rng.choice([1, 5, 40]))]
    rows = [",".join(ordinary(rng, kind) for kind in types).encode() for _ in range(400)]
    assert_same(quick(rows, types), by_arrow(rows, types))


@pytest.mark.parametrize("kind", TYPES, ids=str)
def test_an_odd_cell_is_declined_or_agrees_with_arrow(kind):
    types, accepted = [pa.int64(), kind], 0
    usual = [b"1,1"] * 40
    for row in [b"1," + cell.encode() for cell in ODD] + [b"1", b"1,1,", b"1,\xff", b'1,"1"1', b'1,"1']:
        if (arrays := quick([*usual, row], types)) is not None:
            assert_same(arrays, by_arrow([*usual, row], types))
            accepted += 1
    assert accepted >= len(GAPS)


def test_floats_are_rounded_as_python_rounds_them():
    rng, texts = random.Random(0), []
    for _ in range(20_000):
        value = struct.unpack("d", struct.pack("Q", rng.randrange(300 << 52, 1750 << 52)))[0]
        digits = str(rng.randrange(10 ** rng.randint(1, 19)))
        texts += [repr(value), f"{digits}e{rng.randint(-40, 40)}", f"-0.000{digits}"]
    for _ in range(1000):  # halfway between two floats, or nearly
        value = rng.uniform(1, 2) * 2.0 ** rng.randint(-60, 63)
        middle = (decimal.Decimal(value) + decimal.Decimal(np.nextafter(value, np.inf))) / 2
        texts.append(f"{middle:.{rng.randint(15, 25)}e}")
    rows = [text.replace(".", ",").encode() for text in texts]
    values = quick(rows, [pa.float64()], point=",", delimiter=";")["0"].to_numpy()
    assert values.tobytes() == np.array(list(map(float, texts))).tobytes()


def test_more_distinct_texts_than_slots_keep_their_values():
    rows = [b"same start %d same ending" % (number % 9000) for number in range(30_000)]
    assert quick(rows, [REPEATED_TEXT])["0"].to_pylist() == [row.decode() for row in rows]

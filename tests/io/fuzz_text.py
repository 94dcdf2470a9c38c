"""Compares the kernels for lines, JSON and tar with Python's own readers, on generated and mutated input.

Run it with NUMBA_BOUNDSCHECK=1, so that every memory access is checked. Arguments: rounds, seed.
"""

import contextlib
import io
import json
import random
import sys
import tarfile
import tempfile
from pathlib import Path

import pyarrow as pa

import feedline as fl
from feedline.core.columns import Bytes
from feedline.io.jsonl import JsonFormat
from feedline.io.tables import Field

FIELDS = (
    Field("text", pa.string()),
    Field("é/", pa.int64()),
    Field("x", pa.float64()),
    Field("ok", pa.bool_()),
    Field("items", pa.list_(pa.int64())),
    Field("any", None),
)
LETTERS = ['"', "\\", "/", "\n", "\0", "é", "€", "😀", "]", "}", ",", " ", "u", "a" * 61]


def random_line(rng):
    def text():
        return "".join(rng.choices(LETTERS, k=rng.randrange(6)))

    values = {
        "text": rng.choice([text(), text(), None]),
        "é/": rng.randrange(-(2**63), 2**63) >> rng.randrange(64),
        "x": rng.choice([rng.gauss() * 10.0 ** rng.randrange(-320, 300), 7, float("inf")]),
        "ok": rng.random() < 0.5,
        "items": [rng.randrange(99) for _ in range(rng.randrange(4))],
        "any": rng.choice([{text(): [text(), {}]}, [[], None], text(), 1.5, None]),
    }
    order = rng.sample(list(values), len(values))
    separators = rng.choice([(",", ":"), (", ", ": "), (" ,\t", " : ")])
    line = json.dumps(
        {key: values[key] for key in order}, ensure_ascii=rng.random() < 0.5, separators=separators
    )
    return line.replace("/", rng.choice(["/", "\\/"])).encode()


def mutated(rng, data):
    at = rng.randrange(len(data))
    return rng.choice(
        [
            data[:at],
            data[:at] + data[at + 1 :],
            data[:at] + bytes([rng.choice(b'"\\,:[]{}0.e-u \xff')]) + data[at:],
        ]
    )


def check_json(rng):
    good = random_line(rng)
    for line in (good, *(mutated(rng, good) or b"x" for _ in range(8))):
        try:
            columns = JsonFormat(FIELDS).parse(Bytes.pack([line]))
        except fl.DataError:
            assert line != good, line
            continue
        ours = {name: column.rows()[0] for name, column in columns.items()}
        ours = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in ours.items()}
        try:
            theirs = json.loads(line)
        except ValueError:
            # Only numbers such as 01 and 1. are taken more freely.
            assert ours.keys() == json.loads(good).keys() and len(line) >= len(good) - 1, line
            assert all(ours[name] == json.loads(good)[name] for name in ("text", "ok", "any")), line
            continue
        assert ours == {**dict.fromkeys(ours), **theirs, "x": float(theirs["x"])}, line


def check_files(rng, path):
    lines = [rng.choice(["", "a", "a" * 63, "é" * 70]).encode() for _ in range(rng.randrange(1, 9))]
    path.write_bytes(b"".join(line + rng.choice([b"\n", b"\r\n"]) for line in lines))
    assert list(fl.TextLineDataset(path)) == lines
    path.write_bytes(b"a,b\nx,y\n" + bytes(rng.choices(b'a",\r\n', k=rng.randrange(140))))
    with contextlib.suppress(fl.DataError):
        assert next(iter(fl.CsvDataset(path, delimiter=",", skip_rows=0).batch(1)))["a"] == "x"
    stream = io.BytesIO()
    with tarfile.open(
        fileobj=stream, mode="w", format=rng.choice([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
    ) as tar:
        for number, line in enumerate(lines):
            member = tarfile.TarInfo(f"{number}{line.decode()}.x")
            member.size = len(line)
            tar.addfile(member, io.BytesIO(line))
    path.write_bytes(stream.getvalue())
    assert [sample["x"] for sample in fl.TarDataset(path)] == lines
    path.write_bytes(mutated(rng, stream.getvalue()[: 2048 * len(lines)]))
    with contextlib.suppress(fl.DataError):
        assert len(list(fl.TarDataset(path))) <= len(lines)


if __name__ == "__main__":
    rounds, seed = map(int, sys.argv[1:])
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(rounds):
            check_json(rng)
            if number % 4 == 0:
                check_files(rng, Path(folder, "file"))

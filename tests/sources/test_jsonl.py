import json

import numpy as np
import pytest
from sources.support import outcomes, plain, rows, saved

import feedline as fl
from feedline.io import tables


@pytest.fixture
def read(tmp_path):
    def read(lines, *columns, **options):
        text = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
        return fl.JsonlDataset(saved(tmp_path / "a", text), *columns, **options)

    return read


def test_the_shared_file_reads_as_with_python(shared_data):
    path = shared_data / "jsonl" / "gsm8k_test.jsonl"
    assert list(fl.JsonlDataset(path)) == [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.mark.parametrize("seed", range(3))
def test_random_values_read_as_python_wrote_them(read, seed):
    generator = np.random.default_rng(seed)
    expected = [
        {
            "id": int(generator.integers(-(2**63), 2**63 - 1)),
            "hash": 2**64 - 1 - number,
            "huge": 2**70 + number,
            "x": float(generator.normal() * 10.0 ** generator.integers(-300, 300)),
            "text": "".join(generator.choice(["a", "é", "😀", '"', "\\", "\n", "\u2028"], 3)),
            "day": "2024-01-02",
            "ok": bool(number % 2),
            "tokens": generator.integers(9, size=generator.integers(4)).tolist(),
            "turns": [{"role": "user"}] * (number % 3),
            "mixed": [1, "a", None][number % 3],
        }
        for number in range(600)
    ]
    lines = [json.dumps(row, ensure_ascii=bool(seed)) for row in expected]
    assert rows(read(lines)) == expected
    assert rows(read(lines, ["x", "id"])) == [{"x": row["x"], "id": row["id"]} for row in expected]


def test_types(read):
    lines = [{"n": 1, "gaps": 1, "list": [1, 2], "text": "a"}, {"n": 2, "list": [3, 4], "text": None}]
    [batch] = read(lines, defaults={"text": ""}).batch(2)
    assert [column.dtype for column in batch.values()] == [np.int64, np.float64, np.int64, object]
    assert plain(batch) == {"n": [1, 2], "gaps": [1, None], "list": [[1, 2], [3, 4]], "text": ["a", ""]}
    [batch] = read(lines, dtypes={"n": np.uint8, "list": np.float32}, defaults={"gaps": 0, "text": ""}).batch(
        2
    )
    assert [column.dtype for column in batch.values()] == [np.uint8, np.int64, np.float32, object]


def test_text_with_gaps_can_be_batched(read):
    assert rows(read([{"t": "a"}, {"t": None}, {"t": None}]).batch(2)) == [{"t": ["a", None]}, {"t": [None]}]


def test_as_people_save_it(read):
    lines = ['\ufeff{"a": 1.5}\r', "", "  \r", ' {"a": NaN} ', '{"a": -Infinity}', ""]
    assert rows(read(lines)) == [{"a": 1.5}, {"a": None}, {"a": -np.inf}]
    with pytest.raises(fl.DataError, match="array"):
        read([json.dumps([{"a": 1}], indent=2)])


@pytest.mark.parametrize(
    "line, cause",
    [
        ({"a": 1.5}, "dtypes="),
        ({"a": "1"}, "dtypes="),
        ({"a": True}, "dtypes="),
        ({"a": 2**63}, "dtypes="),
        ({"a": None}, "defaults="),
        ({}, "defaults="),
        ({"a": 1, "b": 1}, "columns="),
        ('{"a": 1', "whole JSON object"),
        ('{"a": 1}{"a": 1}', "whole JSON object"),
        ("null", "one JSON object"),
        pytest.param('{"a": ' + "[" * 200_000, "whole JSON object", id="deep"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"dtypes": {"a": np.int64}}])
def test_a_bad_line_costs_only_itself(read, monkeypatch, line, cause, options):
    monkeypatch.setattr(tables, "SAMPLED_BYTES", 1)
    found = outcomes(read([{"a": 1}] * 20 + [line] + [{"a": 1}] * 9, **options))
    error = found.pop(20)
    assert (found, error.record) == ([{"a": 1}] * 29, 20)
    assert cause in error.cause


def test_each_row_has_its_own_default(read):
    first, second = read([{"a": 1}, {"a": 2}], dtypes={"tags": object}, defaults={"tags": []})
    first["tags"].append("x")
    assert second["tags"] == []

import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from sources.support import numbers, outcomes, plain, rows, write_numbered

import feedline as fl


@pytest.fixture
def write(tmp_path):
    def write(columns, name="a", **options):
        pyarrow.parquet.write_table(pa.table(columns), tmp_path / name, **options)
        return str(tmp_path / name)

    return write


def test_shared_files_read_as_with_pyarrow(shared_data):
    paths = sorted((shared_data / "parquet").glob("*.parquet"))
    assert paths
    for path in paths:
        table = pyarrow.parquet.read_table(path)
        for at, field in enumerate(table.schema):
            if pa.types.is_timestamp(field.type):
                table = table.set_column(at, field.name, table[at].cast(pa.int64()))
        assert rows(fl.ParquetDataset(path)) == plain(table.to_pylist()), path.name


def test_types(write):
    columns = {
        "id": pa.array([2**64 - 1, 1], pa.uint64()),
        "half": np.array([1.5, 2], np.float16),
        "day": [datetime.date(2024, 1, 2)] * 2,
        "kind": pa.array(["a", "b"]).dictionary_encode(),
        "vector": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "image": [{"bytes": b"a\0", "path": "a"}, {"bytes": b"", "path": "b"}],
    }
    [batch] = fl.ParquetDataset(write(columns)).batch(2)
    assert plain(batch) == pa.table(columns).to_pydict() | {
        "image": {"bytes": [b"a\0", b""], "path": ["a", "b"]}
    }
    assert [str(batch[name].dtype) for name in list(columns)[:5]] == [
        "uint64",
        "float16",
        "datetime64[D]",
        "object",
        "float32",
    ]


def test_choosing_columns_and_types(write):
    path = write({"a": [1, None], "b": [[1], [2, 3]], "c": ["x", "y"]})
    [batch] = fl.ParquetDataset(path, ["b", "a"], dtypes={"b": np.int8}, defaults={"a": -1}).padded_batch(2)
    assert (list(batch), batch["b"].dtype) == (["b", "a"], np.int8)
    assert plain(batch) == {"b": [[1, 0], [2, 3]], "a": [1, -1]}
    assert rows(fl.ParquetDataset(path, ["a"])) == [{"a": 1}, {"a": None}]


@pytest.mark.parametrize("later", [None, 1.5, 2.0**70])
def test_a_later_value_that_does_not_fit(write, later):
    paths = [write({"a": [1]}), write({"a": [2, later, 3]}, "b")]
    found = outcomes(fl.ParquetDataset(paths))
    error = found.pop(2)
    assert (found, error.path, error.record) == ([{"a": 1}, {"a": 2}, {"a": 3}], paths[1], 1)
    assert "dtypes=" in error.cause


def test_each_row_has_its_own_default(write):
    path = write({"tags": pa.array([None, None], pa.list_(pa.string()))})
    first, second = fl.ParquetDataset(path, dtypes={"tags": object}, defaults={"tags": []})
    first["tags"].append("x")
    assert second["tags"] == []


@pytest.mark.parametrize("nest", [lambda x: x, lambda x: [x], lambda x: {"x": x}])
def test_only_0_and_1_are_booleans(write, nest):
    paths = [write({"a": [nest(True)]}), write({"a": list(map(nest, [0, 5, 1]))}, "b")]
    found = outcomes(fl.ParquetDataset(paths))
    assert "5 is neither 0 nor 1" in found.pop(2).cause
    assert found == [{"a": nest(value)} for value in (True, False, True)]


def test_only_0_and_1_are_defaults_for_booleans(write):
    path = write({"a": [True, None]})
    assert rows(fl.ParquetDataset(path, defaults={"a": 0})) == [{"a": True}, {"a": False}]
    with pytest.raises(ValueError, match="the column is bool"):
        fl.ParquetDataset(path, defaults={"a": -1})


def test_a_struct_that_is_missing_later_is_not_made_up(write):
    paths = [write({"s": [{"x": 1.5}]}), write({"s": [None, {"x": 2.5}]}, "b")]
    assert rows(fl.ParquetDataset(paths)) == [{"s": {"x": 1.5}}, {"s": {"x": None}}, {"s": {"x": 2.5}}]


def test_repeated_text_with_gaps(write):
    texts = ["a", "b", None, "a"] * 500
    path = write({"t": texts}, row_group_size=300)
    assert [row["t"] for row in fl.ParquetDataset(path)] == texts
    order = fl.Dataset.range(len(texts)).shuffle(seed=0)
    assert [row["t"] for row in fl.ParquetDataset(path).shuffle(seed=0)] == [texts[at] for at in order]


def test_batches_can_be_edited(write):
    dataset = fl.ParquetDataset(write({"a": [1, 2], "v": [[1], [2]]})).shuffle(seed=0).repeat(2).batch(2)
    for batch in dataset:
        assert batch["a"].sum() == batch["v"].sum() == 3
        batch["a"][:] = batch["v"][:] = 0


def test_a_cut_file(tmp_path):
    paths = write_numbered(tmp_path, "parquet", [2, 2, 2])
    paths[1].write_bytes(paths[1].read_bytes()[:-1])
    found = outcomes(fl.ParquetDataset(paths))
    assert (found.pop(2).path, numbers(found)) == (str(paths[1]), [0, 1, 4, 5])
    with pytest.raises(fl.DataError, match=r"part-01.parquet: the Parquet file cannot be read"):
        fl.ParquetDataset(paths[1])


def test_page_checksums_are_verified(write, tmp_path):
    paths = [
        write({"a": np.arange(5000)}, name, compression="none", write_page_checksum=True) for name in "ab"
    ]
    data = bytearray((tmp_path / "b").read_bytes())
    data[1000] ^= 1
    (tmp_path / "b").write_bytes(data)
    assert "CRC" in outcomes(fl.ParquetDataset(paths))[5000].cause


def test_a_shuffle_of_more_than_fits_warns(tmp_path):
    dataset = fl.ParquetDataset(write_numbered(tmp_path, "parquet", [600])).shuffle().repeat(5)
    with pytest.warns(UserWarning, match="memory budget"):
        found = numbers(dataset.with_options(fl.Options(memory_budget=60_000)))
    assert sorted(found) == sorted(list(range(600)) * 5)


def test_a_missing_list_says_how_to_fill_it(tmp_path):
    path = tmp_path / "clicks.parquet"
    pyarrow.parquet.write_table(pa.table({"history": [[1, 2], None]}), path)
    with pytest.raises(TypeError, match="defaults="):
        list(fl.ParquetDataset(path).padded_batch(2))
    [batch] = fl.ParquetDataset(path, defaults={"history": []}).padded_batch(2)
    assert batch["history"].tolist() == [[1, 2], [0, 0]]


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_files_whose_categories_together_outnumber_their_codes(tmp_path, is_shuffled):
    """pandas gives a categorical column 8-bit codes if it can, and each file has its own categories."""
    for file in range(8):
        names = pa.array([f"{100 * file + number}" for number in range(100)])
        coded = pa.DictionaryArray.from_arrays(pa.array(list(range(100)) * 3, pa.int8()), names)
        table = pa.table({"name": coded, "nested": pa.StructArray.from_arrays([coded], ["name"])})
        pyarrow.parquet.write_table(table, tmp_path / f"{file}.parquet")
    dataset = fl.ParquetDataset(tmp_path / "*.parquet")
    [batch] = (dataset.shuffle(seed=0) if is_shuffled else dataset).batch(4096)
    assert sorted(map(int, batch["name"])) == sorted(list(range(800)) * 3)
    assert batch["nested"]["name"].tolist() == batch["name"].tolist()


def test_small_files_of_other_types_and_with_bad_rows_resume_anywhere(tmp_path):
    random, expected = np.random.default_rng(0), []
    for file in range(60):
        values = list(range(len(expected), len(expected) + random.integers(1, 5)))
        values[-1] = None if file % 7 == 6 else values[-1]
        kind = pa.int32() if file % 5 == 4 else pa.int64()
        pyarrow.parquet.write_table(pa.table({"n": pa.array(values, kind)}), tmp_path / f"{file:02}.parquet")
        expected += [f"{file:02}.parquet" if value is None else value for value in values]
    dataset = fl.ParquetDataset(tmp_path / "*.parquet")
    found = [Path(row.path).name if isinstance(row, fl.DataError) else row["n"] for row in outcomes(dataset)]
    assert found == expected
    sound, numbers = dataset.ignore_errors(), [value for value in expected if isinstance(value, int)]
    for step, _ in enumerate(elements := iter(sound), 1):
        if step % 11 == 0:
            (resumed := iter(sound)).load_state_dict(elements.state_dict())
            assert [row["n"] for row in resumed] == numbers[step:]


@pytest.mark.parametrize("rows_each", [1, 4, 40])
@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize(
    "good, bad, dtype",
    [
        (pa.array([[1]]), pa.array([[2**40]]), np.int32),
        (pa.array([[1.0]]), pa.array([[1.5]]), np.int64),
        (pa.array(["a"]), pa.array([b"\xff"]).view(pa.string()), object),
    ],
)
def test_a_bad_value_costs_only_its_own_row(write, rows_each, is_shuffled, good, bad, dtype):
    table = pa.table({"id": range(40), "c": pa.concat_arrays([good] * 30 + [bad] + [good] * 9)})
    paths = [write(table.slice(at, rows_each), f"{at:02}") for at in range(0, 40, rows_each)]
    dataset = fl.ParquetDataset(paths, dtypes={"c": dtype})
    [batch] = (dataset.shuffle(seed=0) if is_shuffled else dataset).ignore_errors().batch(64)
    assert sorted(batch["id"]) == [number for number in range(40) if number != 30]


def test_views_of_text_and_bytes_can_be_shuffled(write):
    texts, view = [None, *map(str, range(19))], pa.string_view()
    columns = {
        "id": range(20),
        "text": pa.array(texts, view),
        "bytes": pa.array(texts, pa.binary_view()),
        "list": pa.array([[text] for text in texts], pa.list_(view)),
        "pair": pa.array([[text, "b"] for text in texts], pa.list_(view, 2)),
        "struct": pa.array([{"a": text} for text in texts], pa.struct({"a": view})),
        "map": pa.array([[("a", text)] for text in texts], pa.map_(view, view)),
    }
    dataset = fl.ParquetDataset(write(columns))
    assert sorted(rows(dataset.shuffle(seed=0)), key=lambda row: row["id"]) == rows(dataset)
    assert [row["text"] for row in rows(dataset)] == texts


@pytest.mark.parametrize(
    "nest", [lambda lists: lists, lambda lists: pa.StructArray.from_arrays([lists], "a")]
)
def test_list_views_after_lists_are_refused_and_not_emptied(write, nest):
    kinds = {"a": pa.list_(pa.int64()), "b": pa.list_view(pa.int64())}
    paths = [write({"c": nest(pa.array([[1, 2], [3]], kind))}, name) for name, kind in kinds.items()]
    found = outcomes(fl.ParquetDataset(paths))
    assert [isinstance(row, fl.DataError) for row in found] == [False, False, True, True]
    assert "list views" in str(found[2])

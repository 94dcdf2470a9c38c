import csv
import io

import numpy as np
import pyarrow.csv
import pytest
from sources.support import outcomes, plain, rows, saved, zipped

import feedline as fl
from feedline.io import tables

CLEAN = "name,size,count\nAda,1.5,3\nBo,2.25,40\nCy,-3.5,5\n"
ROWS = [
    {"name": "Ada", "size": 1.5, "count": 3},
    {"name": "Bo", "size": 2.25, "count": 40},
    {"name": "Cy", "size": -3.5, "count": 5},
]


@pytest.fixture
def read(tmp_path):
    return lambda content, *columns, **options: fl.CsvDataset(
        saved(tmp_path / "a", content), *columns, **options
    )


@pytest.fixture
def short_sample(monkeypatch):
    """Only the first row decides the types."""
    monkeypatch.setattr(tables, "SAMPLED_BYTES", 1)


@pytest.mark.parametrize("name", ["penguins", "penguins_raw", "chicago_taxi"])
def test_shared_files_read_as_with_pyarrow(shared_data, name):
    path = shared_data / "csv" / f"{name}.csv"
    options = pyarrow.csv.ConvertOptions(column_types={"Date Egg": "string"})
    assert rows(fl.CsvDataset(path)) == pyarrow.csv.read_csv(path, convert_options=options).to_pylist()


def test_types_of_the_penguins(shared_data):
    batch = next(iter(fl.CsvDataset(shared_data / "csv" / "penguins.csv").batch(4)))
    assert [batch[name].dtype for name in ("species", "body_mass_g", "year")] == [
        object,
        np.float64,
        np.int64,
    ]
    assert plain(batch["body_mass_g"]) == [3750, 3800, 3250, None]


@pytest.mark.parametrize("seed", range(4))
def test_random_text_reads_as_python_wrote_it(read, seed):
    generator = np.random.default_rng(seed)
    pieces = ["a", "é", '"', '""', ",", ";", "\n", "\r\n", " ", "\ufeff", "NA", "\\", "'", "x" * 70]
    expected = [
        {
            "a": "".join(generator.choice(pieces, 4)),
            "n": number,
            "b": "b" + "".join(generator.choice(pieces, 3)),
        }
        for number in range(2000)
    ]
    text = io.StringIO()
    quoting = csv.QUOTE_ALL if seed == 3 else csv.QUOTE_MINIMAL
    writer = csv.DictWriter(text, ["a", "n", "b"], delimiter=",;\t,"[seed], quoting=quoting)
    writer.writeheader()
    writer.writerows(expected)
    dataset = read(text.getvalue())
    assert rows(dataset) == expected
    assert sorted(rows(dataset.shuffle()), key=lambda row: row["n"]) == expected


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\n\n"),
        "\n \n" + CLEAN + ",,\n,,\n",
        CLEAN.replace("\n", ",\n"),
        "Sizes, by name\n\n" + CLEAN.replace("\n", ",\n"),
        "Report,,\nMade on Monday,,\n,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_as_people_save_it(read, content):
    assert rows(read(content)) == ROWS


@pytest.mark.parametrize(
    "content, cause",
    [
        ("1,2\n3,4\n", "names="),
        ("Title\na,b,c\nd,e,f\ng,h,i\n", "skip_rows=1"),
        ("Sizes, by name\n" + CLEAN, "skip_rows=1"),
        (CLEAN + "Total,0.25,48\n", "sums"),
        (CLEAN.replace("40", "#DIV/0!"), "na_values="),
        (CLEAN.replace("40", '"4,000,000"'), "separators"),
        ("a;b\nx;1,234\n", "decimal="),
        ("a,a\nx,1\n", "twice"),
        (CLEAN.encode("utf-16"), "encoding='utf-16'"),
        (CLEAN.replace("Bo", "Zoë").encode("cp1252"), "encoding="),
        (CLEAN.replace("Bo", '"Bo'), "never closes"),
        (CLEAN.replace("Bo", '"Bo" Li'), "quote=None"),
        (zipped(b"", ["xl/workbook.xml", "xl/styles.xml"]), "Excel"),
    ],
)
def test_what_is_ambiguous_is_refused(read, tmp_path, content, cause):
    with pytest.raises(fl.DataError, match=cause) as raised:
        list(read(content))
    assert raised.value.path == str(tmp_path / "a")


def test_options(read):
    assert (
        rows(read("Title\nAda:1,5:3\n", names=list(ROWS[0]), skip_rows=1, delimiter=":", decimal=","))
        == ROWS[:1]
    )
    assert rows(read('a,b\n"é,?\nx,1\n'.encode("cp1252"), encoding="cp1252", quote=None, na_values="?")) == [
        {"a": '"é', "b": None},
        {"a": "x", "b": 1},
    ]
    [first, *_] = read(CLEAN, ["count", "name"], dtypes={"count": np.float16, "name": bytes})
    assert [(name, type(value)) for name, value in first.items()] == [("count", np.float16), ("name", bytes)]
    with pytest.raises(ValueError, match=r"columns= names \['age'\]"):
        read(CLEAN, ["age"])


def test_a_set_of_columns_is_sorted_and_one_of_names_refused(read):
    assert list(rows(read(CLEAN, {"size", "name", "count"}))[0]) == ["count", "name", "size"]
    with pytest.raises(TypeError, match="not a set"):
        read("1,2\n", names={"a", "b"})


def test_choosing_columns_does_not_change_the_layout(read):
    assert rows(read("age, job, town\n39, cook, Rome\n", ["job"])) == [{"job": "cook"}]
    assert rows(read("a;b\n1,5;1,234\n", ["b"])) == [{"b": 1.234}]
    with pytest.raises(fl.DataError, match="sums"):
        read(CLEAN + "Total,0.25,48\n", ["count"])
    assert rows(read(CLEAN + "Total,0.25,48\n", ["count"], dtypes={"name": str}))[-1] == {"count": 48}


def test_a_quote_opens_after_a_space(read):
    text = '"a", "b", "n", "c"\n"x", "y, z", "1", plain\n"u, ""v""", "say ""hi""", "2", ""\n'
    assert rows(read(text)) == [
        {"a": "x", "b": "y, z", "n": 1, "c": "plain"},
        {"a": 'u, "v"', "b": 'say "hi"', "n": 2, "c": ""},
    ]
    assert rows(read('"a", "b"\n"x", "y"\n')) == [{"a": "x", "b": "y"}]


def test_values_stay_exact(read):
    first = {
        "a": 2**63 - 1,
        "b": 2**64 - 1,
        "c": str(2**70),
        "day": "2024-01-02",
        "code": "01234",
        "ok": True,
    }
    text = f"{','.join(first)}\n{','.join(map(str, first.values()))}\n1,1,1,2024-01-03,9,false\n"
    assert rows(read(text))[0] == first


def test_large_integers_with_gaps_are_not_rounded(read):
    text = f"k,id\na,{2**53 + 1}\nb,\n"
    first, error = outcomes(read(text))
    assert (first["id"], error.record) == (2**53 + 1, 1)
    assert [row["id"] for row in rows(read(text, defaults={"id": -1}))] == [2**53 + 1, -1]


@pytest.mark.parametrize("first, later", [("1", ""), ("1", "1.5"), ("1", "x"), ("1", 2**63), ("1.5", "x")])
def test_a_later_value_that_does_not_fit(read, short_sample, first, later):
    found = outcomes(read("k,v\n" + f"a,{first}\n" * 70 + f"b,{later}\n" + f"a,{first}\n" * 30))
    error = found.pop(70)
    assert (found, error.record) == ([{"k": "a", "v": float(first)}] * 100, 70)
    assert all(word in error.cause for word in ("'v'", "dtypes=", "defaults="))


def test_a_widened_column_refuses_what_it_would_round(read, monkeypatch):
    monkeypatch.setattr(tables, "SAMPLED_BYTES", 8)
    assert "exact" in outcomes(read(f"k,v\na,1\nb,\nc,1\nd,{2**53 + 1}\n"))[3].cause


def test_a_row_of_another_width(read):
    found = outcomes(read(CLEAN + "Di,1.5\n" + CLEAN.partition("\n")[2]))
    assert found.pop(3).cause == "the row has 2 cells, and the header 3: 'Di,1.5'"
    assert found == ROWS * 2


def test_later_files_are_matched_by_name(tmp_path):
    contents = [CLEAN, "count,name,size\n7,Di,2\n", "name,size\nEd,1\n", "name,size,count,age\nFi,1,1,1\n"]
    paths = [saved(tmp_path / str(at), content) for at, content in enumerate(contents)]
    *good, lacking, wider = outcomes(fl.CsvDataset(paths))
    assert good == [*ROWS, {"name": "Di", "size": 2.0, "count": 7}]
    assert (lacking.path, wider.path) == (paths[2], paths[3])
    lenient = fl.CsvDataset(paths, ["name", "count"], defaults={"count": 0})
    assert [row["count"] for row in lenient] == [3, 40, 5, 7, 0, 1]
    assert sorted(rows(lenient.shuffle()), key=lambda row: row["name"]) == rows(lenient)


def test_shuffling_the_files_does_not_change_the_types(tmp_path):
    saved(tmp_path / "a", "k,v\nx,1.5\n")
    saved(tmp_path / "b", "k,v\nx,2\n")
    for seed in range(4):
        dataset = fl.CsvDataset(fl.Dataset.list_files(str(tmp_path / "*"), seed=seed))
        assert [type(row["v"]) for row in dataset] == [np.float64] * 2

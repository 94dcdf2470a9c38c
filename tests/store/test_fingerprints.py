"""A file is written again exactly when something that decides its elements has changed."""

import os
import sys
import types

import numpy as np
import pytest
from store.support import finish, numbers, start, stream

import feedline as fl


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a script as a new program would, and tells whether the cache below its `ds` was written."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def identity():
        return [path.read_bytes() for path in tmp_path.glob("kept*")]

    def run(script, helper="", **settings):
        (tmp_path / "helper.py").write_text(helper)
        sys.modules.pop("helper", None)
        space = {"__name__": "__main__"}
        exec(f"import feedline as fl, numpy as np\nds = fl.Dataset.range(3)\n{script}", space)
        before = identity()
        assert stream(space["ds"].cache("kept", **settings)) == stream(space["ds"]), "the cache is stale"
        return identity() != before

    yield run
    sys.modules.pop("helper", None)


CLASS = "class F:\n def __init__(self): self.n = {}\n def add(self, x): return x + self.n\n"
# Each has one place at which 1 is edited to 2.
EDITS = {
    "body": "ds = ds.map(lambda x: x + {})",
    "field type": "import dataclasses as d\nT1, T2 = np.int8, np.int16\n@d.dataclass\nclass R: x: T{}\n"
    "ds = ds.map(lambda x: d.fields(R)[0].type(x))",
    "constant": "N = {}\nds = ds.map(lambda x: x + N)",
    "closure": "ds = ds.map((lambda n: lambda x: x + n)({}))",
    "default": "ds = ds.map(lambda x, n={}: x + n)",
    "keyword default": "ds = ds.map(lambda x, *, n={}: x + n)",
    "helper": "def g(x): return x + {}\nds = ds.map(lambda x: [g(y) for y in [x]])",
    "recursion": "def g(x): return g(x - 1) if x else {}\nds = ds.map(g)",
    "partial": "import functools\nds = ds.map(functools.partial(np.add, {}))",
    "large array": "A = np.zeros(10**6); A[777] = {}\nds = ds.map(lambda x: A.sum())",
    "nested data": "C = dict(a=[({}, set('abc'))])\nds = ds.map(lambda x: C['a'][0][0])",
    "walrus": "C = [{}]\ndef f(x):\n a = (b := C)\n return a[0] if 0 <= x < 9 else b\nds = ds.map(f)",
    "namespace": "import argparse\nargs = argparse.Namespace(n={})\nds = ds.map(lambda x: args.n)",
    "method": CLASS + "ds = ds.map(F().add)",
    "callable": CLASS + " def __call__(self, x): return self.add(x)\nds = ds.map(F())",
    "super": CLASS + "class G(F):\n def add(self, x): return super().add(x)\nds = ds.map(G().add)",
    "object made inside": CLASS + "ds = ds.map(lambda x: F().add(x))",
    "property": "class F:\n n = property(lambda self: {})\nf = F()\nds = ds.map(lambda x: f.n)",
    "class constant": "class F:\n n = {}\nf = F()\nds = ds.map(lambda x: f.n)",
    "slots": "class F:\n __slots__ = 'n',\nf = F(); f.n = {}\nds = ds.map(lambda x: f.n)",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass F:\n n: int = {}\n"
    "ds = ds.map(lambda x: F().n)",
    "enum": "import enum\nclass E(enum.Enum):\n A = {}\nds = ds.map(lambda x: E.A.value)",
    "lru_cache": "import functools\n@functools.cache\ndef g(x): return x + {}\nds = ds.map(lambda x: g(x))",
    "vectorize": "ds = ds.map(np.vectorize(lambda x: x + {}))",
    "njit": "import numba\ng = numba.njit(lambda x: x + {})\nds = ds.map(lambda x: g(x))",
    "pattern": "import re\nR = re.compile('{}')\nds = ds.map(lambda x: bool(R.match(str(x))))",
    "bound builtin": "ds = ds.map(dict.fromkeys(range(3), {}).get)",
    "source array": "a = np.zeros(10**4); a[777] = {}\nds = fl.Dataset.from_tensor_slices(a).batch(10**4)",
    "batch size": "ds = ds.batch({})",
    "padding": "ds = ds.map(lambda x: np.ones(x)).padded_batch(3, padding_values={}.0)",
    "predicate": "ds = ds.filter(lambda x: x != {})",
    "scan": "ds = ds.scan({}, lambda total, x: (total + x, total))",
    "generator": "ds = fl.Dataset.from_generator(range, args=[{}])",
    "sequence": "ds = fl.Dataset.from_sequence([0, {}])",
    "factory": "ds = fl.Dataset.from_sequence(lambda: [0, {}])",
    "inner dataset": "inner = ds.map(lambda x: x + {})\nds = ds.flat_map(lambda _: inner)",
    "seed": "ds = fl.Dataset.range(30).shuffle(seed={}, reshuffle_each_iteration=False)",
    "above a cache in memory": "ds = ds.map(lambda x: x + {}).cache()",
    "feature": "F = dict(a=fl.io.FixedLenFeature([], np.int64, {}))\n"
    "ds = ds.map(lambda _: fl.io.parse_example(b'', F))",
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_rebuilds_and_a_rerun_does_not(run, edit):
    script = EDITS[edit]
    assert [run(script.format(number)) for number in (1, 1, 2, 2)] == [True, False, True, False]


@pytest.mark.parametrize(
    "script",
    [
        "import helper\nds = ds.map(lambda x: helper.add(x))",
        "from helper import add\nds = ds.map(add)",
        "import helper\nds = ds.map(lambda x: getattr(helper, 'add')(x))",
        "def f(x):\n import helper\n return helper.add(x)\nds = ds.map(f)",
        "def f(x):\n from helper import add\n return add(x)\nds = ds.map(f)",
    ],
)
def test_a_helper_in_another_module(run, script):
    helper = "N = {}\ndef inner(x): return x * N\ndef add(x): return inner(x) + {}"
    versions = [(1, 1), (1, 1), (2, 1), (2, 2)]
    assert [run(script, helper.format(*version)) for version in versions] == [True, False, True, True]


def test_what_cannot_change_the_elements_does_not_rebuild(run):
    script = """
import argparse, logging, sys
args, calls, tally, count = argparse.Namespace(size=1, rate={0}), [{0}], dict(n={0}), {0}
{1}
def f(x):
    "Version {0}."
    global count
    {1}
    count += 1
    tally["n"] += 1
    calls.append(x)
    logging.getLogger().debug("hello")
    print(end="", file=sys.stderr)
    return x + args.size
ds = ds.map(f, num_parallel_calls={0}){2}.with_options(fl.Options(seed={0}))
"""
    assert run(script.format(1, "", ""))
    assert not run(script.format(2, "# a comment\n", ".prefetch(1)"))


def test_a_library_counts_by_its_version(run, monkeypatch):
    library = types.ModuleType("somelibrary")
    library.__file__ = "/opt/site-packages/somelibrary.py"
    exec("def double(x): return 2 * x", vars(library))
    monkeypatch.setitem(sys.modules, "somelibrary", library)
    for script in (
        "import somelibrary as s\nf = lambda x: s.double(x)",
        "from somelibrary import double as f",
    ):
        written = []
        for library.__version__ in ("1.0", "1.0", "1.1"):
            written.append(run(script + "\nds = ds.map(f)"))
        assert written == [True, False, True]


NAMES = "ds = fl.Dataset.from_tensor_slices(['data/a.txt'])"
READERS = {
    "reader": "ds = fl.TextLineDataset('data/*.txt')",
    "list_files": "ds = fl.TextLineDataset(fl.Dataset.list_files('data/*.txt', shuffle=False))",
    "dataset of names": NAMES + "\nds = fl.TextLineDataset(ds)",
    "interleave": NAMES + ".interleave(fl.TextLineDataset, num_parallel_calls=2)",
    "read_file": NAMES + ".map(fl.io.read_file)",
    "read_file in a process": NAMES + ".map(fl.io.read_file, executor='process')",
    "read_file above a file": NAMES + ".map(fl.io.read_file).cache('inner')\nlist(ds)",
    "read_file above memory": NAMES + ".map(fl.io.read_file).cache()\nlist(ds)",
    "open": "def f(_):\n with open('data/a.txt') as file: return file.read()\nds = ds.map(f)",
    "numpy": NAMES + ".map(lambda name: np.loadtxt(name), num_parallel_calls=2)",
    "memory map": "ds = fl.Dataset.from_tensor_slices(np.memmap('data/a.txt', np.uint8, 'r'))",
}


@pytest.mark.parametrize("reader", READERS)
def test_an_edited_file_rebuilds_even_with_its_size_and_time_kept(run, tmp_path, reader):
    file = tmp_path / "data" / "a.txt"
    file.parent.mkdir()
    file.write_text("1\n")
    assert [run(READERS[reader]), run(READERS[reader])] == [True, False]
    status = file.stat()
    file.write_text("2\n")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert [run(READERS[reader]), run(READERS[reader])] == [True, False]


@pytest.mark.parametrize(
    "script",
    [
        "ds = fl.TextLineDataset('data/*.txt')",
        "ds = ds.flat_map(lambda _: fl.TextLineDataset('data/*.txt'))",
        "import os\nds = fl.Dataset.from_generator(lambda: sorted(os.listdir('data')))",
    ],
)
def test_a_new_file_rebuilds(run, tmp_path, script):
    (tmp_path / "data").mkdir()
    for name in ("a.txt", "b.txt"):
        (tmp_path / "data" / name).write_text(name)
        assert [run(script), run(script)] == [True, False]


@pytest.mark.parametrize("reads", ["as a source", "with read_file"])
def test_a_file_that_is_edited_during_the_pass_is_not_kept(tmp_path, caplog, reads):
    file = tmp_path / "a.txt"
    file.write_text("old")
    source = fl.Dataset.from_tensors(str(file)).map(fl.io.read_file)
    source = fl.TextLineDataset(file) if reads == "as a source" else source
    ds = source.repeat(2).map(lambda x: print(end="") or x).cache(tmp_path / "kept")
    iterator = iter(ds)
    assert next(iterator) == b"old"
    file.write_text("new")
    list(iterator)
    assert "changed while it was written" in caplog.text
    assert list(ds) == [b"new", b"new"]


def test_a_constant_that_changes_between_passes(tmp_path, caplog):
    settings = {"add": 1}
    ds = fl.Dataset.range(2).map(lambda x: x + settings["add"]).cache(tmp_path / "kept")
    assert numbers(ds) == [1, 2]
    settings["add"] = 5
    assert numbers(ds) == [5, 6]
    assert "is written again: map(<lambda>) has changed" in caplog.text


@pytest.mark.parametrize(
    ("script", "named"),
    [
        (
            "import sqlite3\ndb = sqlite3.connect(':memory:')\nf = lambda x: db.total_changes",
            "holds a Connection",
        ),
        ("import os\nf = lambda x: os.environ.get('NOT_SET', '')", "reads the environment"),
        ("f = lambda x: eval('1')", "calls builtins.eval"),
        ("import cv2\nf = lambda x: x if x < 9 else cv2.imread('a.png')", "calls cv2.imread"),
        ("memo = dict()\nf = lambda x: memo.setdefault(x, x)", "changed while it ran"),
    ],
)
def test_what_cannot_be_fingerprinted_is_named_and_rebuilt_unless_vouched_for(run, caplog, script, named):
    script += "\nds = ds.map(f)"
    assert [run(script), run(script)] == [True, True]
    assert named in caplog.text and "version=" in caplog.text
    assert [run(script, version=version) for version in (1, 1, 2)] == [True, False, True]
    assert run(script + ".batch(2)", version=2)


def test_one_run_still_reuses_what_it_cannot_fingerprint(tmp_path):
    calls, memo = [], {}
    ds = fl.Dataset.range(3).map(lambda x: calls.append(os.getenv("X")) or memo.setdefault(x, x))
    ds = ds.cache(tmp_path / "kept")
    assert numbers(ds) == numbers(ds) == [0, 1, 2]
    assert len(calls) == 3


@pytest.mark.parametrize("length", [10, 5000])
def test_one_edited_byte_among_texts_in_memory_rebuilds(tmp_path, length):
    texts = [bytes([row]) * length for row in range(40)]
    for row in (None, 0, 13, 39):
        if row is not None:
            texts[row] = texts[row][:-3] + b"!" + texts[row][-2:]
        assert list(fl.Dataset.from_tensor_slices(texts).cache(tmp_path / "kept")) == texts


def test_frozen_draws_follow_the_seed(tmp_path):
    def draws(seed):
        ds = fl.Dataset.range(3).map(lambda _: fl.random.uniform()).with_options(fl.Options(seed=seed))
        return list(ds.cache(tmp_path / "kept", freeze=True))

    assert draws(1) == draws(1) != draws(2)


def test_a_snapshot_keeps_each_pipeline_and_a_cache_each_shard(tmp_path):
    calls = []
    ds = fl.Dataset.range(4).map(lambda x: calls.append(x) or x)
    for _ in range(2):
        for index in (0, 1):
            assert numbers(ds.skip(index).snapshot(tmp_path / "snapshot")) == [0, 1, 2, 3][index:]
            assert numbers(ds.shard(2, index).cache(tmp_path / "cache")) == [index, index + 2]
    assert len(calls) == 4 * 4


def test_other_processes_agree_on_the_fingerprint(tmp_path):
    script = """
        import feedline as fl, numpy as np
        WORDS = {"a", "b", "c", "d"}
        def f(name):
            print("computed")
            return name in WORDS or name in {"x", "y", "z"}, np.float32(1)
        list(fl.Dataset.list_files("*.txt").map(f).cache("kept"))
    """
    (tmp_path / "a.txt").touch()
    outputs = [
        finish(start(tmp_path, script, env=os.environ | {"PYTHONHASHSEED": seed}))[0] for seed in "123"
    ]
    assert outputs == ["computed\n", "", ""]


def test_the_files_of_short_inner_datasets_count(tmp_path):
    (tmp_path / "images" / "cat").mkdir(parents=True)
    images = fl.Dataset.from_tensors(str(tmp_path / "images")).flat_map(fl.ImageFolderDataset)
    saved = fl.Dataset.from_tensors(str(tmp_path / "saved")).flat_map(fl.Dataset.load)
    for contents in (b"old", b"newer"):
        (tmp_path / "images" / "cat" / "1.jpg").write_bytes(contents)
        fl.Dataset.from_tensors(contents).save(tmp_path / "saved")
        assert list(images.cache(tmp_path / "first", version=1)) == [(contents, 0)]
        assert list(saved.cache(tmp_path / "second", version=1)) == [contents]


def test_load_ignores_fingerprints(tmp_path):
    (tmp_path / "a.txt").write_text("1\n2\n")
    ds = fl.TextLineDataset(tmp_path / "a.txt").map(lambda line: np.int64(int(line)))
    list(ds.cache(tmp_path / "cache")), list(ds.snapshot(tmp_path / "snapshot"))
    (tmp_path / "a.txt").unlink()
    assert (
        numbers(fl.Dataset.load(tmp_path / "cache"))
        == numbers(fl.Dataset.load(tmp_path / "snapshot"))
        == [1, 2]
    )


FILES = """
import pyarrow as pa, pyarrow.parquet, os, tarfile
from PIL import Image
if not os.path.exists("a.csv"):
    open("a.csv", "w").write("a,b\\n1,x\\n"), open("a.jsonl", "w").write('{"a": 1}\\n')
    pa.parquet.write_table(pa.table({"a": [1]}), "a.parquet")
    os.makedirs("images/cat"), Image.new("RGB", (4, 4)).save("images/cat/1.png")
    with tarfile.open("a.tar", "w") as tar: tar.add("a.csv")
"""
ORDINARY = [
    FILES + "ds = fl.CsvDataset('a.csv')",
    FILES + "ds = fl.JsonlDataset('a.jsonl')",
    FILES + "ds = fl.ParquetDataset('a.parquet')",
    FILES + "ds = fl.TarDataset('a.tar')",
    FILES + "ds = fl.FixedLengthRecordDataset('a.csv', 2)",
    FILES + "ds = fl.ImageFolderDataset('images').map(lambda raw, _: fl.image.decode(raw))",
    FILES
    + "import torchvision as v\nds = fl.Dataset.from_sequence(v.datasets.ImageFolder('images', np.array))",
    FILES + "import pathlib\nROOT = pathlib.Path('images')\n"
    "ds = ds.map(lambda _: np.array(Image.open(ROOT / 'cat/1.png')))",
    "ds = ds.window(2).flat_map(lambda window: window.batch(2)).unbatch().unique().enumerate()",
    "ds = ds.group_by_window(lambda x: x % 2, lambda _, group: group.batch(2), 2).rebatch([1, 2])",
    "ds = ds.map(np.arange).bucket_by_sequence_length(len, [2], [2, 2]).ignore_errors().autotune()",
    "ds = fl.Dataset.zip(dict(a=ds, b=ds.concatenate(ds))).batch(2).for_rank(0, 1)",
    "ds = fl.Dataset.choose_from_datasets([ds], ds.take(1)).take_while(lambda x: x < 2)",
    "ds = fl.Dataset.from_generator(lambda: [1], output_signature=fl.TensorSpec([], np.int32))",
    "import os\nos.path.exists('in') or ds.save('in')\nds = fl.Dataset.load('in')",
    "import torch\ntorch.manual_seed(0)\nnet = torch.nn.Linear(1, 2).eval()\n"
    "ds = ds.map(torch.no_grad()(lambda x: net(torch.ones(1) * x)))",
    "from torchvision import transforms as t\nf = t.Compose([t.ToTensor(), t.Normalize([0], [1])])\n"
    "ds = ds.map(lambda _: f(np.ones((2, 2, 1), np.uint8)))",
    "import cv2\nfrom cv2 import flip\n"
    "ds = ds.map(lambda _: flip(cv2.blur(np.eye(3), (3, 3)), cv2.ROTATE_180))",
    "import collections as c, json, typing\nclass P(typing.NamedTuple):\n x: int\n"
    "ds = ds.map(lambda x: P(json.dumps(c.Counter(str(x)))))",
]


@pytest.mark.parametrize("script", ORDINARY, ids=lambda script: script.rpartition("ds = ")[2][:30])
def test_ordinary_pipelines_need_no_version(run, caplog, script):
    assert [run(script), run(script)] == [True, False], caplog.text

"""Each Dataset operator beside tf.data's, on scalars and on images, at two sizes ten times apart."""

import functools
import itertools
import os
import statistics
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import inputs, peers
from benchmarks.harness import units
from benchmarks.harness.job import FEEDLINE, Job, Row, Trial
from benchmarks.harness.meter import consume, time_runs
from benchmarks.harness.targets import NOT_MEASURED, Ceiling, judged, measured

TF_DATA, COPY, BILLION = "tf.data", "one copy", "first of a billion shuffled"
FEW_COPIES = "one copy, of few"
SIZES = {"scalars": (500, 5_000), "images": (100, 1_000)}
FEWEST_RUNS = {"scalars": 1, "images": 7}  # first touching fresh memory can slow one run tenfold
CHECKED_SIZE = 100
SIDE = 224
COPY_ALLOWANCE = 1.2
MOST_GROWTH = 1.5  # in the cost of an element, from the small size to the large

# A Bench `b` holds the library (`b.Dataset`), `b.n` elements (`b.array`) and a dataset of them (`b.ds`).
OPERATORS = {
    "from_tensor_slices": lambda b: b.ds,
    "from_tensors": lambda b: b.Dataset.from_tensors(b.array[0]).repeat(b.n),
    "from_generator": lambda b: b.Dataset.from_generator(lambda: iter(b.array), output_signature=b.spec),
    "from_sequence": lambda b: b.from_sequence(),
    "FixedLengthRecordDataset": lambda b: b.data.FixedLengthRecordDataset(b.file("raw"), b.array[0].nbytes),
    "TFRecordDataset": lambda b: b.data.TFRecordDataset(b.file("000.tfrecord")),
    "map": lambda b: b.ds.map(lambda x: x + 1),
    "map in parallel": lambda b: b.ds.map(lambda x: x + 1, num_parallel_calls=b.data.AUTOTUNE),
    "filter": lambda b: b.ds.filter(lambda x: b.key(x) % 2 == 0),
    "batch": lambda b: b.ds.batch(32),
    "padded_batch": lambda b: b.ds.padded_batch(32),
    "ragged_batch": lambda b: b.ds.ragged_batch(32),
    "rebatch": lambda b: b.ds.batch(32).rebatch(20),
    "unbatch": lambda b: b.ds.batch(32).unbatch(),
    "bucket_by_sequence_length": lambda b: b.ds.bucket_by_sequence_length(
        lambda x: b.cast(b.key(x) % 3, np.int32), [1, 2], [32, 32, 32]
    ),
    "group_by_window": lambda b: b.ds.group_by_window(lambda x: b.key(x) % 3, lambda _, w: w.batch(32), 32),
    "window": lambda b: b.ds.window(10).flat_map(lambda window: window.batch(10)),
    "shuffle": lambda b: b.ds.shuffle(64, seed=0),
    "shuffle everything": lambda b: b.shuffle_everything(),
    "repeat": lambda b: b.ds.take(b.n // 10).repeat(10),
    "take": lambda b: b.ds.take(b.n // 2),
    "skip": lambda b: b.ds.skip(b.n // 2),
    "shard": lambda b: b.ds.shard(4, 1),
    "take_while": lambda b: b.ds.take_while(lambda x: b.key(x) >= 0),
    "enumerate": lambda b: b.ds.enumerate(),
    "zip": lambda b: b.Dataset.zip((b.ds, b.Dataset.range(b.n))),
    "concatenate": lambda b: b.ds.take(b.n // 2).concatenate(b.ds.take(b.n // 2)),
    "sample_from_datasets": lambda b: b.Dataset.sample_from_datasets([b.ds, b.ds], seed=0).take(b.n),
    "choose_from_datasets": lambda b: b.Dataset.choose_from_datasets(
        [b.ds, b.ds], b.Dataset.range(2).repeat(b.n // 2)
    ),
    "flat_map": lambda b: b.ds.batch(10).flat_map(lambda rows: b.Dataset.from_tensor_slices(rows)),
    "interleave": lambda b: b.ds.batch(10).interleave(lambda rows: b.Dataset.from_tensor_slices(rows), 4),
    "interleave in parallel": lambda b: b.ds.batch(10).interleave(
        lambda rows: b.Dataset.from_tensor_slices(rows), 4, num_parallel_calls=b.data.AUTOTUNE
    ),
    "scan": lambda b: b.ds.scan(np.int64(0), lambda total, x: (total + b.key(x), x)),
    "reduce": lambda b: when_iterated(lambda: b.ds.reduce(np.int64(0), lambda total, x: total + b.key(x))),
    "get_single_element": lambda b: when_iterated(b.ds.batch(b.n).get_single_element),
    "rejection_resample": lambda b: b.ds.rejection_resample(
        lambda x: b.cast(b.key(x) % 2, np.int32), [0.6, 0.4], [0.5, 0.5], seed=0
    ),
    "ignore_errors": lambda b: b.ds.ignore_errors(),
    "prefetch": lambda b: b.ds.prefetch(b.data.AUTOTUNE),
    "cache": lambda b: b.ds.cache().repeat(2),
    "cache to a file": lambda b: b.ds.cache(b.new_path()).repeat(2),
    "snapshot": lambda b: b.ds.snapshot(b.new_path(), compression=None),
    "save and load": lambda b: b.save_and_load(),
    "as_numpy_iterator": lambda b: itertools.chain.from_iterable(when_iterated(b.ds.as_numpy_iterator)),
}
SCALAR_OPERATORS = {
    "range": lambda b: b.Dataset.range(b.n),
    "counter": lambda b: b.Dataset.counter().take(b.n),
    "random": lambda b: b.Dataset.random(seed=0).take(b.n),
    "unique": lambda b: b.ds.unique(),
    "list_files": lambda b: b.Dataset.list_files(b.file("names/*"), shuffle=False),
    "TextLineDataset": lambda b: b.data.TextLineDataset(b.file("lines")),
}
IN_ANY_ORDER = {"shuffle", "shuffle everything", "snapshot"}
DRAWN_AT_RANDOM = {"random", "sample_from_datasets", "rejection_resample"}
BUILDERS = {"scalars": OPERATORS | SCALAR_OPERATORS, "images": OPERATORS}


def when_iterated(compute):
    """Puts off an operator that works at once, so that its work falls inside the timed loop."""
    yield compute()


def write_inputs(root):
    cv2 = peers.single_threaded_opencv()
    photos = np.stack([cv2.resize(cv2.imread(str(path)), (SIDE, SIDE)) for path in inputs.photo_paths()])
    for kind, sizes in SIZES.items():
        for n in {*sizes, CHECKED_SIZE}:
            folder = root / f"{kind}-{n}"
            (folder / "names").mkdir(parents=True)
            array = np.arange(n) if kind == "scalars" else photos[np.arange(n) % len(photos)]
            np.save(folder / "array.npy", array)
            array.tofile(folder / "raw")
            inputs.write_shards(folder, ({"value": element.tobytes()} for element in array), shards=1)
            if kind == "scalars":
                np.savetxt(folder / "lines", array, fmt="%d")
                for number in array:
                    (folder / "names" / f"{number:05}").touch()


def input_folder():
    return inputs.made_once("operators", write_inputs)


@functools.cache
def load_array(kind, n):
    return np.load(input_folder() / f"{kind}-{n}" / "array.npy")


class Bench:
    """What the operators are built from. Subclasses fill in what differs between the libraries."""

    def __init__(self, data, tensor_spec, array, scratch, folder=None):
        self.data, self.Dataset, self.n, self.scratch = data, data.Dataset, len(array), scratch
        self.folder, self.array = folder, array
        self.spec = tensor_spec(array.shape[1:], array.dtype)
        self.ds = self.Dataset.from_tensor_slices(self.array)
        cast = self.cast
        self.key = (lambda x: x) if array.ndim == 1 else (lambda image: cast(image[0, 0, 0], np.int64))
        if array.dtype == object:
            self.key = self.length

    @classmethod
    def of(cls, kind, n, scratch):
        return cls(load_array(kind, n), scratch, input_folder() / f"{kind}-{n}")

    def file(self, name):
        return str(self.folder / name)

    def new_path(self):
        return os.path.join(tempfile.mkdtemp(dir=self.scratch), "data")

    def save_and_load(self):
        path = self.new_path()
        self.ds.save(path)
        yield from self.Dataset.load(path)


class FeedlineBench(Bench):
    def __init__(self, *arguments):
        import feedline as fl

        self.cast, self.length = lambda x, dtype: x.astype(dtype), lambda text: np.int64(len(text))
        super().__init__(fl, fl.TensorSpec, *arguments)

    def from_sequence(self):
        return self.Dataset.from_sequence(self.array)

    def shuffle_everything(self):
        return self.ds.shuffle(seed=0)


class TfBench(Bench):
    def __init__(self, *arguments):
        import tensorflow as tf

        self.cast, self.length = tf.cast, lambda text: tf.cast(tf.strings.length(text), tf.int64)
        super().__init__(tf.data, tf.TensorSpec, *arguments)

    def from_sequence(self):
        return OPERATORS["from_generator"](self)

    def shuffle_everything(self):
        return self.ds.shuffle(self.n, seed=0)


def contents(element):
    """An element as bytes, so that the two libraries' can be compared."""
    value = element.numpy() if hasattr(element, "numpy") else element
    if isinstance(value, tuple | list) or getattr(value, "dtype", None) == np.dtype(object):
        return b"".join(map(contents, value))
    if isinstance(value, str | Path):
        return str(value).encode()
    return value if isinstance(value, bytes) else np.asarray(value).tobytes()


def check_against_tf_data(name, kind):
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = (
            [contents(element) for element in BUILDERS[kind][name](bench.of(kind, CHECKED_SIZE, scratch))]
            for bench in (FeedlineBench, TfBench)
        )
    if name in DRAWN_AT_RANDOM:
        # tf.data's rejection_resample reads its input twice, and so gives more.
        assert 0.5 < len(ours) / len(theirs) <= 1, f"{len(ours)} elements, but tf.data gives {len(theirs)}"
    else:
        arrange = sorted if name in IN_ANY_ORDER else list
        assert arrange(ours) == arrange(theirs), "the elements differ from tf.data's"


def case_name(name, kind, n):
    return f"{name}, {n} {kind}"


def trial(system, bench, name, kind, n):
    def measure(seconds):
        with tempfile.TemporaryDirectory() as scratch:
            build = BUILDERS[kind][name]
            # The first run pays for imports and compiling, which are not the operator's cost.
            if n == SIZES[kind][0]:
                consume(build(bench.of(kind, n, scratch)))
            return time_runs(
                lambda: build(bench.of(kind, n, scratch)), consume, seconds / 50, FEWEST_RUNS[kind]
            )

    def check():
        if system == FEEDLINE and n == SIZES[kind][1]:
            check_against_tf_data(name, kind)

    return Trial(system, measure, check, case_name(name, kind, n))


def measure_copies(seconds, count):
    images = load_array("images", count)
    return time_runs(lambda: map(np.ndarray.copy, images), consume, seconds / 10)


def measure_billion(_seconds):
    import feedline as fl

    def first_element(_):
        next(iter(fl.Dataset.range(10**9).shuffle(seed=0)))

    return time_runs(lambda: None, first_element, seconds=0, fewest=1)


def operator_row(outcomes, name, kind):
    """The operator's row, and its speed-up at the larger size if both sides were measured."""
    label, (small, large) = f"{name}, {kind}", SIZES[kind]
    ours, theirs = (
        [outcomes.get((system, case_name(name, kind, n))) for n in (small, large)]
        for system in (FEEDLINE, TF_DATA)
    )
    present = [outcome for outcome in ours + theirs if outcome]
    if not present:
        return None, None
    if failed := next((outcome for outcome in present if outcome.error), None):
        return Row(label, "no result", remark=f"{failed.trial.system}: {failed.error}"), None
    costs = " / ".join(
        units.duration(side[1].median() / large) if side[1] else "–" for side in (ours, theirs)
    )
    if len(present) < 4:
        return Row(label, costs), None

    speedups = [our.speedups_over(their) for our, their in zip(ours, theirs)]
    growth = (ours[1].median() / large) / (ours[0].median() / small)
    copies = [measured(outcomes, COPY, case) for case in (FEW_COPIES, COPY)]
    if kind == "images" and all(copies):
        # The smaller array fits the CPU's cache, so that even a plain copy is not linear.
        growth /= max(1, (copies[1].median() / large) / (copies[0].median() / small))
    notes = [f"{statistics.median(speedups[0]):.2f}× at {small:,}"]
    notes.append("linear" if growth <= MOST_GROWTH else f"not linear: an element costs {growth:.1f}× more")
    keeps_up = all(statistics.median(ratios) >= 1 for ratios in speedups)
    if not keeps_up and kind == "images" and (copy := measured(outcomes, COPY, COPY)):
        cost = ours[1].median() / copy.median()
        keeps_up = cost <= COPY_ALLOWANCE
        notes.append(f"{cost:.2f} copies")
    is_met, trials = keeps_up and growth <= MOST_GROWTH, [outcome.trial for outcome in ours]
    ratio = units.ratio_with_range(speedups[1])
    return judged(label, is_met, trials, "; ".join(notes), result=costs, ratio=ratio), statistics.median(
        speedups[1]
    )


def describe(outcomes):
    yield Row("for each input element, at the larger size", "ours / tf.data")
    if copy := measured(outcomes, COPY, COPY):
        yield Row("one plain copy of an image", units.duration(copy.median() / SIZES["images"][1]))
    speedups = []
    for kind, builders in BUILDERS.items():
        for name in builders:
            row, speedup = operator_row(outcomes, name, kind)
            if row:
                yield row
            if speedup:
                speedups.append(speedup)
    label, total = "target: the median operator 5× tf.data", sum(map(len, BUILDERS.values()))
    if speedups:
        remark, ratio = f"{len(speedups)} of {total} rows measured", units.ratio_with_range(speedups)
        yield judged(label, statistics.median(speedups) >= 5, [], remark, ratio=ratio)
    else:
        yield Row(label, remark=NOT_MEASURED)


JOB = Job(
    trials=[
        Trial(FEEDLINE, measure_billion, case=BILLION),
        *(
            trial(system, bench, name, kind, n)
            for system, bench in [(FEEDLINE, FeedlineBench), (TF_DATA, TfBench)]
            for kind, builders in BUILDERS.items()
            for name in builders
            for n in SIZES[kind]
        ),
        *(
            Trial(COPY, functools.partial(measure_copies, count=n), case=case)
            for case, n in zip([FEW_COPIES, COPY], SIZES["images"])
        ),
    ],
    targets=[Ceiling(1, case=BILLION)],
    make_inputs=input_folder,
    is_stream=False,
    describe=describe,
)

"""The sweep's rows for `fl.io`, and for sources on many tiny files."""

import itertools

import numpy as np
import tensorflow as tf

import feedline as fl
from benchmarks import inputs
from benchmarks.sweep_cases import Case, call, loop, mapped, one_pass, other_ways, repeated

TINY_FILES = 10_000
PASS_RECORDS, PASS_BYTES = 1024, 16 << 20
TF_TYPES = {bytes: tf.string, np.int64: tf.int64, np.float32: tf.float32}


def examples(book):
    """For each kind of record: its name, batch size, values, and the spec of each given the `io` module."""
    rng = np.random.default_rng(0)
    tokens, floats = rng.integers(50_000, size=301), rng.random(1023, np.float32)
    for count in (1, 65536):
        yield f"{count}×3 scalars", count, {"id": 123456, "price": 1.5, "word": b"whale"}, False
    yield "16×1 MB string", 16, {"text": book[:1_000_000]}, False
    yield "256×1023 floats", 256, {"floats": floats}, False
    yield "256×301 ragged ints", 256, {"tokens": tokens}, True


def dtype_of(value):
    return (
        bytes if isinstance(value, bytes) else np.int64 if np.asarray(value).dtype.kind == "i" else np.float32
    )


def protobuf_example(values):
    message = tf.train.Example()
    for name, value in values.items():
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
        items = value.tolist() if isinstance(value, np.ndarray) else [value]
        getattr(message.features.feature[name], kind[type(items[0])]).value.extend(items)
    return message.SerializeToString()


def three_ways(row, record, count, ours, theirs):
    """TensorFlow's function is a graph, and its pipeline batches first, as its manual advises."""
    records, graph = np.array([record] * count, object), tf.function(theirs, autograph=False)
    one, batch = tf.constant([record]), tf.constant(records)
    repeats = max(1, min(PASS_RECORDS // count, PASS_BYTES // (len(record) * count)))
    pipeline = tf.data.Dataset.from_tensor_slices(batch).repeat(repeats).batch(count).map(theirs)
    yield Case(*row, "one", call(ours, record), {"TensorFlow": call(graph, one)})
    yield Case(*row, "batch", call(ours, records, count), {"TensorFlow": call(graph, batch, count)})
    peers = {"tf.data": one_pass(pipeline, count * repeats)}
    yield Case(*row, "pipeline", mapped(repeated(records, repeats), ours, count), peers)
    if row == ("parse_example", "256×1023 floats"):
        yield from other_ways(row, repeated(records, repeats), ours, count, peers)


def example_cases(shape, count, values, is_ragged, folder):
    ours, theirs, record = {}, {}, protobuf_example(values)
    for name, value in values.items():
        dtype, size = dtype_of(value), getattr(value, "shape", ())
        ours[name] = fl.io.VarLenFeature(dtype) if is_ragged else fl.io.FixedLenFeature(size, dtype)
        their_type = TF_TYPES[dtype]
        theirs[name] = (
            tf.io.RaggedFeature(their_type) if is_ragged else tf.io.FixedLenFeature(size, their_type)
        )

    def write(writer_type):
        with writer_type(str(folder / "written")) as writer:
            for _ in range(written):
                writer.write(record)

    yield from three_ways(
        ("parse_example", shape),
        record,
        count,
        lambda data: fl.io.parse_example(data, ours),
        lambda data: tf.io.parse_example(data, theirs),
    )
    if count > 1:
        written, peers = min(count, 4096), {"protobuf": call(protobuf_example, values)}
        yield Case("encode_example", shape, "one", call(fl.io.encode_example, values), peers)
        peers = {"TensorFlow": call(write, tf.io.TFRecordWriter, written)}
        yield Case("TFRecordWriter", shape, "batch", call(write, fl.io.TFRecordWriter, written), peers)


def sequence_cases():
    steps, shape = np.random.default_rng(0).random((51, 7), np.float32), "256×51 steps of 7 floats"
    ours = {"steps": fl.io.FixedLenSequenceFeature([7], np.float32)}
    theirs = {"steps": tf.io.FixedLenSequenceFeature([7], tf.float32)}

    def protobuf(steps):
        message = tf.train.SequenceExample()
        features = message.feature_lists.feature_list["steps"].feature
        for step in steps.tolist():
            features.add().float_list.value.extend(step)
        return message.SerializeToString()

    encode = call(lambda steps: fl.io.encode_sequence_example({}, {"steps": steps}), steps)
    yield Case("encode_sequence_example", shape, "one", encode, {"protobuf": call(protobuf, steps)})
    yield from three_ways(
        ("parse_sequence_example", shape),
        protobuf(steps),
        256,
        lambda data: fl.io.parse_sequence_example(data, None, ours),
        lambda data: tf.io.parse_sequence_example(data, None, theirs),
    )


def raw_cases(count, data):
    def copied(data):
        return np.frombuffer(data, np.float32).copy()

    def joined(records):
        return np.frombuffer(bytearray().join(records), np.float32).reshape(count, -1)

    row, records = (
        ("decode_raw", f"{count}×{len(data)} bytes"),
        [bytes(bytearray(data)) for _ in range(count)],
    )
    records, peers = np.array(records, object), {"NumPy": call(joined, records, count)}

    def ours(data):
        return fl.io.decode_raw(data, np.float32)

    yield Case(*row, "one", call(ours, data), {"NumPy": call(copied, data)})
    yield Case(*row, "batch", call(ours, records, count), peers)
    yield Case(*row, "pipeline", mapped(repeated(records, 4), ours, count), peers)


def read(path):
    with open(path, "rb") as file:
        return file.read()


def read_cases(shape, paths):
    peers = {"open().read()": loop(read, paths)}
    yield Case("read_file", shape, "one", loop(fl.io.read_file, paths), peers)
    yield Case("read_file", shape, "pipeline", mapped(np.array(paths, object), fl.io.read_file, 64), peers)


def file_cases(book, folder):
    lines, shape = book.splitlines(), f"{TINY_FILES} tiny files"
    texts = [str(folder / f"{number}.txt") for number in range(TINY_FILES)]
    records = [f"{path}.tfrecord" for path in texts]
    for text, record, line in zip(texts, records, itertools.cycle(filter(None, lines))):
        with open(text, "wb") as file, fl.io.TFRecordWriter(record) as writer:
            file.write(line + b"\n")
            writer.write(line)
    long = folder / "long.txt"
    long.write_bytes((b" ".join(lines)[:1_000_000].decode(errors="ignore").encode() + b"\n") * 16)
    (folder / "book.txt").write_bytes(book)
    yield from read_cases(shape, texts)
    yield from read_cases("1.2 MB file", [str(folder / "book.txt")] * 64)
    for name, paths, described, count in (
        ("TextLineDataset", texts, shape, TINY_FILES),
        ("TFRecordDataset", records, shape, TINY_FILES),
        ("TextLineDataset", [str(long)], "16×1 MB lines", 16),
    ):
        ours, theirs = (one_pass(getattr(module, name)(paths).batch(64), count) for module in (fl, tf.data))
        yield Case(name, described, "pipeline", ours, {"tf.data": theirs})


def cases(folder):
    book = (inputs.public_data("text") / "moby_dick.txt").read_text("utf-8-sig").encode()
    for example in examples(book):
        yield from example_cases(*example, folder)
    yield from sequence_cases()
    yield from raw_cases(65536, book[:12])
    yield from raw_cases(16, book[:1_000_000])
    yield from file_cases(book, folder)

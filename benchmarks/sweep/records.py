"""The sweep's rows for `fl.io`."""

import functools
import tempfile

import numpy as np
import tensorflow as tf

import feedline as fl
from benchmarks.sweep import sources, ways
from benchmarks.sweep.ways import PASSES, Case, call, our_pass, peer_pass, repeated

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


def parsing(way, record, count, ours, theirs):
    """TensorFlow's function is a graph, and its pipeline batches first, as its manual advises."""
    records, graph = np.array([record] * count, object), tf.function(theirs, autograph=False)
    if way == "one":
        return call(ours, record), {"TensorFlow": call(graph, tf.constant([record]))}
    if way == "batch":
        return call(ours, records, count), {"TensorFlow": call(graph, tf.constant(records), count)}
    repeats = max(1, min(PASS_RECORDS // count, PASS_BYTES // (len(record) * count)))
    pipeline = (
        tf.data.Dataset.from_tensor_slices(tf.constant(records)).repeat(repeats).batch(count).map(theirs)
    )
    return our_pass(way, repeated(records, repeats), ours, count), {
        "tf.data": peer_pass(way, pipeline, count * repeats)
    }


def parse_case(name, shape, record, count, ours, theirs):
    return Case(name, shape, functools.partial(parsing, record=record, count=count, ours=ours, theirs=theirs))


def writing(_way, record, count):
    def write(writer_type):
        with tempfile.NamedTemporaryFile() as file, writer_type(file.name) as writer:
            for _ in range(count):
                writer.write(record)

    return call(write, fl.io.TFRecordWriter, count), {"TensorFlow": call(write, tf.io.TFRecordWriter, count)}


def example_cases(shape, count, values, is_ragged):
    ours, theirs, record = {}, {}, protobuf_example(values)
    for name, value in values.items():
        dtype, size = dtype_of(value), getattr(value, "shape", ())
        ours[name] = fl.io.VarLenFeature(dtype) if is_ragged else fl.io.FixedLenFeature(size, dtype)
        their_type = TF_TYPES[dtype]
        theirs[name] = (
            tf.io.RaggedFeature(their_type) if is_ragged else tf.io.FixedLenFeature(size, their_type)
        )
    yield parse_case(
        "parse_example",
        shape,
        record,
        count,
        lambda data: fl.io.parse_example(data, ours),
        lambda data: tf.io.parse_example(data, theirs),
    )
    if count > 1:
        encoders = call(fl.io.encode_example, values), {"protobuf": call(protobuf_example, values)}
        yield Case("encode_example", shape, lambda _: encoders, ("one",))
        yield Case(
            "TFRecordWriter",
            shape,
            functools.partial(writing, record=record, count=min(count, 4096)),
            ("batch",),
        )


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
    yield Case(
        "encode_sequence_example", shape, lambda _: (encode, {"protobuf": call(protobuf, steps)}), ("one",)
    )
    yield parse_case(
        "parse_sequence_example",
        shape,
        protobuf(steps),
        256,
        lambda data: fl.io.parse_sequence_example(data, None, ours),
        lambda data: tf.io.parse_sequence_example(data, None, theirs),
    )


def decoding_raw(way, count, data):
    """NumPy joins a batch without a look at its lengths, and in this process whatever the way."""

    def ours(data):
        return fl.io.decode_raw(data, np.float32)

    def joined(records):
        return convert(np.frombuffer(bytearray().join(records), np.float32).reshape(count, -1))

    if way == "one":
        return call(ours, data), {"NumPy": call(lambda data: np.frombuffer(data, np.float32).copy(), data)}
    records, convert = np.array([bytes(bytearray(data)) for _ in range(count)], object), ways.converter(way)
    work = call(ours, records, count) if way == "batch" else our_pass(way, repeated(records, 2), ours, count)
    return work, {"NumPy": call(joined, records, count)}


def reading(way, paths):
    def read(path):
        with open(path, "rb") as file:
            return file.read()

    gather = functools.partial(np.array, dtype=object)
    return ways.function_of_elements(
        way, fl.io.read_file, {"open().read()": read}, np.array(paths, object), 32, gather
    )


def cases():
    book = sources.book()
    for example in examples(book):
        yield from example_cases(*example)
    yield from sequence_cases()
    for count, size in (65536, 12), (16, 1_000_000):
        yield Case(
            "decode_raw",
            f"{count}×{size} bytes",
            functools.partial(decoding_raw, count=count, data=book[:size]),
        )
    for shape, paths in (
        (sources.TINY, sources.files("text", sources.TINY)),
        ("500 kB file", sources.files("text", sources.LONG)[:1] * 64),
    ):
        yield Case("read_file", shape, functools.partial(reading, paths=paths), ("one", *PASSES))

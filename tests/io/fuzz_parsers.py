"""Compares the parsers with the protobuf library on generated and mutated records.

NUMBA_BOUNDSCHECK=1 python tests/io/fuzz_parsers.py ROUNDS [SEED]
"""

import collections
import math
import random
import sys

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, unknown_fields
from google.protobuf.message import DecodeError

from feedline import io
from feedline.core.columns import Bytes
from feedline.core.errors import DataError
from feedline.io.schema import schema_of
from feedline.io.tfrecord import _find_frames, checked_records
from feedline.kernels.cpu import framing, raw

KINDS = {bytes: 1, np.float32: 2, np.int64: 3}
NAMES = [
    "",
    "a",
    "a\0",
    "b",
    "é",
    "12345678",
    "123456789",
    *("k" * size + end for size in (31, 32, 130) for end in "xy"),
]
RECORDS_A_ROUND = 40


def message_classes():
    """Example's messages, cut into layers, since the parsers look only into the features that are wanted."""
    proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="fuzz.proto", syntax="proto3")

    def add(name, *fields):
        message = file.message_type.add(name=name)
        for field_name, number, kind, repeated in fields:
            field = message.field.add(name=field_name, number=number, label=3 if repeated else 1)
            if isinstance(kind, str):
                field.type, field.type_name = proto.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kind
        return message

    for name, kind in ("L1", proto.TYPE_BYTES), ("L2", proto.TYPE_FLOAT), ("L3", proto.TYPE_INT64):
        add(name, ("value", 1, kind, True))
    lists = [(f"list{number}", number, f"L{number}", False) for number in (1, 2, 3)]
    add("AllLists", *lists)
    feature = add("Feature", *lists)
    feature.oneof_decl.add(name="kind")
    for field in feature.field:
        field.oneof_index = 0
    add("Entry", ("key", 1, proto.TYPE_BYTES, False), ("value", 2, proto.TYPE_BYTES, True))
    add("Map", ("entries", 1, "Entry", True))
    add("Example", ("map", 1, "Map", False))
    add("Sequences", ("map", 2, "Map", False))
    pool = descriptor_pool.DescriptorPool()
    return {
        name: message_factory.GetMessageClass(descriptor)
        for name, descriptor in pool.AddSerializedFile(file.SerializeToString()).message_types_by_name.items()
    }


MESSAGES = message_classes()


class Refused(Exception):
    pass


def require(condition):
    if not condition:
        raise Refused


def has_group(message):
    if any(field.wire_type == 3 for field in unknown_fields.UnknownFieldSet(message)):
        return True
    return any(
        has_group(child)
        for field, value in message.ListFields()
        if field.message_type
        for child in ([value] if hasattr(value, "ListFields") else value)
    )


def decode(name, data):
    try:
        message = MESSAGES[name].FromString(data)
    except DecodeError:
        raise Refused from None
    require(not has_group(message))
    return message


def feature_values(data, dtype):
    """None if the Feature has no kind."""
    decode("AllLists", data)
    feature = decode("Feature", data)
    kind = feature.WhichOneof("kind")
    if kind is None:
        return None
    require(kind == f"list{KINDS[dtype]}")
    return list(getattr(feature, kind).value)


def expected_value(spec, messages, of_sequences):
    fixed = isinstance(spec, io.FixedLenFeature)
    free = isinstance(spec, io.VarLenFeature)
    if not (free or of_sequences):
        messages = [message for message in messages if message]
    require(messages or fixed or free or spec.allow_missing)
    message = messages[-1] if messages else b""
    if of_sequences:
        steps = [feature_values(step, spec.dtype) or [] for step in decode("L1", message).value]
        if free:
            return steps
        require(all(len(step) == math.prod(spec.shape) for step in steps))
        return np.array(steps, object).reshape(-1, *spec.shape).tolist()
    values = feature_values(message, spec.dtype)
    if free:
        return values or []
    if fixed and values is None:
        require(spec.default_value is not None)
        return plain(spec.default_value)
    size = math.prod(spec.shape)
    require(len(values) == size if fixed else len(values or []) % size == 0)
    return np.array(values or [], object).reshape(spec.shape if fixed else (-1, *spec.shape)).tolist()


def expected(record, features, of_sequences):
    try:
        entries = decode("Sequences" if of_sequences else "Example", record).map.entries
        require(all(len(entry.value) <= 1 for entry in entries))
        messages = collections.defaultdict(list)
        for entry in entries:
            messages[entry.key].append(b"".join(entry.value))
        return repr(
            [expected_value(spec, messages[name.encode()], of_sequences) for name, spec in features.items()]
        )
    except Refused:
        return None


def plain(value):
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return [plain(item) for item in value]
    return value if isinstance(value, bytes) else value.tolist()


def parsed(records, schema):
    columns = [column.rows() for column in schema.parse(Bytes.pack(records))]
    return [repr([plain(value) for value in row]) for row in zip(*columns)]


class Writer:
    """Writes any valid encoding. `oddness` is the chance of each unusual choice."""

    def __init__(self, generator, oddness):
        self.random, self.oddness = generator, oddness

    def odd(self):
        return self.random.random() < self.oddness

    def varint(self, value, longest=5):
        groups = [value >> shift & 0x7F for shift in range(0, max(1, value.bit_length()), 7)]
        if self.odd():
            groups += [0] * self.random.randint(0, longest - len(groups))
        return bytes(group | 0x80 for group in groups[:-1]) + bytes(groups[-1:])

    def field(self, number, payload):
        return self.varint(number << 3 | 2) + self.varint(len(payload)) + payload

    def message(self, fields):
        fields = list(fields)
        while self.odd():
            number, wire_type = (
                self.random.choice([1, 2, 3, 4, 77, 2**29 - 1]),
                self.random.choice([0, 1, 2, 5]),
            )
            payload = {0: self.integer(), 1: bytes(8), 2: b"\x02\x08\x01", 5: bytes(4)}[wire_type]
            fields.insert(self.random.randint(0, len(fields)), self.varint(number << 3 | wire_type) + payload)
        if self.odd():
            self.random.shuffle(fields)
        return b"".join(fields)

    def integer(self, bits=None):
        return self.varint(self.random.getrandbits(bits or self.random.randint(1, 64)), 10)

    def feature(self, dtype, count):
        if self.odd():
            dtype, count = self.random.choice(list(KINDS)), self.random.randint(0, 3)
        if dtype is bytes:
            items = [self.random.randbytes(self.random.choice([0, 1, 5, 5, 130])) for _ in range(count)]
            fields = [self.field(1, item[:9] + bytes(self.odd()) if count > 9 else item) for item in items]
        else:
            bits = self.random.choice([None, None, 7, 8])
            tag = b"\x08" if dtype is np.int64 else b"\x0d"
            values = [
                self.integer(bits) if dtype is np.int64 else self.random.randbytes(4) for _ in range(count)
            ]
            cut = self.random.randint(0, count) if self.odd() else count
            fields = [self.field(1, b"".join(values[:cut])), *(tag + value for value in values[cut:])]
        cut = self.random.randint(0, len(fields)) if self.odd() else 0
        lists = [
            self.field(KINDS[dtype], self.message(part)) for part in (fields[:cut], fields[cut:]) if part
        ]
        if self.odd():
            lists.insert(0, self.feature(self.random.choice(list(KINDS)), 2))
        return self.message([] if self.odd() else lists)

    def value(self, spec, of_sequences):
        size, steps = math.prod(getattr(spec, "shape", ())), self.random.choice([0, 1, 2, 3, 9])
        if of_sequences:
            free = isinstance(spec, io.VarLenFeature)
            counts = [self.random.randint(0, 3) if free else size for _ in range(min(steps, 3))]
            return self.message(self.field(1, self.feature(spec.dtype, count)) for count in counts)
        return self.feature(spec.dtype, size if isinstance(spec, io.FixedLenFeature) else size * steps)

    def record(self, features, of_sequences):
        entries = [
            self.field(
                1, self.message([self.field(1, name.encode()), self.field(2, self.value(spec, of_sequences))])
            )
            for name, spec in features.items()
            for _ in range(self.random.choice([0, 2]) if self.odd() else 1)
        ]
        cut = self.random.randint(0, len(entries)) if self.odd() else 0
        parts = [part for part in (entries[:cut], entries[cut:]) if part]
        return self.message(self.field(2 if of_sequences else 1, self.message(part)) for part in parts)


def random_spec(generator, of_sequences):
    dtype = generator.choice(list(KINDS))
    shape = generator.choice([(), (), (), (), (1,), (2,), (2, 3)])
    choice = generator.randrange(2 if of_sequences else 5)
    if choice == 0:
        return io.VarLenFeature(dtype)
    if choice == 1:
        return io.FixedLenSequenceFeature(shape, dtype, allow_missing=generator.random() < 0.7)
    default = generator.choice([None, b"", b"d\0"] if dtype is bytes else [None, 0, -7])
    return io.FixedLenFeature((140,) if generator.random() < 0.05 else shape, dtype, default)


def mutated(generator, record):
    data = bytearray(record)
    for _ in range(generator.choice([1, 1, 1, 2, 5])):
        at = generator.randint(0, len(data))
        byte = data[at] if at < len(data) else 0
        removed, inserted = generator.choice(
            [
                (1, [byte ^ 1 << generator.randrange(8)]),
                (1, [(byte + generator.choice([-1, 1])) % 256]),
                (1, [generator.choice([0, 0x08, 0x0A, 0x0D, 0x12, 0x1A, 0x7F, 0x80, 0xFF])]),
                (1, generator.randbytes(1)),
                (size := generator.randint(1, 11), [0xFF] * size),
                (0, generator.randbytes(size)),
                (size, []),
                (len(data), []),
            ]
        )
        data[at : at + removed] = inserted
    return bytes(data)


def fuzz_examples(generator, counts):
    of_sequences = generator.random() < 0.3
    names = generator.sample(NAMES, generator.randint(1, 6))
    written = {name: random_spec(generator, of_sequences) for name in names}
    wanted = {name: written[name] for name in generator.sample(names, generator.randint(1, len(names)))}
    schema = schema_of(wanted, of_sequences)
    good = {}
    for _ in range(RECORDS_A_ROUND):
        record = Writer(generator, generator.choice([0, 0, 0.01, 0.1])).record(written, of_sequences)
        if generator.random() < 0.6:
            record = mutated(generator, record)
        try:
            # Alone in its buffer, so that a read past its end is out of bounds.
            (found,) = parsed([record], schema)
            good[record] = found
        except DataError:
            found = None
        wish = expected(record, wanted, of_sequences)
        assert found == wish, f"{record!r}\n{schema}\nfound {found}\nexpected {wish}"
        counts["refused" if found is None else "parsed"] += 1
    repeats = generator.choice([1, 1, 1, 13])
    assert parsed(list(good) * repeats, schema) == list(good.values()) * repeats


def fuzz_frames(generator, counts):
    records = [generator.randbytes(generator.choice([0, 1, 9, 300])) for _ in range(4)]
    block = np.empty(sum(map(len, records)) + 4 * framing.OVERHEAD, np.uint8)
    framing.write_frames(np.frombuffer(b"".join(records), np.uint8), np.array(list(map(len, records))), block)
    for _ in range(4):
        data = np.frombuffer(mutated(generator, block.tobytes()), np.uint8)
        offsets = _find_frames(data, 0).offsets
        found, damaged = checked_records(Bytes(data, offsets[:-1], offsets[1:]))
        assert all(record in records for row, record in enumerate(found.rows()) if row not in damaged)
        counts["files"] += 1


def check_that_bounds_are_checked():
    memory = np.zeros(32, np.uint8)
    for start, size, room in (1, 8, 8), (-1, 1, 8), (0, 8, 7):
        try:
            raw.gather(memory[8:16], np.array([start]), np.array([size]), 0, memory[24:][:room])
        except IndexError:
            continue
        sys.exit("run this with NUMBA_BOUNDSCHECK=1")


def main(rounds, seed=0):
    check_that_bounds_are_checked()
    generator, counts = random.Random(seed), collections.Counter()
    for _ in range(rounds):
        fuzz_examples(generator, counts)
        fuzz_frames(generator, counts)
    assert min(counts["parsed"], counts["refused"]) > rounds * RECORDS_A_ROUND // 5
    print(dict(counts))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

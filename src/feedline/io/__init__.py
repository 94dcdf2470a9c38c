"""Records and files. Every function works inside `map` and on its own."""

from feedline.io.encode import encode_example, encode_sequence_example
from feedline.io.example import (
    parse_example,
    parse_sequence_example,
    parse_single_example,
    parse_single_sequence_example,
)
from feedline.io.features import Feature, FixedLenFeature, FixedLenSequenceFeature, VarLenFeature
from feedline.io.raw import decode_raw, read_file
from feedline.io.writer import TFRecordWriter

__all__ = [
    "Feature",
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "TFRecordWriter",
    "VarLenFeature",
    "decode_raw",
    "encode_example",
    "encode_sequence_example",
    "parse_example",
    "parse_sequence_example",
    "parse_single_example",
    "parse_single_sequence_example",
    "read_file",
]

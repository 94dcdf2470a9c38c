"""Feedline: input pipelines that keep accelerators fed."""

from feedline import image, io, random
from feedline.core.errors import DataError
from feedline.core.options import AUTOTUNE, Options
from feedline.core.spec import TensorSpec
from feedline.dataset import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Dataset
from feedline.profiler import diagnose, watch
from feedline.readers import (
    CsvDataset,
    FixedLengthRecordDataset,
    ImageFolderDataset,
    JsonlDataset,
    ParquetDataset,
    TarDataset,
    TextLineDataset,
    TFRecordDataset,
)

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "CsvDataset",
    "DataError",
    "Dataset",
    "FixedLengthRecordDataset",
    "ImageFolderDataset",
    "JsonlDataset",
    "Options",
    "ParquetDataset",
    "TFRecordDataset",
    "TarDataset",
    "TensorSpec",
    "TextLineDataset",
    "diagnose",
    "image",
    "io",
    "random",
    "watch",
]

"""A user's `features` dict, frozen."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from feedline.core.columns import Bytes, Column
from feedline.io.features import Feature, FixedLenFeature

if TYPE_CHECKING:
    from feedline.io.parser import Parser


@dataclass(frozen=True)
class Schema:
    names: tuple[str, ...]
    features: tuple[Feature, ...]
    # Whether these are a SequenceExample's feature lists.
    of_sequences: bool

    def parse(self, records: Bytes) -> list[Column]:
        """A column for each feature. A DataError's `row` is the record at fault."""
        return self._parser.parse(records) if self.names else []

    @functools.cached_property
    def _parser(self) -> Parser:
        # This imports Numba.
        from feedline.io.parser import Parser

        return Parser(self.names, self.features, self.of_sequences)

    def __reduce__(self) -> tuple[Any, ...]:
        return _schema, (self.names, self.features, self.of_sequences)


def schema_of(features: Mapping[str, Feature], of_sequences: bool = False) -> Schema:
    if type(features) is not dict and not isinstance(features, Mapping):
        raise TypeError(f"features must be a dict of names and specs, not {type(features).__name__}")
    key = tuple(features), tuple(features.values()), of_sequences
    try:
        return _schema(*key)
    except TypeError:
        # What cannot be hashed gets its own message too.
        _check(*key)
        raise


@functools.lru_cache(maxsize=256)
def _schema(names: tuple[str, ...], features: tuple[Feature, ...], of_sequences: bool) -> Schema:
    _check(names, features, of_sequences)
    return Schema(names, features, of_sequences)


def _check(names: tuple[Any, ...], features: tuple[Any, ...], of_sequences: bool) -> None:
    for name, feature in zip(names, features):
        if not isinstance(name, str):
            raise TypeError(f"a feature's name is a str, not {name!r}") from None
        if not isinstance(feature, Feature):
            kind = type(feature)
            raise TypeError(
                f"feature {name!r} must be an fl.io.FixedLenFeature, VarLenFeature or "
                f"FixedLenSequenceFeature, not {kind.__module__}.{kind.__name__}"
            ) from None
        if of_sequences and isinstance(feature, FixedLenFeature):
            raise TypeError(
                f"sequence feature {name!r} must be a FixedLenSequenceFeature or VarLenFeature"
            ) from None

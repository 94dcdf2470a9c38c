"""The functions that parse `tf.train.Example` and `tf.train.SequenceExample` records."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from feedline.core.columns import Bytes, Column, Dense, Ragged
from feedline.core.primitive import Params, Primitive
from feedline.io.batches import Batches, holds_batches, run_on_bytes
from feedline.io.features import Feature, FixedLenFeature, FixedLenSequenceFeature
from feedline.io.schema import Schema, schema_of

Features = Mapping[str, Feature]


def parse_example(serialized: Any, features: Features) -> dict[str, Any]:
    """The values of `features` in one serialized Example, or with a batch axis in a batch of them."""
    schema = schema_of(features)
    if not schema.names:
        raise ValueError("features is empty: name at least one feature to read")
    return _PARSE_EXAMPLE(serialized, schema=schema)  # type: ignore[no-any-return]


def parse_single_example(serialized: Any, features: Features) -> dict[str, Any]:
    """The same as `parse_example`."""
    return parse_example(serialized, features)


def parse_sequence_example(
    serialized: Any, context_features: Features | None = None, sequence_features: Features | None = None
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The context, the sequences, and the number of steps in each FixedLenSequenceFeature among them.

    Takes one serialized SequenceExample, or a batch, in which those sequences are padded.
    """
    context = schema_of({} if context_features is None else context_features)
    sequences = schema_of({} if sequence_features is None else sequence_features, of_sequences=True)
    if not (context.names or sequences.names):
        raise ValueError(
            "context_features and sequence_features are empty: name at least one feature to read"
        )
    return _PARSE_SEQUENCE_EXAMPLE(serialized, context=context, sequences=sequences)  # type: ignore[no-any-return]


def parse_single_sequence_example(
    serialized: Any, context_features: Features | None = None, sequence_features: Features | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """`parse_sequence_example` without the numbers of steps."""
    context, sequences, _ = parse_sequence_example(serialized, context_features, sequence_features)
    return context, sequences


def _run_parse_example(column: Column, schema: Schema) -> Any:
    def run(records: Bytes, batches: Batches | None) -> dict[str, Column]:
        return _named(schema, schema.parse(records), batches)

    return run_on_bytes(column, "parse_example", run)


def _run_parse_sequence_example(column: Column, context: Schema, sequences: Schema) -> Any:
    def run(records: Bytes, batches: Batches | None) -> tuple[dict[str, Column], ...]:
        context_columns, sequence_columns = context.parse(records), sequences.parse(records)
        lengths: dict[str, Column] = {
            name: Dense(steps.lengths) if batches is None else batches.stacked(Dense(steps.lengths))
            for name, feature, steps in zip(sequences.names, sequences.features, sequence_columns)
            if isinstance(feature, FixedLenSequenceFeature) and isinstance(steps, Ragged)
        }
        return (
            _named(context, context_columns, batches),
            _named(sequences, sequence_columns, batches),
            lengths,
        )

    return run_on_bytes(column, "parse_sequence_example", run)


def _named(schema: Schema, columns: list[Column], batches: Batches | None) -> dict[str, Column]:
    if batches is not None:
        columns = [_batched(feature, column, batches) for feature, column in zip(schema.features, columns)]
    return dict(zip(schema.names, columns))


def _batched(feature: Feature, column: Column, batches: Batches) -> Column:
    if isinstance(feature, FixedLenSequenceFeature) and isinstance(column, Ragged):
        padding = feature.default_value
        return batches.padded(column, feature.dtype() if padding is None else padding)
    return batches.stacked(column)


def _parse_example_on_rows(columns: Sequence[Column], params: Params) -> Params | None:
    fixed = all(isinstance(feature, FixedLenFeature) for feature in params["schema"].features)
    return params if fixed and holds_batches(columns[0]) else None


_PARSE_EXAMPLE = Primitive("parse_example", _run_parse_example, on_rows=_parse_example_on_rows)
_PARSE_SEQUENCE_EXAMPLE = Primitive("parse_sequence_example", _run_parse_sequence_example)

"""Make a `Dataset` from what a user passed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from lumenboost._data.adapters import conform, open_table
from lumenboost._data.checks import (
    describe_merging,
    inspect_features,
    inspect_numbers,
    large_sparse_columns,
    warn_of_merging,
)
from lumenboost._data.columns import Column, Exact, Frame, Levels, Numbers, Times, is_empty
from lumenboost._data.dataset import Dataset, Provenance
from lumenboost._data.dense import ArrayFeatures, snapshot
from lumenboost._data.encoding import (
    encode_columns,
    infer_schema,
    match_columns,
    match_frame,
    read_columns,
)
from lumenboost._data.features import DenseFeatures, Features, SparseFeatures
from lumenboost._data.schema import Schema
from lumenboost._data.sparse import select_columns
from lumenboost._data.targets import Targets
from lumenboost._errors import XGBoostError


@dataclass(frozen=True)
class Reading:
    """How to read a table."""

    missing: float
    n_threads: int
    names: Iterable[str] | None = None
    types: Iterable[str] | None = None
    enable_categorical: bool = True
    reference: Schema | None = None  # a schema to follow, rather than finding one in the data


def build_dataset(data: Any, reading: Reading, *, copy: bool, in_parts: bool = False) -> Dataset:
    """Read and check a table. Without `copy`, the result still looks at the user's memory.

    `in_parts` marks one batch of several, whose loss of precision is judged when they are joined.
    """
    reference = reading.reference
    text_allowed = bool(reference and reference.encoded)
    table = open_table(
        data, reading.missing, reading.n_threads, text_allowed=text_allowed, copy=copy
    )
    if isinstance(table, Frame):
        features, schema, provenance = _read_frame(table, reading)
        roundable: Iterable[tuple[int, Exact]] = provenance.exact.items()
    else:
        features, schema = _read_numbers(table, reading)
        # Taken one at a time and then dropped, since every column of an array might be large.
        roundable = inspect_features(features, schema)
        provenance = Provenance(dict(roundable) if in_parts else {})
    if isinstance(features, SparseFeatures):
        roundable = chain(roundable, large_sparse_columns(data, features))
    elif in_parts:
        roundable = ()
    # Data that follows a schema is not trained on alone, but must still be checked for infinities.
    warn_of_merging({i: describe_merging(c, schema, i) for i, c in roundable if reference is None})
    if copy and isinstance(features, DenseFeatures):
        features = snapshot(features, reading.n_threads)
    was_sparse = isinstance(features, SparseFeatures)
    targets = Targets(features.n_rows)
    return Dataset(
        features, schema, targets, reading.missing, was_sparse, reading.n_threads, provenance
    )


def _read_numbers(features: Features, reading: Reading) -> tuple[Features, Schema]:
    schema = Schema(features.n_columns).with_names(reading.names).with_types(reading.types)
    reference = reading.reference
    if reference is None:
        return features, schema
    positions = match_columns(schema.names, schema.n_features, reference, by_name=True)
    if not isinstance(positions, range):
        if isinstance(features, ArrayFeatures):
            absent = None if features.absent is None else features.absent[:, positions]
            array = features.array[:, positions]
            features = ArrayFeatures(array, features.missing, features.n_threads, absent)
        else:
            assert isinstance(features, SparseFeatures)
            features = select_columns(features, positions)
    _check_types_agree(reading, positions, reference, schema.n_features)
    features = conform(features, reference, False, reading.missing, reading.n_threads)
    return features, _named(reference, schema.names)


def _read_frame(frame: Frame, reading: Reading) -> tuple[Features, Schema, Provenance]:
    names, reference = frame.names, reading.reference
    if reading.names is not None:
        names = Schema(frame.n_columns).with_names(reading.names).names
    if reference is None:
        columns = read_columns(frame, range(frame.n_columns))
        if not reading.enable_categorical:
            _refuse_categories(Schema(frame.n_columns, names), columns)
        schema = infer_schema(names, columns)
        schema = schema if reading.types is None else schema.with_types(reading.types)
        in_place = True
    else:
        positions = match_frame(frame, names, reference, by_name=True)
        _check_types_agree(reading, positions, reference, frame.n_columns)
        columns, schema = read_columns(frame, positions), _named(reference, names)
        in_place = isinstance(positions, range)
        _warn_of_unread_times(columns, schema)
    features: Features
    if frame.block is not None and in_place and not schema.encoded:
        features = ArrayFeatures(frame.block, reading.missing, reading.n_threads)
        exact: Mapping[int, Exact] = dict(inspect_features(features, schema))
    else:
        features = encode_columns(columns, frame.n_rows, schema, reading.missing, reading.n_threads)
        exact = dict(_inspect_columns(columns, schema, reading))
    inferred = (i for i, c in enumerate(columns) if isinstance(c, Levels) and not c.declared)
    return features, schema, Provenance(exact, frozenset(inferred), True, frame.open_ended)


def _inspect_columns(
    columns: Sequence[Column], schema: Schema, reading: Reading
) -> Iterator[tuple[int, Exact]]:
    for index, column in enumerate(columns):
        if isinstance(column, Times) and index in schema.clocks:
            yield index, column._replace(values=column.values.copy())
        elif isinstance(column, Numbers) and index not in schema.encoded:
            large = inspect_numbers(column, schema, index, reading.missing, reading.n_threads)
            if large is not None:
                yield index, large


def _warn_of_unread_times(columns: Sequence[Column], reference: Schema) -> None:
    """The matrix may be for further training, which could have learned from them."""
    for index in sorted(reference.blank - reference.encoded):
        if isinstance(columns[index], Times) and not is_empty(columns[index]):
            reference.warn_once(
                f"The {reference.describe(index)} was empty in the data that ref or feature_types "
                "came from, so its times count as missing. To train on them, pass neither."
            )


def _named(reference: Schema, names: tuple[str, ...] | None) -> Schema:
    return replace(reference, names=names) if names and not reference.names else reference


def _check_types_agree(
    reading: Reading, positions: Sequence[int], reference: Schema, n_columns: int
) -> None:
    if reading.types is not None:
        places = np.array(positions, dtype=np.int64)
        declared = np.append(Schema(n_columns).with_types(reading.types).is_categorical, False)
        if (differs := (declared[places] != reference.is_categorical) & (places < n_columns)).any():
            raise XGBoostError(
                f"feature_types and ref disagree on whether "
                f"{reference.describe(int(differs.argmax()))} is categorical."
            )


def _refuse_categories(schema: Schema, columns: Sequence[Column]) -> None:
    for index, column in enumerate(columns):
        if isinstance(column, Levels):
            raise XGBoostError(
                f"The {schema.describe(index)} holds text or categories, but enable_categorical "
                "is False. Leave it at True, or turn the column into numbers."
            )

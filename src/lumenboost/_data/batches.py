"""A table that comes in parts: the batches of an iterator, or a worker's partitions.

Each part is read under a schema of its own. Joining them gives the dataset that the whole table
would have given. Batches that can be read again are let go of, so that a large table is never in
memory whole.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lumenboost._data.dataset import Dataset, Provenance, Reading, build_dataset
from lumenboost._data.tables.categories import unite_categories
from lumenboost._data.tables.checks import warn_of_merging
from lumenboost._data.tables.columns import Column, Exact, Numbers, absent_cells, is_empty
from lumenboost._data.tables.encoding import match_columns
from lumenboost._data.tables.features import (
    ArrayFeatures,
    Features,
    SparseFeatures,
    chunked,
    compress,
    stack_sparse,
    stacked,
)
from lumenboost._data.tables.fields import as_array, with_fields
from lumenboost._data.tables.from_cuda import DeviceFeatures
from lumenboost._data.tables.schema import Schema
from lumenboost._data.tables.times import Times, can_read, choose_clock, join_times
from lumenboost._errors import XGBoostError

# Where one column is in each batch.
_Sources: TypeAlias = Sequence[tuple[Dataset, int]]


# Binning makes several passes, so batches are kept up to this size. It does not change results.
KEPT_BYTES = 1 << 28


class Batch(NamedTuple):
    """Some rows, under a schema of their own."""

    dataset: Dataset
    fields: dict[str, np.ndarray]  # labels and the like, by argument name, with rows first
    features_for: Callable[[Schema], Features]


# Starts a new pass over all the batches.
Passes: TypeAlias = Callable[[], Iterator[Batch]]


def read_batch(data: Any, fields: Mapping[str, Any], reading: Reading, copy: bool = True) -> Batch:
    dataset = build_dataset(data, reading, copy=copy, in_parts=True)
    arrays = {name: as_array(value, name) for name, value in fields.items() if value is not None}
    targets = with_fields(dataset.given, arrays, dataset.schema.n_features)
    if targets.group_starts is None:
        targets.settled()  # the totals might agree by chance
    copies = {name: array.reshape(-1).copy() for name, array in arrays.items()}
    for name, values in (("label", targets.labels), ("base_margin", targets.base_margin)):
        if values is not None:
            copies[name] = values.T
    return Batch(dataset, copies, dataset.features_for)


def join_batches(batches: Sequence[Batch], reading: Reading, lazily: bool = False) -> Dataset:
    """Sparse batches are copied into one table, unless they are joined `lazily`."""
    if not batches:
        raise XGBoostError("The DataIter gave no batches, so there are no rows.")
    batches = [batch for batch in batches if batch.dataset.n_rows] or batches[:1]
    parts = [batch.dataset for batch in batches]
    schema, provenance = _join_schemas(parts)
    aligned = [batch.features_for(schema) for batch in batches]
    was_sparse = any(isinstance(features, SparseFeatures) for features in aligned)
    features: Features
    on_device = [own for own in aligned if isinstance(own, DeviceFeatures)]
    if len(on_device) == len(aligned):
        features = DeviceFeatures.joined(on_device)
    elif was_sparse and not lazily:
        features = stack_sparse(aligned)
    else:
        features = stacked(aligned, was_sparse)
    if reading.reference is None:
        warn_of_merging(provenance.exact.items(), schema)
    dataset = reading.dataset(features, schema, provenance)
    dataset.set_fields(_join_fields(batches))
    return dataset


def _join_fields(batches: Sequence[Batch]) -> dict[str, np.ndarray]:
    fields = {}
    for name in dict.fromkeys(name for batch in batches for name in batch.fields):
        pieces = [batch.fields[name] for batch in batches if name in batch.fields]
        if name == "feature_weights":
            if any(not np.array_equal(piece, pieces[0]) for piece in pieces):
                raise XGBoostError("The batches have different feature_weights.")
            fields[name] = pieces[0]
        elif len(pieces) < len(batches) or len({piece.shape[1:] for piece in pieces}) > 1:
            raise XGBoostError(f"Every batch must have {name}, with as many columns, or none may.")
        else:
            fields[name] = np.concatenate(pieces)
    return fields


def _join_schemas(parts: Sequence[Dataset]) -> tuple[Schema, Provenance]:
    """Follow the first batch's columns, with the categories and times of them all."""
    first, is_typed = parts[0].schema, parts[0].provenance.typed
    places = [_places_in(part, number, parts[0]) for number, part in enumerate(parts)]
    if not is_typed and not any(part.provenance.exact for part in parts):
        return first, Provenance()
    sources = [
        [(part, at[index]) for part, at in zip(parts, places, strict=True)]
        for index in range(first.n_features)
    ]
    exact = {
        index: _join_exact(column, sample, first.describe(index))
        for index, column in enumerate(sources)
        if (sample := _exact_sample(column)) is not None
    }
    inferred = frozenset(
        index
        for index, column in enumerate(sources)
        if any(at in part.provenance.inferred for part, at in column)
    )
    provenance = Provenance(exact, inferred, is_typed)
    follow_a_reference = all(part.schema.categories is first.categories for part in parts)
    if follow_a_reference or not is_typed:
        return first, provenance
    united = unite_schemas([part.schema for part in parts], places)
    clocks = {i: choose_clock(c) for i, c in exact.items() if isinstance(c, Times)}
    return replace(united, clocks=clocks), provenance


def unite_schemas(schemas: Sequence[Schema], places: Sequence[Sequence[int]]) -> Schema:
    """Give the first schema the types and categories of all, whose columns are at `places`."""
    first = schemas[0]
    columns = [
        [(schema, at[index]) for schema, at in zip(schemas, places, strict=True)]
        for index in range(first.n_features)
    ]
    return replace(
        first,
        types=tuple(map(_join_types, columns)),
        categories=tuple(_join_categories(c, first.describe(i)) for i, c in enumerate(columns)),
        blank=frozenset(i for i in first.blank if all(at in own.blank for own, at in columns[i])),
    )


def _join_types(column: Sequence[tuple[Schema, int]]) -> str:
    filled = [(schema, at) for schema, at in column if at not in schema.blank] or column
    types = {schema.types[at] for schema, at in filled if schema.types}
    return types.pop() if len(types) == 1 else "c" if "c" in types else "float"


def _join_categories(column: Sequence[tuple[Schema, int]], name: str) -> np.ndarray | None:
    found = [schema.categories[at] for schema, at in column if at not in schema.blank]
    known = [values for values in found if values is not None]
    if known and len(known) < len(found):
        raise _disagreement(name)
    return unite_categories(known) if known else None


def _disagreement(name: str) -> XGBoostError:
    return XGBoostError(f"The batches disagree on the type of {name}.")


def _places_in(part: Dataset, number: int, first: Dataset) -> Sequence[int]:
    own, wanted = part.schema, first.schema
    if own.n_features != wanted.n_features:
        raise XGBoostError(
            f"Batch {number} has {own.n_features} columns, but the first has {wanted.n_features}."
        )
    if part.provenance.typed != first.provenance.typed and (own.encoded or wanted.encoded):
        raise XGBoostError(f"Batch {number} and the first must both be dataframes, or neither.")
    return match_columns(own.names, own.n_features, wanted, by_name=True)


def _exact_sample(sources: _Sources) -> Exact | None:
    """Return the unrounded part of a column that settles its type, if it has one."""
    filled = [(part, at) for part, at in sources if at not in part.schema.blank] or sources
    found = [part.provenance.exact[at] for part, at in filled if at in part.provenance.exact]
    timestamps = [own for own in found if isinstance(own, Times) and own.kind == "datetime"]
    return next(iter(timestamps or found), None)  # dates among timestamps are their midnights


def _join_exact(sources: _Sources, sample: Exact, name: str) -> Exact:
    columns = [part.source_column(at) for part, at in sources]
    parts = [_values_like(sample, column, name) for column in columns]
    if isinstance(sample, Times):
        return sample._replace(values=join_times(parts))
    return Numbers(np.concatenate(parts), np.concatenate([absent_cells(own) for own in columns]))


def _values_like(sample: Exact, column: Column, name: str) -> np.ndarray:
    dtype = sample.values.dtype
    if is_empty(column):
        return np.full(len(column[0]), "NaT" if isinstance(sample, Times) else 0, dtype)
    if isinstance(column, Times) and isinstance(sample, Times) and can_read(sample.kind, column):
        return column.values
    if not (isinstance(column, Numbers) and isinstance(sample, Numbers)):
        raise _disagreement(name)
    values = np.nan_to_num(column.values)
    # Small integers were kept only as float32, and must not turn the large ones into floats.
    if values.dtype == np.float32 and dtype.kind == "i" and (values == np.rint(values)).all():
        return values.astype(np.int64) if np.abs(values).max() <= 2**24 else values
    return values


def first_pass(passes: Passes) -> list[Batch]:
    """Return every batch. The features of the later dense ones are fetched again when read."""
    cursor, batches, n_bytes = BatchCursor(passes), [], 0
    for number, batch in enumerate(passes()):
        if isinstance(features := batch.dataset.features, ArrayFeatures):
            n_bytes += features.array.nbytes
            if n_bytes > KEPT_BYTES:
                batch = cursor.release(number, batch)
        batches.append(batch)
    return batches


class BatchCursor:
    """A position in a later pass. It holds one batch, and is cheap to move only forwards."""

    def __init__(self, passes: Passes) -> None:
        self._passes = passes
        self._fingerprints: dict[int, tuple[int, ...]] = {}  # each begins with the number of rows
        self._rest: Iterator[tuple[int, Batch]] = iter(())
        self._current: tuple[int, Dataset] | None = None

    def release(self, number: int, batch: Batch) -> Batch:
        """Drop one dense batch's features, to be fetched again when they are read."""
        dataset = batch.dataset
        shape = (0, dataset.n_rows), dataset.schema.n_features
        self._fingerprints[number] = _fingerprint(batch)
        dataset.features = chunked(*shape, lambda _: self._fetch(number).features, False)

        def features_for(schema: Schema) -> Features:
            return chunked(*shape, lambda _: self._fetch(number).features_for(schema), False)

        return batch._replace(features_for=features_for)

    def record(self) -> Iterator[Batch]:
        """Make the first pass, noting what every later one must repeat."""
        for number, batch in enumerate(self._passes()):
            self._fingerprints[number] = _fingerprint(batch)
            yield batch

    def table(self, schema: Schema, is_sparse: bool) -> Features:
        """Return the rows of all the recorded batches."""
        sizes = {number: own[0] for number, own in self._fingerprints.items() if own[0]} or {0: 0}
        numbers, starts = list(sizes), [0, *accumulate(sizes.values())]

        def fetch(index: int) -> Features:
            return self._fetch(numbers[index]).features_for(schema)

        return chunked(starts, schema.n_features, fetch, is_sparse)

    def finish(self) -> None:
        """Run a later pass to its end, which must be where the first pass ended."""
        self._fetch(len(self._fingerprints) - 1)
        for number, _ in self._rest:
            raise _changed(number)

    def _fetch(self, number: int) -> Dataset:
        if self._current is not None and self._current[0] == number:
            return self._current[1]
        if self._current is None or self._current[0] > number:
            self._rest = enumerate(self._passes())
        self._current = None
        for at, batch in self._rest:
            if at in self._fingerprints and _fingerprint(batch) != self._fingerprints[at]:
                raise _changed(at)
            if at == number:
                self._current = number, batch.dataset
                return batch.dataset
        raise _changed(number)


def _changed(number: int) -> XGBoostError:
    return XGBoostError(
        f"The DataIter did not give the same batch {number} after reset(). It is read "
        "several times, and must give the same rows in the same order each time."
    )


def _fingerprint(batch: Batch) -> tuple[int, ...]:
    features, schema = batch.dataset.features, batch.dataset.schema
    values = (features.array,) if isinstance(features, ArrayFeatures) else compress(features)
    fields = [field for field in batch.fields.values() if not field.dtype.hasobject]
    categories = tuple(tuple(own.tolist()) for own in schema.categories if own is not None)
    meaning = hash((schema.names, categories, tuple(schema.clocks.items())))
    return features.n_rows, features.n_columns, meaning, *checksum(*values, *fields)


def checksum(*arrays: np.ndarray) -> tuple[int, ...]:
    """Hash each array's bytes, at the speed of memory. The result is never stored in a file."""
    from xxhash import xxh3_64_intdigest

    return tuple(xxh3_64_intdigest(array.ravel("K").view(np.uint8).data) for array in arrays)

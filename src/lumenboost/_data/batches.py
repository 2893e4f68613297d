"""Join batches of rows into the dataset that the whole table would have given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lumenboost._data.build import Reading, build_dataset
from lumenboost._data.categories import unite_categories
from lumenboost._data.checks import describe_merging, warn_of_merging
from lumenboost._data.columns import Column, Exact, Numbers, Times, absent_cells, is_empty
from lumenboost._data.dataset import Dataset, Provenance
from lumenboost._data.encoding import match_columns
from lumenboost._data.features import Features, SparseFeatures
from lumenboost._data.fields import as_array, with_fields
from lumenboost._data.pieces import stacked
from lumenboost._data.schema import Schema
from lumenboost._data.sparse import stack_sparse
from lumenboost._data.targets import Targets
from lumenboost._data.ticks import join_times
from lumenboost._data.times import can_read, choose_clock
from lumenboost._errors import XGBoostError

# Where one column is in each batch.
Sources: TypeAlias = Sequence[tuple[Dataset, int]]


class Batch(NamedTuple):
    """Some rows, under a schema of their own."""

    dataset: Dataset
    fields: dict[str, np.ndarray]  # labels and the like, by argument name, with rows first
    features_for: Callable[[Schema], Features]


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
    features = stack_sparse(aligned) if was_sparse and not lazily else stacked(aligned, was_sparse)
    if reading.reference is None:
        warn_of_merging({i: describe_merging(c, schema, i) for i, c in provenance.exact.items()})
    targets = with_fields(Targets(features.n_rows), _join_fields(batches), schema.n_features)
    return Dataset(
        features, schema, targets, reading.missing, was_sparse, reading.n_threads, provenance
    )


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


def _exact_sample(sources: Sources) -> Exact | None:
    """Return the unrounded part of a column that settles its type, if it has one."""
    filled = [(part, at) for part, at in sources if at not in part.schema.blank] or sources
    found = [part.provenance.exact[at] for part, at in filled if at in part.provenance.exact]
    timestamps = [own for own in found if isinstance(own, Times) and own.kind == "datetime"]
    return next(iter(timestamps or found), None)  # dates among timestamps are their midnights


def _join_exact(sources: Sources, sample: Exact, name: str) -> Exact:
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

"""Join batches of rows into the dataset that the whole table would have given."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lumenboost._data.build import Reading, build_dataset
from lumenboost._data.categories import unite_categories
from lumenboost._data.checks import describe_merging, warn_of_merging
from lumenboost._data.columns import Numbers, Times, is_empty
from lumenboost._data.dataset import Dataset, Provenance
from lumenboost._data.dense import StackedFeatures
from lumenboost._data.encoding import match_columns
from lumenboost._data.features import DenseFeatures
from lumenboost._data.fields import as_array, with_fields
from lumenboost._data.schema import Schema
from lumenboost._data.sparse import stack_sparse
from lumenboost._data.targets import Targets
from lumenboost._data.times import choose_clock
from lumenboost._errors import XGBoostError


class Batch(NamedTuple):
    """A private copy of some rows, under a schema of their own."""

    dataset: Dataset
    fields: dict[str, np.ndarray]  # labels and the like, by argument name, with rows first


def read_batch(data: Any, fields: Mapping[str, Any], reading: Reading) -> Batch:
    dataset = build_dataset(data, reading, copy=True, in_parts=True)
    arrays = {name: as_array(value, name) for name, value in fields.items() if value is not None}
    targets = with_fields(dataset.given, arrays, dataset.schema.n_features)
    if targets.group_starts is None:
        targets.settled()  # the totals might agree by chance
    copies = {name: array.reshape(-1).copy() for name, array in arrays.items()}
    for name, values in (("label", targets.labels), ("base_margin", targets.base_margin)):
        if values is not None:
            copies[name] = values.T
    return Batch(dataset, copies)


def join_batches(batches: Sequence[Batch], reading: Reading) -> Dataset:
    if not batches:
        raise XGBoostError("The DataIter gave no batches, so there are no rows.")
    batches = [batch for batch in batches if batch.dataset.n_rows] or batches[:1]
    parts = [batch.dataset for batch in batches]
    schema, provenance = _join_schemas(parts)
    aligned = [part.features_for(schema) for part in parts]
    dense = [features for features in aligned if isinstance(features, DenseFeatures)]
    was_sparse = len(dense) < len(aligned)
    features = stack_sparse(aligned) if was_sparse else StackedFeatures(dense)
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
    first = parts[0].schema
    places = [_places_in(part, number, parts[0]) for number, part in enumerate(parts)]
    categories, clocks = list(first.categories), dict(first.clocks)
    types = list(first.types or ())
    exact: dict[int, Numbers | Times] = {}
    inferred = set()
    is_shared = all(part.schema is first for part in parts)
    for index in range(first.n_features):
        sources = [(part, at[index]) for part, at in zip(parts, places, strict=True)]
        if any(at in part.provenance.inferred for part, at in sources):
            inferred.add(index)
        if any(at in part.provenance.exact for part, at in sources):
            exact[index] = column = _join_exact(sources, first.describe(index))
            if isinstance(column, Times) and not is_shared:
                clocks[index] = choose_clock(column)
        found = [v for part, at in sources if (v := part.schema.categories[at]) is not None]
        if found:
            categories[index] = unite_categories(found)
        if types:
            given = {part.schema.types[at] for part, at in sources if part.schema.types}
            types[index] = given.pop() if len(given) == 1 else "c" if "c" in given else "float"
    schema = replace(first, types=tuple(types) or None, categories=tuple(categories), clocks=clocks)
    provenance = Provenance(exact, frozenset(inferred), parts[0].provenance.typed)
    return first if is_shared else schema, provenance


def _places_in(part: Dataset, number: int, first: Dataset) -> Sequence[int]:
    own, wanted = part.schema, first.schema
    if own.n_features != wanted.n_features:
        raise XGBoostError(
            f"Batch {number} has {own.n_features} columns, but the first has {wanted.n_features}."
        )
    if part.provenance.typed != first.provenance.typed and (own.encoded or wanted.encoded):
        raise XGBoostError(f"Batch {number} and the first must both be dataframes, or neither.")
    return match_columns(own.names, own.n_features, wanted, by_name=True)


def _join_exact(sources: Sequence[tuple[Dataset, int]], name: str) -> Numbers | Times:
    columns = [part.source_column(at) for part, at in sources]
    sample = next(part.provenance.exact[at] for part, at in sources if at in part.provenance.exact)
    pieces = []
    for column in columns:
        if isinstance(column, Numbers) and isinstance(sample, Numbers):
            absent = np.isnan(column.values) if column.absent is None else column.absent
            pieces.append(Numbers(np.where(absent, 0, column.values), absent))
        elif isinstance(column, Times) and isinstance(sample, Times) and column.kind == sample.kind:
            pieces.append(Numbers(column.values))
        elif is_empty(column):
            count = len(column[0])
            blank = np.full(count, "NaT" if isinstance(sample, Times) else 0, sample.values.dtype)
            pieces.append(Numbers(blank, np.ones(count, dtype=np.bool_)))
        else:
            raise XGBoostError(f"The batches disagree on the type of {name}.")
    values = np.concatenate([piece.values for piece in pieces])
    if isinstance(sample, Times):
        return Times(values, sample.kind)
    return Numbers(values, np.concatenate([piece.absent for piece in pieces]))

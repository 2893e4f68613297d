"""Workers that each read their own rows agree on the schema that the whole table would have."""

from dataclasses import replace

import numpy as np

from lumenboost._data.batches import unite_schemas
from lumenboost._data.columns import Times
from lumenboost._data.dataset import Dataset
from lumenboost._data.dense import ArrayFeatures
from lumenboost._data.encoding import match_columns
from lumenboost._data.features import DenseFeatures
from lumenboost._data.schema import Clock, Schema
from lumenboost._data.sparse import CsrFeatures, compress
from lumenboost._data.times import whole_seconds
from lumenboost._errors import XGBoostError
from lumenboost._runtime.communicator import Communicator
from lumenboost._types import Longs


def agree_on_columns(dataset: Dataset, communicator: Communicator) -> Dataset:
    """Return this worker's rows under the common schema, and sparse if any worker's are."""
    outlines = communicator.allgather((dataset.n_rows, dataset.schema, dataset.was_sparse))
    _, schemas, sparse = zip(*([own for own in outlines if own[0]] or outlines), strict=True)
    places = [match_columns(own.names, own.n_features, schemas[0], True) for own in schemas]
    schema = unite_schemas(schemas, places) if schemas[0].types else schemas[0]
    found = {
        (index, own.clocks[at].kind): own.clocks[at]
        for own, positions in zip(schemas, places, strict=True)
        for index, at in enumerate(positions)
        if at in own.clocks and (at not in own.blank or index in schema.blank)
    }
    clocks: dict[int, Clock] = {}
    for (index, kind), clock in sorted(found.items()):
        if index in clocks:
            raise XGBoostError(f"The partitions disagree on the type of {schema.describe(index)}.")
        is_timestamp = kind == "datetime"
        origin = _median(_seconds(dataset, schema, index), communicator) if is_timestamp else 0
        clocks[index] = clock._replace(origin=origin)
    return _under(replace(schema, clocks=clocks), dataset, any(sparse))


def _under(schema: Schema, dataset: Dataset, is_sparse: bool) -> Dataset:
    if dataset.n_rows:
        dataset = replace(dataset.aligned_with(schema), schema=schema, cache={})
    else:
        nothing = ArrayFeatures(np.empty((0, schema.n_features), np.float32))
        dataset = replace(dataset, features=nothing, schema=schema)
    if is_sparse and isinstance(dataset.features, DenseFeatures):
        dataset.features = CsrFeatures(compress(dataset.features), schema.n_features)
    dataset.was_sparse = is_sparse
    return dataset


def _seconds(dataset: Dataset, schema: Schema, index: int) -> Longs:
    own = dataset.schema
    position = match_columns(own.names, own.n_features, schema, True)[index]
    column = dataset.provenance.exact.get(position)
    return whole_seconds(column) if isinstance(column, Times) else np.empty(0, np.int64)


def _median(values: Longs, communicator: Communicator) -> int:
    """Return the upper median of all workers' values, by bisection on counts."""
    values = np.sort(values)
    summaries = communicator.allgather((len(values), values[:1].tolist() + values[-1:].tolist()))
    bounds = [bound for _, own in summaries for bound in own]
    n_below = sum(count for count, _ in summaries) // 2
    low, high = min(bounds, default=0), max(bounds, default=0)
    while low < high:
        middle = (low + high) // 2
        if sum(communicator.allgather(int(np.searchsorted(values, middle, "right")))) > n_below:
            high = middle
        else:
            low = middle + 1
    return low

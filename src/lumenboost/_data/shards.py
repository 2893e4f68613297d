"""A table whose rows are spread over workers: each holds a *shard*, which it has read by itself.

Before they train or score, the workers agree on the schema that the whole table would have had,
and check that their shards are parts of one table. A worker with no rows follows the others.
"""

import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lumenboost._data.batches import unite_schemas
from lumenboost._data.bins.binning import Binned
from lumenboost._data.dataset import Dataset, Provenance
from lumenboost._data.tables.encoding import match_columns
from lumenboost._data.tables.features import ArrayFeatures, CsrFeatures, DenseFeatures, compress
from lumenboost._data.tables.fields import FLOAT_FIELDS
from lumenboost._data.tables.schema import Clock, Schema
from lumenboost._data.tables.targets import Targets
from lumenboost._data.tables.times import Times, whole_seconds
from lumenboost._errors import XGBoostError
from lumenboost._runtime.communicator import Communicator, current_communicator, require_equal
from lumenboost._types import Longs


class _Outline(NamedTuple):
    n_rows: int
    schema: Schema
    is_sparse: bool
    is_typed: bool
    is_open_ended: bool  # a LIBSVM file, whose last columns may merely be empty
    bins: int | None  # a checksum, if only they are kept


def as_shard(dataset: Dataset) -> Dataset:
    """Return the dataset under the workers' common schema. It is itself on a lone worker."""
    workers = current_communicator()
    if workers.size == 1:
        return dataset
    made_for, given, shard = dataset.cache.get("shard", (None, None, None))
    if made_for != (workers, dataset.schema):
        given, shard = None, _with_common_columns(dataset, workers)
    if given is not dataset.given:
        shard.given = _with_common_fields(dataset, shard.schema, workers)
        dataset.cache["shard"] = (workers, dataset.schema), dataset.given, shard
    return shard


def _with_common_columns(dataset: Dataset, workers: Communicator) -> Dataset:
    everyone = workers.allgather(_outline(dataset))
    if len({own.bins for own in everyone}) > 1:
        raise XGBoostError(
            "The workers' matrices do not have the same bins. Every worker must build its "
            "QuantileDMatrix inside the CommunicatorContext, or all must use a DMatrix."
        )
    outlines = _with_rows(everyone, [own.n_rows for own in everyone])
    if all(own.is_open_ended and own.is_sparse and not own.is_typed for own in outlines.values()):
        schema = max((own.schema for own in outlines.values()), key=lambda own: own.n_features)
    else:
        _require_same_columns(outlines)
        _require_same_types({rank: own.schema for rank, own in outlines.items()})
        schema = _common_schema([own.schema for own in outlines.values()], dataset, workers)
    if dataset.n_rows:
        shard = replace(dataset.aligned_with(schema), schema=schema, cache={})
    else:
        nothing = ArrayFeatures(np.empty((0, schema.n_features), np.float32))
        provenance = Provenance(typed=any(own.is_typed for own in outlines.values()))
        shard = replace(dataset, features=nothing, schema=schema, provenance=provenance, cache={})
    shard.was_sparse = any(own.is_sparse for own in outlines.values())
    if shard.was_sparse and isinstance(shard.features, DenseFeatures):
        shard.features = CsrFeatures(compress(shard.features), schema.n_features)
    return shard


def _with_rows(items: list[Any], row_counts: list[int]) -> dict[int, Any]:
    """Return, by rank, the items of the workers that have rows; or all, if none has."""
    return {
        rank: item for rank, item in enumerate(items) if row_counts[rank] or not any(row_counts)
    }


def _outline(dataset: Dataset) -> _Outline:
    provenance, binned, digest = dataset.provenance, dataset.binned, None
    if binned is not None:
        coding = (binned.page if isinstance(binned, Binned) else binned.pages.read(0)).coding
        layout = np.stack([coding.features[name] for name in ("n_bins", "n_codes")])
        digest = zlib.crc32(coding.edges.tobytes() + layout.tobytes(), checksum_of(dataset.schema))
    kinds = dataset.was_sparse, provenance.typed, provenance.open_ended
    return _Outline(dataset.n_rows, dataset.schema, *kinds, digest)


def checksum_of(schema: Schema) -> int:
    """Equal for schemas under which every value gets the same number."""
    categories = [own.tolist() for own in schema.categories if own is not None]
    meaning = (
        schema.names,
        schema.is_categorical.tolist(),
        categories,
        sorted(schema.clocks.items()),
    )
    return zlib.crc32(repr(meaning).encode())


def _require_same_columns(outlines: Mapping[int, _Outline]) -> None:
    """Named columns may come in any order."""
    (first_rank, first), *others = outlines.items()
    for rank, own in others:
        for lacking, holding in ((rank, first_rank), (first_rank, rank)):
            names = outlines[lacking].schema.names or ()
            if absent := sorted(set(outlines[holding].schema.names or ()).difference(names)):
                unnamed = "" if names else " Its columns have no names."
                raise XGBoostError(
                    f"The workers' columns differ: worker {holding} has {absent[0]!r}, and worker "
                    f"{lacking} does not.{unnamed}"
                )
        widths = {at: outlines[at].schema.n_features for at in (first_rank, rank)}
        require_equal({at: {"the number of columns": width} for at, width in widths.items()})
        if own.is_typed != first.is_typed and (own.schema.encoded or first.schema.encoded):
            raise XGBoostError(
                f"Workers {first_rank} and {rank} must both have dataframes, or neither."
            )


def _require_same_types(schemas: Mapping[int, Schema]) -> None:
    """A column that is empty on a worker may have any type there."""
    kinds: dict[str, dict[str, int]] = defaultdict(dict)  # for each column, a worker with each kind
    for rank, schema in schemas.items():
        for index in sorted(set(range(schema.n_features)) - schema.blank):
            kinds[schema.describe(index)].setdefault(_kind(schema, index), rank)
    for column, ranks in kinds.items():
        require_equal({rank: {f"the type of {column}": kind} for kind, rank in ranks.items()})


def _kind(schema: Schema, index: int) -> str:
    if index in schema.clocks:
        return schema.clocks[index].kind
    return "category" if schema.is_categorical[index] else "number"


def _common_schema(schemas: list[Schema], dataset: Dataset, workers: Communicator) -> Schema:
    places = [match_columns(own.names, own.n_features, schemas[0], True) for own in schemas]
    schema = unite_schemas(schemas, places) if schemas[0].types else schemas[0]
    found: dict[int, list[Clock]] = {}
    for own, positions in zip(schemas, places, strict=True):
        for index, at in enumerate(positions):
            if at in own.clocks and (at not in own.blank or index in schema.blank):
                found.setdefault(index, []).append(own.clocks[at])
    clocks = {index: own[0] for index, own in sorted(found.items())}
    for index, clock in clocks.items():
        # An origin that all share is the median of all, or else was taken from a reference.
        if any(other.origin != clock.origin for other in found[index]):
            origin = _median(_seconds(dataset, schema, index), workers)
            clocks[index] = clock._replace(origin=origin)
    return replace(schema, clocks=clocks)


def _seconds(dataset: Dataset, schema: Schema, index: int) -> Longs:
    own = dataset.schema
    if dataset.n_rows:
        position = match_columns(own.names, own.n_features, schema, True)[index]
        if isinstance(column := dataset.provenance.exact.get(position), Times):
            return whole_seconds(column)
    return np.empty(0, np.int64)


def _median(values: Longs, workers: Communicator) -> int:
    """Return the upper median of all workers' values, by bisection on counts."""
    values = np.sort(values)
    summaries = workers.allgather((len(values), values[:1].tolist() + values[-1:].tolist()))
    bounds = [bound for _, own in summaries for bound in own]
    n_below = sum(count for count, _ in summaries) // 2
    low, high = min(bounds, default=0), max(bounds, default=0)
    while low < high:
        middle = (low + high) // 2
        if sum(workers.allgather(int(np.searchsorted(values, middle, "right")))) > n_below:
            high = middle
        else:
            low = middle + 1
    return low


def _with_common_fields(dataset: Dataset, schema: Schema, workers: Communicator) -> Targets:
    """Return the targets, if all workers have the same fields. An empty shard is given them."""
    given = dataset.aligned_with(schema).given if dataset.n_rows else dataset.given
    arrays = {name: getattr(given, kept_as) for name, kept_as in FLOAT_FIELDS.items()}
    feature_weights = arrays.pop("feature_weights")
    shapes = {name: own.shape[:-1] for name, own in arrays.items() if own is not None}
    own = shapes, given.group_starts is not None, feature_weights
    counts, everyone = zip(*workers.allgather((given.n_rows, own)), strict=True)
    fields = _with_rows(list(everyone), list(counts))
    require_equal({rank: _described(*own) for rank, own in fields.items()})
    if given.n_rows:
        return given
    shapes, has_groups, feature_weights = next(iter(fields.values()))
    empty: Any = {FLOAT_FIELDS[name]: np.empty((*own, 0), "f4") for name, own in shapes.items()}
    starts = np.zeros(1, np.int64) if has_groups else None
    return replace(Targets(0, group_starts=starts, feature_weights=feature_weights), **empty)


def _described(shapes: dict[str, Any], has_groups: bool, feature_weights: Any) -> dict[str, object]:
    return {
        **{f"the number of columns of {name}": (*own, 1)[0] for name, own in shapes.items()},
        "having query groups": has_groups,
        "feature_weights": None if feature_weights is None else feature_weights.tolist(),
    }


def placed(targets: Targets, row_numbers: Longs, qid: np.ndarray | None) -> Targets:
    """Note where a shard's rows and query groups stand in the whole table. That decides sampling.

    It is for shards whose rows are scattered among each other's. Weights are by row.
    """
    targets = replace(targets, row_numbers=row_numbers)
    if qid is None:
        return targets
    own = np.unique(qid)
    if targets.weights is not None and targets.group_rows is not None and len(own) == len(qid):
        # With one row in every group, the rows' weights have been taken for the groups'.
        targets = replace(targets, weights=targets.weights[targets.group_rows])
    counted = own if targets.weights is None or not len(own) else own[targets.weights > 0]
    everyone = [ids for ids in current_communicator().allgather(counted) if len(ids)]
    if not len(own):
        return targets
    numbers = np.searchsorted(np.sort(np.concatenate(everyone or [counted])), own)
    return replace(targets, group_numbers=numbers.astype(np.int64))

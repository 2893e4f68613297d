"""From Dask collections to parts: the rows of one partition, each with its label and the like."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.sizeof import sizeof

from lumenboost._data.adapters import is_sparse
from lumenboost._data.fields import as_array, first_missing
from lumenboost._errors import XGBoostError
from lumenboost._types import Flags, Longs


class Part:
    """Rows of one partition: all of them, or those at `positions`."""

    def __init__(
        self, partition: int, data: Any, fields: dict[str, Any], positions: Longs | None = None
    ) -> None:
        self.partition, self.data, self.fields = partition, data, fields
        self.positions = positions

    @property
    def n_rows(self) -> int:
        return self.data.shape[0]

    def take(self, chosen: Flags) -> "Part":
        rows = np.flatnonzero(chosen)
        table = self.data.tocsr() if is_sparse(self.data) else getattr(self.data, "iloc", self.data)
        fields = {name: values[rows] for name, values in self.fields.items()}
        return Part(self.partition, table[rows], fields, rows)


@sizeof.register(Part)
def _size_of(part: Part) -> int:
    """Tells the scheduler that moving a part is dear."""
    return sizeof(part.data) + sizeof(part.fields)


class Parts(NamedTuple):
    """A table on the cluster."""

    bundles: list[Any]  # futures, each of a list of parts that must be trained on by one worker
    sizes: list[int]  # of each partition
    template: Part  # no rows: it stands in on a worker that has none of this table


def blocks_of(collection: Any, name: str, like: Any = None) -> list[Any]:
    """Return a delayed object for each partition, cut as those of `like` are."""
    if not (dask.is_dask_collection(collection) and hasattr(collection, "to_delayed")):
        raise TypeError(
            f"{name} must be a Dask array, dataframe or series, not {type(collection).__name__}."
        )
    if is_array(collection):
        chunks: dict[int, Any] = dict.fromkeys(range(1, collection.ndim), -1)
        if _has_known_rows(collection) and _has_known_rows(like):
            if len(collection) != len(like):
                raise XGBoostError(f"{name} has {len(collection)} rows, but data has {len(like)}.")
            chunks[0] = like.chunks[0]
        collection = collection.rechunk(chunks)
    # Optimising a dataframe may join its partitions, and those of its labels differently.
    blocks = collection.to_delayed(optimize_graph=is_array(collection))
    blocks = list(blocks.ravel() if isinstance(blocks, np.ndarray) else blocks)
    n_wanted = len(blocks) if like is None else len(blocks_of(like, "data"))
    if len(blocks) != n_wanted:
        raise XGBoostError(
            f"{name} has {len(blocks)} partitions, but data has {n_wanted}. They must be "
            "partitioned alike."
        )
    return blocks


def is_array(collection: Any) -> bool:
    return hasattr(collection, "chunks") and hasattr(collection, "numblocks")


def _has_known_rows(collection: Any) -> bool:
    return is_array(collection) and not np.isnan(collection.shape[0])


def compute_parts(client: Any, data: Any, fields: Mapping[str, Any]) -> Parts:
    """Compute the partitions, and leave them on their workers."""
    given = {name: value for name, value in fields.items() if value is not None}
    blocks = blocks_of(data, "data")
    columns = [blocks_of(value, name, data) for name, value in given.items()]
    join = dask.delayed(_make_bundle, pure=False)
    bundles = client.compute(
        [join(i, list(given), *row) for i, row in enumerate(zip(blocks, *columns, strict=True))]
    )
    sizes, ids = zip(*client.gather(client.map(_summarise, bundles)), strict=True)
    template = client.submit(_without_rows, bundles[0]).result()
    if "qid" in given:
        bundles = _reunite_groups(client, bundles, ids)
    return Parts(bundles, list(sizes), template)


def _make_bundle(partition: int, names: Sequence[str], data: Any, *columns: Any) -> list[Part]:
    fields = {name: as_array(column, name) for name, column in zip(names, columns, strict=True)}
    for name, values in fields.items():
        if len(values) != data.shape[0]:
            raise XGBoostError(
                f"In partition {partition}, {name} has {len(values)} rows and data has "
                f"{data.shape[0]}. They must be partitioned alike."
            )
    if "qid" in fields:
        fields["qid"] = fields["qid"].reshape(-1)
        if (row := first_missing(fields["qid"])) is not None:
            raise XGBoostError(f"qid is missing for row {row} of partition {partition}.")
    return [Part(partition, data, fields)]


def _summarise(bundle: list[Part]) -> tuple[int, np.ndarray]:
    return bundle[0].n_rows, np.unique(bundle[0].fields.get("qid", ()))


def _without_rows(bundle: list[Part]) -> Part:
    return bundle[0].take(np.zeros(bundle[0].n_rows, np.bool_))


def _reunite_groups(client: Any, bundles: list[Any], ids: Sequence[np.ndarray]) -> list[Any]:
    """Move the rows of each query group that spans partitions to the first of those."""
    filled = [own for own in ids if len(own)] or ids
    partitions = np.repeat(np.arange(len(ids)), [len(own) for own in ids])
    _, firsts, groups = np.unique(np.concatenate(filled), return_index=True, return_inverse=True)
    all_homes = np.split(partitions[firsts][groups], np.cumsum([len(own) for own in ids])[:-1])
    pieces = defaultdict(list)
    for partition, (bundle, own, homes) in enumerate(zip(bundles, ids, all_homes, strict=True)):
        for home in np.unique(homes).tolist():
            stays_whole = home == partition and (homes == home).all()
            piece = bundle if stays_whole else client.submit(_groups_of, bundle, own[homes == home])
            pieces[home].append(piece)
    return [own[0] if len(own) == 1 else client.submit(_joined, own) for own in pieces.values()]


def _groups_of(bundle: list[Part], ids: np.ndarray) -> list[Part]:
    return [bundle[0].take(np.isin(bundle[0].fields["qid"], ids))]


def _joined(bundles: list[list[Part]]) -> list[Part]:
    return [part for bundle in bundles for part in bundle]

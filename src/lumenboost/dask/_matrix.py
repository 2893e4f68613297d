"""DaskDMatrix and DaskQuantileDMatrix: tables whose rows stay on the workers.

A *part* is the rows of one partition, each with its label and the like. A *bundle* is a list of
parts that one worker must train on: a whole partition, or the pieces that make query groups whole.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.sizeof import sizeof
from distributed import Client, get_client

from lumenboost._data.tables.adapters import is_sparse
from lumenboost._data.tables.fields import as_array, first_missing
from lumenboost._errors import XGBoostError, warn
from lumenboost._keywords import tolerates_positional
from lumenboost._params import Params
from lumenboost._types import Flags, Longs
from lumenboost.core import Categories
from lumenboost.core._matrix import read_missing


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


class MatrixSpec(NamedTuple):
    """All that a worker needs to know of a table, apart from its own rows."""

    options: dict[str, Any]  # for `DMatrix`
    feature_weights: Any
    sizes: list[int]  # of each partition
    template: Part  # no rows: it stands in on a worker that has none of this table
    is_quantile: bool
    max_bin: int | None


class DaskDMatrix:
    """A `DMatrix` whose rows are the partitions of a Dask array or dataframe, in their order.

    Making one computes the partitions and keeps them on the workers. The arguments are those of
    `DMatrix`, with these differences:

    Parameters
    ----------
    client
        A `distributed.Client`, or None for the current one.
    label, weight, base_margin, qid, label_lower_bound, label_upper_bound
        Dask collections, partitioned as `data` is, with a value for each row. The rows of a query
        group all have the group's weight.
    group
        Must be None: use `qid`, whose groups may span partitions.
    """

    _is_quantile = False
    max_bin: int | None = None

    @tolerates_positional
    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | Categories | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
    ) -> None:
        client = checked_client(client)
        if group is not None:
            raise NotImplementedError("With Dask, give query groups as qid, and not as group.")
        if getattr(data, "ndim", 2) != 2:
            raise XGBoostError(f"data must have 2 dimensions, but has {data.ndim}.")
        self.missing = read_missing(missing)
        self.feature_names, self.feature_types = feature_names, feature_types
        self.enable_categorical = enable_categorical
        self._data, self._base_margin = data, base_margin
        is_lazy = hasattr(feature_weights, "compute")
        self._feature_weights = feature_weights.compute() if is_lazy else feature_weights
        fields = {
            "label": label,
            "weight": weight,
            "base_margin": base_margin,
            "qid": qid,
            "label_lower_bound": label_lower_bound,
            "label_upper_bound": label_upper_bound,
        }
        self._bundles, self._sizes, self._template = _compute_parts(client, data, fields)

    def num_row(self) -> int:
        """Return the number of rows, over all partitions."""
        return sum(self._sizes)

    def num_col(self) -> int:
        """Return the number of features."""
        return self._template.data.shape[1]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.num_row():,} rows, {self.num_col():,} features>"

    def __reduce__(self) -> Any:
        raise TypeError(f"A {type(self).__name__} refers to a live cluster, and cannot be pickled.")

    def _options(self) -> dict[str, Any]:
        """Return the arguments with which a partition is read as a `DMatrix`."""
        names = ("missing", "feature_names", "feature_types", "enable_categorical")
        return {name: getattr(self, name) for name in names}

    def _spec(self) -> MatrixSpec:
        rows, bins = (self._sizes, self._template), (self._is_quantile, self.max_bin)
        return MatrixSpec(self._options(), self._feature_weights, *rows, *bins)


class DaskQuantileDMatrix(DaskDMatrix):
    """A `DaskDMatrix` of which training keeps only the bins, beside Dask's own partitions.

    It takes `max_bin` and `ref` as `QuantileDMatrix` does. As an evaluation set, it always uses the
    bins of the training matrix.
    """

    _is_quantile = True

    @tolerates_positional
    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        *,
        max_bin: int | None = None,
        ref: DaskDMatrix | None = None,
        max_quantile_batches: int | None = None,
        **arguments: Any,
    ) -> None:
        if ref is not None and not isinstance(ref, DaskDMatrix):
            raise TypeError(f"ref must be a DaskDMatrix, not {type(ref).__name__}.")
        if max_quantile_batches is not None:
            warn("max_quantile_batches has no effect: quantile cuts are exact.")
        if max_bin is not None:
            self.max_bin = Params.parse({"max_bin": max_bin}).max_bin
        self._ref = ref
        super().__init__(client, data, label, **arguments)


def checked_client(client: Client | None) -> Client:
    if client is not None and not isinstance(client, Client):
        raise TypeError(
            f"client must be a distributed.Client or None, not {type(client).__name__}."
        )
    client = get_client() if client is None else client
    if client.asynchronous:
        raise NotImplementedError("lumenboost.dask needs a Client with asynchronous=False.")
    return client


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
    # Fusing an array's tasks with those of `dataframe.from_delayed` makes a cycle of them.
    with dask.config.set({"optimization.fuse.active": False}):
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


def _compute_parts(
    client: Any, data: Any, fields: Mapping[str, Any]
) -> tuple[list[Any], list[int], Part]:
    """Compute the partitions on the workers. Return futures of bundles, sizes and a template."""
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
    return bundles, list(sizes), template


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

"""DaskDMatrix and DaskQuantileDMatrix: tables whose rows stay on the workers."""

from collections.abc import Sequence
from typing import Any

from distributed import Client, get_client

from lumenboost._errors import XGBoostError, warn
from lumenboost._keywords import tolerates_positional
from lumenboost._params import Params
from lumenboost.core import Categories
from lumenboost.core._matrix_arguments import read_missing
from lumenboost.dask._local_matrix import Recipe
from lumenboost.dask._partitions import compute_parts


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
        self._parts = compute_parts(client, data, fields)

    def num_row(self) -> int:
        """Return the number of rows, over all partitions."""
        return sum(self._parts.sizes)

    def num_col(self) -> int:
        """Return the number of features."""
        return self._parts.template.data.shape[1]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.num_row():,} rows, {self.num_col():,} features>"

    def __reduce__(self) -> Any:
        raise TypeError(f"A {type(self).__name__} refers to a live cluster, and cannot be pickled.")

    def _options(self) -> dict[str, Any]:
        """Return the arguments with which a partition is read as a `DMatrix`."""
        names = ("missing", "feature_names", "feature_types", "enable_categorical")
        return {name: getattr(self, name) for name in names}

    def _recipe(self) -> Recipe:
        parts = self._parts
        return Recipe(
            self._options(),
            self._feature_weights,
            parts.sizes,
            parts.template,
            self._is_quantile,
            self.max_bin,
        )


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

"""The matrices that users build.

DMatrix                the values, in memory or (from a DataIter with a cache_prefix) on disk
QuantileDMatrix        only their bins, in memory
ExtMemQuantileDMatrix  only their bins, on disk
"""

import math
import numbers
import os
import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lumenboost._boosting.learner import checked_gpu
from lumenboost._data.batches import BatchCursor
from lumenboost._data.dataset import BinElsewhere, Dataset, Reading, build_dataset, quantize
from lumenboost._data.disk.external_memory import spill_batches
from lumenboost._data.disk.matrix_files import (
    matrix_from_bytes,
    matrix_to_bytes,
    read_uri,
    save_matrix,
)
from lumenboost._data.shards import as_shard
from lumenboost._data.tables.features import to_scipy
from lumenboost._data.tables.fields import FIELDS, FLOAT_FIELDS, read_rows, with_fields
from lumenboost._data.tables.from_cuda import DeviceFeatures
from lumenboost._errors import XGBoostError, did_you_mean, warn
from lumenboost._keywords import tolerates_positional
from lumenboost._params import Params
from lumenboost._params.values import AMBIENT
from lumenboost._runtime import resolve_threads
from lumenboost._runtime.communicator import current_communicator
from lumenboost.core._iterator import (
    Categories,
    DataIter,
    cache_for,
    each_batch,
    read_batches,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


class DMatrix:
    """A table to train on or predict for. It is a copy: later edits of the source do not reach it.

    Parameters
    ----------
    data
        A NumPy or CuPy array, or a list of rows; a SciPy sparse matrix, whose absent entries are
        missing; a pandas, Polars or Arrow table; a list of dicts, or a dict of columns; a
        `DataIter`; the path of a file from `save_binary`; or the path of a text file followed by
        ``?format=libsvm`` or ``?format=csv``.
    label
        One value for each row, or one column for each target.
    weight
        One weight for each row. With query groups, one for each group.
    base_margin
        Each row's starting margin, which takes the place of the model's intercept.
    missing
        A value that stands for missing, besides NaN.
    silent
        Kept for compatibility: building a matrix never prints.
    feature_names, feature_types
        One string for each column, replacing what a dataframe says. The types are ``"c"``
        (categorical), ``"q"``, ``"float"``, ``"int"`` and ``"i"`` (indicator). `feature_types` also
        takes the result of `get_categories`, to reuse those category codes.
    nthread
        The threads that read the data. None or -1 uses every core.
    group, qid
        Query groups for ranking: the number of rows in each consecutive group, or each row's
        query id, in any order. Groups given by `qid` are numbered by ascending id.
    label_lower_bound, label_upper_bound
        The interval that holds each row's survival time, for ``survival:aft``.
    feature_weights
        Each column's relative chance of being drawn in column sampling.
    enable_categorical
        If False, a text or categorical column is an error.
    data_split_mode
        Must be 0: data is split among workers by rows only.
    """

    _dataset: Dataset

    @tolerates_positional
    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | Categories | None = None,
        nthread: int | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        data_split_mode: int = 0,
    ) -> None:
        _refuse_column_split(data_split_mode)
        self._keep_settings(missing, nthread, silent)
        reading = self._reading(feature_names, feature_types, enable_categorical)
        self._dataset = self._read(data, reading, copy=True)
        self._dataset.set_fields(_fields_among(locals()))

    def _keep_settings(self, missing: float | None, nthread: int | None, silent: bool) -> None:
        self.missing = read_missing(missing)
        self.nthread = -1 if nthread is None else nthread
        self.silent = silent

    def _reading(self, names: Any, types: Any, enable_categorical: bool) -> Reading:
        reading = Reading(self.missing, _count_threads(self.nthread), names, types)
        if isinstance(types, Categories):
            reference = None if types.empty() else types._schema
            return replace(reading, types=None, reference=reference)
        return replace(reading, enable_categorical=enable_categorical is not False)

    @staticmethod
    def _read(data: Any, reading: Reading, copy: bool) -> Dataset:
        if isinstance(data, DataIter):
            return read_batches(data, reading, keep=copy)
        if isinstance(data, str | os.PathLike):
            return read_uri(os.fsdecode(data), reading)
        return build_dataset(data, reading, copy=copy)

    @tolerates_positional
    def set_info(
        self,
        *,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        feature_weights: Any = None,
    ) -> None:
        """Set any of the constructor's fields. None keeps a field, and an empty array clears it.

        If one of them is refused, the matrix stays as it was.
        """
        dataset = self._dataset
        schema = dataset.schema
        if feature_names is not None:
            schema = schema.with_names(feature_names)
        if feature_types is not None:
            schema = schema.with_types(feature_types)
        targets = with_fields(dataset.given, _fields_among(locals()), schema.n_features)
        dataset.set_schema(schema)
        dataset.targets = targets

    def get_float_info(self, field: str) -> np.ndarray:
        """Return a float32 copy of a field, which is empty if it was never set.

        The fields are label, weight, base_margin, label_lower_bound, label_upper_bound and
        feature_weights. Several targets or outputs come as one column each.
        """
        _check_field(field, FLOAT_FIELDS)
        values = getattr(self._dataset.given, FLOAT_FIELDS[field])
        if values is None:
            return np.empty(0, dtype=np.float32)
        return (values[0] if values.ndim == 2 and len(values) == 1 else values.T).copy()

    def get_uint_info(self, field: str) -> np.ndarray:
        """Return ``"group_ptr"``, the only such field: where each group starts, then the total."""
        _check_field(field, ("group_ptr",))
        starts = self._dataset.given.group_starts
        return np.empty(0, dtype=np.uint32) if starts is None else starts.astype(np.uint32)

    def set_float_info(self, field: str, data: Any) -> None:
        """Set one of the fields of `set_info`, by name."""
        _check_field(field, FIELDS)
        self._dataset.set_fields({field: data})

    def set_float_info_npy2d(self, field: str, data: Any) -> None:
        """Set a field by name from a two-dimensional array, as `set_float_info` also does."""
        self.set_float_info(field, data)

    def set_uint_info(self, field: str, data: Any) -> None:
        """Set ``"group"`` or ``"qid"``, by name."""
        self.set_float_info(field, data)

    def save_binary(self, fname: str | os.PathLike, silent: bool = True) -> None:
        """Write the matrix, atomically, to a file that ``DMatrix(fname)`` reads back.

        The format is lumenboost's own. Unless `silent`, print what was written.
        """
        self._require_raw_values("saved")
        save_matrix(self._dataset, fname)
        if not silent:
            print(f"Saved a {self.num_row()} x {self.num_col()} matrix to {os.fsdecode(fname)}.")

    def set_label(self, label: Any) -> None:
        """Set the labels: one for each row, or one column for each target."""
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        """Set the weights: one for each row or, with query groups, one for each group."""
        self.set_info(weight=weight)

    def set_base_margin(self, margin: Any) -> None:
        """Set each row's starting margin (log-odds, say, and not a probability)."""
        self.set_info(base_margin=margin)

    def set_group(self, group: Any) -> None:
        """Set the number of rows in each consecutive query group."""
        self.set_info(group=group)

    def get_label(self) -> np.ndarray:
        """Return the labels as float32: one for each row, or one column for each target."""
        return self.get_float_info("label")

    def get_weight(self) -> np.ndarray:
        """Return the weights of the rows or of the query groups; empty if none were set."""
        return self.get_float_info("weight")

    def get_base_margin(self) -> np.ndarray:
        """Return each row's starting margin, with a column for each output if there are several."""
        return self.get_float_info("base_margin")

    def get_group(self) -> np.ndarray:
        """Return the number of rows in each query group."""
        return np.diff(self.get_uint_info("group_ptr"))

    def get_data(self) -> "csr_matrix":
        """Return the values that are present. A QuantileDMatrix gives each one's bin edge."""
        return to_scipy(self._dataset.features)

    def get_quantile_cut(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `(indptr, values)`: feature j has the bin edges `values[indptr[j]:indptr[j+1]]`.

        A plain DMatrix has them once it has been trained on with ``tree_method="hist"``.
        """
        cuts = self._dataset.cuts
        if cuts is None:
            raise XGBoostError(
                "This matrix has no quantile cuts yet. Train on it, or use a QuantileDMatrix."
            )
        return cuts.as_xgboost()

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        """Return each feature's categories. `export_to_arrow` allows `to_arrow()` on the result."""
        return Categories(self._dataset.schema, export_to_arrow)

    def num_row(self) -> int:
        """Return the number of rows."""
        return self._dataset.n_rows

    def num_col(self) -> int:
        """Return the number of features."""
        return self._dataset.schema.n_features

    def num_nonmissing(self) -> int:
        """Return the number of cells that hold a value."""
        return self._dataset.count_present()

    def slice(self, rindex: Any, allow_groups: bool = False) -> "DMatrix":
        """Return a new matrix of the rows in `rindex`: row numbers, or a boolean mask.

        A matrix with query groups needs `allow_groups`; the result has neither the groups nor
        their weights.
        """
        self._require_raw_values("sliced")
        if self._dataset.given.group_starts is not None and not allow_groups:
            raise XGBoostError(
                "Slicing loses the query groups. Pass allow_groups=True, and set them afterwards."
            )
        part = DMatrix.__new__(DMatrix)
        part._keep_settings(self.missing, self.nthread, self.silent)
        part._dataset = self._dataset.take(read_rows(rindex, self.num_row()))
        return part

    @property
    def feature_names(self) -> list[str] | None:
        """The name of each column, or None."""
        names = self._dataset.schema.names
        return list(names) if names else None

    @feature_names.setter
    def feature_names(self, feature_names: Sequence[str] | None) -> None:
        self._dataset.set_schema(self._dataset.schema.with_names(feature_names))

    @property
    def feature_types(self) -> list[str] | None:
        """The type of each column (``"c"`` for categorical), or None."""
        types = self._dataset.schema.types
        return list(types) if types else None

    @feature_types.setter
    def feature_types(self, feature_types: Sequence[str] | None) -> None:
        self._dataset.set_schema(self._dataset.schema.with_types(feature_types))

    def __getstate__(self) -> dict[str, Any]:
        self._require_raw_values("pickled")
        return {**vars(self), "_dataset": matrix_to_bytes(self._dataset)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._dataset = matrix_from_bytes(state["_dataset"], _count_threads(self.nthread))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.num_row():,} rows, {self.num_col():,} features>"

    def _require_raw_values(self, action: str) -> None:
        if self._dataset.paging is not None:
            raise XGBoostError(f"A matrix in external memory cannot be {action}.")
        if self._dataset.binned is not None:
            raise XGBoostError(
                f"A QuantileDMatrix keeps only bins, so it cannot be {action}. Use a DMatrix."
            )


class QuantileDMatrix(DMatrix):
    """A matrix for ``tree_method="hist"`` that bins its data at once, in a quarter of the memory.

    It takes the arguments of `DMatrix`, and these:

    Parameters
    ----------
    max_bin
        The most bins for a feature. Training must use the same number. The default is that of
        `ref`, or else 256.
    ref
        The training matrix, when this one is for evaluation. Its bins, column order and
        categories are used.
    max_quantile_batches
        Has no effect, and warns: cuts are exact, so there is no sketch to tune.
    """

    @tolerates_positional
    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | Categories | None = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        data_split_mode: int = 0,
    ) -> None:
        _refuse_column_split(data_split_mode)
        self._keep_settings(missing, nthread, silent)
        n_bins = self._keep_binning(max_bin, ref, max_quantile_batches)
        fields = _fields_among(locals())
        if isinstance(data, DataIter) and fields:
            name = next(iter(fields))
            raise XGBoostError(f"With a DataIter, pass {name} batch by batch, to input_data.")
        reading = self._reading(feature_names, feature_types, enable_categorical)
        self._dataset = self._read(data, reading, copy=False)
        self._dataset.set_fields(fields)
        self._dataset = as_shard(self._dataset)
        reference = None if ref is None else as_shard(ref._dataset)
        quantize(self._dataset, n_bins, reference, elsewhere=_gpu_binner(self._dataset))

    def _keep_binning(
        self, max_bin: int | None, ref: DMatrix | None, max_quantile_batches: int | None
    ) -> int:
        """Check and keep these arguments, and return the number of bins."""
        if max_quantile_batches is not None:
            warn("max_quantile_batches has no effect: quantile cuts are exact.")
        if ref is not None and not isinstance(ref, DMatrix):
            raise TypeError(f"ref must be a DMatrix, not {type(ref).__name__}.")
        self.max_bin = max_bin
        self.ref = None if ref is None else weakref.ref(ref)
        return _choose_max_bin(max_bin, ref)

    def _reading(self, names: Any, types: Any, enable_categorical: bool) -> Reading:
        reading = super()._reading(names, types, enable_categorical)
        ref = None if self.ref is None else self.ref()
        if ref is None:
            return reading
        return replace(reading, reference=as_shard(ref._dataset).schema)

    @property
    def ref(self) -> "weakref.ref[DMatrix] | None":
        """A weak reference to the matrix whose bins this one uses, or None."""
        return self._ref

    @ref.setter
    def ref(self, ref: "weakref.ref[DMatrix] | None") -> None:
        self._ref = ref


class ExtMemQuantileDMatrix(QuantileDMatrix):
    """A `QuantileDMatrix` for a table larger than memory. It gives the very same model.

    The iterator is read twice. Pages of bins are kept in a new folder at its `cache_prefix`, or
    else among the system's temporary files, and are removed along with the matrix.

    Parameters
    ----------
    data
        A `DataIter`, which passes labels, weights and the like with each batch.
    cache_host_ratio
        Must be None: it divides a GPU's cache.

    The others are those of `QuantileDMatrix`.
    """

    @tolerates_positional
    def __init__(
        self,
        data: DataIter,
        *,
        missing: float | None = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        cache_host_ratio: float | None = None,
    ) -> None:
        if not isinstance(data, DataIter):
            raise TypeError(f"data must be a DataIter, not {type(data).__name__}.")
        if cache_host_ratio is not None:
            raise XGBoostError("cache_host_ratio divides a GPU's cache. Leave it at None.")
        self._keep_settings(missing, nthread, silent=False)
        n_bins = self._keep_binning(max_bin, ref, max_quantile_batches)
        reading = self._reading(None, None, enable_categorical)
        cursor = BatchCursor(partial(each_batch, data, reading))
        with cache_for(data) as (folder, page_bytes):
            self._dataset = as_shard(spill_batches(cursor.record(), reading, folder, page_bytes))
            again = cursor.table(self._dataset.schema, self._dataset.was_sparse)
            quantize(self._dataset, n_bins, None if ref is None else as_shard(ref._dataset), again)
            cursor.finish()


def read_missing(missing: Any) -> float:
    try:
        return math.nan if missing is None else float(missing)
    except (TypeError, ValueError):
        raise XGBoostError(f"missing must be a number, not {missing!r}.") from None


def _count_threads(nthread: int) -> int:
    if not isinstance(nthread, numbers.Real) or not float(nthread).is_integer():
        raise XGBoostError(f"nthread must be an integer, not {nthread!r}.")
    return resolve_threads(int(nthread) if nthread > 0 else AMBIENT.get()["nthread"])


def _refuse_column_split(data_split_mode: int) -> None:
    if data_split_mode != 0:
        raise XGBoostError("data_split_mode must be 0: data is split among workers by rows only.")


def _check_field(field: str, choices: Any) -> None:
    if field not in choices:
        raise XGBoostError(
            f"There is no field {field!r} here; the choices are {', '.join(choices)}."
            + did_you_mean(str(field), choices)
        )


def _gpu_binner(dataset: Dataset) -> BinElsewhere | None:
    """Return what bins a table on the GPU that it is on; None if it is on none."""
    if not isinstance(dataset.features, DeviceFeatures) or current_communicator().size > 1:
        return None
    device = f"cuda:{dataset.features.array.device.id}"
    return partial(checked_gpu(device).bin_on, device)


def _choose_max_bin(max_bin: int | None, ref: DMatrix | None) -> int:
    binned = None if ref is None else ref._dataset.binned
    if max_bin is None and binned is not None:
        return binned.cuts.max_bin
    chosen = Params.parse({} if max_bin is None else {"max_bin": max_bin}).max_bin
    if binned is not None and chosen != binned.cuts.max_bin:
        raise XGBoostError(f"max_bin is {chosen}, but ref was built with {binned.cuts.max_bin}.")
    return chosen


def _fields_among(arguments: dict[str, Any]) -> dict[str, Any]:
    """Pick the labels, weights and the like that a method was given."""
    return {name: arguments[name] for name in FIELDS if arguments[name] is not None}

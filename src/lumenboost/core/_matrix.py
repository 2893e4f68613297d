"""DMatrix: a table of features with its labels, weights and groups."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lumenboost._data.build import Reading, build_dataset
from lumenboost._data.dataset import Dataset
from lumenboost._data.fields import FIELDS, FLOAT_FIELDS, read_rows, with_fields
from lumenboost._data.sparse import to_scipy
from lumenboost._errors import XGBoostError, did_you_mean
from lumenboost._keywords import tolerates_positional
from lumenboost.core._data_iter import DataIter, read_batches
from lumenboost.core._matrix_arguments import count_threads, read_missing, refuse_column_split
from lumenboost.core._matrix_categories import Categories

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


class DMatrix:
    """A table to train on or predict for. It is a copy: later edits of the source do not reach it.

    Parameters
    ----------
    data
        A NumPy array or a list of rows; a SciPy sparse matrix, whose absent entries are missing;
        a pandas, Polars or Arrow table; a list of dicts, or a dict of columns; a `DataIter`; the
        path of a file from `save_binary`; or the path of a text file followed by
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
        refuse_column_split(data_split_mode)
        self._keep_settings(missing, nthread, silent)
        reading = self._reading(feature_names, feature_types, enable_categorical)
        self._dataset = self._read(data, reading, copy=True)
        self._set_fields(
            label=label,
            weight=weight,
            base_margin=base_margin,
            group=group,
            qid=qid,
            label_lower_bound=label_lower_bound,
            label_upper_bound=label_upper_bound,
            feature_weights=feature_weights,
        )

    def _keep_settings(self, missing: float | None, nthread: int | None, silent: bool) -> None:
        self.missing = read_missing(missing)
        self.nthread = -1 if nthread is None else nthread
        self.silent = silent

    def _reading(self, names: Any, types: Any, enable_categorical: bool) -> Reading:
        reading = Reading(self.missing, count_threads(self.nthread), names, types)
        if isinstance(types, Categories):
            reference = None if types.empty() else types._schema
            return replace(reading, types=None, reference=reference)
        return replace(reading, enable_categorical=enable_categorical is not False)

    @staticmethod
    def _read(data: Any, reading: Reading, copy: bool) -> Dataset:
        if isinstance(data, DataIter):
            return read_batches(data, reading, keep=copy)
        if isinstance(data, str | os.PathLike):
            from lumenboost._data.uris import read_uri

            return read_uri(os.fsdecode(data), reading)
        return build_dataset(data, reading, copy=copy)

    def _set_fields(self, **fields: Any) -> None:
        dataset = self._dataset
        dataset.targets = with_fields(dataset.given, fields, dataset.schema.n_features)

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
        values = (label, weight, base_margin, label_lower_bound, label_upper_bound, feature_weights)
        fields = dict(zip(FIELDS, (*values, group, qid), strict=True))
        targets = with_fields(dataset.given, fields, schema.n_features)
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
        self._set_fields(**{field: data})

    def set_float_info_npy2d(self, field: str, data: Any) -> None:
        """Do the same as `set_float_info`."""
        self.set_float_info(field, data)

    def set_uint_info(self, field: str, data: Any) -> None:
        """Set ``"group"`` or ``"qid"``, by name."""
        self.set_float_info(field, data)

    def save_binary(self, fname: str | os.PathLike, silent: bool = True) -> None:
        """Write the matrix, atomically, to a file that ``DMatrix(fname)`` reads back.

        The format is lumenboost's own. Unless `silent`, print what was written.
        """
        from lumenboost._data.matrix_file import save_matrix

        self._require_raw_values("saved")
        save_matrix(self._dataset, fname)
        if not silent:
            print(f"Saved a {self.num_row()} x {self.num_col()} matrix to {os.fsdecode(fname)}.")

    def set_label(self, label: Any) -> None:
        """Set the labels: one for each row, or one column for each target."""
        self._set_fields(label=label)

    def set_weight(self, weight: Any) -> None:
        """Set the weights: one for each row or, with query groups, one for each group."""
        self._set_fields(weight=weight)

    def set_base_margin(self, margin: Any) -> None:
        """Set each row's starting margin (log-odds, say, and not a probability)."""
        self._set_fields(base_margin=margin)

    def set_group(self, group: Any) -> None:
        """Set the number of rows in each consecutive query group."""
        self._set_fields(group=group)

    def get_label(self) -> np.ndarray:
        """Return the labels."""
        return self.get_float_info("label")

    def get_weight(self) -> np.ndarray:
        """Return the weights."""
        return self.get_float_info("weight")

    def get_base_margin(self) -> np.ndarray:
        """Return the starting margins."""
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
        from lumenboost._data.matrix_file import matrix_to_bytes

        self._require_raw_values("pickled")
        return {**vars(self), "_dataset": matrix_to_bytes(self._dataset)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from lumenboost._data.matrix_file import matrix_from_bytes

        vars(self).update(state)
        self._dataset = matrix_from_bytes(state["_dataset"], count_threads(self.nthread))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.num_row():,} rows, {self.num_col():,} features>"

    def _require_raw_values(self, action: str) -> None:
        if self._dataset.paging is not None:
            raise XGBoostError(f"A matrix in external memory cannot be {action}.")
        if self._dataset.binned is not None:
            raise XGBoostError(
                f"A QuantileDMatrix keeps only bins, so it cannot be {action}. Use a DMatrix."
            )


def _check_field(field: str, choices: Any) -> None:
    if field not in choices:
        raise XGBoostError(
            f"There is no field {field!r} here; the choices are {', '.join(choices)}."
            + did_you_mean(str(field), choices)
        )

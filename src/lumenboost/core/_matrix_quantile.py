"""QuantileDMatrix: a matrix that keeps each value's bin and not the value."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lumenboost._data.build import Reading
from lumenboost._data.quantizing import quantize
from lumenboost._errors import XGBoostError, warn
from lumenboost._keywords import tolerates_positional
from lumenboost._params import Params
from lumenboost.core._data_iter import DataIter
from lumenboost.core._matrix import DMatrix
from lumenboost.core._matrix_arguments import refuse_column_split
from lumenboost.core._matrix_categories import Categories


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
        refuse_column_split(data_split_mode)
        self._keep_settings(missing, nthread, silent)
        n_bins = self._keep_binning(max_bin, ref, max_quantile_batches)
        fields = {
            "label": label,
            "weight": weight,
            "base_margin": base_margin,
            "group": group,
            "qid": qid,
            "label_lower_bound": label_lower_bound,
            "label_upper_bound": label_upper_bound,
            "feature_weights": feature_weights,
        }
        if isinstance(data, DataIter):
            _refuse_fields_beside_batches(fields)
        reading = self._reading(feature_names, feature_types, enable_categorical)
        self._dataset = self._read(data, reading, copy=False)
        self._set_fields(**fields)
        quantize(self._dataset, n_bins, None if ref is None else ref._dataset)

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
        return reading if ref is None else replace(reading, reference=ref._dataset.schema)

    @property
    def ref(self) -> "weakref.ref[DMatrix] | None":
        """A weak reference to the matrix whose bins this one uses, or None."""
        return self._ref

    @ref.setter
    def ref(self, ref: "weakref.ref[DMatrix] | None") -> None:
        self._ref = ref


def _choose_max_bin(max_bin: int | None, ref: DMatrix | None) -> int:
    binned = None if ref is None else ref._dataset.binned
    if max_bin is None and binned is not None:
        return binned.cuts.max_bin
    chosen = Params.parse({} if max_bin is None else {"max_bin": max_bin}).max_bin
    if binned is not None and chosen != binned.cuts.max_bin:
        raise XGBoostError(f"max_bin is {chosen}, but ref was built with {binned.cuts.max_bin}.")
    return chosen


def _refuse_fields_beside_batches(fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        if value is not None:
            raise XGBoostError(f"With a DataIter, pass {name} batch by batch, to input_data.")

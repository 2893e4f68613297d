"""Read a pandas DataFrame or Series."""

from typing import Any

import numpy as np
import pandas as pd

from lumenboost._data.tables.columns import (
    FEW_ROWS,
    Column,
    Frame,
    Levels,
    Numbers,
    UnsupportedColumn,
    column_from_array,
    column_from_levels,
    column_from_objects,
    unique_names,
)
from lumenboost._data.tables.times import Times, read_periods

_NULLABLE_ARRAYS = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)


def read_frame(data: Any) -> Frame:
    if isinstance(data, pd.Series):
        data = data.to_frame()
    names = unique_names(data.columns.tolist())
    n_rows = len(data.index)
    # The public way builds a Series per column, which costs more than a whole one-row prediction.
    blocks = getattr(getattr(data, "_mgr", None), "blocks", None)
    if blocks is None:
        return Frame(n_rows, len(names), names, lambda index: _read(data.iloc[:, index].array))

    def read(index: int) -> Column:
        values = blocks[data._mgr.blknos[index]].values
        return _read(values[data._mgr.blklocs[index]] if values.ndim == 2 else values)

    return Frame(n_rows, len(names), names, read, _as_one_array(data, blocks))


def _as_one_array(data: Any, blocks: tuple[Any, ...]) -> np.ndarray | None:
    if len(blocks) == 1:
        values = blocks[0].values
        if type(values) is np.ndarray and values.dtype.kind in "fiub":
            return data.to_numpy()
    return None


def _read(array: Any) -> Column:
    if isinstance(array, np.ndarray):
        return _factorize(array) if array.dtype == object else column_from_array(array)
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return Levels(array.codes, dtype.categories, declared=True)
    if isinstance(array, _NULLABLE_ARRAYS):
        zero = dtype.numpy_dtype.type(0)
        return Numbers(array.to_numpy(dtype.numpy_dtype, na_value=zero), array.isna())
    if isinstance(dtype, pd.ArrowDtype):
        from lumenboost._data.tables.from_arrow import read_column

        return read_column(array.__arrow_array__())
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Times(array.tz_convert(None).to_numpy(), "datetime", str(dtype.tz))
    if isinstance(dtype, pd.PeriodDtype):
        return read_periods(array, array.freqstr)
    if isinstance(dtype, pd.StringDtype | pd.IntervalDtype):
        return _factorize(array)
    return _read(np.asarray(array))


def _factorize(array: Any) -> Column:
    if len(array) <= FEW_ROWS:
        return column_from_objects(list(array))
    try:
        codes, levels = pd.factorize(array)
    except TypeError as error:
        raise UnsupportedColumn(f"object ({error})") from None
    return column_from_levels(codes, levels.tolist())

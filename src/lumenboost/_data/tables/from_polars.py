"""Read a Polars DataFrame, LazyFrame or Series, or an Arrow stream when PyArrow is absent."""

import contextlib
import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl

from lumenboost._data.tables.columns import (
    FEW_ROWS,
    Column,
    Frame,
    Levels,
    Numbers,
    UnsupportedColumn,
    column_from_levels,
    column_from_objects,
    object_array,
)
from lumenboost._data.tables.times import Times
from lumenboost._errors import XGBoostError, warn

_NUMPY_TYPES = {
    *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
    *(pl.Float32, pl.Float64, pl.Boolean),
}
_TIME_KINDS = {pl.Date: "date", pl.Datetime: "datetime", pl.Duration: "duration"}


def read_frame(data: Any) -> Frame:
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    elif not isinstance(data, pl.DataFrame):
        data = pl.DataFrame(data)
    names = tuple(data.columns)
    block = _one_row_of_numbers(data) if data.height == 1 and len(names) > 1 else None
    return Frame(data.height, len(names), names, lambda i: _read(data.to_series(i)), block)


def _one_row_of_numbers(data: pl.DataFrame) -> np.ndarray | None:
    """Fetch the row in one call, several times faster than column by column."""
    try:
        row = data.row(0)
    except (pl.exceptions.PanicException, OverflowError, ValueError):
        return None  # a time that Python's calendar lacks
    return np.array([row], dtype=np.float64) if set(map(type, row)) <= {float, int, bool} else None


def _read(series: pl.Series) -> Column:
    dtype = series.dtype.base_type()
    if dtype in _NUMPY_TYPES:
        if not series.null_count():
            return Numbers(series.to_numpy())
        filled = series.fill_null(False if dtype is pl.Boolean else 0)
        return Numbers(filled.to_numpy(), series.is_null().to_numpy())
    if dtype in _TIME_KINDS:
        zone = getattr(series.dtype, "time_zone", None) or ""
        return Times(series.to_numpy(), _TIME_KINDS[dtype], zone)
    if dtype is pl.Time:
        return Times(series.cast(pl.Int64).cast(pl.Duration("ns")).to_numpy(), "time")
    if isinstance(series.dtype, pl.Enum):
        levels = object_array(series.dtype.categories.to_list())
        return Levels(_codes_of(series), levels, declared=True)
    # A Categorical's own codes depend on what else the process has read, so it counts as text.
    if dtype in (pl.String, pl.Categorical) and len(series) > FEW_ROWS:
        text = series.cast(pl.String)
        distinct = text.unique().drop_nulls()
        return column_from_levels(_codes_of(text.cast(pl.Enum(distinct))), distinct.to_list())
    if dtype in (pl.String, pl.Categorical, pl.Binary, pl.Object, pl.Null):
        return column_from_objects(series.to_list())
    if series.dtype.is_numeric():
        # Wide integers and whole decimals are often keys, which float64 might merge unnoticed.
        if series.dtype.is_integer() or getattr(series.dtype, "scale", None) == 0:
            with contextlib.suppress(pl.exceptions.PolarsError):
                return _read(series.cast(pl.Int64))
        return Numbers(series.cast(pl.Float64).to_numpy())
    raise UnsupportedColumn(str(series.dtype))


def _codes_of(series: pl.Series) -> np.ndarray:
    physical = series.to_physical()
    return (physical.cast(pl.Int32).fill_null(-1) if series.null_count() else physical).to_numpy()


def read_stream(data: Any) -> Frame:
    capsule = data.__arrow_c_stream__()  # only once, as a stream may not start again
    dictionaries = _dictionary_columns(capsule)
    try:
        frame = pl.DataFrame(SimpleNamespace(__arrow_c_stream__=lambda *_, **__: capsule))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise XGBoostError(
            f"Install pyarrow to read this {type(data).__name__}. Without it an Arrow stream goes "
            f"through Polars, which says: {error}"
        ) from None
    if lost := [name for name in dictionaries if frame.schema.get(name) != pl.Enum]:
        warn(
            f"Install pyarrow to read these dictionary columns as their declared categories: "
            f"{', '.join(map(repr, lost))}. Without it they count as plain text or numbers."
        )
    return read_frame(frame)


class _Schema(ctypes.Structure):
    """`ArrowSchema` of Arrow's C data interface."""


_Schema._fields_ = (
    *((name, ctypes.c_char_p) for name in ("format", "name", "metadata")),
    *((name, ctypes.c_int64) for name in ("flags", "n_children")),
    ("children", ctypes.POINTER(ctypes.POINTER(_Schema))),
    ("dictionary", ctypes.c_void_p),
    ("release", ctypes.CFUNCTYPE(None, ctypes.POINTER(_Schema))),
    ("private_data", ctypes.c_void_p),
)
_GET_SCHEMA = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(_Schema))
_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _dictionary_columns(capsule: Any) -> list[str]:
    """Ask the stream itself, since Polars decodes a dictionary of numbers and leaves no trace."""
    stream, schema = _open_capsule(capsule, b"arrow_array_stream"), _Schema()
    get_schema = _GET_SCHEMA.from_address(stream)  # the first field of `ArrowArrayStream`
    if get_schema(stream, schema) != 0:
        return []  # Polars will meet the same fault, and report it
    try:
        fields = (schema.children[index].contents for index in range(schema.n_children))
        return [(field.name or b"").decode() for field in fields if field.dictionary]
    finally:
        schema.release(schema)

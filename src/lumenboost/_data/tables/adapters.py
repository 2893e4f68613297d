"""Recognise what a user passed as data, and present it as `Features` without copying it.

Arrays, sparse matrices, lists and dicts are read here. Each dataframe library has a `from_` module,
which is imported when one of its tables is first seen.
"""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np

from lumenboost._data.tables.columns import (
    Column,
    Frame,
    column_from_array,
    column_from_objects,
    is_null,
    unique_names,
    with_nones,
)
from lumenboost._data.tables.encoding import (
    check_width,
    encode_columns,
    infer_schema,
    match_frame,
    read_columns,
)
from lumenboost._data.tables.features import ArrayFeatures, Features, from_scipy
from lumenboost._data.tables.from_cuda import is_on_device, open_array
from lumenboost._data.tables.schema import Schema, check_size
from lumenboost._errors import XGBoostError

# Bare numbers, which are taken as they are, or columns with types, which need a schema.
Table: TypeAlias = Features | Frame


def adapt(
    data: Any,
    missing: float = math.nan,
    schema: Schema | None = None,
    validate: bool = True,
    n_threads: int = 1,
) -> tuple[Features, Schema]:
    """Return the features of `data`, and the schema that they follow.

    Given a model's schema, the features are made to follow it: columns are matched by name (by
    position without `validate`) and categories by value. Infinities are let through.
    """
    table: Table
    if type(data) is np.ndarray and data.ndim == 2 and data.dtype.kind == "f":
        check_size(*data.shape)
        table = ArrayFeatures(data, missing, n_threads)
        if schema is not None and schema.n_features == table.n_columns:
            check_bare_numbers(schema)
            return table, schema
    else:
        table = open_table(data, missing, n_threads, text_allowed=bool(schema and schema.encoded))
    if schema is not None:
        return conform(table, schema, validate, missing, n_threads), schema
    if not isinstance(table, Frame):
        return table, Schema(table.n_columns)
    columns = read_columns(table, range(table.n_columns))
    schema = infer_schema(table.names, columns)
    return encode_columns(columns, table.n_rows, schema, missing, n_threads), schema


def conform(
    table: Table, schema: Schema, by_name: bool, missing: float, n_threads: int
) -> Features:
    """Return a table's features as a model with that schema reads them."""
    if not isinstance(table, Frame):
        check_width(table.n_columns, schema)
        check_bare_numbers(schema)
        return table
    positions = match_frame(table, table.names, schema, by_name)
    if table.block is not None and isinstance(positions, range) and not schema.encoded:
        return ArrayFeatures(table.block, missing, n_threads)
    return encode_columns(read_columns(table, positions), table.n_rows, schema, missing, n_threads)


def check_bare_numbers(schema: Schema, are_codes: bool = False) -> None:
    """Check that an array can stand for a dataframe. `are_codes` is the user's word for it."""
    for index, clock in schema.clocks.items():
        if clock.kind == "datetime":
            raise XGBoostError(
                f"In the training data {schema.describe(index)} held timestamps, which an array "
                "of numbers cannot stand for. Pass a dataframe."
            )
    if schema.renumbered and not are_codes:
        schema.warn_once(
            f"In the training data {schema.describe(schema.renumbered[0])} had integer categories, "
            "but an array's numbers are read as category codes (0, 1, 2...), not as those "
            "integers. Pass a dataframe, unless they are codes."
        )


def open_table(
    data: Any, missing: float, n_threads: int, *, text_allowed: bool = False, copy: bool = False
) -> Table:
    """Recognise any supported container. `copy` asks that a sparse result share no memory."""
    if isinstance(data, Features | Frame):
        return data
    if is_sparse(data):  # first, as one format is a dict
        return from_scipy(data, missing, copy)
    if (frame := _open_frame(data)) is not None:
        check_size(frame.n_rows, frame.n_columns)
        return frame
    if is_on_device(data):
        return open_array(data, missing)
    if isinstance(data, list | tuple):
        check_size(len(data))
        data = _array_from_rows(data)
    elif not hasattr(data, "__array__") and not hasattr(data, "__array_interface__"):
        raise TypeError(
            f"data of type {type(data).__name__} is not supported. Pass a NumPy array, a SciPy "
            "sparse matrix, a pandas, Polars or Arrow table, a list of rows, or a dict."
        )
    array = data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
    return _open_array(array, missing, n_threads, text_allowed)


def _open_frame(data: Any) -> Frame | None:
    if (read_frame := frame_reader(data.__class__)) is not None:
        return read_frame(data)
    if isinstance(data, Mapping) and not hasattr(data, "__array__"):
        return _read_dict(data)
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        return _read_records(data)
    return None


@lru_cache(maxsize=64)
def frame_reader(cls: type) -> Callable[[Any], Frame] | None:
    """Return the reader for a class of dataframe or series, importing only its own library."""
    for base in cls.__mro__:
        library, name = base.__module__.partition(".")[0], base.__name__
        if name in _FRAME_CLASSES.get(library, ()):
            return import_module(f"{__package__}.from_{library.removeprefix('py')}").read_frame
    return _read_stream if hasattr(cls, "__arrow_c_stream__") else None


_FRAME_CLASSES = {
    "pandas": ("DataFrame", "Series"),
    "polars": ("DataFrame", "LazyFrame", "Series"),
    "pyarrow": ("Table", "RecordBatch", "RecordBatchReader", "Array", "ChunkedArray"),
}


def _read_stream(data: Any) -> Frame:
    """Read any table that exports an Arrow stream: through PyArrow, or else through Polars."""
    library = "polars" if find_spec("pyarrow") is None else "arrow"
    return import_module(f"{__package__}.from_{library}").read_stream(data)


def _read_records(rows: Sequence[Any]) -> Frame:
    """Columns come in the order that their keys first appear. An absent key is a missing value."""
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise TypeError(f"Row {number} of data is a {type(row).__name__}, but row 0 is a dict.")
    keys = list(dict.fromkeys(key for row in rows for key in row))

    def read(index: int) -> Column:
        key = keys[index]
        return column_from_objects([row.get(key) for row in rows])

    return Frame(len(rows), len(keys), unique_names(keys), read, open_ended=True)


def _read_dict(data: Mapping[Any, Any]) -> Frame:
    lengths = {key: _length_of(value, key) for key, value in data.items()}
    first, n_rows = next(iter(lengths.items()), (None, None))
    for key, length in lengths.items():
        if length != n_rows:
            raise XGBoostError(
                f"In data, {first!r} holds {_describe(n_rows)} and {key!r} holds "
                f"{_describe(length)}. A dict must be one row, or columns of one length."
            )
    if n_rows is None:
        return _read_records([data])
    columns = list(data.values())
    return Frame(n_rows, len(columns), unique_names(list(data)), lambda i: _read_column(columns[i]))


def _length_of(value: Any, key: Any) -> int | None:
    """Return the length of a column, or None for a single value."""
    n_dimensions = len(getattr(value, "shape", "1"))
    if isinstance(value, str | bytes) or not hasattr(value, "__len__") or not n_dimensions:
        return None
    if n_dimensions > 1 or isinstance(value, Mapping | set | frozenset):
        raise XGBoostError(
            f"In data, {key!r} holds a {type(value).__name__} that is neither a value nor a column."
        )
    return len(value)


def _describe(length: int | None) -> str:
    return "a single value" if length is None else f"a column of length {length:,}"


def _read_column(values: Any) -> Column:
    if (read_frame := frame_reader(values.__class__)) is not None:
        return read_frame(values).read(0)
    if isinstance(values, np.ndarray):
        return column_from_array(values)
    if type(values).__module__.startswith("pandas"):  # an index or an array, with a type to keep
        return _read_column(sys.modules["pandas"].Series(values))
    return column_from_objects(list(values))


def is_sparse(data: Any) -> bool:
    issparse = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    return issparse is not None and issparse(data)


def _array_from_rows(rows: list | tuple) -> np.ndarray:
    try:
        array = np.asarray(rows)
    except ValueError:
        raise XGBoostError("The rows of data do not all have the same length.") from None
    # NumPy turns every number into text when one cell is text.
    return np.asarray(rows, dtype=object) if array.dtype.kind in "US" else array


def _open_array(array: np.ndarray, missing: float, n_threads: int, text_allowed: bool) -> Table:
    if (names := array.dtype.names) is not None and array.ndim == 1:
        check_size(len(array))
        return Frame(len(array), len(names), names, lambda i: column_from_array(array[names[i]]))
    if array.ndim != 2:
        raise XGBoostError(
            f"data must be a 2-dimensional matrix, but has shape {array.shape}. Reshape your data: "
            "use reshape(-1, 1) for a single feature, or reshape(1, -1) for a single row."
        )
    check_size(*array.shape)
    kind = array.dtype.kind
    if kind in "mM" or (kind in "OUST" and text_allowed and _holds_more_than_numbers(array)):
        return Frame(len(array), array.shape[1], None, lambda i: column_from_array(array[:, i]))
    absent = None
    if isinstance(array, np.ma.MaskedArray):
        absent = np.ma.getmaskarray(array) if np.ma.is_masked(array) else None
        array = np.asarray(array.data)
    if kind in "OUST":
        array = numbers_from_objects(array if absent is None else with_nones(array, absent))
    elif kind not in "fiub":
        problem = "Complex data not supported" if kind == "c" else "Unsupported type"
        raise XGBoostError(f"{problem}: data has dtype {array.dtype}.")
    return ArrayFeatures(array, missing, n_threads, absent)


def _holds_more_than_numbers(array: np.ndarray) -> bool:
    return not all(
        isinstance(cell, int | float | np.number) or is_null(cell) for cell in array.flat
    )


def numbers_from_objects(array: np.ndarray, argument: str = "data") -> np.ndarray:
    """Convert an array of Python objects or text to float64, naming the first cell that fails."""
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        out = np.empty(array.shape, dtype=np.float64)
    for place, cell in np.ndenumerate(array.astype(object)):
        try:
            out[place] = math.nan if is_null(cell) else float(cell)
        except (TypeError, ValueError, OverflowError) as error:
            where = ", ".join(f"{a} {i}" for a, i in zip(("row", "column"), place, strict=False))
            hint = " Text and times need a dataframe." if argument == "data" else ""
            failure = TypeError if isinstance(error, TypeError) else XGBoostError
            raise failure(f"{argument} must hold numbers, but at {where}: {error}.{hint}") from None
    return out

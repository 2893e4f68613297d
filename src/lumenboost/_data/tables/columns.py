"""The three kinds of column that every dataframe library's types are reduced to."""

import contextlib
import datetime
import decimal
import math
import numbers
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from lumenboost._data.tables.times import Times, as_numpy_times, read_periods
from lumenboost._errors import XGBoostError
from lumenboost._types import Flags

# Up to this many rows, a Python loop beats the fixed cost of a library's vectorised call.
FEW_ROWS = 8


class Numbers(NamedTuple):
    """Numbers or booleans in their own dtype, so that nothing has been rounded yet."""

    values: np.ndarray
    absent: Flags | None = None  # missing cells other than NaN


class Levels(NamedTuple):
    """Categories: row i holds `levels[codes[i]]`, or nothing if its code is -1."""

    codes: np.ndarray
    levels: Any  # an array or a pandas Index
    declared: bool = False  # whether the user chose the levels and their order
    mixed: bool = False  # whether numbers were found among text


Exact: TypeAlias = Numbers | Times  # the kinds that float32 may round
Column: TypeAlias = Exact | Levels
AnyColumn = TypeVar("AnyColumn", bound=Column)


class Frame(NamedTuple):
    """A table whose columns are read one at a time, and only if they are needed."""

    n_rows: int
    n_columns: int
    names: tuple[str, ...] | None
    read: Callable[[int], Column]
    block: np.ndarray | None = None  # the whole table, if it is one array of numbers already
    open_ended: bool = False  # whether a column that it does not name is merely empty


class UnsupportedColumn(XGBoostError):
    """Raised by a reader with the column's type; the caller knows the column's name."""


def empty_column(n_rows: int) -> Numbers:
    return Numbers(np.full(n_rows, np.nan, dtype=np.float32))


def absent_cells(column: Column) -> Flags:
    if isinstance(column, Levels):
        return column.codes < 0
    absent = np.isnan(column.values)
    if isinstance(column, Numbers) and column.absent is not None:
        absent |= column.absent
    return absent


def is_empty(column: Column) -> bool:
    """Tell whether every cell is missing, in which case the column's type means nothing."""
    # The first row nearly always settles it.
    return bool(absent_cells(take_rows(column, slice(1))).all() and absent_cells(column).all())


def present_values(column: Exact) -> np.ndarray:
    return column.values[~absent_cells(column)]


def take_rows(column: AnyColumn, rows: np.ndarray | slice) -> AnyColumn:
    if isinstance(column, Levels):
        taken: Column = column._replace(codes=column.codes[rows])
    elif isinstance(column, Numbers) and column.absent is not None:
        taken = Numbers(column.values[rows], column.absent[rows])
    else:
        taken = column._replace(values=column.values[rows])
    return cast(AnyColumn, taken)


def unique_names(labels: Sequence[Any]) -> tuple[str, ...]:
    """Turn column labels into distinct strings: `("a", 1)` is `a 1`, and a second `a` is `a.1`."""
    if set(map(type, labels)) == {str} and len(set(labels)) == len(labels):
        return tuple(labels)
    names = [
        " ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in labels
    ]
    taken = set(names)
    if len(taken) == len(names):
        return tuple(names)
    repeats: dict[str, int] = {}
    for position, name in enumerate(names):
        if name in repeats:
            while names[position] in taken:
                repeats[name] += 1
                names[position] = f"{name}.{repeats[name]}"
            taken.add(names[position])
        repeats.setdefault(name, 0)
    return tuple(names)


def is_null(value: Any) -> bool:
    """Recognise None, NaN, NaT and pandas' NA."""
    if value is None or value is getattr(sys.modules.get("pandas"), "NA", None):
        return True
    return isinstance(value, _NAN_TYPES) and bool(value != value)


_NAN_TYPES = (float, np.floating, decimal.Decimal, datetime.date, np.datetime64, np.timedelta64)


def is_whole(value: Any) -> bool:
    if isinstance(value, float | np.floating | decimal.Decimal):
        return math.isfinite(value) and value == int(value)
    return isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64)


def column_from_array(values: np.ndarray) -> Column:
    """Classify a one-dimensional NumPy array."""
    kind = values.dtype.kind
    if isinstance(values, np.ma.MaskedArray):
        if kind in "fiub":
            return Numbers(values.data, np.ma.getmaskarray(values))
        if kind not in "mM":
            return column_from_objects(values.tolist())
        values = np.where(np.ma.getmaskarray(values), np.array("NaT", values.dtype), values.data)
    if kind in "fiub":
        return Numbers(values)
    if kind == "m":
        return Times(values, "duration")
    if kind == "M":
        whole_days = np.datetime_data(values.dtype)[0] in ("Y", "M", "W", "D")
        return Times(values, "date" if whole_days else "datetime")
    if kind in "OUST":
        return column_from_objects(values.tolist())
    raise UnsupportedColumn(str(values.dtype))


def column_from_objects(items: Sequence[Any]) -> Column:
    """Classify Python objects by what they turn out to be."""
    try:
        distinct = list(dict.fromkeys(items))
    except TypeError:
        culprit = next(item for item in items if not _is_hashable(item))
        raise UnsupportedColumn(type(culprit).__name__) from None
    levels = [item for item in distinct if type(item) is str or not is_null(item)]
    positions = {level: code for code, level in enumerate(levels)}
    codes = np.array([positions.get(item, -1) for item in items], dtype=np.int32)
    return column_from_levels(codes, levels)


def column_from_levels(codes: np.ndarray, levels: Sequence[Any]) -> Column:
    """Classify Python objects that have been reduced to codes and distinct, non-null values."""
    kinds = {_kind_of(cls) for cls in set(map(type, levels))}
    if not kinds:
        return empty_column(len(codes))
    if kinds <= {"bool", "int", "float"}:
        return Numbers(_numbers_from(levels, kinds)[codes], codes < 0)
    if kinds in ({"date"}, {"datetime"}, {"date", "datetime"}, {"time"}, {"duration"}):
        kind = max(kinds, key=len)
        ticks = as_numpy_times(levels)
        zone = str(getattr(levels[0], "tzinfo", None) or "") if kind == "datetime" else ""
        return Times(np.append(ticks, np.array("NaT", dtype=ticks.dtype))[codes], kind, zone)
    if kinds == {"period"} and len({level.freqstr for level in levels}) == 1:
        return take_rows(read_periods([*levels, None], levels[0].freqstr), codes)
    mixed = not kinds.isdisjoint(("int", "float"))
    return Levels(codes, object_array(levels), mixed=mixed)


def object_array(items: Sequence[Any]) -> np.ndarray:
    return np.fromiter(items, dtype=object, count=len(items))


def with_nones(values: np.ndarray, absent: Flags) -> np.ndarray:
    """Return the values as Python objects, with None in the absent cells."""
    objects = np.array(values, dtype=object)
    objects[absent] = None
    return objects


def _is_hashable(item: Any) -> bool:
    try:
        hash(item)
    except TypeError:
        return False
    return True


# In order of precedence: a bool is an int, a timedelta64 is one too, and a datetime is a date.
_KINDS: tuple[tuple[str, Any], ...] = (
    ("text", str | bytes),
    ("bool", bool | np.bool_),
    ("duration", datetime.timedelta | np.timedelta64),
    ("int", numbers.Integral),
    ("float", numbers.Real | decimal.Decimal),
    ("datetime", datetime.datetime | np.datetime64),
    ("date", datetime.date),
    ("time", datetime.time),
)


def _kind_of(cls: type) -> str:
    for kind, bases in _KINDS:
        if issubclass(cls, bases):
            return kind
    if cls is getattr(sys.modules.get("pandas"), "Period", None):
        return "period"
    # A category is stored as its text, which must not be an address or a rendered container.
    if issubclass(cls, complex) or cls.__str__ is object.__str__:
        raise UnsupportedColumn(cls.__name__)
    return "text"


def _numbers_from(levels: Sequence[Any], kinds: set[str]) -> np.ndarray:
    if kinds == {"bool"}:
        return np.array(levels, dtype=np.bool_)
    # Whole decimals are often keys, which float64 might merge before anyone could tell.
    if "float" not in kinds or all(type(v) is decimal.Decimal and is_whole(v) for v in levels):
        for dtype in (np.int64, np.uint64):
            with contextlib.suppress(OverflowError):
                return np.array([int(level) for level in levels], dtype=dtype)
    # Through Decimal, an integer beyond float64 becomes infinite and is refused as such.
    return np.array([decimal.Decimal(v) if type(v) is int else v for v in levels], dtype=np.float64)

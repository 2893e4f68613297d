"""Turn dates, times and durations into float32 with as little loss as it allows."""

import numpy as np

from lumenboost._data.columns import Times, present_values
from lumenboost._data.schema import Clock
from lumenboost._types import Floats, Longs

_SECONDS_A_DAY = 86_400
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_NOT_A_TIME = np.iinfo(np.int64).min


def choose_clock(column: Times) -> Clock:
    """Count timestamps from their median, where float32 is finest.

    Counted from 1970, today's timestamps would be rounded to about two minutes.
    """
    if column.kind != "datetime":
        return Clock(column.kind)
    seconds = whole_seconds(column)
    if len(seconds) == 0:
        return Clock(column.kind)
    middle = len(seconds) // 2
    return Clock(column.kind, int(np.partition(seconds, middle)[middle]), column.zone)


def whole_seconds(column: Times) -> Longs:
    """Return the times that are present, rounded down."""
    ticks, per_second = _ticks_of(present_values(column))
    return ticks // per_second


def can_read(clock: Clock, column: Times) -> bool:
    """Dates and timestamps stand for each other: pandas has only the one type for both."""
    return clock.kind == column.kind or {clock.kind, column.kind} == {"date", "datetime"}


def zones_clash(clock: Clock, column: Times) -> bool:
    """Tell whether one side has no zone, and so counts as UTC, while the other is local time."""
    return not (clock.zone and column.zone) and (clock.zone or column.zone) not in ("", "UTC")


def encode_times(values: np.ndarray, clock: Clock) -> Floats:
    ticks, per_second = _ticks_of(values)
    # Taking whole seconds apart gives the same result whatever the column's resolution.
    seconds, remainder = np.divmod(ticks, per_second)
    elapsed = (seconds - clock.origin) + remainder / per_second
    if clock.kind == "date":
        elapsed /= _SECONDS_A_DAY
    elapsed[ticks == _NOT_A_TIME] = np.nan
    return elapsed.astype(np.float32)


def _ticks_of(values: np.ndarray) -> tuple[np.ndarray, int]:
    unit, step = np.datetime_data(values.dtype)
    if unit not in _TICKS_A_SECOND or step != 1 or not values.dtype.isnative:
        if unit not in _TICKS_A_SECOND:
            unit = "ns" if unit in ("ps", "fs", "as") else "s"
        values = values.astype(f"{values.dtype.kind}8[{unit}]")
    return values.view(np.int64), _TICKS_A_SECOND[unit]

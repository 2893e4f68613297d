"""Turn dates, times and durations into float32 with as little loss as it allows."""

import numpy as np

from lumenboost._data.columns import Times, present_values
from lumenboost._data.schema import Clock
from lumenboost._data.ticks import ticks_of
from lumenboost._types import Floats, Longs

_SECONDS_A_DAY = 86_400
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
    origin = int(np.partition(seconds, middle)[middle])
    return Clock(column.kind, origin, column.zone, column.period)


def whole_seconds(column: Times) -> Longs:
    """Return the times that are present, rounded down."""
    ticks, per_second = ticks_of(present_values(column))
    return ticks // per_second


def can_read(kind: str, column: Times) -> bool:
    """Dates and timestamps stand for each other: pandas has only the one type for both."""
    return kind == column.kind or {kind, column.kind} == {"date", "datetime"}


def zones_clash(ours: str, theirs: str) -> bool:
    """Tell whether one side has no zone, and so counts as UTC, while the other is local time."""
    return not (ours and theirs) and (ours or theirs) not in ("", "UTC")


def encode_times(values: np.ndarray, clock: Clock) -> Floats:
    ticks, per_second = ticks_of(values)
    # Taking whole seconds apart gives the same result whatever the column's resolution.
    seconds, remainder = np.divmod(ticks, per_second)
    elapsed = (seconds - clock.origin) + remainder / per_second
    if clock.kind == "date":
        elapsed /= _SECONDS_A_DAY
    elapsed[ticks == _NOT_A_TIME] = np.nan
    return elapsed.astype(np.float32)

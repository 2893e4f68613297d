"""Dates, times and durations, turned into float32 with as little loss as it allows.

NumPy counts *ticks* of some unit. Units are converted with care, since nanoseconds span only 1678
to 2262.

A time may also be a category, which a model file holds as its library printed it. One time prints
in many ways (in another zone, as a date or as midnight, as pandas' duration or as Python's), so
such text is parsed before it is compared.
"""

import datetime
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lumenboost._data.tables.schema import Clock
from lumenboost._types import Floats, Longs

_SECONDS_A_DAY = 86_400
_NOT_A_TIME = np.iinfo(np.int64).min


_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


_SECOND = 10**9
_DAY = 86_400 * _SECOND
_CLOCK = r"\d\d?:\d\d:\d\d(?:\.\d{1,9})?"
_INSTANT = re.compile(
    rf"(-?\d{{3,12}}-\d\d-\d\d)(?:[ T]({_CLOCK}|\d\d:\d\d)(?:([-+])(\d\d:\d\d(?::\d\d)?)|Z)?)?",
    re.ASCII,
)
_SPAN = re.compile(rf"(?:(-?\d{{1,15}}) days?,? \+?)?({_CLOCK})", re.ASCII)

# pandas 2.2 renamed these.
_NEW_FREQUENCIES = {"A": "Y", "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_OLD_FREQUENCY = re.compile(r"(?<![A-Z-])[AHTSLUN]\b")


class Times(NamedTuple):
    """Points or spans of time, as datetime64 or timedelta64 with NaT for missing."""

    values: np.ndarray
    kind: str  # one of schema.TIME_KINDS
    zone: str = ""  # the one that timestamps came in, if any; their values are UTC
    period: str = ""  # the frequency, if the timestamps are the starts of pandas' periods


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
    ticks, per_second = _ticks_of(column.values[~np.isnat(column.values)])
    return ticks // per_second


def can_read(kind: str, column: Times) -> bool:
    """Dates and timestamps stand for each other: pandas has only the one type for both."""
    return kind == column.kind or {kind, column.kind} == {"date", "datetime"}


def zones_clash(ours: str, theirs: str) -> bool:
    """Tell whether one side has no zone, and so counts as UTC, while the other is local time."""
    return not (ours and theirs) and (ours or theirs) not in ("", "UTC")


def fixed_offset(zone: str) -> int | None:
    """Return the seconds that a zone is always ahead of UTC, or None for one of IANA's places."""
    if offset := re.fullmatch(r"(?:UTC)?([-+])(\d\d:\d\d)", zone):
        return int(f"{offset[1]}1") * (_nanoseconds(offset[2]) // _SECOND)
    return None if re.fullmatch(r"[A-Z][\w+-]*(/[\w+-]+)*", zone) and zone != "UTC" else 0


def encode_times(values: np.ndarray, clock: Clock) -> Floats:
    ticks, per_second = _ticks_of(values)
    # Taking whole seconds apart gives the same result whatever the column's resolution.
    seconds, remainder = np.divmod(ticks, per_second)
    elapsed = (seconds - clock.origin) + remainder / per_second
    if clock.kind == "date":
        elapsed /= _SECONDS_A_DAY
    elapsed[ticks == _NOT_A_TIME] = np.nan
    return elapsed.astype(np.float32)


def in_plain_unit(values: np.ndarray) -> np.ndarray:
    """Return times in native byte order and one of the units of _TICKS_A_SECOND."""
    unit, step = np.datetime_data(values.dtype)
    if unit in _TICKS_A_SECOND and step == 1 and values.dtype.isnative:
        return values
    if unit not in _TICKS_A_SECOND:
        unit = "ns" if unit in ("ps", "fs", "as") else "s"
    return values.astype(f"{values.dtype.kind}8[{unit}]")


def _ticks_of(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Return times as integers, and how many of those make a second."""
    values = in_plain_unit(values)
    return values.view(np.int64), _TICKS_A_SECOND[np.datetime_data(values.dtype)[0]]


def join_times(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate times, in the finest of their units that holds them all."""
    parts = [in_plain_unit(part) for part in parts]
    if len({part.dtype for part in parts}) == 1:
        return np.concatenate(parts)
    present = [_ticks_of(part[~np.isnat(part)]) for part in parts]
    finest = max(rate for _, rate in present)
    seconds = max(int(np.abs(ticks).max(initial=0)) // rate + 1 for ticks, rate in present)
    fitting = (u for u, rate in _TICKS_A_SECOND.items() if rate <= min(finest, 2**63 // seconds))
    unit = ["s", *fitting][-1]
    return np.concatenate([part.astype(f"{part.dtype.kind}8[{unit}]") for part in parts])


def read_periods(periods: Any, frequency: str) -> Times:
    """Read periods, or their text, as the times at which they start."""
    import pandas as pd

    # The frequency is stored in the model, so it must not depend on the version of pandas.
    frequency = _OLD_FREQUENCY.sub(lambda old: _NEW_FREQUENCIES[old[0]], frequency)
    unit = "ns" if frequency.endswith("ns") else "us"  # pandas 2's `to_timestamp` has only "ns"
    ticks = pd.PeriodIndex(periods, freq=_for_pandas(frequency)).asfreq(unit, "start").asi8
    return Times(ticks.view(f"M8[{unit}]"), "datetime", period=frequency)


def periods_from(starts: np.ndarray, frequency: str) -> list[Any]:
    import pandas as pd

    return pd.DatetimeIndex(starts).to_period(_for_pandas(frequency)).tolist()


def _for_pandas(frequency: str) -> str:
    """Of the new names, an older pandas lacks only this one."""
    import pandas as pd

    return frequency.replace("Y-", "A-") if pd.__version__ < "2.2" else frequency


def as_numpy_times(levels: Sequence[Any]) -> np.ndarray:
    """Convert Python's or pandas' times to one array, in UTC."""
    times = [_as_numpy_time(level) for level in levels]
    if len({time.dtype for time in times}) == 1:
        return np.array(times)
    return join_times([np.array([time]) for time in times])


def _as_numpy_time(value: Any) -> np.datetime64 | np.timedelta64:
    if hasattr(value, "to_numpy"):  # pandas' scalars, which have nanoseconds
        return value.to_numpy()
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value, None) - datetime.datetime.min
    if isinstance(value, datetime.timedelta) and abs(value.days) > 10**8:  # NumPy would wrap it
        return np.timedelta64(value // datetime.timedelta(seconds=1), "s")
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return np.timedelta64(value)
    if isinstance(value, datetime.datetime) and (offset := value.utcoffset()) is not None:
        # In UTC, the first and last hours of Python's calendar may lie outside it.
        return np.datetime64(value.replace(tzinfo=None)) - np.timedelta64(offset)
    return np.datetime64(value)


class ParsedTime(NamedTuple):
    is_span: bool  # a duration or a time of day, rather than a date or a timestamp
    nanoseconds: int  # since 1970 (UTC), unless it is a span


def parse_time(value: Any) -> ParsedTime | None:
    """Return the time that a value is or spells, if any."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        ticks, per_second = _ticks_of(np.array(value))
        return ParsedTime(isinstance(value, np.timedelta64), int(ticks) * (_SECOND // per_second))
    text = str(value)
    if span := _SPAN.fullmatch(text):
        return ParsedTime(True, int(span[1] or 0) * _DAY + _nanoseconds(span[2]))
    if not (instant := _INSTANT.fullmatch(text)):
        return None
    date, clock, sign, offset = instant.groups("0:0")
    try:
        days = int(np.datetime64(date, "D").astype(np.int64))
    except ValueError:
        return None
    ahead = -_nanoseconds(offset) if sign == "-" else _nanoseconds(offset)
    return ParsedTime(False, days * _DAY + _nanoseconds(clock) - ahead)


def zone_of(value: Any) -> str | None:
    """Return a timestamp's offset from UTC as a zone, "" if it has none, or None if it is none."""
    if not (instant := _INSTANT.fullmatch(str(value))):
        return None
    return "UTC" if instant[4] == "00:00" else "".join(instant.groups("")[2:])


def times_from_text(texts: Sequence[Any], kind: str) -> Times | None:
    """Return the times of that kind which the texts spell, or None unless all of them do."""
    is_span = kind in ("time", "duration")
    times = [time for time in map(parse_time, texts) if time and time.is_span == is_span]
    if not times or len(times) < len(texts):
        return None
    for unit, per_second in reversed(_TICKS_A_SECOND.items()):
        ticks = [time.nanoseconds * per_second // _SECOND for time in times]
        if max(map(abs, ticks)) < 2**63:
            values = np.array(ticks, np.int64).view(f"{'m' if is_span else 'M'}8[{unit}]")
            return Times(values, kind, zone_of(texts[0]) or "")
    return None


def spell_span(value: np.timedelta64) -> str:
    """Write a duration of any length, to the nanosecond, as `parse_time` reads it."""
    time = parse_time(value)
    assert time is not None
    days, rest = divmod(time.nanoseconds, _DAY)
    return f"{days} days {str(np.datetime64(rest, 'ns')).partition('T')[2]}"


def _nanoseconds(clock: str) -> int:
    whole, _, fraction = clock.partition(".")
    parts = zip((3600, 60, 1), whole.split(":"), strict=False)
    return sum(size * int(count) for size, count in parts) * _SECOND + int(fraction.ljust(9, "0"))

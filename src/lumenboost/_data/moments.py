"""Recognise a time in the text that stands for it as a category.

A model file holds such a category as its library printed it, and one time prints in many ways: in
another zone, as a date or as midnight, as pandas' duration or as Python's.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lumenboost._data.columns import Times
from lumenboost._data.ticks import TICKS_A_SECOND, ticks_of

_SECOND = 10**9
_DAY = 86_400 * _SECOND
_CLOCK = r"\d\d?:\d\d:\d\d(?:\.\d{1,9})?"
_INSTANT = re.compile(
    rf"(-?\d{{3,12}}-\d\d-\d\d)(?:[ T]({_CLOCK})(?:([-+])(\d\d:\d\d(?::\d\d)?))?)?", re.ASCII
)
_SPAN = re.compile(rf"(?:(-?\d{{1,15}}) days?,? \+?)?({_CLOCK})", re.ASCII)


class Moment(NamedTuple):
    is_span: bool  # a duration or a time of day, rather than a date or a timestamp
    nanoseconds: int  # since 1970 (UTC), unless it is a span


def moment_of(value: Any) -> Moment | None:
    """Return the time that a value is or spells, if any."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        ticks, per_second = ticks_of(np.array(value))
        return Moment(isinstance(value, np.timedelta64), int(ticks) * (_SECOND // per_second))
    text = str(value)
    if span := _SPAN.fullmatch(text):
        return Moment(True, int(span[1] or 0) * _DAY + _nanoseconds(span[2]))
    if not (instant := _INSTANT.fullmatch(text)):
        return None
    date, clock, sign, offset = instant.groups("0:0")
    try:
        days = int(np.datetime64(date, "D").astype(np.int64))
    except ValueError:
        return None
    ahead = -_nanoseconds(offset) if sign == "-" else _nanoseconds(offset)
    return Moment(False, days * _DAY + _nanoseconds(clock) - ahead)


def zone_of(value: Any) -> str | None:
    """Return a timestamp's offset from UTC as a zone, "" if it has none, or None if it is none."""
    if not (instant := _INSTANT.fullmatch(str(value))):
        return None
    return "UTC" if instant[4] == "00:00" else "".join(instant.groups("")[2:])


def times_from_text(texts: Sequence[Any], kind: str) -> Times | None:
    """Return the times of that kind which the texts spell, or None unless all of them do."""
    is_span = kind in ("time", "duration")
    moments = [moment for moment in map(moment_of, texts) if moment and moment.is_span == is_span]
    if not moments or len(moments) < len(texts):
        return None
    for unit, per_second in reversed(TICKS_A_SECOND.items()):
        ticks = [moment.nanoseconds * per_second // _SECOND for moment in moments]
        if max(map(abs, ticks)) < 2**63:
            values = np.array(ticks, np.int64).view(f"{'m' if is_span else 'M'}8[{unit}]")
            return Times(values, kind, zone_of(texts[0]) or "")
    return None


def spell_span(value: np.timedelta64) -> str:
    """Write a duration of any length, to the nanosecond, as `moment_of` reads it."""
    moment = moment_of(value)
    assert moment is not None
    days, rest = divmod(moment.nanoseconds, _DAY)
    return f"{days} days {str(np.datetime64(rest, 'ns')).partition('T')[2]}"


def _nanoseconds(clock: str) -> int:
    whole, _, fraction = clock.partition(".")
    parts = zip((3600, 60, 1), whole.split(":"), strict=False)
    return sum(size * int(count) for size, count in parts) * _SECOND + int(fraction.ljust(9, "0"))

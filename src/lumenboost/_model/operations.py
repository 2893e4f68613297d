"""The operations that derive a column. One definition of each serves training and prediction.

Each `reads` columns of one kind, and gives float32 with NaN for missing. `suits` checks what a file
claims of it, given the number of categories of each column that it reads (0 for numbers).
"""

import datetime
import zoneinfo
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias, get_args

import numpy as np

from lumenboost._data.tables.times import Times, whole_seconds
from lumenboost._errors import XGBoostError
from lumenboost._model.ngrams import Keys, Texts, Unit
from lumenboost._types import Flags, Floats, Longs

Kind: TypeAlias = Literal["numbers", "times", "text"]

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400


@dataclass(frozen=True, eq=False)
class Encoding:
    """A number for each category of a column, and last for anything else."""

    reads: ClassVar[Kind] = "numbers"
    values: Floats

    def suits(self, sizes: Sequence[int]) -> bool:
        return len(sizes) == 1 and len(self.values) == sizes[0] + 1 > 1

    def apply(self, codes: Floats) -> Floats:
        return self.values[slots_of(codes, len(self.values) - 1)]


def slots_of(codes: Floats, n_categories: int) -> Longs:
    """Return each row's category. Anything else is missing, which comes after them."""
    return np.where((codes >= 0) & (codes < n_categories), codes, n_categories).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Cross:
    """A number for each listed value of a column, or pair of values of two, and last for others."""

    reads: ClassVar[Kind] = "numbers"
    keys: Longs  # ascending, from `cross_keys`
    values: Floats

    def suits(self, sizes: Sequence[int]) -> bool:
        return len(sizes) in (1, 2) and _is_table(self.keys, self.values, 1)

    def apply(self, *columns: Floats) -> Floats:
        return self.values[places_in(self.keys, cross_keys(*columns))]


def cross_keys(*columns: Floats) -> Longs:
    """Return the bits of each row's one or two values, side by side."""
    keys = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        canonical = np.where(np.isnan(column), np.float32(np.nan), column + np.float32(0))
        keys = keys << 32 | canonical.view(np.uint32)
    return keys


def crossed_values(keys: Longs, n_columns: int) -> Floats:
    """Undo `cross_keys`, and return [keys, columns]."""
    return (keys[:, None] >> 32 * np.arange(n_columns)[::-1]).astype(np.uint32).view(np.float32)


def places_in(listed: np.ndarray, keys: np.ndarray) -> Longs:
    """Return where each key is in an ascending list. Those that it lacks come just past its end."""
    places = np.searchsorted(listed, keys)
    return np.where(listed.take(places, mode="clip") == keys, places, len(listed))


def _is_table(keys: np.ndarray, values: Floats, n_others: int) -> bool:
    return 0 < len(keys) == len(values) - n_others and bool((keys[1:] > keys[:-1]).all())


OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}


@dataclass(frozen=True)
class Arithmetic:
    """`left operator (factor * right)`, in float32. A result that is not finite is missing."""

    reads: ClassVar[Kind] = "numbers"
    operator: str
    factor: float = 1.0

    def suits(self, sizes: Sequence[int]) -> bool:
        return len(sizes) == 2 and self.operator in OPERATORS

    @np.errstate(all="ignore")
    def apply(self, left: Floats, right: Floats) -> Floats:
        values = OPERATORS[self.operator](left, np.float32(self.factor) * right)
        values[np.isinf(values)] = np.nan
        return values


def _since_start_of(unit: str, seconds: Longs, step: str) -> Longs:
    times = seconds.view("M8[s]")
    return (times.astype(f"M8[{step}]") - times.astype(f"M8[{unit}]")).astype(np.int64)


# From local seconds since 1970, which began on a Thursday. Monday is 0, as in pandas.
CALENDAR_PARTS: dict[str, Callable[[Longs], Longs]] = {
    "minute": lambda seconds: seconds % _HOUR // _MINUTE,
    "hour": lambda seconds: seconds % _DAY // _HOUR,
    "weekday": lambda seconds: (seconds // _DAY + 3) % 7,
    "day of month": lambda seconds: _since_start_of("M", seconds, "D") + 1,
    "day of year": lambda seconds: _since_start_of("Y", seconds, "D") + 1,
    "month": lambda seconds: _since_start_of("Y", seconds, "M") + 1,
}


@dataclass(frozen=True)
class Calendar:
    """One of the `CALENDAR_PARTS` of a date or a timestamp, as it is in a time zone."""

    reads: ClassVar[Kind] = "times"
    part: str
    zone: str = ""  # its name in the IANA database, if its offset changes
    offset: int = 0  # if not, the seconds that it is ahead of UTC

    def suits(self, sizes: Sequence[int]) -> bool:
        return len(sizes) == 1 and self.part in CALENDAR_PARTS and abs(self.offset) < _DAY

    def apply(self, column: Times) -> Floats:
        seconds = whole_seconds(column)
        ahead = offsets_in(self.zone, seconds) if self.zone else self.offset
        return _where_present(CALENDAR_PARTS[self.part](seconds + ahead), ~np.isnat(column.values))


QUARTER_HOUR = 900  # clocks change only on these
_YEARS_2_TO_9998 = -62_104_060_800, 253_370_678_400  # where Python's calendar has room to spare


def offsets_in(name: str, seconds: Longs) -> Longs:
    try:
        zone = zoneinfo.ZoneInfo(name)
    except (LookupError, OSError, ValueError):
        raise XGBoostError(
            f"The model reads times in the zone {name!r}, which is unknown here. Install tzdata."
        ) from None
    steps, of_row = np.unique(seconds.clip(*_YEARS_2_TO_9998) // QUARTER_HOUR, return_inverse=True)
    start = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
    times = (start + datetime.timedelta(seconds=QUARTER_HOUR * step) for step in steps.tolist())
    offsets = [time.astimezone(zone).utcoffset() for time in times]
    return np.array(offsets, "m8[s]").view(np.int64)[of_row]


@dataclass(frozen=True)
class Elapsed:
    """The days from one date or timestamp to another, counted in whole seconds."""

    reads: ClassVar[Kind] = "times"

    def suits(self, sizes: Sequence[int]) -> bool:
        return len(sizes) == 2

    def apply(self, start: Times, end: Times) -> Floats:
        has_both = ~(np.isnat(start.values) | np.isnat(end.values))
        first, last = (whole_seconds(t._replace(values=t.values[has_both])) for t in (start, end))
        return _where_present((last - first) / _DAY, has_both)


def _where_present(values: np.ndarray, is_present: Flags) -> Floats:
    column = np.full(len(is_present), np.nan, np.float32)
    column[is_present] = values
    return column


@dataclass(frozen=True)
class TextLength:
    """The characters in a text, once runs of white space are single spaces."""

    reads: ClassVar[Kind] = "text"

    def suits(self, sizes: Sequence[int]) -> bool:
        return len(sizes) == 1

    def apply(self, texts: Texts) -> Floats:
        return texts.by_row(texts.lengths)


@dataclass(frozen=True, eq=False)
class TextScore:
    """The summed weights of a text's distinct n-grams, over the square root of their number."""

    reads: ClassVar[Kind] = "text"
    unit: Unit
    keys: Keys  # ascending; other n-grams weigh nothing
    weights: Floats

    def suits(self, sizes: Sequence[int]) -> bool:
        is_table = _is_table(self.keys, self.weights, 0)
        return len(sizes) == 1 and self.unit in get_args(Unit) and is_table

    def apply(self, texts: Texts) -> Floats:
        starts, keys = texts.ngrams(self.unit)
        counts, weights = np.diff(starts), np.append(self.weights, 0)[places_in(self.keys, keys)]
        sums = np.bincount(np.repeat(np.arange(len(counts)), counts), weights, len(counts))
        return texts.by_row(sums / np.sqrt(counts.clip(1)))


Operation: TypeAlias = Encoding | Cross | Arithmetic | Calendar | Elapsed | TextLength | TextScore

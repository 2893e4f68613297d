"""Cells as people write them.

    text     when two spellings are the same name, the same category, or a missing value
    numbers  1,234.5 and 1.234,5; (12) and 12-; $5, 5 kg and 12%
    dates    2024-01-31T09:30Z, 31.01.2024, 1/31/24 9:30 PM, 31 Jan 2024

What has two readings, by its decimal mark or by the order of day and month, is read both ways.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache

import polars as pl

from lumenboost.cli._read_options import ReadOptions

# Never a real value: the spellings of R, pandas, SQL dumps, ARFF and spreadsheet errors.
_MISSING = frozenset(
    [
        *("", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "null", "(null)", "<na>"),
        *(r"\n", "?", "#n/a", "#na", "#null!", "#div/0!", "#value!", "#ref!", "#name?", "#num!"),
        *("#nv", "#wert!", "(blank)"),
    ]
)
# Missing among features, but possible names of a class.
_USUALLY_MISSING = frozenset(["none", "nil", "missing", "-", "--", "---", "–", "—", "."])

_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\u200e\u200f\u2060\ufeff"))


_WIDE_AND_TYPOGRAPHIC = dict(
    zip("０１２３４５６７８９．，－＋％−–’", "0123456789.,-+%--'", strict=True)
)
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?|Rs\.?) "
_NUMBER = (
    rf"^(?<sign>[-+]?) ?(?<currency>{_CURRENCY}|) ?(?<inner_sign>-?)"
    r"(?<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?[.,]?)(?<exponent>[eE][-+]?[0-9]+|)"
    r" ?(?<unit>[\p{L}\p{Sc}%°][\p{L}\p{Sc}/°²³.]{0,9}| m[23]|)$"
)
# The digits of a number with each decimal mark. The third choice is India's 12,34,567.
_DIGITS = {
    "point": r"^(\d*|[1-9]\d{0,2}([, ']\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?$",
    "comma": r"^(\d*|[1-9]\d{0,2}([. ']\d{3})+)(,\d*)?$",
}
_MARKS = {"point": ".", "comma": ","}
# Shorter than this, an "s" makes another unit: m and ms.
_SHORTEST_SINGULAR = 3
_PLURALS = {
    *((unit, f"{unit}s") for unit in ("hr", "wk", "mo", "yr", "lb", "kg", "km", "yd", "pc", "an")),
    *(("foot", "feet"), ("person", "people"), ("child", "children"), ("tag", "tage")),
    *(("woche", "wochen"), ("monat", "monate"), ("jahr", "jahre"), ("stunde", "stunden")),
}


TIMESTAMP = pl.Datetime("us")
DATE_ORDERS = ("day-first", "month-first")
# For a model that does not say which century two digits mean, as in POSIX.
USUAL_LATEST_YEAR = 2068

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_MONTH_NUMBERS = {
    spelling: str(number)
    for number, month in enumerate(_MONTHS, 1)
    for spelling in (month, month[:3], month[:4])
}
_TIME = (
    r"(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)? ?(?<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?<east>[-+])(?<zone_hours>\d\d):?(?<zone_minutes>\d\d)?)?"
)
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?<first>\d{4}|\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?(?<gap>[-/. ]) ?"
    r"(?<middle>\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ] ?(?<last>\d{4}|\d\d?)"
    rf"(?:(?:t|,? ){_TIME})?$"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:(?P<gap>[T ])\d\d:\d\d:[\d.]+(?P<zone>Z?))?")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
# Days that a spreadsheet counts from 1927 to 2119. Other numbers are not taken for dates.
_SERIAL_DAYS = (10_000, 80_000)


def tidy(text: str) -> str:
    """Return `text` with single spaces, composed accents and nothing invisible."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


@cache
def name_key(name: str) -> str:
    """Return what "Unit price", "unit_price" and "UnitPrice " have in common."""
    return re.sub(r"[ _]|(?<=\w)[-.](?=[^\W\d])", "", tidy(name).casefold())


def usable_name(name: str) -> str:
    """Add an underscore to a name that Polars would take for a pattern. Its key stays the same."""
    return f"{name}_" if re.fullmatch(r"\*|\^.*\$", name) else name


def category_key(text: str, case_sensitive: bool) -> str:
    # pandas writes the code 12 as 12.0 once its column has a gap.
    text = re.sub(r"^(-?\d+)[.,]0$", r"\1", tidy(text))
    return text if case_sensitive else text.casefold()


class MissingValues:
    """The spellings of a missing value in one column, less those known to be `real` there."""

    def __init__(
        self, options: ReadOptions, *, are_labels: bool = False, real: Iterable[str] = ()
    ) -> None:
        usual = _MISSING if are_labels else _MISSING | _USUALLY_MISSING
        real = [*(options.not_na or []), *(text for text in real if text and len(text) < 10)]
        self._added = {category_key(text, False) for text in options.na_value or []}
        self._spellings = (usual - {category_key(text, False) for text in real}) | self._added

    def __contains__(self, text: str) -> bool:
        return category_key(text, False) in self._spellings

    def blank_text(self, cells: pl.Series) -> pl.Series:
        """Return `cells` with null for every spelling of a missing value."""
        # Measurements and timestamps are nearly all distinct: keep them out of the Python loop.
        any_has_digits = any(re.search("[1-9]", text) for text in self._added)
        suspects = cells if any_has_digits else cells.filter(~cells.str.contains("[1-9]"))
        found = [text for text in suspects.drop_nulls().unique() if text in self]
        return blank(cells, cells.is_in(found)) if found else cells

    def blank_numbers(self, numbers: pl.Series) -> pl.Series:
        """Return `numbers` with null for NaN, and for stand-ins such as --na-value -999."""
        if not numbers.dtype.is_integer():
            numbers = numbers.cast(pl.Float64).fill_nan(None)
        if not self._added:
            return numbers
        stand_ins = pl.Series(list(self._added)).cast(pl.Float64, strict=False).drop_nulls()
        return blank(numbers, numbers.cast(pl.Float64).is_in(stand_ins.to_list()))


def blank(values: pl.Series, where: pl.Series) -> pl.Series:
    if not where.any():
        return values
    return pl.select(pl.when(~where).then(values)).to_series().alias(values.name)


@dataclass(frozen=True)
class Readings:
    """A column read with each decimal mark; null where a cell is no number under that mark."""

    point: pl.Series
    comma: pl.Series
    units: pl.Series | None = None

    def with_mark(self, mark: str) -> pl.Series:
        return self.point if mark == "point" else self.comma

    def are_quantities(self) -> pl.Series:
        """Tell which cells are numbers under either mark, with or without a unit."""
        return self.point.is_not_null() | self.comma.is_not_null()

    def are_bare_numbers(self) -> pl.Series:
        """Like `are_quantities`, but a unit in letters makes a cell text."""
        if self.units is None:
            return self.are_quantities()
        is_word = self.units.str.contains(r"^[\p{L}/°²³.23]+$").fill_null(False)
        return self.are_quantities() & ~is_word

    def proven_mark(self) -> str | None:
        """Return the mark under which more cells are numbers, if there is one."""
        lead = self.point.count() - self.comma.count()
        return None if lead == 0 else "point" if lead > 0 else "comma"

    def first_ambiguous(self) -> int | None:
        """Return the first row that is not the same under both marks."""
        rows = self.point.ne_missing(self.comma).arg_true()
        return rows[0] if len(rows) else None


def is_same_unit(one: str, other: str) -> bool:
    """Tell whether two units differ at most in case, a last full stop, or being plural."""
    singular, plural = sorted((unit.lower().removesuffix(".") for unit in (one, other)), key=len)
    if singular == plural or {(singular, plural), (plural, singular)} & _PLURALS:
        return True
    if len(singular) < _SHORTEST_SINGULAR or not singular.isalpha():
        return False
    if singular.endswith(("s", "x", "ch", "sh")):
        return plural == f"{singular}es"
    return plural in (f"{singular}s", re.sub("y$", "ies", singular))


def read_numbers(cells: pl.Series) -> Readings:
    if plain := read_plain_numbers(cells):
        return plain
    if not cells.str.contains("[0-9０-９]").any():
        infinities = cells.cast(pl.Float64, strict=False).fill_nan(None)
        return Readings(infinities, infinities)
    return _read_decorated(cells)


def are_numbers(cells: pl.Series) -> pl.Series:
    return read_numbers(cells).are_bare_numbers()


def read_plain_numbers(cells: pl.Series) -> Readings | None:
    """Read a column that a program wrote, which takes a twentieth of the time."""
    sample = cells.drop_nulls().head(200)
    if sample.cast(pl.Int64, strict=False).count() == len(sample):
        whole = cells.cast(pl.Int64, strict=False)
        if whole.count() == cells.count():
            return Readings(whole, whole)
        sample = cells.filter(whole.is_null()).drop_nulls().head(200)
    for mark, symbol in _MARKS.items():
        proof = rf"(?:^-?0|\d{{4}})[{symbol}]|[{symbol}](?:\d\d?$|\d{{4}})"
        if not sample.str.contains(proof).any():
            continue  # Nothing proves that this symbol is not between thousands.
        text = cells if mark == "point" else cells.str.replace_many([",", "."], [".", ","])
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.count() == cells.count():
            none = numbers.clear(len(numbers))
            return Readings(numbers, none) if mark == "point" else Readings(none, numbers)
    return None


def _read_decorated(cells: pl.Series) -> Readings:
    text = (
        pl.col("cell")
        .str.replace_many([*_WIDE_AND_TYPOGRAPHIC], [*_WIDE_AND_TYPOGRAPHIC.values()])
        .str.replace_all(r"[\s\x00\u200b\u200e\u200f]+", " ")
        .str.strip_chars()
        .str.replace(rf"^({_CURRENCY}|) ?\((.+)\)$", "-${1}${2}")
        .str.replace(r"^(.*[0-9])-$", "-${1}")
    )
    unit = (pl.col("currency") + pl.col("unit")).str.strip_chars()
    cells_frame = cells.to_frame("cell")
    distinct = (
        cells_frame.unique()
        .with_columns(text.str.extract_groups(_NUMBER).alias("parts"))
        .unnest("parts")
        .select("cell", *map(_value, _MARKS), pl.when(unit != "").then(unit).alias("units"))
    )
    read = _look_up(cells_frame, distinct)
    return Readings(read["point"], read["comma"], read["units"])


def _look_up(cells: pl.DataFrame, distinct: pl.DataFrame) -> pl.DataFrame:
    """Return what `distinct` says of each cell, in order. A join alone promises no order."""
    joined = cells.with_row_index().join(distinct, on="cell", how="left")
    return joined.sort("index").drop("index", "cell")


def _value(mark: str) -> pl.Expr:
    digits = pl.col("digits").str.replace_all(f"[^0-9{_MARKS[mark]}]", "").str.replace(",", ".")
    # Moving the exponent rounds once, so that 12.3% is the very number 0.123.
    exponent = pl.when(pl.col("unit") == "%", pl.col("exponent") == "").then(pl.lit("e-2"))
    text = pl.concat_str("sign", "inner_sign", digits, exponent.otherwise("exponent"))
    is_valid = pl.col("digits").str.contains(_DIGITS[mark])
    infinity = pl.col("cell").str.extract(r"(?i)^([-+]?inf(?:inity)?)$")
    return (
        pl.when(is_valid).then(text).otherwise(infinity).cast(pl.Float64, strict=False).alias(mark)
    )


def read_dates(cells: pl.Series, latest_year: int = USUAL_LATEST_YEAR) -> pl.DataFrame:
    """Return the columns "day-first" and "month-first": UTC timestamps, or null for no date."""
    if (timestamps := _read_iso(cells)) is not None:
        return pl.DataFrame(dict.fromkeys(DATE_ORDERS, timestamps))
    cells_frame = cells.to_frame("cell")
    distinct = _parts(cells_frame.unique(), _DATE).select(
        "cell",
        _timestamp(latest_year, day_first=True).alias("day-first"),
        _timestamp(latest_year, day_first=False).alias("month-first"),
    )
    return _look_up(cells_frame, distinct)


def short_years(cells: pl.Series) -> list[int]:
    """Return the different years that are written with two digits."""
    others = cells.filter(~cells.str.contains(r"^\s*\d{4}")).unique()
    years = _parts(others.to_frame("cell"), _DATE)["last"].drop_nulls().unique()
    return [int(year) for year in years if len(year) == 2]


def _in_full(year: int, latest_year: int) -> int:
    return latest_year - (latest_year - year) % 100


def choose_latest_year(years: Collection[int]) -> int:
    """Let dates reach ten years ahead, unless none ahead or fifty keeps them closer together."""

    def span(latest_year: int) -> int:
        full = [_in_full(year, latest_year) for year in years]
        return max(full) - min(full)

    return min((date.today().year + ahead for ahead in (10, 0, 50)), key=span)


def _read_iso(cells: pl.Series) -> pl.Series | None:
    """Read a column that a program wrote, which takes a tenth of the time."""
    present = cells.drop_nulls()
    first = _ISO.fullmatch(present[0]) if len(present) else None
    if first is None or not present.str.contains(r"^\d{4}-").all():
        return None
    layout = "%Y-%m-%d" + (f"{first['gap']}%H:%M:%S%.f{first['zone']}" if first["gap"] else "")
    timestamps = cells.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
    return timestamps.cast(TIMESTAMP) if timestamps.count() == len(present) else None


def read_times(cells: pl.Series) -> pl.Series:
    """Return times of day, or null for other cells."""
    clock = _clock().str.to_time("%H:%M:%S%.f", strict=False)
    clock = pl.when(pl.col("hour").is_not_null()).then(clock)
    return _parts(cells.to_frame("cell"), f"^{_TIME}$").select(clock).to_series()


def dates_from_numbers(numbers: pl.Series) -> pl.Series:
    """Return the dates that spreadsheets store as 45322.5, and that people type as 20240131."""
    number = pl.first()
    seconds = (number.cast(pl.Float64) * 86_400).round().cast(pl.Int64, strict=False)
    seconds = pl.when(number.is_between(*_SERIAL_DAYS)).then(seconds)
    serial = pl.lit(_SPREADSHEET_EPOCH) + pl.duration(seconds=seconds)
    digits = number.cast(pl.String).str.extract(r"^(\d{8})(?:\.0)?$")
    compact = digits.str.to_datetime("%Y%m%d", time_unit="us", strict=False)
    return numbers.to_frame().select(pl.coalesce(serial, compact).cast(TIMESTAMP)).to_series()


def _parts(cells: pl.DataFrame, pattern: str) -> pl.DataFrame:
    text = pl.col("cell").str.to_lowercase().str.replace_all(r"\s+", " ")
    return cells.with_columns(text.str.extract_groups(pattern).alias("parts")).unnest("parts")


def _timestamp(latest_year: int, *, day_first: bool) -> pl.Expr:
    first, middle, last = pl.col("first"), pl.col("middle"), pl.col("last")
    starts_with_year = first.str.contains(r"^\d{4}$")
    # Nobody writes the month first between points; and a month's name leaves no doubt.
    starts_with_day = ~first.str.contains("[a-z]") & (
        middle.str.contains("[a-z]") | (pl.col("gap") == ".") | day_first
    )
    year = pl.when(starts_with_year).then(first).otherwise(_with_century(last, latest_year))
    month = pl.when(starts_with_year | starts_with_day).then(middle).otherwise(first)
    day = pl.when(starts_with_year).then(last).when(starts_with_day).then(first).otherwise(middle)
    text = pl.format("{}-{}-{} {}", year, month.replace(_MONTH_NUMBERS), day, _clock())
    local = text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
    # 1.2.10 is a version, and 10 11 12 is three numbers.
    is_short = ~pl.col("cell").str.contains(r"\d{4}|[A-Za-z]{3}|^\d\d\.\d\d\.\d\d")
    is_other = is_short & pl.col("gap").is_in([".", " "])
    return pl.when(~is_other).then(local - _zone_offset())


def _with_century(year: pl.Expr, latest_year: int) -> pl.Expr:
    full = {f"{short:02}": str(_in_full(short, latest_year)) for short in range(100)}
    return pl.when(year.str.len_bytes() > 1).then(year.replace(full))


def _clock() -> pl.Expr:
    hour = pl.col("hour").cast(pl.Int32, strict=False)
    half = pl.col("half")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm"))
    minute, second = pl.col("minute").fill_null("00"), pl.col("second").fill_null("00")
    fraction = pl.col("fraction").fill_null("0").str.head(6)
    return pl.format("{}:{}:{}.{}", hour.fill_null(0), minute, second, fraction)


def _zone_offset() -> pl.Expr:
    hours, minutes = (
        pl.col(part).cast(pl.Int64, strict=False).fill_null(0)
        for part in ("zone_hours", "zone_minutes")
    )
    sign = pl.when(pl.col("east") == "-").then(-1).otherwise(1)
    return pl.duration(minutes=sign * (60 * hours + minutes))

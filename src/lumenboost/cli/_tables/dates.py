"""Dates as people write them: 2024-01-31T09:30Z, 31.01.2024, 1/31/24 9:30 PM, 31 Jan 2024."""

import re
from collections.abc import Collection
from datetime import date, datetime

import polars as pl

TIMESTAMP = pl.Datetime("us")
ORDERS = ("day-first", "month-first")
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


def read_dates(cells: pl.Series, latest_year: int = USUAL_LATEST_YEAR) -> pl.DataFrame:
    """Return the columns "day-first" and "month-first": UTC timestamps, or null for no date."""
    if (timestamps := _read_iso(cells)) is not None:
        return pl.DataFrame(dict.fromkeys(ORDERS, timestamps))
    cells_frame = cells.to_frame("cell")
    distinct = _parts(cells_frame.unique(), _DATE).select(
        "cell",
        _timestamp(latest_year, day_first=True).alias("day-first"),
        _timestamp(latest_year, day_first=False).alias("month-first"),
    )
    return cells_frame.join(distinct, on="cell", how="left", maintain_order="left").drop("cell")


def short_years(cells: pl.Series) -> list[int]:
    """Return the different years that are written with two digits."""
    others = cells.filter(~cells.str.contains(r"^\s*\d{4}")).unique()
    years = _parts(others.to_frame("cell"), _DATE)["last"].drop_nulls().unique()
    return [int(year) for year in years if len(year) == 2]


def in_full(year: int, latest_year: int) -> int:
    return latest_year - (latest_year - year) % 100


def choose_latest_year(years: Collection[int]) -> int:
    """Let dates reach ten years ahead, unless none ahead or fifty keeps them closer together."""

    def span(latest_year: int) -> int:
        full = [in_full(year, latest_year) for year in years]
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


def from_numbers(numbers: pl.Series) -> pl.Series:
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
    full = {f"{short:02}": str(in_full(short, latest_year)) for short in range(100)}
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

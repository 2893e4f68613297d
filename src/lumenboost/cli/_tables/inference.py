"""Decides what a column holds. Numbers and dates never become categories in silence.

Codes that are written in digits, such as postcodes and phone numbers, are told from quantities.
"""

import re
from collections.abc import Callable

import polars as pl

from lumenboost.cli._console import note, warning
from lumenboost.cli._tables.cells import (
    MissingValues,
    are_numbers,
    is_same_unit,
    name_key,
    read_dates,
    read_numbers,
    read_times,
)
from lumenboost.cli._tables.columns import Kind
from lumenboost.cli._tables.table import Table

# A stray cell that the sample misses is found when the whole column is converted.
_SAMPLE_ROWS = 2000
# Above this share of numbers (or dates), the other cells are mistakes.
_MOSTLY = 0.8
# Below that, but above this, the column is text, with a warning.
_PARTLY = 0.2
_TYPED_KINDS: dict[type, Kind] = {
    pl.Boolean: "boolean",
    pl.Categorical: "category",
    pl.Enum: "category",
    pl.Date: "datetime",
    pl.Datetime: "datetime",
    pl.Time: "time",
    pl.Duration: "duration",
}


_PADDED = r"^0[0-9]+$"
_PHONE = r"^\+[0-9]{8,}$"
# Programs write 1E+05 or 1.0E5, and people 1e5.
_LIKE_EXPONENT = r"^[0-9]+E[0-9]+$"
_FRACTION = r"[.,][0-9]*[1-9]"
_SHORTEST_ID = 9
_CODE_NAMES = re.compile(r"(zip|post|postal)code$|^(zip|plz|ssn|isbn)$|phone(no|number)?$")


def infer_kind(
    cells: pl.Series, table: Table, *, is_label: bool = False, strays_are_text: bool = False
) -> Kind | None:
    """Return the kind of a column, or None if it has no values or is refused."""
    if cells.dtype != pl.String:
        return _kind_of_type(cells, table) if cells.count() else None
    missing = MissingValues(table.options, are_labels=is_label)
    sample = _spread_sample(cells)
    plain = sample.cast(pl.Float64, strict=False)
    if not strays_are_text and 0 < plain.is_finite().sum() == len(sample):
        return "number"  # The usual case, and tables can have thousands of columns.
    sample = missing.blank_text(sample).drop_nulls()
    if sample.is_empty():
        sample = _spread_sample(missing.blank_text(cells))
    if sample.is_empty():
        return None
    if sample.str.to_lowercase().is_in(["true", "false"]).all():
        return "boolean"
    if not sample.str.contains("[0-9０-９]").any():
        return "category"
    if strays_are_text:
        return "number" if are_numbers(missing.blank_text(cells).drop_nulls()).all() else "category"
    for kind, recognise in _RECOGNISERS.items():
        fits = recognise(sample)
        if _all_but_strays(sample, fits):
            return kind
        if fits.sum() >= _PARTLY * len(sample):
            _warn_of_mixture(table, sample, fits)
            break
    return "category"


def infer_feature_kind(cells: pl.Series, table: Table) -> Kind | None:
    """Like `infer_kind`, but digits that are evidently codes are categories."""
    kind, name = infer_kind(cells, table), cells.name
    if kind != "number" or not (cells.dtype == pl.String or cells.dtype.is_integer()):
        return kind
    if cells.dtype == pl.String and (code := find_code(cells)):
        note(
            f"{table.name}: column {name!r} holds codes such as {code!r}, so it is read as "
            f"categories. --numeric {name!r} reads it as numbers."
        )
        return "category"
    if code := _find_possible_code(name, _spread_sample(cells).cast(pl.String)):
        note(
            f"{table.name}: column {name!r} is read as numbers. If values such as {code!r} are "
            f"codes, give --categorical {name!r} or --id {name!r}; if not, --numeric {name!r}."
        )
    return kind


def _kind_of_type(cells: pl.Series, table: Table) -> Kind | None:
    if cells.dtype.is_numeric():
        return "number"
    if type(cells.dtype) not in _TYPED_KINDS:
        table.faults.add(
            lambda _: table.name,
            pl.Series([0]),
            cells.name,
            f" is of type {cells.dtype}, which cannot be learned from",
            f"Leave it out with --drop {cells.name!r}.",
        )
    return _TYPED_KINDS.get(type(cells.dtype))


def _spread_sample(cells: pl.Series) -> pl.Series:
    present = cells.drop_nulls()
    if len(present) <= _SAMPLE_ROWS:
        return present
    return present.sample(_SAMPLE_ROWS, seed=0)


def _are_quantities(sample: pl.Series) -> pl.Series:
    """Numbers, with or without a unit. "4WD" and "2nd" are names; "4 kg" and "4.5kg" are not."""
    readings = read_numbers(sample)
    if readings.units is None or not readings.units.count():
        return readings.are_quantities()
    have_units = readings.units.is_not_null()
    are_spaced = sample.filter(have_units).str.contains(r"\d[\s.,]").any()
    first, *others = readings.units.drop_nulls().unique()
    if are_spaced or (sample.n_unique() > 20 and all(is_same_unit(first, u) for u in others)):
        return readings.are_quantities()
    return readings.are_bare_numbers()


def _are_dates(sample: pl.Series) -> pl.Series:
    return read_dates(sample).select(pl.coalesce(pl.all()).is_not_null()).to_series()


_RECOGNISERS: dict[Kind, Callable[[pl.Series], pl.Series]] = {
    "number": _are_quantities,
    "datetime": _are_dates,
    "time": lambda sample: read_times(sample).is_not_null(),
}


def _all_but_strays(sample: pl.Series, fits: pl.Series) -> bool:
    """A word or two among many different numbers is a stray too, however often it is repeated."""
    n_words, n_values = sample.filter(~fits).n_unique(), sample.filter(fits).n_unique()
    return fits.sum() >= _MOSTLY * len(sample) or (n_words <= 2 and n_values > 2 * n_words)


def _warn_of_mixture(table: Table, sample: pl.Series, fits: pl.Series) -> None:
    value, word = sample.filter(fits)[0], sample.filter(~fits)[0]
    warning(
        f"{table.name}: column {sample.name!r} mixes values like {value!r} with text like "
        f"{word!r}, so all are read as categories. Give --categorical {sample.name!r} if that is "
        f"right, or --na-value {word!r} if such text means a missing value."
    )


def find_text(cells: pl.Series) -> int:
    """Return the first row that has neither a number nor a date; failing that, any value."""
    values = cells.drop_nulls().unique(maintain_order=True)
    words = values.filter(~(are_numbers(values) | _are_dates(values)))
    return (cells == words.extend(values)[0]).arg_true()[0]


def find_code(cells: pl.Series) -> str | None:
    """Return a cell which shows that a column of numbers holds codes, if there is one."""
    suspects = cells.filter(cells.str.contains(f"{_PADDED}|{_PHONE}|{_LIKE_EXPONENT}"))
    if suspects.is_empty() or cells.str.contains(_FRACTION).any():
        return None
    digits = cells.filter(cells.str.contains("[0-9]"))
    if digits.str.contains(_PHONE).all():
        return digits[0]
    if digits.str.len_bytes().n_unique() > 1:
        suspects = suspects.filter(suspects.str.contains(_PADDED))
    else:
        suspects = suspects.filter(~suspects.str.contains(_PHONE))
    return suspects[0] if len(suspects) else None


def _find_possible_code(name: str, sample: pl.Series) -> str | None:
    """Return a cell that may be a code, or as well a quantity such as a Unix time."""
    digits = sample.filter(sample.str.contains("[0-9]"))
    if digits.is_empty() or not digits.str.contains(r"^\+?[0-9][0-9 E]*$").all():
        return None
    if len(odd := digits.filter(digits.str.contains(_LIKE_EXPONENT))):
        return odd[0]
    lengths = digits.str.count_matches("[0-9]")
    are_long = (lengths >= _SHORTEST_ID).all() and (lengths.n_unique() == 1 or (lengths > 15).any())
    return digits[0] if are_long or _CODE_NAMES.search(name_key(name)) else None

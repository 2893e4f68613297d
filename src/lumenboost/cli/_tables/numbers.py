"""Numbers as people write them: 1,234.5 and 1.234,5; (12) and 12-; $5, 5 kg and 12%."""

import re
from dataclasses import dataclass

import polars as pl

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
        .str.replace_many(_WIDE_AND_TYPOGRAPHIC)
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
    read = cells_frame.join(distinct, on="cell", how="left", maintain_order="left")
    return Readings(read["point"], read["comma"], read["units"])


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

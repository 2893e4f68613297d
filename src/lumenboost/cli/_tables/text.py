"""When two spellings are the same name, the same category, or a missing value."""

import re
import unicodedata
from collections.abc import Iterable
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

"""Tells codes that are written in digits, such as postcodes and phone numbers, from quantities."""

import re

import polars as pl

from lumenboost.cli._tables.text import name_key

_PADDED = r"^0[0-9]+$"
_PHONE = r"^\+[0-9]{8,}$"
# Programs write 1E+05 or 1.0E5, and people 1e5.
_LIKE_EXPONENT = r"^[0-9]+E[0-9]+$"
_FRACTION = r"[.,][0-9]*[1-9]"
_SHORTEST_ID = 9
_CODE_NAMES = re.compile(r"(zip|post|postal)code$|^(zip|plz|ssn|isbn)$|phone(no|number)?$")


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


def find_possible_code(name: str, sample: pl.Series) -> str | None:
    """Return a cell that may be a code, or as well a quantity such as a Unix time."""
    digits = sample.filter(sample.str.contains("[0-9]"))
    if digits.is_empty() or not digits.str.contains(r"^\+?[0-9][0-9 E]*$").all():
        return None
    if len(odd := digits.filter(digits.str.contains(_LIKE_EXPONENT))):
        return odd[0]
    lengths = digits.str.count_matches("[0-9]")
    are_long = (lengths >= _SHORTEST_ID).all() and (lengths.n_unique() == 1 or (lengths > 15).any())
    return digits[0] if are_long or _CODE_NAMES.search(name_key(name)) else None

"""Choose a column's categories, and find the code of each value among a model's.

Model files hold categories as integers or as text. A value is known by its text, so that 3, 3.0
and "3" are one category, whichever of them a file reader happened to produce. A time is
also known by the instant that its text spells.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lumenboost._data.tables.columns import FEW_ROWS, Levels, is_null, is_whole, object_array
from lumenboost._data.tables.schema import Schema
from lumenboost._data.tables.times import ParsedTime, parse_time, spell_span
from lumenboost._errors import warn
from lumenboost._types import Floats

# Beyond this a float32 no longer holds every code.
MAX_CATEGORIES = 2**24
_UNSEEN = -1.0
# A column that keeps bringing new values, such as an identifier, goes quiet after this many.
_MOST_REPORTED = 100


# A few distinct values do about as well as categories, and are often meant as such.
FEWEST_VALUES = 20
_VALUES_EXAMINED = 200
_LEAST_SHARE = 0.9
_FORMS = {
    # Also "$1,250.00", "3,5" and "12%", but not "00501": leading zeros mark a code.
    "numbers": re.compile(r"[-+]?[$€£]?(?!0\d)\.?\d[\d,.]*(e[-+]?\d+)? ?%?", re.IGNORECASE),
    "dates": re.compile(r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T]\d.*)?"),
}


def categories_of(column: Levels) -> np.ndarray:
    """Return the values in code order: as declared, or else sorted."""
    levels = [level for level in column.levels.tolist() if not is_null(level)]
    if levels and all(map(is_whole, levels)) and min(levels) >= -(2**63) and max(levels) < 2**63:
        # XGBoost insists on the integer width that it finds in the file.
        is_integer_array = getattr(column.levels.dtype, "kind", "") in ("i", "u")
        dtype = getattr(column.levels.dtype, "numpy_dtype", column.levels.dtype)
        whole = list(dict.fromkeys(map(int, levels)))
        values = np.array(whole, dtype=dtype if is_integer_array else np.int64)
    else:
        values = object_array(list(dict.fromkeys(map(text_of, levels))))
    return values if column.declared else _sorted(values)


def unite_categories(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Return the categories of a column that came in parts: sorted, unless all parts agree."""
    lists = [part.tolist() for part in parts]
    if all(values == lists[0] for values in lists):
        return parts[0]
    levels = object_array([value for values in lists for value in values])
    return categories_of(Levels(np.empty(0, dtype=np.int32), levels))


def warn_of_values_as_text(levels: np.ndarray, column: str) -> None:
    """Warn if nearly all of a text column's distinct values look like numbers, or like dates.

    As categories, they would lose their order.
    """
    if len(levels) < FEWEST_VALUES:
        return
    step = -(-len(levels) // _VALUES_EXAMINED)
    texts = [str(level).strip() for level in levels[::step]]
    for kind in ("dates", "numbers"):
        others = [text for text in texts if not _FORMS[kind].fullmatch(text)]
        if len(others) <= (1 - _LEAST_SHARE) * len(texts):
            apart = f" (but for values such as {others[0]!r})" if others else ""
            warn(
                f"The {column} is text that looks like {kind}{apart}. It is read as "
                f"{len(levels):,} categories, which have no order. Convert it to {kind}, or to "
                "a categorical type if that is what you mean."
            )
            return


def encode_levels(column: Levels, schema: Schema, index: int, unseen: dict[int, list]) -> Floats:
    """Return the schema's codes for a column. Values it lacks become NaN and go into `unseen`."""
    codes_by_text = _codes_by_text(schema, index)

    def code_of(level: Any) -> float:
        code = codes_by_text.get(level if type(level) is str else text_of(level))
        if code is not None:
            return code
        if is_null(level):
            return math.nan
        time = parse_time(level)
        return _UNSEEN if time is None else _codes_by_time(schema, index).get(time, _UNSEEN)

    if len(column.codes) <= FEW_ROWS:
        found = [math.nan if c < 0 else code_of(column.levels[c]) for c in column.codes.tolist()]
        codes = np.array(found, dtype=np.float32)
        has_unseen = _UNSEEN in found
    else:
        # The final NaN is where the missing cells' code of -1 lands.
        table = [*map(code_of, column.levels.tolist()), math.nan]
        codes = np.array(table, dtype=np.float32)[column.codes]
        has_unseen = _UNSEEN in table
    if has_unseen and (is_unseen := codes == _UNSEEN).any():
        unseen[index] = column.levels[np.unique(column.codes[is_unseen])].tolist()
        codes[is_unseen] = np.nan
    return codes


def report_unseen(schema: Schema, unseen: dict[int, list]) -> None:
    """Warn, in one message, about the values that have not been reported for this schema yet."""
    notes = []
    for index, values in unseen.items():
        reported = schema.cache.setdefault(("reported", index), set())
        if len(reported) >= _MOST_REPORTED:
            continue
        new = [value for value in values if text_of(value) not in reported]
        reported.update(map(text_of, new[:_MOST_REPORTED]))
        if new:
            more = f" and {len(new) - 5} more" if len(new) > 5 else ""
            notes.append(f"{schema.describe(index)} has {', '.join(map(repr, new[:5]))}{more}")
    if notes:
        warn(f"Categories unseen in training count as missing: {'; '.join(notes)}.")


def _codes_by_text(schema: Schema, index: int) -> dict[str, float]:
    table = schema.cache.get(("codes", index))
    if table is None:
        values = schema.categories[index]
        assert values is not None
        table = {str(value): float(code) for code, value in enumerate(values.tolist())}
        schema.cache["codes", index] = table
    return table


def _codes_by_time(schema: Schema, index: int) -> dict[ParsedTime | None, float]:
    table = schema.cache.get(("times", index))
    if table is None:
        table = {parse_time(text): code for text, code in _codes_by_text(schema, index).items()}
        schema.cache["times", index] = table
    return table


def _sorted(values: np.ndarray) -> np.ndarray:
    return np.array(sorted(values.tolist()), dtype=values.dtype)


def text_of(value: Any) -> str:
    """Return the text by which a value is known."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if is_whole(value):
        return str(int(value))
    if isinstance(value, np.timedelta64) and not np.isnat(value):
        return spell_span(value)
    # A float32 0.1 must meet a float64 0.1, even after it has been widened.
    if isinstance(value, float) and abs(value) < 2**24 and float(np.float32(value)) == value:
        return str(np.float32(value))
    if type(value).__name__ == "Period":  # pandas 2 writes the year 53 as 53, and reads it as 2053
        return re.sub(r"(^|(?<=/))\d+", lambda year: year[0].zfill(4), str(value))
    return str(value)

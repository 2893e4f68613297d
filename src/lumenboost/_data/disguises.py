"""Notice text that is really numbers or dates, whose order would be lost as categories."""

import re

import numpy as np

from lumenboost._errors import warn

# A few distinct values do about as well as categories, and are often meant as such.
_FEWEST_VALUES = 20
_VALUES_EXAMINED = 200
_LEAST_SHARE = 0.9
_FORMS = {
    # Also "$1,250.00", "3,5" and "12%", but not "00501": leading zeros mark a code.
    "numbers": re.compile(r"[-+]?[$€£]?(?!0\d)\.?\d[\d,.]*(e[-+]?\d+)? ?%?", re.IGNORECASE),
    "dates": re.compile(r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T]\d.*)?"),
}


def warn_of_values_as_text(levels: np.ndarray, column: str) -> None:
    """Warn if nearly all of a text column's distinct values look like numbers, or like dates."""
    if len(levels) < _FEWEST_VALUES:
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

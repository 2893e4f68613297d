"""A model exported by lumenboost. It needs only Python's standard library.

`predict(row)` takes a dict with the keys in COLUMNS, where None, NaN and an absent key are missing.
It returns the one value in OUTPUTS, or a list if there are several.
"""

import datetime
import math
import re
import unicodedata
from array import array
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from math import inf, nan
from typing import Any

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)  # noqa: UP017
_SECOND = datetime.timedelta(seconds=1)


def _single(number: float) -> float:
    return array("f", (number,))[0]


def _read(row: Mapping[Any, Any], name: str, kind: str, origin: int) -> Any:
    cell = row.get(name)
    if cell is None or type(cell).__name__ == "NAType" or cell != cell:  # that is pandas' NA
        return None if kind == "text" else nan
    try:
        if kind == "text":
            return _text_of(cell)
        if kind == "timestamp":
            return (_instant(cell) - _EPOCH - origin * _SECOND) / _SECOND
        if kind == "time":
            clock = datetime.time.fromisoformat(str(cell))
            return (datetime.datetime.combine(_EPOCH, clock, _EPOCH.tzinfo) - _EPOCH) / _SECOND
        if type(cell).__name__ == "timedelta64":  # NumPy's, of which `float` would drop the unit
            cell = cell.astype("m8[us]").item()
        is_span = kind == "duration" and isinstance(cell, datetime.timedelta)
        return cell / _SECOND if is_span else float(cell)
    except (TypeError, ValueError):
        noun = "number" if kind == "whole" else kind
        raise ValueError(f"The column {name!r} holds {cell!r}, which is not a {noun}.") from None


def _text_of(cell: Any) -> str:
    """3, 3.0 and "3" are one category, and so are a float32 and the same as a float64."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, float) and _single(cell) == cell:
        texts = (f"{cell:.{digits}g}" for digits in range(1, 10))
        return str(float(next(text for text in texts if _single(float(text)) == cell)))
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def _instant(cell: Any) -> datetime.datetime:
    """A time without a zone counts as UTC."""
    text = str(cell.start_time if hasattr(cell, "start_time") else cell)
    if text[4:5] != "-":  # a bare number could pass for a date
        raise ValueError
    time = datetime.datetime.fromisoformat(text)
    return time if time.tzinfo else time.replace(tzinfo=_EPOCH.tzinfo)


def _slots(*features: float) -> list[float]:
    """Each feature comes twice: as it is, and with +inf for missing, which then goes right."""
    return [nan, *(each for x in features for each in (x, x if x == x else inf))]


def _add_trees(start: float, slots: Sequence[float], roots: Sequence[int], trees: Any) -> float:
    reads, numbers, children, run_ends, terms = trees
    total = array("f", (start,))  # which rounds each sum to float32
    for node in roots:
        while slot := reads[node]:
            x = slots[slot]
            if node in run_ends:
                node = children[node] + (x == x and bisect_right(run_ends[node], x) % 2)
            else:
                node = children[node] + (x >= numbers[node])
        leaf = numbers[node]
        for slot, centre, slope in terms.get(node, ()):
            if math.isfinite(offset := _single(slots[slot] - centre)):
                leaf = _single(leaf + _single(slope * offset))
        total[0] += leaf
    return total[0]


# ---- Free text


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _words(text: str, unspaced: str, base: int) -> list[int]:
    """Return a hash of each run of letters, and of each other sign."""
    hashes, power = [0], 0
    for character in text:
        is_letter = unicodedata.category(character)[0] in "LMN"
        is_letter = is_letter and not re.match(unspaced, character)
        if is_letter and power:
            power = power * base % 2**64
            hashes[-1] += ord(character) * power
        else:
            hashes += [ord(character) * base] * (character != " ")
            power = base * is_letter
    return hashes[1:]


def _text_score(text: Any, lengths: range, weights: Any, mixer: int, *for_words: Any) -> float:
    if text is None:
        return nan
    text = f" {_folded(text)} "
    symbols, keys = _words(text, *for_words) if for_words else [*map(ord, text)], set()
    for first in range(len(symbols)):
        hashed = 0
        for length, symbol in enumerate(symbols[first : first + lengths[-1]], 1):
            hashed = (hashed + symbol) * mixer % 2**64
            if length in lengths:
                keys.add(hashed >> 32)
    return sum(weights.get(key, 0.0) for key in sorted(keys)) / math.sqrt(len(keys) or 1)

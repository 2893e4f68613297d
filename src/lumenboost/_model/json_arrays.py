"""Lifts the arrays of numbers out of a large JSON text, which leaves little for the parser to do.

    {"a":[1,2],"b":"[3]","c":[5E-1]}   ->   {"a":NaN,"b":"[3]","c":NaN}   and   [1, 2], [0.5]

Whatever is not plainly such an array stays in the text, for the parser to accept or refuse.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lumenboost._model.number_text import LOWEST_POWER, POWERS_OF_TEN
from lumenboost._runtime import kernel
from lumenboost._types import Bytes, Doubles, Longs

_ZERO, _NINE, _MINUS, _PLUS, _POINT, _COMMA, _SMALL_E, _CAPITAL_E = b"09-+.,eE"
_OPEN, _CLOSE, _QUOTE, _BACKSLASH, _SPACE, _NEWLINE, _N, _A = b'[]"\\ \nNa'
# What each NaN of the remaining text stands for.
_INTEGERS, _FLOATS, _ITSELF = range(3)
_REFUSED = -1
_MOST_DIGITS = 15  # a float64 holds these exactly


def lift_arrays(data: bytes) -> tuple[bytes, Iterator[Any]]:
    """Return the remaining text, and the value of each bare NaN in it, in order."""
    # No scan passes a zero byte, so this one keeps every read within the text.
    text = np.frombuffer(data + b"\0", np.uint8)
    n_brackets = data.count(b"[")
    rest = np.empty(len(data), np.uint8)
    numbers = np.empty(n_brackets + data.count(b","))
    marks = np.empty((n_brackets + data.count(b"N"), 3), np.int64)
    n_kept, n_marks = _lift(text, rest, numbers, marks)
    return rest[:n_kept].tobytes(), _values(numbers, marks[:n_marks])


def _values(numbers: Doubles, marks: Longs) -> Iterator[Any]:
    for kind, start, stop in marks.tolist():
        values = numbers[start:stop]
        yield (
            math.nan if kind == _ITSELF else values if kind == _FLOATS else values.astype(np.int64)
        )


@kernel
def _digits(text: Bytes, at: int, value: float) -> tuple[int, float]:
    while _ZERO <= text[at] <= _NINE:
        at, value = at + 1, value * 10 + (text[at] - _ZERO)
    return at, value


@kernel
def _number(text: Bytes, at: int) -> tuple[int, float, bool]:
    """Return the position after a number (or _REFUSED), its value, and whether it is a float."""
    sign = -1.0 if text[at] == _MINUS else 1.0
    start = at + (sign < 0)
    at, value = _digits(text, start, 0.0)
    whole_end, power = at, 0.0
    is_sound = 0 < at - start <= _MOST_DIGITS and (text[start] != _ZERO or at == start + 1)
    if text[at] == _POINT:
        at, value = _digits(text, at + 1, value)
        power = whole_end + 1.0 - at
        is_sound &= power < 0
    if text[at] == _CAPITAL_E or text[at] == _SMALL_E:
        is_negative = text[at + 1] == _MINUS
        start = at + 1 + (is_negative or text[at + 1] == _PLUS)
        at, exponent = _digits(text, start, 0.0)
        power += -exponent if is_negative else exponent
        is_sound &= at > start
    if not (is_sound and abs(power) <= -LOWEST_POWER and math.isfinite(value)):
        return _REFUSED, 0.0, False
    scale = POWERS_OF_TEN[int(abs(power)) - LOWEST_POWER]
    return at, sign * (value / scale if power < 0 else value * scale), at > whole_end


@kernel
def _after_blanks(text: Bytes, at: int) -> int:
    while text[at] == _SPACE or text[at] == _NEWLINE:
        at += 1
    return at


@kernel
def _array(text: Bytes, at: int, numbers_out: Doubles, slot: int) -> tuple[int, int, int]:
    """Read the array that opens at `at`. Return the next position, the next slot, and its kind."""
    kind = _INTEGERS
    while True:
        at, numbers_out[slot], is_float = _number(text, _after_blanks(text, at + 1))
        if at == _REFUSED:
            return at, slot, kind
        at, slot, kind = _after_blanks(text, at), slot + 1, _FLOATS if is_float else kind
        if text[at] != _COMMA:
            return at + 1 if text[at] == _CLOSE else _REFUSED, slot, kind


@kernel
def _lift(text: Bytes, rest_out: Bytes, numbers_out: Doubles, marks_out: Longs) -> tuple[int, int]:
    at = n_kept = n_numbers = n_marks = 0
    in_string = is_escaped = False
    while at < len(text) - 1:
        byte = text[at]
        if not in_string and byte in (_OPEN, _N):
            end, stop, kind = _REFUSED, n_numbers, _ITSELF
            if byte == _OPEN:
                end, stop, kind = _array(text, at, numbers_out, n_numbers)
            elif text[at + 1] == _A and text[at + 2] == _N:
                end = at + 3
            if end != _REFUSED:  # the shortest array, such as [0], is as long as NaN
                marks_out[n_marks, 0], marks_out[n_marks, 1] = kind, n_numbers
                marks_out[n_marks, 2] = stop
                rest_out[n_kept], rest_out[n_kept + 1], rest_out[n_kept + 2] = _N, _A, _N
                at, n_kept, n_numbers, n_marks = end, n_kept + 3, stop, n_marks + 1
                continue
        in_string ^= byte == _QUOTE and not is_escaped
        is_escaped = byte == _BACKSLASH and not is_escaped
        rest_out[n_kept] = byte
        at, n_kept = at + 1, n_kept + 1
    return n_kept, n_marks

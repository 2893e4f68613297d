"""Arrays of numbers as JSON text. Formatting them is most of the work of saving as JSON."""

import math

import numpy as np
from numpy.typing import NDArray

from lumenboost._runtime import kernel
from lumenboost._types import Bytes, Floats, Longs

_ZERO, _MINUS, _POINT, _COMMA, _EXPONENT, _INFINITY, _NAN = b"0-.,EIN"
_WIDEST_NUMBER = len("-9223372036854775808,")
LOWEST_POWER = -64
POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(LOWEST_POWER, 65)])
_SMALLEST_NORMAL = float(np.finfo(np.float32).smallest_normal)
# Digits are accepted only this far inside a float32's rounding interval, so that readers agree
# whether they round once or go through a float64.
_MARGIN = 1e-13


def join_numbers(values: NDArray[np.number]) -> bytes:
    """Return comma-separated integers, or floats in the form 2.5E-1 with the fewest safe digits."""
    text = np.empty(_WIDEST_NUMBER * len(values), np.uint8)
    if values.dtype.kind != "f":
        return text[: _write_integers(values.astype(np.int64), text)][:-1].tobytes()
    joined = text[: _write_floats(values.astype(np.float32), text)][:-1].tobytes()
    return joined.replace(b"N", b"NaN").replace(b"I", b"Infinity")


@kernel
def _write_integer(value: int, text_out: Bytes, at: int) -> int:
    magnitude, ten = np.uint64(abs(value)), np.uint64(10)
    text_out[at] = _MINUS
    start = at + (value < 0)
    end, rest = start + 1, magnitude // ten
    while rest:
        end, rest = end + 1, rest // ten
    for place in range(end - 1, start - 1, -1):
        text_out[place] = _ZERO + np.uint8(magnitude % ten)
        magnitude //= ten
    return end


@kernel
def _write_integers(values: Longs, text_out: Bytes) -> int:
    at = 0
    for value in values:
        at = _write_integer(value, text_out, at)
        text_out[at] = _COMMA
        at += 1
    return at


@kernel
def _shortest_decimal(value: float) -> tuple[int, int]:
    """Return digits and a power of ten whose product rounds to this positive float32."""
    leading_power = math.floor(math.log10(value))
    digits = power = 0
    # Six digits are always safe to try first: a shorter form shows as trailing zeros.
    for n_digits in range(1 if value < _SMALLEST_NORMAL else 6, 10):
        power = leading_power + 1 - n_digits
        unit = POWERS_OF_TEN[power - LOWEST_POWER]
        digits = int(value / unit + 0.5)
        low, high = digits * unit * (1 - _MARGIN), digits * unit * (1 + _MARGIN)
        if np.float32(low) == value and np.float32(high) == value:
            break
    while digits % 10 == 0:
        digits, power = digits // 10, power + 1
    return digits, power


@kernel
def _write_floats(values: Floats, text_out: Bytes) -> int:
    at = 0
    for value in values:
        text_out[at] = _MINUS
        at += math.copysign(1.0, value) < 0 and not math.isnan(value)
        if math.isfinite(value):
            digits, power = _shortest_decimal(np.float64(abs(value))) if value else (0, 0)
            # Write the digits one place to the right, then pull the first before the point.
            n_digits = _write_integer(digits, text_out, at + 1) - at - 1
            text_out[at], text_out[at + 1] = text_out[at + 1], _POINT
            at += n_digits + (n_digits > 1)
            text_out[at] = _EXPONENT
            at = _write_integer(power + n_digits - 1, text_out, at + 1)
        else:
            text_out[at] = _NAN if math.isnan(value) else _INFINITY
            at += 1
        text_out[at] = _COMMA
        at += 1
    return at

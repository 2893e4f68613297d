"""Sums that no order of rows, threads or workers can change."""

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lumenboost._runtime.communicator import Communicator
from lumenboost._runtime.intrinsics import double_bits
from lumenboost._runtime.kernels import kernel
from lumenboost._types import Doubles, Longs

_EXPONENTS = 2048
_LOW_BITS = 26  # mantissas are summed in two halves, which leaves room for 2³⁶ values
_BLOCK = 1 << 16


def exact_sum(values: NDArray[Any], communicator: Communicator | None = None) -> float:
    """Return the sum, correctly rounded; over all workers if a communicator is given."""
    flat = np.ravel(values)
    sums = np.zeros((_EXPONENTS, 2), np.int64)
    not_finite = np.zeros(1)
    for start in range(0, len(flat), _BLOCK):
        not_finite += _sum_by_exponent(flat[start : start + _BLOCK].astype(np.float64), sums)
    if communicator is not None:
        communicator.allreduce(sums, "sum")
        communicator.allreduce(not_finite, "sum")
    total = sum(
        ((int(sums[exponent, 0]) << _LOW_BITS) + int(sums[exponent, 1])) << exponent
        for exponent in np.flatnonzero(sums.any(axis=1)).tolist()
    )
    try:
        return float(Fraction(total, 1 << 1075)) + float(not_finite[0])
    except OverflowError:
        return np.inf if total > 0 else -np.inf


@kernel
def _sum_by_exponent(values: Doubles, sums_out: Longs) -> float:
    """Add each mantissa to its exponent's sum, and return the sum of what is not finite."""
    not_finite = 0.0
    for i in range(len(values)):
        bits = double_bits(values[i])
        exponent = (bits >> 52) & (_EXPONENTS - 1)
        if exponent == _EXPONENTS - 1:
            not_finite += values[i]
            continue
        mantissa = (bits & (2**52 - 1)) | ((exponent > 0) << 52)
        signed = -mantissa if bits < 0 else mantissa
        sums_out[max(exponent, 1), 0] += signed >> _LOW_BITS
        sums_out[max(exponent, 1), 1] += signed & (2**_LOW_BITS - 1)
    return not_finite

"""Elementary functions that vectorise, and that give the same bits on every processor.

The C library's do neither. These use only IEEE additions, multiplications and divisions, in a
fixed order, so a vector lane, a scalar tail and a GPU thread all agree.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from lumenboost._runtime import inline_kernel
from lumenboost._runtime.intrinsics import bits_double, bits_float, double_bits, float_bits

# A float32 in a kernel. Mixing one with a Python number gives a float64, hence the constants.
Single: TypeAlias = Any

ZERO, HALF, ONE, TWO = (np.float32(value) for value in (0, 0.5, 1, 2))
LARGEST = np.finfo(np.float32).max
SMALLEST = np.finfo(np.float32).tiny
EPSILON = np.float32(1e-6)  # XGBoost's guard against dividing by zero
LEAST_HESSIAN = np.float32(1e-16)

_LN2 = 0.6931471805599453
_LOG2_E = np.float32(1 / _LN2)
_LN2_HEAD = np.float32(355 / 512)  # nine bits, so its product with an exponent is exact
_LN2_TAIL = np.float32(_LN2 - 355 / 512)
_ROUNDER = np.float32(1.5 * 2**23)  # adding it leaves the nearest integer in the low bits
_LOWEST, _HIGHEST = np.float32(-87), np.float32(88.375)  # between these, 2ᵏ is a normal float32
_INFINITY = np.float32(np.inf)
_SERIES_LIMIT = np.float32(_LN2 / 2)
_C2, _C3, _C4, _C5, _C6, _C7 = (np.float32(1 / math.factorial(n)) for n in range(2, 8))

_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ONE_BITS = 1023 << 52
_MANTISSA = 2**52 - 1
_TWO_TO_52_BITS = (1023 + 52) << 52
_LN2_DOUBLE_HEAD = math.ldexp(round(math.ldexp(_LN2, 32)), -32)
_LN2_DOUBLE_TAIL = _LN2 - _LN2_DOUBLE_HEAD

# e^(x²)·erfc(x) on [0, 6] as a polynomial in (x − 3)/(x + 3), interpolated at Chebyshev's points.
_SCALED_ERFC = (
    *(2.8421094966230017e-07, -8.788613631849349e-07, -1.1220656906930916e-05),
    *(-1.4141659845558226e-05, 6.442991631615876e-05, 4.57403566869176e-05),
    *(-0.0005969809778162842, 0.0007076986541117867, 0.004269120847198586),
    *(-0.024392497659899346, 0.07166583805335168, -0.1501159365156039),
    *(0.24560380169655543, -0.3262335600430404, 0.1790011511814366),
)
_HALF_LN_2PI = 0.9189385332046727


@inline_kernel
def at_least(x: Single, low: Single) -> Single:
    """Like max, but one instruction, and NaN stays NaN."""
    return low if x < low else x


@inline_kernel
def at_most(x: Single, high: Single) -> Single:
    return high if x > high else x


@inline_kernel
def is_finite(x: Single) -> bool:
    return abs(x) <= LARGEST


@inline_kernel
def _expm1_near_zero(r: Single) -> Single:
    """Taylor's series for eʳ − 1, good to a tenth of an ulp where |r| ≤ ln 2 / 2."""
    square = r * r
    tail = (_C4 + r * _C5) + square * (_C6 + r * _C7)
    return r + square * ((_C2 + r * _C3) + square * tail)


@inline_kernel
def exp_in_range(x: Single) -> Single:
    """Return eˣ for x in [−87, 88.375], to about one ulp, as 2ᵏ·eʳ with k whole and r small."""
    rounded = x * _LOG2_E + _ROUNDER
    k = rounded - _ROUNDER
    r = (x - k * _LN2_HEAD) - k * _LN2_TAIL
    power_of_two = bits_float(np.int32((float_bits(rounded) + 127) << 23))
    return (ONE + _expm1_near_zero(r)) * power_of_two


@inline_kernel
def exp(x: Single) -> Single:
    """Return eˣ in float32. It turns to 0 at 1.6e-38, before the slow subnormal numbers."""
    result = exp_in_range(x)
    return ZERO if x < _LOWEST else (_INFINITY if x > _HIGHEST else result)


@inline_kernel
def exp_double(x: float) -> float:
    """Return eˣ in float64 for x ≤ 700, to twelve digits. It turns to 0 at 1e-304."""
    rounded = x * (1 / _LN2) + 1.5 * 2.0**52
    k = rounded - 1.5 * 2.0**52
    r = (x - k * _LN2_DOUBLE_HEAD) - k * _LN2_DOUBLE_TAIL
    t = r * r
    # Padé's approximant: eʳ is close to (even + odd) / (even − odd).
    even, odd = 30240.0 + t * (3360.0 + t * 30.0), r * (15120.0 + t * (420.0 + t))
    result = (even + odd) / (even - odd) * bits_double((double_bits(rounded) + 1023) << 52)
    return 0.0 if x < -700.0 else result


@inline_kernel
def sigmoid(x: Single) -> Single:
    return ONE / (ONE + exp_in_range(at_most(at_least(-x, _LOWEST), -_LOWEST)))


@inline_kernel
def tanh(x: Single) -> Single:
    r = -TWO * abs(x)
    expm1 = _expm1_near_zero(r) if r > -_SERIES_LIMIT else exp(r) - ONE
    return math.copysign(expm1 / (expm1 + TWO), x)


@inline_kernel
def log(x: float) -> float:
    """Return ln x in float64, to ten digits, as k·ln 2 + 2·atanh s with s small."""
    x = np.float64(x)
    bits = double_bits(x) + (_ONE_BITS - _SQRT_HALF_BITS)
    fraction = bits_double((bits & _MANTISSA) + _SQRT_HALF_BITS)  # in [√½, √2)
    # Before AVX-512 no vector instruction converts an int64, so the exponent is made a mantissa.
    k = bits_double(((bits >> 52) & 2047) | _TWO_TO_52_BITS) - (2.0**52 + 1023)
    s = (fraction - 1.0) / (fraction + 1.0)
    t = s * s
    series = (2.0 + t * (2 / 3)) + t * t * ((2 / 5 + t * (2 / 7)) + t * t * (2 / 9 + t * (2 / 11)))
    result = k * _LN2 + s * series if x < np.inf else x
    return result if x > 0.0 else (-np.inf if x == 0.0 else np.nan)


@inline_kernel
def log1p(x: float) -> float:
    """Return ln(1 + x) in float64."""
    x = np.float64(x)
    return x - 0.5 * x * x if abs(x) < 1e-5 else log(1.0 + x)


@inline_kernel
def softplus(x: Single) -> Single:
    """Return ln(1 + eˣ) in float32."""
    return at_least(x, ZERO) + np.float32(log1p(exp(-abs(x))))


@inline_kernel
def erf(x: float) -> float:
    """Return the error function in float64. Its distance from ±1 has eleven digits."""
    size = at_most(abs(x), 6.0)  # from here on, that distance rounds away
    t, scaled = (size - 3.0) / (size + 3.0), 0.0
    for coefficient in _SCALED_ERFC:
        scaled = scaled * t + coefficient
    return math.copysign(1.0 - exp_double(-size * size) * scaled, x)


@inline_kernel
def log_gamma(x: float) -> float:
    """Return ln Γ(x) in float64 for x > 0, by Stirling's series, once x has been raised past 8."""
    product = 1.0
    for _ in range(8):
        product, x = (product * x, x + 1.0) if x < 8.0 else (product, x)
    r = 1.0 / (x * x)
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r / 1680))) / x
    return (x - 0.5) * log(x) - x + _HALF_LN_2PI + series - log(product)

"""Our own elementary functions and sort, against NumPy's."""

from functools import partial

import numpy as np
import pytest
from scipy import special

from lumenboost._objectives import elementary, order
from lumenboost._objectives.blocks import map_values
from lumenboost._objectives.elementary import exp_double
from lumenboost._runtime import kernel
from tests.support.kernels import needs_compiler, undeclared

log, log1p, tanh = map(undeclared, (elementary.log, elementary.log1p, elementary.tanh))
make_key, payload_of, sort_keys = map(
    undeclared, (order.make_key, order.payload_of, order.sort_keys)
)


def arguments(low, high):
    rng = np.random.default_rng(0)
    near_zero = rng.choice([-1, 1], 20_000) * 10 ** rng.uniform(-30, 0, 20_000)
    return np.r_[rng.uniform(low, high, 200_000), near_zero, low, high, 0].astype(np.float32)


@pytest.mark.parametrize(
    ("function", "exact", "low", "high", "ulps"),
    [
        (partial(map_values, elementary.exp, n_threads=1), np.exp, -87, 88.375, 1.1),
        (partial(map_values, elementary.sigmoid, n_threads=1), special.expit, -87, 100, 2.5),
        (lambda x: np.float32([tanh(value) for value in x]), np.tanh, -12, 12, 4),
        (
            partial(map_values, elementary.softplus, n_threads=1),
            lambda x: np.logaddexp(x, 0),
            -80,
            100,
            2.5,
        ),
    ],
    ids=["exp", "sigmoid", "tanh", "softplus"],
)
def test_float32_functions_are_accurate(function, exact, low, high, ulps):
    x = arguments(low, high)
    expected = exact(x.astype(np.float64))
    errors = np.abs(function(x) - expected)
    assert (errors / np.spacing(np.abs(expected).astype(np.float32))).max() < ulps


@kernel
def _exponentials(x, results_out):
    for i in range(len(x)):
        results_out[i] = exp_double(x[i])


@pytest.mark.parametrize(
    ("function", "exact", "low", "high", "tolerance"),
    [
        (elementary.erf, special.erf, -7, 7, {"atol": 2e-12}),
        (elementary.log_gamma, special.gammaln, 1e-3, 30, {"atol": 1e-9}),
        (elementary.log_gamma, special.gammaln, 30, 1e9, {"rtol": 1e-10}),
    ],
)
def test_float64_special_functions_are_accurate(function, exact, low, high, tolerance):
    x, function = np.linspace(low, high, 20_001), undeclared(function)
    np.testing.assert_allclose(list(map(function, x)), exact(x), **{"rtol": 0} | tolerance)


@needs_compiler
def test_the_float64_exponential_has_twelve_digits():
    x = np.r_[arguments(-700, 700).astype(float), -701, -1e30, -np.inf, np.nan]
    results = np.empty_like(x)
    _exponentials(x, results)
    np.testing.assert_allclose(results[:-4], np.exp(x[:-4]), rtol=1e-12)
    np.testing.assert_array_equal(results[-4:], [0, 0, 0, np.nan])


def test_exp_gives_the_bits_of_plain_float32_arithmetic():
    """NumPy rounds after every operation, so a fused or reordered one would show here."""
    x = arguments(-87, 88)
    e = elementary
    k = (x * e._LOG2_E + e._ROUNDER) - e._ROUNDER
    r = (x - k * e._LN2_HEAD) - k * e._LN2_TAIL
    expected = np.ldexp(e.ONE + e._expm1_near_zero.py_func(r), k.astype(int))
    np.testing.assert_array_equal(map_values(e.exp, x, 1), expected)
    in_scalar_tails = [map_values(e.exp, x[i : i + 3], 1) for i in range(0, 900, 3)]
    np.testing.assert_array_equal(np.ravel(in_scalar_tails), expected[:900])


def test_extreme_arguments_saturate():
    x = np.array([-np.inf, -1e30, -88, 89, 1e30, np.inf, np.nan], np.float32)
    np.testing.assert_array_equal(
        map_values(elementary.exp, x, 1), [0, 0, 0, np.inf, np.inf, np.inf, np.nan]
    )
    np.testing.assert_allclose(
        map_values(elementary.sigmoid, x, 1), [0, 0, 0, 1, 1, 1, np.nan], atol=1e-37
    )


def test_logarithms_have_ten_digits():
    rng = np.random.default_rng(1)
    x = np.r_[10 ** rng.uniform(-300, 300, 1000), rng.uniform(0.5, 2, 1000), 0, -1, np.inf, np.nan]
    small = np.r_[-1, 1, 1, -1] * 10 ** rng.uniform(-12, -0.1, (300, 4))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose([log(v) for v in x], np.log(x), rtol=1e-10)
    np.testing.assert_allclose([log1p(v) for v in small.flat], np.log1p(small.flat), 1e-10)


@pytest.mark.parametrize("n", [0, 1, 2, 31, 32, 33, 64, 65, 100, 129, 1000])
def test_keys_sort_by_descending_score_and_keep_ties_in_order(n):
    choices = np.r_[-np.inf, -3e38, -1e-45, -0.0, 0.0, 1e-45, np.inf, np.linspace(-2, 2, 40)]
    scores = np.random.default_rng(n).choice(choices, n).astype(np.float32)
    buffers = order.new_key_buffers(1, n)[0]
    buffers[0, :n] = [make_key(score, i) for i, score in enumerate(scores)]
    sort_keys(buffers, n, np.zeros(1, np.int64))
    places = [payload_of(key) for key in buffers[0, :n]]
    np.testing.assert_array_equal(places, np.argsort(-scores, kind="stable"))

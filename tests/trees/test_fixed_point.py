from itertools import product

import numpy as np
import pytest

from lumenboost._trees import fixed_point
from lumenboost._trees.fixed_point import NARROW_RUN, Quantizer
from lumenboost._trees.sampling import RowSample
from tests.support.kernels import undeclared

are_small, unpack_narrow = map(undeclared, (fixed_point.are_small, fixed_point.unpack_narrow))

N_ROWS = 40_000


def quantize(gradients, hessians, kept=None):
    kept = np.empty(0, bool) if kept is None else kept
    sample = RowSample(np.float32([gradients]), np.float32([hessians]), kept)
    fixed = Quantizer(N_ROWS, 1, 2).quantize(sample, negligible_hessian=0.25)
    if not fixed.is_narrow:
        return fixed, fixed.wide[0]
    hessians = fixed.narrow.astype(np.int32)
    return fixed, np.column_stack([(fixed.narrow - hessians) >> 32, hessians])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_ordinary_rows_get_narrow_cells_in_any_unit(rng, unit):
    pairs, kept = np.float32(rng.normal(size=(N_ROWS, 2)) * [unit, 1]), rng.random(N_ROWS) < 0.5
    fixed, cells = quantize(*pairs.T, kept)
    assert fixed.is_narrow
    assert (abs(cells - pairs * kept[:, None] / fixed.units) <= [0.5, 1]).all()
    assert fixed.totals[0].tolist() == cells.sum(axis=0).tolist()


def test_an_outlier_leaves_the_other_gradients_their_digits(rng):
    gradients = np.float32(rng.normal(size=N_ROWS))
    gradients[7] = 1e12
    fixed, cells = quantize(gradients, np.ones(N_ROWS))
    np.testing.assert_allclose(cells[:, 0] * fixed.units[0, 0], gradients, atol=1e-6)
    assert abs(cells).sum(axis=0).max() <= fixed.magnitudes.min()


def test_a_few_light_rows_among_heavy_ones_keep_their_weight(rng):
    weights = np.float32(np.where(np.arange(N_ROWS) < 100, 1.3, 1e9))
    fixed, cells = quantize(weights * rng.normal(size=N_ROWS), weights)
    np.testing.assert_allclose(cells[:, 1] * fixed.units[0, 1], weights, rtol=1e-4)


@pytest.mark.parametrize("largest", [0.25, 1e30])
def test_a_positive_hessian_never_becomes_zero(rng, largest):
    hessians = np.where(np.arange(N_ROWS) % 2, 1e-30, largest)
    assert quantize(hessians * rng.normal(size=N_ROWS), hessians)[1][:, 1].min() == 1


def test_a_small_sum_has_room_for_a_run_of_the_largest_cells():
    edges = [0, 1, -1, 2**27 - 1, 2**27, -(2**27), -(2**27) - 1, 2**31 - 1, 1 - 2**31]
    for g, h in product(edges, edges):
        is_small = are_small(np.array([0] * 20 + [(g << 32) + h]))
        assert is_small == (min(g, h) >= -(2**27) and max(g, h) < 2**27)
        for more_g, more_h in product([NARROW_RUN << 19, -NARROW_RUN << 19] * is_small, repeat=2):
            wrapped = (((g + more_g) << 32) + h + more_h + 2**63) % 2**64 - 2**63
            assert unpack_narrow(wrapped) == (g + more_g, h + more_h)

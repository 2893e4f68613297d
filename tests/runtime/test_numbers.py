import math

import numpy as np
import pytest
import scipy.stats

from lumenboost._runtime.random import derive, uniform
from lumenboost._runtime.sums import exact_sum


@pytest.mark.parametrize("seed", range(5))
def test_exact_sum_is_correctly_rounded(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=70_000) * 10.0 ** rng.uniform(-320, 300, 70_000)
    values = np.concatenate([values, -values[abs(values) > 10.0 ** (100 * seed - 310)]])
    assert exact_sum(rng.permutation(values)) == math.fsum(values)


def test_exact_sum_of_nothing_and_of_the_infinite():
    assert exact_sum(np.empty(0, np.float32)) == 0
    assert exact_sum(np.array([1, -np.inf])) == -math.inf
    assert exact_sum(np.full(3, 1e308)) == math.inf
    assert math.isnan(exact_sum(np.array([1, np.nan])))


def test_draws_are_uniform_and_neighbouring_keys_are_unrelated():
    first, second = (np.array([uniform(derive(0, k), i) for i in range(20_000)]) for k in range(2))
    assert scipy.stats.kstest(first, "uniform").pvalue > 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.03

import math

import numpy as np
import pytest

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

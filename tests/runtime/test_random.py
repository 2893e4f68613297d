import numpy as np
import scipy.stats

from lumenboost._runtime.random import derive, uniform
from tests.support.kernels import undeclared


def test_draws_are_uniform_and_neighbouring_keys_are_unrelated():
    draw = undeclared(uniform)
    first, second = (np.array([draw(derive(0, k), i) for i in range(20_000)]) for k in range(2))
    assert scipy.stats.kstest(first, "uniform").pvalue > 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.03

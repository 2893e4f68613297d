import numpy as np

from lumenboost._trees import rules
from tests.support.kernels import undeclared

to_single = undeclared(rules.to_single)


def test_rounding_to_single_matches_float32_and_outlasts_its_range():
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(size=500), 1 + np.arange(8) * 2.0**-24)
    assert [to_single(value) for value in values] == np.float32(values).tolist()
    assert to_single(2.0**500 * (1 + 2.0**-30)) == 2.0**500

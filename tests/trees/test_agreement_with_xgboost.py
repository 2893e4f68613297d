"""Each tree method predicts as XGBoost's does, on random jobs without sampling."""

import pytest

import lumenboost
from tests.support.random_jobs import disagreeing_seeds

xgboost = pytest.importorskip("xgboost")

SEEDS = range(100)


@pytest.mark.parametrize("tree_method", ["exact", "hist", "approx"])
def test_at_least_95_percent_of_random_jobs_agree(tree_method):
    # The rest allows for near-ties, which the last bit of a gradient or of a sum can decide.
    seeds = disagreeing_seeds(lumenboost, xgboost, tree_method, SEEDS)
    assert len(seeds) <= 0.05 * len(SEEDS), f"these seeds disagree: {seeds}"

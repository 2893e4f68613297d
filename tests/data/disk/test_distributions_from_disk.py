import pytest

import lumenboost
from tests.support.big_jobs import assert_same_model, awkward_table, in_memory
from tests.support.distributions import NORMAL
from tests.support.matrices import Batches


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_pages_give_the_model_of_memory(tmp_path, strategy):
    (X, y), params = awkward_table(), NORMAL | {"multi_strategy": strategy}
    batches = [
        {"data": X[at : at + 700], "label": y[at : at + 700]} for at in range(0, len(X), 700)
    ]
    pages = Batches(batches, cache_prefix=tmp_path / "cache", min_cache_page_bytes=0)
    booster = lumenboost.train(params, lumenboost.ExtMemQuantileDMatrix(pages), 4)
    assert_same_model(booster, in_memory(params, X, label=y))

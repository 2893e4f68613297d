"""reg:normal and `partial_fit` give on a cluster what they give on one machine."""

import numpy as np
import pandas as pd
import pytest

from lumenboost import XGBClassifier, XGBRegressor
from lumenboost import dask as dxgb
from lumenboost.core import XGBoostError
from tests.dask.test_cluster import SIGNAL, X, client, spread
from tests.support.big_jobs import assert_same_model
from tests.support.distributions import NORMAL

__all__ = ["client"]


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_distributions(client, strategy):
    params = NORMAL | {"n_estimators": 3, "multi_strategy": strategy}
    y, weights = 1e6 * SIGNAL, np.arange(len(X)) % 4
    x_spread, y_spread, weights_spread = (spread(client, each) for each in (X, y, weights))
    model = dxgb.DaskXGBRegressor(**params).fit(x_spread, y_spread, sample_weight=weights_spread)
    expected = XGBRegressor(**params).fit(X, y, sample_weight=weights)
    assert_same_model(model.get_booster(), expected.get_booster())
    bounds, medians = model.predict_interval(x_spread, 0.8), model.predict_quantiles(x_spread, 0.5)
    np.testing.assert_array_equal(bounds.compute(), expected.predict_interval(X, 0.8))
    np.testing.assert_array_equal(medians.compute(), expected.predict(X)[:, 0])
    whole = spread(client, X, bounds=(0, 1000, 3000))
    assert model.score(whole, y) == expected.score(X, y)


def test_batches_that_lack_classes(client):
    grades = np.array(["poor", "fair", "good"])
    model, expected = dxgb.DaskXGBClassifier(n_estimators=2), XGBClassifier(n_estimators=2)
    with pytest.raises(XGBoostError, match="classes must be passed"):
        model.partial_fit(spread(client, X), spread(client, SIGNAL > 0))
    for thresholds in ([0], [-1, 1]):
        y = pd.Series(grades[np.digitize(SIGNAL, thresholds)])
        model.partial_fit(spread(client, X), spread(client, y), grades)
        expected.partial_fit(X, y, grades)
    assert_same_model(model.get_booster(), expected.get_booster())
    assert not hasattr(dxgb.DaskXGBRFClassifier(), "partial_fit")


def test_categories_that_the_first_batch_lacked_count_as_missing(client):
    model, sizes = dxgb.DaskXGBRegressor(n_estimators=2), pd.Series(X[:, 0])
    for towns in ["a", "b"], ["b", "c", None]:
        frame = pd.DataFrame(
            {"town": pd.Series(np.resize(towns, len(X)), dtype=str), "size": sizes}
        )
        model.partial_fit(spread(client, frame), spread(client, sizes + 5 * (frame["town"] == "c")))
    rows = pd.DataFrame({"town": ["c", None, "b"], "size": 0.0})
    with pytest.warns(UserWarning, match="town"):
        new, missing, known = model.get_booster().inplace_predict(rows)
    assert new == missing > known

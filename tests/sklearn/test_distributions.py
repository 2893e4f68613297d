"""The regressor under reg:normal: quantiles, intervals, and scikit-learn's tools."""

import pickle

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV

from lumenboost import XGBClassifier, XGBRegressor, XGBRFRegressor
from lumenboost.core import XGBoostError
from tests.support.distributions import NORMAL, as_scipy, log_loss, noisy_table

X, Y, TRUTH = noisy_table(1500, seed=0)
X_NEW, Y_NEW, _ = noisy_table(500, seed=1)


@pytest.fixture(scope="module")
def model():
    return XGBRegressor(**NORMAL).fit(X, Y)


def test_quantiles_and_intervals_are_those_of_the_predicted_distribution(model):
    normal, levels = as_scipy(model.predict(X_NEW)), [0.99, 0.5, 1e-9]
    np.testing.assert_allclose(model.predict_quantiles(X_NEW, levels), normal.ppf(np.c_[levels]).T)
    np.testing.assert_allclose(model.predict_quantiles(X_NEW, np.float32(0.25)), normal.ppf(0.25))
    np.testing.assert_allclose(model.predict_interval(X_NEW).T, normal.interval(0.9))
    np.testing.assert_allclose(
        model.predict_interval(X_NEW[:1], 0.5).T, np.array(normal.interval(0.5))[:, :1]
    )


def test_intervals_take_the_options_of_predict(model):
    options = {"iteration_range": (0, 2), "base_margin": TRUTH}
    expected = as_scipy(model.predict(X, **options)).interval(0.9)
    np.testing.assert_allclose(model.predict_interval(X, **options).T, expected)


def test_score_is_that_of_the_mean_and_serves_a_search(model):
    weights = np.arange(len(Y_NEW))
    expected = r2_score(Y_NEW, model.predict(X_NEW)[:, 0], sample_weight=weights)
    assert model.score(X_NEW, Y_NEW, weights) == expected > 0.5
    search = GridSearchCV(XGBRegressor(**NORMAL), {"n_estimators": [1, 20]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"n_estimators": 20}


def test_early_stopping_watches_the_likelihood():
    model = XGBRegressor(**NORMAL, gamma=0, early_stopping_rounds=5)
    model.fit(X, Y, eval_set=[(X_NEW, Y_NEW)], verbose=False)
    assert list(model.evals_result()["validation_0"]) == ["normal-nloglik"]
    assert model.best_iteration < 50
    assert model.best_score == pytest.approx(log_loss(model.predict(X_NEW), Y_NEW), rel=1e-6)


def test_files_and_pickles_give_the_same_intervals(tmp_path):
    model = XGBRegressor(**NORMAL, n_estimators=5, base_score=[0, 0]).fit(X, Y)
    model.save_model(tmp_path / "model.json")
    loaded = XGBRegressor()
    loaded.load_model(tmp_path / "model.json")
    expected = model.predict_interval(X_NEW)
    np.testing.assert_array_equal(loaded.predict_interval(X_NEW), expected)
    np.testing.assert_array_equal(loaded.fit(X, Y).predict_interval(X_NEW), expected)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_interval(X_NEW), expected
    )


@pytest.mark.parametrize("level", [0, 1, 90, np.nan, "0.5", None, [], [[0.5]]], ids=repr)
def test_levels_outside_the_unit_interval_are_refused(model, level):
    with pytest.raises(XGBoostError, match="quantiles must be numbers between 0 and 1"):
        model.predict_quantiles(X, level)
    with pytest.raises(XGBoostError, match="coverage must be a number between 0 and 1"):
        model.predict_interval(X, level)


def test_estimators_that_can_have_no_distribution_say_so():
    with pytest.raises(NotFittedError):
        XGBRegressor(**NORMAL).predict_interval(X)
    with pytest.raises(XGBoostError, match="reg:squarederror predicts no distribution"):
        XGBRegressor(n_estimators=1).fit(X, TRUTH).predict_interval(X)
    with pytest.raises(XGBoostError, match="use XGBRegressor"):
        XGBClassifier(**NORMAL).fit(X, Y > 0)
    with pytest.raises(XGBoostError, match="a forest has only one"):
        XGBRFRegressor(**NORMAL).fit(X, Y)

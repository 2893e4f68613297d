import numpy as np
import pytest
from sklearn.metrics import r2_score

import lumenboost

# From 32,768 rows on, `hist` may keep its sums in narrow cells.
pytestmark = pytest.mark.parametrize(
    ("method", "n_rows"), [("hist", 2000), ("hist", 33_000), ("approx", 2000), ("exact", 2000)]
)


@pytest.fixture
def table(n_rows):
    """Return (X, y). The last column is all zeros, for a test to mark rows in."""
    X = np.random.default_rng(0).normal(size=(n_rows, 3)).astype(np.float32) * [1, 1, 0]
    return X, 2 * X[:, 0] - X[:, 1] ** 2


@pytest.fixture
def fitted(method):
    def fit(X, y, weights=None, n_rounds=20, **params):
        matrix = lumenboost.DMatrix(X, y, weight=weights)
        booster = lumenboost.train({"tree_method": method, "nthread": 1} | params, matrix, n_rounds)
        return booster.inplace_predict(X).astype(np.float64)

    return fit


def test_the_unit_of_the_labels_does_not_matter(table, fitted):
    X, y = table
    usual = r2_score(y, fitted(X, y))
    assert usual > 0.98
    for unit in 1e-30, 1e-8, 1e15, 1e30:
        assert r2_score(y, fitted(X, y * unit) / unit) == pytest.approx(usual, abs=1e-3), unit


@pytest.mark.parametrize("outlier", [1e6, 1e15])
def test_one_huge_label_leaves_the_other_rows_their_fit(table, fitted, outlier):
    X, y = table
    X[0, 2], y[0] = 1, outlier
    # The outlier drags the intercept away, and each round comes only part of the way back.
    assert r2_score(y[1:], fitted(X, y, n_rounds=60, eta=0.7)[1:]) > 0.98
    assert r2_score(y[1:], fitted(X, y, base_score=0)[1:]) > 0.98


@pytest.mark.parametrize("heavy_share", [0.01, 0.5, 0.99])
@pytest.mark.parametrize("light_weight", [1, 1e-6])
def test_light_rows_in_a_leaf_of_their_own_get_their_own_mean(
    table, fitted, heavy_share, light_weight
):
    X, y = table
    X[:, 2] = is_heavy = np.arange(len(y)) < heavy_share * len(y)
    labels, weights = np.where(is_heavy, 0, y + 5), np.where(is_heavy, 1e12, 1) * light_weight
    unchecked = {"eta": 1, "reg_lambda": 0, "min_child_weight": 0, "base_score": 0}
    predictions = fitted(X[:, 2:], labels, weights, n_rounds=1, **unchecked)
    assert predictions[-1] == pytest.approx(labels[~is_heavy].mean(), abs=0.01)


@pytest.mark.parametrize("heavy_weight", [1, 1e6, 1e12])
def test_rows_twelve_orders_lighter_get_splits_in_any_unit(table, fitted, heavy_weight):
    X, y = table
    X[:, 2] = is_heavy = np.arange(len(y)) % 2 == 0
    labels, weights = np.where(is_heavy, 0, y), np.where(is_heavy, 1, 1e-12) * heavy_weight
    predictions = fitted(X, labels, weights, reg_lambda=0, min_child_weight=0)
    assert r2_score(y[~is_heavy], predictions[~is_heavy]) > 0.98


def test_weights_spread_over_twelve_orders(table, fitted):
    X, y = table
    weights = 10 ** np.random.default_rng(1).uniform(-6, 6, len(y))
    assert r2_score(y, fitted(X, y, weights)) > 0.95


def test_one_enormous_weight_leaves_the_other_rows_their_fit(table, fitted):
    X, y = table
    X[0, 2], weights = 1, np.r_[1e12, np.ones(len(y) - 1)]
    assert r2_score(y, fitted(X, y, weights, n_rounds=60)) > 0.98

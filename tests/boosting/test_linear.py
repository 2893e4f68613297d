"""booster="gblinear"."""

import numpy as np
import pytest
import scipy.sparse

import lumenboost as xgb
from lumenboost.core import XGBoostError

SELECTORS = ["cyclic", "shuffle", "random", "greedy", "thrifty"]
TRUTH = np.array([2.0, -1.0, 0.0, 0.5, 3.0])


def make_table(n_rows=300):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 5)).astype(np.float32)
    X[rng.random(X.shape) < 0.3] = 0
    return X, X @ TRUTH + 4 + rng.normal(size=n_rows) / 10


def coefficients(X, y, rounds=5, weight=None, **params):
    params = {"booster": "gblinear", "updater": "coord_descent", "base_score": 0, **params}
    linear = xgb.train(params, xgb.DMatrix(X, y, weight=weight), rounds)._model.booster
    return np.append(linear.weights, linear.bias)


@pytest.mark.parametrize("selector", SELECTORS)
def test_every_selector_converges_to_least_squares(selector):
    X, y = make_table()
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(len(y))]), y)[0]
    found = coefficients(X, y, 80, feature_selector=selector)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_penalties_are_those_of_the_elastic_net():
    from sklearn.linear_model import ElasticNet

    X, y = make_table()
    weight = np.random.default_rng(1).uniform(0.5, 4, len(y))
    net = ElasticNet(alpha=0.4, l1_ratio=0.25, tol=1e-8).fit(np.float64(X), y, weight)
    found = coefficients(X, y, 80, weight, reg_alpha=0.1, reg_lambda=0.3, eta=1)
    np.testing.assert_allclose(found, [*net.coef_, net.intercept_], atol=1e-4)
    assert found[2] == 0


@pytest.mark.filterwarnings("ignore:.*gblinear")
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"objective": "binary:logistic", "alpha": 0.01, "lambda": 0.1},
        {"objective": "multi:softprob", "num_class": 3},
        {"objective": "count:poisson", "updater": "coord_descent", "eta": 0.8},
        {"updater": "coord_descent", "feature_selector": "greedy"},
        {"updater": "coord_descent", "feature_selector": "greedy", "top_k": 2, "alpha": 0.1},
        {"updater": "coord_descent", "feature_selector": "thrifty"},
        {"updater": "coord_descent", "feature_selector": "thrifty", "top_k": 2},
    ],
)
def test_predictions_are_xgboosts(params, sparse):
    xgboost = pytest.importorskip("xgboost")
    X, y = make_table()
    labels = np.digitize(y, [3, 6][: 1 + ("num_class" in params)])
    X = scipy.sparse.csr_matrix(X) if sparse else np.where(X == 0, np.nan, X)
    predictions = []
    for library in (xgb, xgboost):
        data = library.DMatrix(X, labels, weight=np.linspace(0.5, 2, len(y)))
        booster = library.train({"booster": "gblinear", "nthread": 1, **params}, data, 4)
        predictions.append(booster.predict(data))
    np.testing.assert_allclose(*predictions, atol=1e-5)


@pytest.mark.usefixtures("many_cores")
@pytest.mark.parametrize("params", [{"updater": "shotgun"}, {"feature_selector": "greedy"}])
def test_threads_row_order_storage_and_weightless_rows_change_no_bit(params):
    X, y = make_table(9000)
    expected = coefficients(X, y, nthread=1, **params)
    padded = np.vstack([X, X + 7]), np.r_[y, -y], 5, np.repeat([1.0, 0.0], len(y))
    for arguments in [(X, y), (X[::-1], y[::-1]), (scipy.sparse.csr_matrix(X), y), padded]:
        np.testing.assert_array_equal(coefficients(*arguments, nthread=3, **params), expected)


@pytest.mark.parametrize("selector", ["shuffle", "random"])
def test_the_seed_decides_the_random_orders(selector):
    X, y = make_table()
    runs = [coefficients(X, y, 2, feature_selector=selector, seed=seed) for seed in (1, 1, 2)]
    assert runs[0].tolist() == runs[1].tolist() != runs[2].tolist()


@pytest.mark.parametrize("selector", ["greedy", "thrifty"])
def test_top_k_takes_the_longest_steps_and_a_lone_feature_is_fitted(selector):
    X, y = make_table()
    weights = coefficients(X, y, 1, feature_selector=selector, top_k=2)[:-1]
    assert np.flatnonzero(weights).tolist() == [0, 4]
    lone = coefficients(X[:, :1], 2 * X[:, 0], 40, feature_selector=selector)
    assert lone[0] == pytest.approx(2, abs=1e-4)


def test_the_units_of_features_and_weights_do_not_matter():
    X, y = make_table()
    scaled = coefficients(X * 2.0**-20, y, weight=np.full(len(y), 2.0**-30))
    np.testing.assert_allclose(scaled[:-1] * 2.0**-20, coefficients(X, y)[:-1], rtol=1e-5)


def test_an_empty_column_keeps_a_weight_of_zero():
    X, y = make_table()
    X[:, [0, 4]] = 0
    weights = coefficients(scipy.sparse.csr_matrix(X), y)
    assert (weights != 0).tolist() == [False, True, True, True, False, True]


def test_divergence_and_categories_are_errors():
    X, y = make_table()
    with pytest.raises(XGBoostError, match="learning_rate"):
        coefficients(X, y, 200, eta=50)
    data = xgb.DMatrix(np.eye(2), [0, 1], feature_types=["c", "q"])
    with pytest.raises(XGBoostError, match=r"gblinear.*categorical"):
        xgb.train({"booster": "gblinear"}, data)

"""A model does what it says for values far from any that it was trained on."""

import json

import numpy as np
import pytest
import scipy.sparse

import lumenboost
from tests.support import tables

LARGEST = np.finfo(np.float32).max
EXTREMES = np.float32([-LARGEST, -1e30, -7, -1e-45, -0.0, 1e-45, 0.5, 7, 1e30, LARGEST])
METHODS = ["hist", "approx", "exact"]


def sparse(X):
    rows, columns = np.nonzero(~np.isnan(X))
    return scipy.sparse.csr_matrix((X[rows, columns], (rows, columns)), X.shape)


def follow(node, row):
    """Walk a JSON dump as a reader would."""
    while "leaf" not in node:
        value = row[int(node["split"][1:])]
        way = "yes" if value < np.float32(node["split_condition"]) else "no"
        wanted = node["missing" if np.isnan(value) else way]
        [node] = [child for child in node["children"] if child["nodeid"] == wanted]
    return node["nodeid"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("store", [np.asarray, sparse])
@pytest.mark.parametrize("present", [[1], [-3, 0, 2], [-LARGEST, LARGEST]], ids=str)
def test_missing_against_present_holds_for_any_present_value(method, store, present):
    X = np.resize(np.float32([np.nan, *present]), (60, 1))
    matrix = lumenboost.DMatrix(store(X), np.isnan(X[:, 0]))
    params = {"tree_method": method, "eta": 1, "reg_lambda": 0}
    trained = lumenboost.train(params, matrix, 1)
    probes = np.float32([np.nan, -np.inf, *EXTREMES, np.inf])[:, None]
    for form in "json", "ubj":
        booster = lumenboost.Booster(model_file=trained.save_raw(form))
        predictions = booster.inplace_predict(store(probes))
        np.testing.assert_allclose(predictions, np.isnan(probes[:, 0]), atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_every_extreme_value_can_be_told_from_its_neighbours(method):
    params = {"tree_method": method, "eta": 1, "reg_lambda": 0}
    ranks = np.arange(len(EXTREMES))
    booster = lumenboost.train(params, lumenboost.DMatrix(EXTREMES[:, None], ranks), 1)
    np.testing.assert_array_equal(booster.inplace_predict(EXTREMES[:, None]), ranks)


@pytest.mark.parametrize("method", METHODS)
def test_the_dump_of_a_trained_model_leads_to_the_leaves_that_predict_finds(method):
    rng = np.random.default_rng(0)
    X = rng.choice(np.float32([np.nan, *EXTREMES[1:-1]]), (400, 3))
    y = np.isnan(X[:, 0]) * 3 + rng.normal(size=len(X))
    booster = lumenboost.train({"tree_method": method}, lumenboost.DMatrix(X, y), 3)
    probes = rng.choice(np.float32([np.nan, *EXTREMES]), (300, 3))
    trees = list(map(json.loads, booster.get_dump(dump_format="json")))
    leaves = booster.predict(lumenboost.DMatrix(probes), pred_leaf=True)
    assert leaves.tolist() == [[follow(tree, row) for tree in trees] for row in probes]


@pytest.mark.parametrize(
    ("objective", "n_classes"),
    [
        ("binary:logistic", 2),
        ("binary:logitraw", 2),
        ("binary:hinge", 2),
        ("reg:squarederror", 2),
        ("multi:softprob", 3),
        ("multi:softmax", 3),
    ],
)
def test_probabilities_stay_probabilities_at_any_margin(objective, n_classes):
    X, codes = tables.classification(n_classes)
    model = lumenboost.XGBClassifier(objective=objective, n_estimators=3).fit(X, codes)
    rng = np.random.default_rng(0)
    probes = rng.choice(EXTREMES, X.shape)
    margins = rng.choice(EXTREMES, len(X) if n_classes == 2 else (len(X), n_classes))
    probabilities = model.predict_proba(probes, base_margin=margins)
    assert 0 <= probabilities.min() <= probabilities.max() <= 1
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-6)
    chosen = model.predict(probes, base_margin=margins)
    np.testing.assert_array_equal(probabilities[np.arange(len(X)), chosen], probabilities.max(1))

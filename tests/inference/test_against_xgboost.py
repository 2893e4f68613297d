"""Models that XGBoost trained predict and explain here as they do there."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse

import lumenboost
from lumenboost._inference import margins

xgboost = pytest.importorskip("xgboost")
pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")

TYPES = ["q", "q", "q", "q", "c", "c"]
MODELS = {
    "deep": {"max_depth": 12, "min_child_weight": 0},
    "logistic": {"objective": "binary:logistic"},
    "classes": {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2},
    "vector leaves": {"multi_strategy": "multi_output_tree"},
    "dart": {"rate_drop": 0.5},
    "pruned": {"tree_method": "exact", "gamma": 2},
    "sparse": {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 40},
    "linear": {"booster": "gblinear"},
}


@pytest.fixture
def pair(request):
    return train_pair(request.param)


@cache
def train_pair(name):
    """The same model and rows in each library: (theirs, their matrix, ours, our matrix)."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(600, 4)), rng.integers(3, size=600), rng.integers(40, size=600)]
    y = X[:, 0] * X[:, 1] + np.sin(X[:, 5]) + X[:, 4] * X[:, 2]
    labels = {
        "logistic": y > 0,
        "classes": np.digitize(y, [-1, 1]),
        "vector leaves": np.c_[y, y**2],
    }
    X[rng.random(X.shape) < 0.15] = np.nan
    X[500::3, 5] = 77  # a category that training never saw
    if name == "sparse":
        X = scipy.sparse.csr_matrix(np.nan_to_num(X))
    options = {} if name in ("pruned", "linear") else {"feature_types": TYPES}
    training = xgboost.DMatrix(X[:500], labels.get(name, y)[:500], **options)
    theirs = xgboost.train({"nthread": 1, **MODELS[name]}, training, 8)
    ours = lumenboost.Booster(model_file=theirs.save_raw())
    return theirs, xgboost.DMatrix(X[500:], **options), ours, lumenboost.DMatrix(X[500:], **options)


def compare(pair, tolerance, **options):
    theirs, their_matrix, ours, our_matrix = pair
    expected = theirs.predict(their_matrix, **options)
    found = ours.predict(our_matrix, **options)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def all_but(*names):
    """Leave out the models for which XGBoost refuses the call."""
    return pytest.mark.parametrize("pair", [n for n in MODELS if n not in names], indirect=True)


@all_but("linear")
@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize("rounds", [(0, 0), (2, 5)])
def test_margins(pair, sliced, rounds, monkeypatch):
    monkeypatch.setattr(margins, "_price_slicing", lambda *_: 1000 if sliced else None)
    # XGBoost rounds DART's weighted leaves in another order.
    compare(pair, 3e-7, output_margin=True, iteration_range=rounds)


@all_but("linear")
def test_leaves(pair):
    compare(pair, 0, pred_leaf=True)


# From here on, both libraries sum many float32 terms, in different orders.
@all_but()
def test_contributions_and_the_margins_that_they_sum_to(pair):
    compare(pair, 5e-6, pred_contribs=True)
    compare(pair, 3e-7, output_margin=True)


@all_but("vector leaves")
def test_approximate_contributions(pair):
    compare(pair, 5e-6, pred_contribs=True, approx_contribs=True)


@all_but("linear")
def test_interactions_of_the_first_rounds(pair):
    compare(pair, 2e-5, pred_interactions=True, iteration_range=(0, 5))

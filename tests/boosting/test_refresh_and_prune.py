"""process_type="update": revising trees without growing new ones."""

import numpy as np
import pytest

import lumenboost as xgb

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*updater")

GROWN = {"tree_method": "exact", "max_depth": 4}


def make_table(seed, n_rows=300):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    return X, X[:, 0] * X[:, 1] + seed * X[:, 2] + rng.normal(size=n_rows) / 2


def revise(booster, data, library=xgb, **params):
    params = {"process_type": "update", **params}
    return library.train(params, data, booster.num_boosted_rounds(), xgb_model=booster.copy())


@pytest.mark.parametrize(
    "params",
    [
        {"updater": "refresh"},
        {"updater": "refresh", "refresh_leaf": False},
        {"updater": "refresh", "eta": 0.1, "lambda": 5, "alpha": 1, "max_delta_step": 0.5},
        {"updater": "prune", "gamma": 6},
        {"updater": "prune", "max_depth": 2, "eta": 0.5},
        {"updater": "refresh,prune", "gamma": 2},
    ],
)
def test_revised_trees_are_xgboosts(params):
    xgboost = pytest.importorskip("xgboost")
    X, y = make_table(1, n_rows=80)
    results = []
    for library in (xgb, xgboost):
        booster = library.train(GROWN, library.DMatrix(*make_table(0)), 3)
        revised = revise(booster, library.DMatrix(X, y), library, **params)
        scores = [revised.get_score(importance_type=kind) for kind in ("total_gain", "cover")]
        results.append((revised.inplace_predict(X), scores))
    np.testing.assert_allclose(results[0][0], results[1][0], atol=1e-5)
    for ours, theirs in zip(results[0][1], results[1][1], strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize("params", [GROWN, {"multi_strategy": "multi_output_tree"}])
def test_refreshing_on_the_training_data_changes_nothing(params):
    X, y = make_table(2)
    data = xgb.DMatrix(X, np.column_stack([y, X[:, 0] ** 2]))
    booster = xgb.train(params, data, 3)
    revised = revise(booster, data, updater="refresh")
    np.testing.assert_allclose(revised.predict(data), booster.predict(data), atol=1e-6)
    gains = [model.get_score(importance_type="total_gain") for model in (revised, booster)]
    assert gains[0] == pytest.approx(gains[1], rel=1e-5)


def test_pruning_later_equals_pruning_at_once_and_leaves_the_original_alone():
    data = xgb.DMatrix(*make_table(3))
    booster = xgb.train(GROWN, data, 1)
    before = booster.get_dump()
    update = {"process_type": "update", "updater": "prune", "gamma": 20}
    pruned = xgb.train(update, data, 1, xgb_model=booster)
    assert pruned.get_dump() == xgb.train(GROWN | {"gamma": 20}, data, 1).get_dump() != before
    assert booster.get_dump() == before


def test_a_pruned_categorical_tree_can_be_saved_and_refreshed():
    X, y = make_table(4)
    X[:, 2] = np.digitize(X[:, 2], [-1, -0.5, 0, 0.5, 1])
    data = xgb.DMatrix(X, y, feature_types=["q", "q", "c"])
    pruned = revise(xgb.train({}, data, 2), data, updater="prune", max_depth=1)
    loaded = xgb.Booster(model_file=pruned.save_raw())
    np.testing.assert_array_equal(loaded.predict(data), pruned.predict(data))
    assert sum(revise(loaded, data, updater="refresh").get_score().values()) == 2

"""Weights by class, metrics, folds, offsets, quantiles, sparse input and compact models."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import log_loss, mean_absolute_error, roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

from lumenboost import AutoBoostClassifier
from lumenboost._model.tree import NO_CHILD
from lumenboost.auto import _compact
from tests.support.auto import fit, rmse
from tests.support.shops import grades, shops

X, Y = shops(280)
NEW_X, NEW_Y = shops(3000, seed=1)


def classify(y, arguments=None, **params):
    return AutoBoostClassifier(n_jobs=1, **params).fit(X, y, **arguments or {})


@pytest.mark.parametrize("labels", [np.array(["no", "yes"]), np.array([0, 1])])
def test_class_weights_multiply_the_rows(labels, few_folds, few_rounds):
    is_rare, own = Y > 4, 1 + np.arange(len(Y)) % 2
    y = labels[is_rare.astype(int)]
    by_class = classify(y, {"sample_weight": own}, class_weight={labels[1]: 4})
    by_row = classify(y, {"sample_weight": own * (1 + 3 * is_rare)})
    assert np.array_equal(by_class.predict_proba(X), by_row.predict_proba(X))
    plain, balanced = (classify(y, class_weight=w).predict_proba(NEW_X) for w in (None, "balanced"))
    assert balanced[:, 1].mean() > 1.3 * plain[:, 1].mean()


def test_a_metric_chooses_the_rounds_and_is_reported(few_folds):
    model = classify(Y > 2, eval_metric="auc")
    own = roc_auc_score(Y > 2, model.oof_predictions_[:, 1])
    assert (model.oof_metric_, model.oof_score_) == ("auc", pytest.approx(own, abs=1e-5))
    assert model.oof_score_ == max(model._summary.losses.values())
    for y in Y, Y + 1e6:
        for metric, name in ("mae", "mae"), (mean_absolute_error, "mean_absolute_error"):
            model = fit(X, y, eval_metric=metric)
            own = mean_absolute_error(y, model.oof_predictions_)
            assert (model.oof_metric_, model.oof_score_) == (name, pytest.approx(own, rel=0.01))


def test_folds_of_ones_own(few_rounds):
    splitter = KFold(4, shuffle=True, random_state=0)
    split, listed = (fit(X, Y, cv=cv) for cv in (splitter, list(splitter.split(X))))
    assert np.array_equal(split.predict(X), listed.predict(X))
    assert (split.settings_["folds"], fit(X, Y, cv=7).settings_["folds"]) == (4, 7)
    forward = fit(X, Y, cv=TimeSeriesSplit(3))
    assert np.array_equal(np.isnan(forward.oof_predictions_), np.arange(280) < 70)
    single = fit(X, Y, cv=[(range(200), range(200, 280))])
    assert single.score(NEW_X, NEW_Y) > 0.5
    by_shop = fit(X, Y, {"groups": "shop"}, cv=GroupKFold(3))
    assert by_shop.oof_score_ > 1.3 * split.oof_score_


def test_time_goes_by_name_and_with_groups(few_rounds):
    named, given = (fit(X, Y, {"time": time, "groups": "shop"}) for time in ("day", X["day"]))
    assert np.array_equal(named.predict(X), given.predict(X))
    assert named.settings_["validation"] == "time and groups"


def test_an_exposure_is_an_offset(few_folds):
    rng = np.random.default_rng(0)
    table, exposure = rng.random((1500, 2)), rng.uniform(1, 50, 1500)
    rates = 0.2 + (table[:, 0] > 0.5)
    counts, offset = rng.poisson(rates * exposure), np.log(exposure)
    model = fit(table, counts, {"base_margin": offset}, objective="count:poisson")
    predictions = model.predict(table, base_margin=offset)
    assert np.median(np.abs(predictions / exposure / rates - 1)) < 0.05
    margins = model.shap_values(table[:5], base_margin=offset[:5]).sum(axis=1)
    np.testing.assert_allclose(np.exp(margins), predictions[:5], rtol=1e-4)
    counts, (low, high) = (
        rng.poisson(rates * exposure),
        model.predict_interval(table, base_margin=offset).T,
    )
    assert np.mean((low <= counts) & (counts <= high)) == pytest.approx(0.9, abs=0.04)
    with pytest.warns(UserWarning, match="trained with base_margin"):
        model.predict(table)


def test_an_offset_needs_a_fit_that_had_one(regressor):
    with pytest.raises(ValueError, match="not given to fit"):
        regressor.predict(X, base_margin=Y)


@pytest.mark.parametrize("unit", [1, 1e4])
def test_quantiles_are_in_order_and_near_their_levels(unit, few_folds):
    table, y = shops(1200)
    model = fit(table, unit * y, objective="reg:quantileerror", quantile_alpha=[0.1, 0.5, 0.9])
    quantiles = model.predict(NEW_X) / unit
    assert (np.diff(quantiles) >= 0).all()
    np.testing.assert_allclose(
        (NEW_Y[:, None] < quantiles).mean(axis=0), [0.1, 0.5, 0.9], atol=0.04
    )
    with pytest.raises(ValueError, match="several quantiles"):
        model.predict_interval(X)


@pytest.mark.parametrize("compact", [False, True])
def test_a_sparse_matrix_stays_sparse(compact, few_folds):
    table = scipy.sparse.random(900, 300, 0.05, "csr", random_state=0)
    y = table[:, :10].sum(axis=1).A1
    model = fit(table[:700], y[:700], compact=compact)
    assert model.score(table[700:], y[700:]) > 0.7
    assert model.predict_interval(table).shape == (900, 2)
    assert (model.transform(table) != table.astype(np.float32)).nnz == 0


def test_a_column_without_values_is_named(few_folds, few_rounds):
    with pytest.warns(UserWarning, match="2 column.*'gap', 'none'"):
        fit(X.assign(gap=np.nan, none=pd.Series(None, X.index, object)), Y)


def test_a_compact_model_is_a_fifth_of_the_size_and_nearly_as_good(
    regressor, classifier, monkeypatch
):
    monkeypatch.setattr(_compact, "_FEWEST_ROWS", 0)
    small = fit(*shops(1500), compact=True)
    assert rmse(NEW_Y, small.predict(NEW_X)) < 1.01 * rmse(NEW_Y, regressor.predict(NEW_X))
    low, high = small.predict_interval(NEW_X).T
    assert np.mean((low <= NEW_Y) & (high >= NEW_Y)) == pytest.approx(0.9, abs=0.03)
    np.testing.assert_allclose(small.shap_values(X).sum(axis=1), small.predict(X), atol=1e-4)
    few = AutoBoostClassifier(n_jobs=1, compact=True).fit(shops()[0], grades(shops()[1]))
    losses = [log_loss(grades(NEW_Y), each.predict_proba(NEW_X)) for each in (few, classifier)]
    assert losses[0] < 1.01 * losses[1]
    for compact, full in (small, regressor), (few, classifier):
        assert len(compact.get_booster().save_raw()) <= len(full.get_booster().save_raw()) / 5


def test_pruning_keeps_each_trees_mean_and_fills_the_room(regressor):
    def mean(tree):
        return np.average(tree.values[:, 0], weights=tree.nodes["cover"] * (tree.nodes["left"] < 0))

    trees = regressor.get_booster()._model.booster.trees[:3]
    whole = _compact._bytes(trees)
    kept = _compact._pruned(trees, 3, whole / 2)
    assert 0.45 * whole < _compact._bytes(kept) <= whole / 2
    for before, after in zip(trees, kept, strict=True):
        assert mean(after) == pytest.approx(mean(before), abs=1e-6)
        assert len(after.nodes) == 2 * (after.nodes["left"] != NO_CHILD).sum() + 1

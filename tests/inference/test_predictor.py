"""Every front end answers through one `Predictor`, which follows the model and its parameters."""

import numpy as np
import pandas as pd
import pytest

import lumenboost as xgb
from lumenboost._inference import predictor
from tests.support.shops import shops

X = np.random.default_rng(0).normal(size=(300, 4))
Y = X[:, 0] + np.random.default_rng(1).normal(size=300)


def early_stopped():
    model = xgb.XGBRegressor(early_stopping_rounds=2, validation_fraction=0.3).fit(X, Y)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    return model.predict, X


def some_rounds():
    booster = xgb.train({}, xgb.DMatrix(X, Y), 5)
    return lambda rows: booster.inplace_predict(rows, iteration_range=(1, 4)), X


def with_a_marker():
    return xgb.XGBClassifier(n_estimators=3, missing=0).fit(X, Y > 0).predict_proba, X


def from_a_frame():
    frame = pd.DataFrame(X, columns=list("abcd"))
    return xgb.XGBRegressor(n_estimators=3).fit(frame, Y).predict, frame


def with_derived_columns():
    frame, y = shops(200)
    return xgb.AutoBoostRegressor(n_jobs=1).fit(frame, y).predict, frame


@pytest.mark.parametrize(
    "caller", [early_stopped, some_rounds, with_a_marker, from_a_frame, with_derived_columns]
)
def test_every_caller_takes_the_short_path_for_one_row(caller, monkeypatch):
    predict, table = caller()
    expected = predict(table[:20])
    monkeypatch.setattr(predictor, "add_margins", None)
    found = np.concatenate([predict(table[row : row + 1]) for row in range(20)])
    np.testing.assert_array_equal(found, expected)


CHANGES = {
    "a round": lambda booster: booster.update(xgb.DMatrix(X, Y), 3),
    "base_score": lambda booster: booster.set_param("base_score", 7),
    "objective": lambda booster: booster.set_param("objective", "binary:hinge"),
    "a file": lambda booster: booster.load_model(xgb.train({}, xgb.DMatrix(X, -Y), 2).save_raw()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_change_leaves_a_stale_answer(change):
    booster = xgb.train({}, xgb.DMatrix(X, Y), 3)
    before, held = booster.inplace_predict(X[:1]), booster._predictor()
    CHANGES[change](booster)
    fresh = xgb.Booster(model_file=booster.save_raw()).inplace_predict(X[:1])
    assert booster.inplace_predict(X[:1]) == fresh != before
    assert held.margins(X[:1]) == before


def test_an_estimator_follows_its_best_iteration():
    model = xgb.XGBRegressor(n_estimators=5).fit(X, Y)
    booster = model.get_booster()
    for best in (1, 3):
        booster.best_iteration = best
        np.testing.assert_array_equal(model.predict(X), booster[: best + 1].inplace_predict(X))
    booster.set_attr(best_iteration="soon")
    with pytest.raises(ValueError, match="best_iteration is 'soon'"):
        model.predict(X)


def test_softmax_has_the_probabilities_of_softprob():
    labels = np.digitize(Y, [-1, 1])
    hard, soft = (
        xgb.XGBClassifier(n_estimators=3, objective=name).fit(X, labels).predict_proba(X)
        for name in ("multi:softmax", "multi:softprob")
    )
    np.testing.assert_array_equal(hard, soft)

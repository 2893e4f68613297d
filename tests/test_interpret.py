"""`interpret.shap_values` on boosters and estimators."""

import inspect

import numpy as np
import pandas as pd
import pytest

import lumenboost
from lumenboost.interpret import shap_values

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3)).astype(np.float32)
Y = X[:, 0] * X[:, 1] + RNG.normal(size=200)


def assert_sums_to(explanation, margins):
    values, bias = explanation
    assert values.shape[:-1] == bias.shape == margins.shape
    np.testing.assert_allclose(values.sum(axis=-1) + bias, margins, atol=1e-5)


@pytest.fixture(scope="module")
def booster():
    return lumenboost.train({"max_depth": 3}, lumenboost.DMatrix(X, Y), 6)


def test_a_booster_takes_a_matrix_or_an_array(booster):
    assert_sums_to(shap_values(booster, X), booster.inplace_predict(X))
    early = booster.inplace_predict(X, iteration_range=(0, 2))
    assert_sums_to(shap_values(booster, lumenboost.DMatrix(X), iteration_range=(0, 2)), early)


def test_each_class_is_explained_in_margins():
    model = lumenboost.XGBClassifier(n_estimators=3).fit(X, np.digitize(Y, [-1, 1]))
    margins = model.predict(X, output_margin=True)
    assert_sums_to(shap_values(model, X), margins)
    assert_sums_to(shap_values(model, X, output_margin=True), margins)


def test_an_estimator_brings_its_best_round_and_its_missing_value():
    gappy = np.where(X > 1, -9, X)
    model = lumenboost.XGBRegressor(missing=-9, early_stopping_rounds=3)
    model.fit(gappy[:100], Y[:100], eval_set=[(gappy[100:], Y[100:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    assert_sums_to(shap_values(model, gappy), model.predict(gappy))
    assert_sums_to(shap_values(model, np.where(X > 1, 7, X), missing=7), model.predict(gappy))


def test_frames_are_read_as_predict_reads_them():
    frame = pd.DataFrame({"a": X[:, 0], "sign": np.where(X[:, 1] > 0, "up", "down")})
    frame["qid"] = np.arange(200) // 20
    model = lumenboost.XGBRanker(n_estimators=3).fit(frame, Y > 0)
    shuffled = frame[["qid", "sign", "a"]]
    assert_sums_to(shap_values(model, shuffled), model.predict(frame))
    np.testing.assert_array_equal(shap_values(model, shuffled)[0], shap_values(model, frame)[0])


def test_what_cannot_be_done_is_refused(booster):
    with pytest.raises(NotImplementedError, match="X_background"):
        shap_values(booster, X, X_background=X)
    with pytest.raises(ValueError, match="missing"):
        shap_values(booster, lumenboost.DMatrix(X), missing=0)
    with pytest.raises(TypeError, match=r"`model` must be .* got builtins\.str"):
        shap_values("model.json", X)


def test_it_matches_xgboost(booster):
    xgboost = pytest.importorskip("xgboost")
    theirs = pytest.importorskip("xgboost.interpret").shap_values

    def outline(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert outline(shap_values) == outline(theirs)
    expected = theirs(xgboost.Booster(model_file=booster.save_raw()), X)
    for found, wanted in zip(shap_values(booster, X), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-6, strict=True)

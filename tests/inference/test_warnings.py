"""Data that is read differently from the training data gives a warning, and only such data."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix

import lumenboost as xgb
from tests.support.fits import X, Y, fit, held_out, matrix, squared_error

COUNTS = np.maximum(X, 0)


def reloaded(data):
    return xgb.Booster(model_file=fit(xgb, data=data).save_raw())


def ways_to_predict(booster, rows, **fields):
    yield lambda: booster.inplace_predict(rows, **fields)
    yield lambda: booster.inplace_predict(
        rows[:1], **{name: v[:1] if np.ndim(v) else v for name, v in fields.items()}
    )
    yield lambda: booster.predict(xgb.DMatrix(rows, **fields))
    yield lambda: booster.eval(xgb.DMatrix(rows, Y, **fields))


@pytest.mark.parametrize(
    ("trained_on", "rows", "words"),
    [
        (lambda: xgb.DMatrix(csr_matrix(COUNTS), Y), COUNTS, "trained on sparse"),
        (lambda: xgb.DMatrix(COUNTS, Y), csr_matrix(COUNTS), "trained on dense"),
        (lambda: matrix(xgb, base_margin=Y / 2), X, "trained with base_margin"),
    ],
)
def test_a_mismatch_is_reported(trained_on, rows, words):
    booster = reloaded(trained_on())
    for predict in ways_to_predict(booster, rows):
        with pytest.warns(UserWarning, match=words) as caught:
            predict()
        assert [warning.filename for warning in caught] == [__file__]
        with warnings.catch_warnings(action="error"), xgb.config_context(verbosity=0):
            predict()


@pytest.mark.parametrize(
    ("trained_on", "rows", "fields"),
    [
        (lambda: xgb.DMatrix(csr_matrix(COUNTS), Y), csr_matrix(COUNTS), {}),
        (lambda: xgb.DMatrix(csr_matrix(COUNTS), Y), COUNTS, {"missing": 0}),
        (lambda: xgb.DMatrix(csr_matrix(COUNTS), Y), np.where(COUNTS, COUNTS, np.nan), {}),
        (lambda: xgb.DMatrix(COUNTS, Y, missing=0), csr_matrix(COUNTS), {}),
        (lambda: xgb.DMatrix(COUNTS, Y), csr_matrix(COUNTS + 1), {}),
        (lambda: matrix(xgb, base_margin=Y / 2), X, {"base_margin": Y}),
    ],
)
def test_data_that_is_read_alike_passes_quietly(trained_on, rows, fields):
    for predict in ways_to_predict(reloaded(trained_on()), rows, **fields):
        with warnings.catch_warnings(action="error"):
            predict()


def test_an_evaluation_set_without_base_margin_is_reported_once():
    with pytest.warns(UserWarning, match="base_margin") as caught:
        fit(xgb, data=matrix(xgb, base_margin=Y / 2), evals=[(held_out(xgb), "valid")])
    assert len(caught) == 1


def test_training_on_without_base_margin_is_reported():
    with pytest.warns(UserWarning, match="base_margin"):
        fit(xgb, xgb_model=reloaded(matrix(xgb, base_margin=Y / 2)))


def test_forgetting_the_value_that_meant_missing():
    marked = np.where(X[:, :1] > X[0, 0] - 0.5, -999, X)
    booster = reloaded(xgb.DMatrix(marked, Y, missing=-999))
    for predict in ways_to_predict(booster, marked):
        with pytest.warns(UserWarning, match="trained with missing=-999"):
            predict()
    with warnings.catch_warnings(action="error"):
        for predict in (
            *ways_to_predict(booster, marked, missing=-999),
            *ways_to_predict(booster, X),
        ):
            predict()


def test_an_array_in_place_of_integer_categories():
    def trained_on(first):
        months = pd.Categorical(np.arange(len(Y)) % 12 + first)
        return reloaded(xgb.DMatrix(pd.DataFrame({"month": months}), Y))

    rows = np.array([[1.0], [2.0]])
    for predict in (
        lambda booster: booster.inplace_predict(rows),
        lambda booster: booster.inplace_predict(rows[:1]),
        lambda booster: booster.inplace_predict(rows.astype(int)),
        lambda booster: booster.predict(xgb.DMatrix(rows, feature_names=["month"])),
    ):
        booster = trained_on(1)
        with pytest.warns(UserWarning, match="'month' had integer categories"):
            predict(booster)
        with warnings.catch_warnings(action="error"):
            predict(booster)  # once is enough
            predict(trained_on(0))
    with warnings.catch_warnings(action="error"):
        trained_on(1).predict(xgb.DMatrix(rows, feature_names=["month"], feature_types=["c"]))


def test_settings_that_the_objective_or_the_data_leave_unused():
    weighted = matrix(xgb, feature_weights=[1, 2, 3, 4])
    with pytest.warns(UserWarning, match="scale_pos_weight has no effect on a custom"):
        fit(xgb, {"scale_pos_weight": 3}, obj=squared_error)
    with pytest.warns(UserWarning, match="feature_weights has no effect"):
        fit(xgb, data=weighted)
    with warnings.catch_warnings(action="error"):
        fit(xgb, {"colsample_bynode": 0.5, "scale_pos_weight": 3}, data=weighted)


def test_converting_a_model_that_reads_timestamps():
    pytest.importorskip("xgboost")
    times = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=len(Y), freq="h")})
    with pytest.warns(UserWarning, match="cannot read the timestamps of column 'at'"):
        fit(xgb, data=xgb.DMatrix(times, Y)).to_xgboost()

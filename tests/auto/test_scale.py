"""What AutoBoost reports holds wherever the labels lie, and whatever their unit."""

import json
import pickle
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from lumenboost import AutoBoostRegressor, Booster
from lumenboost._export.importance import importances
from lumenboost.interpret import xgboost_frame
from tests.support.extras import extras_in
from tests.support.shops import shops

FIXTURES = Path(__file__).parent / "fixtures"
X, SIGNAL = shops(400)
NEW_X, NEW_SIGNAL = shops(1500, seed=1)
SCALES = [(3e5, 1), (-3e5, 1), (1.7e9, 3600), (1e12, 1), (0, 1e-12), (0, 1e-30), (0, 1e30)]


@cache
def fitted(offset, unit, objective="reg:squarederror"):
    # Rounding the labels could tip a close choice of derived columns.
    model = AutoBoostRegressor(objective=objective, derive_columns=False, n_jobs=1)
    return model.fit(X, offset + unit * SIGNAL)


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


def error_of(model, offset, unit):
    return rmse((model.predict(NEW_X) - offset) / unit - NEW_SIGNAL)


def coverage_of(model, offset, unit):
    lower, upper = (model.predict_interval(NEW_X).T - offset) / unit
    return np.mean((lower <= NEW_SIGNAL) & (upper >= NEW_SIGNAL))


@pytest.mark.parametrize(("offset", "unit"), SCALES)
def test_scores_and_intervals_are_those_of_ordinary_labels(offset, unit):
    model, plain = fitted(offset, unit), fitted(0, 1)
    assert error_of(model, offset, unit) == pytest.approx(error_of(plain, 0, 1), rel=0.03)
    assert model.oof_score_ / unit == pytest.approx(plain.oof_score_, rel=0.03)
    held_out = (model.oof_predictions_ - offset) / unit
    assert rmse(held_out - SIGNAL) == pytest.approx(model.oof_score_ / unit, rel=1e-4)
    assert 0.86 < coverage_of(model, offset, unit) < 0.95


@pytest.mark.parametrize(("offset", "unit"), SCALES)
def test_explanations_are_those_of_ordinary_labels(offset, unit):
    model, plain, rows = fitted(offset, unit), fitted(0, 1), NEW_X[:20]
    values = model.shap_values(rows)
    assert np.abs(values.sum(axis=1) - model.predict(rows)).max() < 1e-3 * unit
    assert rmse(values[:, :-1] / unit - plain.shap_values(rows)[:, :-1]) < 0.05
    np.testing.assert_allclose(model.feature_importances_, plain.feature_importances_, atol=0.03)
    gains = importances(model._predictor(), "total_gain").sum() / unit**2
    assert gains == pytest.approx(importances(plain._predictor(), "total_gain").sum(), rel=0.1)


@pytest.mark.parametrize(("offset", "unit"), SCALES)
def test_other_readers_predict_as_nearly_as_float32_can(offset, unit):
    xgboost = pytest.importorskip("xgboost")
    model = fitted(offset, unit)
    frame, expected = xgboost_frame(model, NEW_X[:50]), model.predict(NEW_X[:50])
    theirs = xgboost.Booster(model_file=model.get_booster().save_raw()).inplace_predict(frame)
    np.testing.assert_allclose(theirs, expected, rtol=2**-23, atol=1e-4 * unit)


def test_files_and_pickles_keep_every_digit(tmp_path):
    model = fitted(1e12, 1)
    model.save_model(tmp_path / "model.json")
    from_file = AutoBoostRegressor().load_model(tmp_path / "model.json")
    for loaded in from_file, pickle.loads(pickle.dumps(model)):
        assert np.array_equal(loaded.predict_interval(X), model.predict_interval(X))


@pytest.mark.parametrize(
    ("objective", "offset", "unit"),
    [
        ("reg:absoluteerror", 1e12, 1),
        *((name, 2000, 1) for name in ("count:poisson", "reg:gamma", "reg:tweedie")),
        ("reg:tweedie", 20, 1),
        ("reg:gamma", 2e31, 1e30),
    ],
)
def test_other_losses(objective, offset, unit):
    model = fitted(offset, unit, objective)
    assert error_of(model, offset, unit) < 1.1 * error_of(fitted(0, 1), 0, 1)
    assert 0.85 < coverage_of(model, offset, unit) < 0.96


def test_a_log_link_says_when_it_cannot_tell_the_labels_apart():
    with pytest.warns(UserWarning, match="reg:squarederror will fit them better"):
        model = fitted(3e5, 1, "reg:gamma")
    held_out = rmse(model.oof_predictions_ - 3e5 - SIGNAL)
    assert error_of(model, 3e5, 1) == pytest.approx(held_out, rel=0.15)


def test_rows_without_weight_and_rows_in_time_order(few_rounds):
    y, weights = np.append(0.0, 1e12 + SIGNAL[1:]), np.append(0, np.ones(len(X) - 1))
    model = AutoBoostRegressor(n_jobs=1).fit(X, y, weights, time=X["day"])
    assert error_of(model, 1e12, 1) < 1.2 * model.oof_score_ < 0.8 * SIGNAL.std()


@pytest.mark.parametrize("n_rows", [1, 30])
def test_constant_labels_come_back_whole(n_rows):
    model = AutoBoostRegressor(n_jobs=1).fit(X[:n_rows], [10**12 + 1] * n_rows)
    assert model.predict(X[:1]).tolist() == [10**12 + 1]


def test_ordinary_labels_keep_float32_and_need_no_intercept():
    model = fitted(0, 1)
    assert model.predict(X).dtype == model.oof_predictions_.dtype == np.float32
    assert extras_in(model.get_booster().save_raw("json"))["auto"]["intercept"] is None


def test_labels_too_small_for_a_leaf_are_refused():
    with pytest.raises(ValueError, match="Multiply y"):
        fitted(0, 1e-50)


def test_the_command_lines_baseline_is_the_mean(tmp_path):
    X.assign(y=3e5 + SIGNAL).to_csv(tmp_path / "t.csv", index=False)
    command = [
        "train",
        tmp_path / "t.csv",
        "--target",
        "y",
        "--auto",
        "--output",
        tmp_path / "m.ubj",
    ]
    report = subprocess.check_output([sys.executable, "-m", "lumenboost", *command], text=True)
    ours, baseline = re.search(r"rmse +(\S+) +(\S+)", report.replace(",", "")).groups()
    assert 2 * float(ours) < float(baseline) < 1.3 * SIGNAL.std()


def test_the_second_format_still_opens_but_not_without_its_last_tree():
    expected = json.loads((FIXTURES / "regressor-2.expected.json").read_text())
    model = AutoBoostRegressor().load_model(FIXTURES / "regressor-2.ubj")
    np.testing.assert_allclose(model.predict_interval(X[:4]), expected, rtol=0, atol=1e-3)
    with pytest.raises(ValueError, match="damaged"):
        model.load_model(Booster(model_file=FIXTURES / "regressor-2.ubj")[:3].save_raw())

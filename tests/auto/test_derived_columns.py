"""Text, dates and pairs of columns: what is found, what it is called, and how it is explained."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from lumenboost import AutoBoostClassifier, AutoBoostRegressor, Booster, DMatrix
from lumenboost._model.operations import Arithmetic
from lumenboost.auto._features import Formula, Original
from lumenboost.auto._table import Table
from lumenboost.interpret import xgboost_frame
from tests.support.auto import fit, orders, problem_of, rmse

pytestmark = pytest.mark.usefixtures("few_folds")


@pytest.mark.parametrize(
    ("letters", "space"),
    [
        ("abcdefghij", " "),
        ("абвгдежзик", " "),
        ("कखगघचछजझटठ", " "),
        ("一二三四五六七八九十山川日月水火木金土人", ""),
    ],
)
def test_text_is_read_in_any_script(letters, space):
    rng = np.random.default_rng(0)
    words = np.array(["".join(rng.choice(list(letters), 4)) for _ in range(60)])
    drawn = rng.integers(60, size=(700, 6))
    X = pd.DataFrame({"message": [space.join(words[row]) for row in drawn]})
    y = np.where((drawn < 6).any(axis=1), "spam", "ham")
    model = AutoBoostClassifier(n_jobs=1).fit(X[:500], y[:500])
    assert model.score(X[500:], y[500:]) > 0.9
    shouted = X.assign(message="  " + X["message"].str.upper())
    assert np.array_equal(model.predict_proba(shouted), model.predict_proba(X))
    odd = pd.DataFrame({"message": ["", None, "\U0001f600", "\x00"]})
    assert np.isfinite(model.predict_proba(odd)).all()


def test_codes_are_read_by_their_characters_only_if_those_tell_of_new_codes():
    rng = np.random.default_rng(0)
    ids = rng.zipf(1.2, 1500) % 5000
    X, noise = pd.DataFrame({"code": [f"part {each}" for each in ids]}), rng.normal(size=1500)
    by_identity, by_digit = (
        fit(X, y + noise).settings_["derived"] for y in (rng.normal(size=5000)[ids], ids % 10)
    )
    assert by_identity[:2] == ["target by code", "log count of code"]
    assert "target by characters of code" in by_digit


def test_each_kind_of_column_is_found_and_named(found):
    names = found.settings_["derived"]
    assert {"target by words of note", "hour of placed", "days from placed to sent"} <= {*names}
    assert {"price / area", "area / price"} & {*names}
    X, y = orders(2000, seed=1)
    assert rmse(y, found.predict(X)) < 0.6 * rmse(y, fit_plain().predict(X))


def fit_plain():
    with pytest.warns(UserWarning, match="'note'"):
        return fit(*orders(), derive_columns=False)


def test_transform_gives_the_columns_that_its_names_say(found):
    X, _ = orders(50, seed=1)
    X.index += 100
    columns = found.transform(X)
    assert columns.columns.tolist() == found.get_feature_names_out().tolist()
    assert "note" not in columns
    assert (columns["hour of placed"] == X["placed"].dt.hour).all()
    days = (X["sent"] - X["placed"]) / pd.Timedelta(days=1)
    np.testing.assert_allclose(columns["days from placed to sent"], days, rtol=1e-6)
    for name in columns.filter(regex=r"^(price|area) [-+*/] [\d. *]*(price|area)$"):
        np.testing.assert_allclose(columns[name], X.eval(name), rtol=1e-4, atol=1e-3)
    assert np.array_equal(found.transform(pl.from_pandas(X)).to_numpy(), columns)


def test_explanations_are_for_the_original_columns(found):
    X, _ = orders(30, seed=1)
    values = found.shap_values(X)
    assert values.shape == (30, X.shape[1] + 1)
    np.testing.assert_allclose(values.sum(axis=1), found.predict(X), atol=1e-4)
    shares = dict(zip(X, found.feature_importances_, strict=True))
    assert shares.pop("noise") < 0.02 < min(shares.values())


def test_an_input_that_hardly_moves_a_derived_column_gets_little_of_its_credit():
    problem = problem_of(np.random.default_rng(0).normal(size=(500, 2)), np.arange(500))
    inputs = Original(problem, 0), Original(problem, 1)
    features = [Formula("", Arithmetic("-", factor), *inputs) for factor in (0.1, 1, 10)]
    shares = [each.shares[0] for each in Table(problem, features).stored[1]]
    np.testing.assert_allclose(shares, [0.99, 0.5, 0.01], atol=0.04)


def test_every_reader_gives_the_same_answer(found, tmp_path):
    X, _ = orders(40, seed=1)
    expected = found.predict(X)
    found.save_model(tmp_path / "model.json")
    loaded = AutoBoostRegressor().load_model(tmp_path / "model.json")
    as_text = X.astype({"placed": str, "sent": str})
    for rows in X[X.columns[::-1]], pl.from_pandas(X), as_text:
        assert np.array_equal(loaded.predict(rows), expected)
    assert loaded.predict(X[3:4]) == pytest.approx(expected[3], abs=1e-5)
    booster = Booster(model_file=tmp_path / "model.json")
    assert np.array_equal(booster.predict(DMatrix(X)), expected)
    pytest.importorskip("xgboost")
    with pytest.warns(UserWarning, match="cannot read the timestamps"):
        theirs = found.to_xgboost().inplace_predict(xgboost_frame(found, X))
    np.testing.assert_allclose(theirs, expected, atol=1e-4)


def test_an_array_cannot_stand_for_text_or_dates(found):
    with pytest.raises(ValueError, match="Pass a dataframe"):
        found.predict(np.zeros((2, found.n_features_in_)))


def test_hours_are_those_of_the_training_zone():
    times = pd.date_range("2024-03-01", periods=1500, freq="h", tz="Europe/Paris")
    X, y = pd.DataFrame({"at": times}), (times.hour == 9).astype(float)
    model = fit(X, y)
    assert np.abs(model.predict(X) - y).max() < 0.2
    elsewhere = pd.DataFrame({"at": times.tz_convert("Asia/Tokyo")})
    assert np.array_equal(model.predict(elsewhere), model.predict(X))


def test_crosses_and_numbers_relative_to_their_group():
    rng = np.random.default_rng(0)
    a, b = rng.integers(12, size=(2, 2500))
    crossed = fit(
        pd.DataFrame({"a": a, "b": b}).astype(str),
        rng.normal(size=(12, 12))[a, b] + rng.normal(size=2500),
    )
    assert {"target by a and b", "target by b and a"} & {*crossed.settings_["derived"]}
    town, excess = rng.integers(60, size=2500), rng.normal(size=2500)
    X = pd.DataFrame({"town": pd.Categorical(town), "rent": excess + 5 * rng.normal(size=60)[town]})
    relative = fit(X, np.abs(excess) + np.sin(town))
    assert "rent relative to its town" in relative.settings_["derived"]


def test_nothing_is_derived_from_noise():
    rng = np.random.default_rng(0)
    models = [fit(rng.normal(size=(400, 5)), rng.normal(size=400)) for _ in range(5)]
    assert sum(bool(model.settings_["derived"]) for model in models) <= 1
    assert min(model.oof_score_ for model in models) > 0.9


def test_constraints_hold_through_derived_columns():
    X, y = orders(600)
    X = X[["price", "area", "placed"]]
    model = fit(X, y, monotone_constraints={"price": -1}, compact=True)
    sweeps = [model.predict(X.assign(price=price)) for price in np.linspace(1, 9, 9)]
    assert np.diff(sweeps, axis=0).max() <= 0
    apart = fit(X, y, interaction_constraints=[["price", "placed"], ["area"]])
    assert not any("area" in name and "price" in name for name in apart.settings_["derived"])


@pytest.mark.parametrize("compact", [False, True])
def test_a_forecast_carries_the_trend_on_and_its_intervals_cover(compact):
    day = np.arange(1200)
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=1200)})
    errors, are_covered = [], []
    for seed in range(4):  # all of one forecast's errors share the error of its slope
        y = 0.1 * day + 8 * (day % 7 > 4) + 2 * np.random.default_rng(seed).normal(size=1200)
        model = fit(X[:900], y[:900], {"time": "day"}, compact=compact)
        assert model.settings_["trend"] == "day"
        low, high = model.predict_interval(X[900:]).T
        errors.append(rmse(y[900:], model.predict(X[900:])))
        are_covered.append((low <= y[900:]) & (y[900:] <= high))
    assert max(errors) < 2.3
    assert np.mean(are_covered) == pytest.approx(0.9, abs=0.03)


def test_linear_leaves_only_on_request():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    y = X[:, 0] * X[:, 1] + np.abs(X[:, 1] - X[:, 2]) + 0.1 * rng.normal(size=2000)
    flat, sloped = (
        fit(X[:1000], y[:1000], linear_leaves=each, derive_columns=False) for each in (False, True)
    )
    assert ("linear_tree" in flat.settings_, "linear_tree" in sloped.settings_) == (False, True)
    assert rmse(y[1000:], sloped.predict(X[1000:])) < rmse(y[1000:], flat.predict(X[1000:]))


def test_classes_that_share_their_splits_get_vector_leaves():
    rng = np.random.default_rng(0)
    X = rng.random((900, 8))
    y = (X[:, :3] > 0.5).sum(axis=1)
    y = np.where(rng.random(900) < 0.3, rng.integers(4, size=900), y)
    model = AutoBoostClassifier(n_jobs=1, derive_columns=False).fit(X, y)
    assert model.settings_["multi_strategy"] == "multi_output_tree"
    assert model.shap_values(X[:2]).shape == (2, 4, 9)

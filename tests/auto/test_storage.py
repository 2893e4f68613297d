"""One file holds the trees, the encodings and the intervals, for this release and later ones."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from lumenboost import AutoBoostClassifier, AutoBoostRegressor, Booster, XGBRegressor
from tests.support.auto import orders
from tests.support.extras import with_edited_extras
from tests.support.shops import shops

FIXTURES = Path(__file__).parent / "fixtures"
X, Y = shops(50, seed=1)


@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
def test_a_file_gives_back_the_same_answers(regressor, classifier, tmp_path, name):
    for model, method in (regressor, "predict_interval"), (classifier, "predict_proba"):
        model.save_model(tmp_path / name)
        loaded = type(model)().load_model(tmp_path / name)
        for each in "predict", "shap_values", method:
            assert np.array_equal(getattr(loaded, each)(X[:5]), getattr(model, each)(X[:5]))
        assert (loaded.settings_, loaded.oof_score_) == (model.settings_, model.oof_score_)
        assert np.array_equal(loaded.feature_importances_, model.feature_importances_)


def test_a_pickle_names_no_private_class(regressor):
    stored = pickle.dumps(regressor, protocol=2)
    assert set(re.findall(rb"clumenboost[\w.]*", stored)) == {
        b"clumenboost.auto",
        b"clumenboost.core",
    }
    assert np.array_equal(pickle.loads(stored).predict_interval(X), regressor.predict_interval(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_the_first_formats_still_open():
    expected = json.loads((FIXTURES / "regressor-1.expected.json").read_text())
    from_file = AutoBoostRegressor().load_model(FIXTURES / "regressor-1.ubj")
    for model in from_file, pickle.loads((FIXTURES / "regressor-1.pickle").read_bytes()):
        np.testing.assert_allclose(model.predict_interval(X[:4]), expected, rtol=1e-5)


def test_the_third_format_still_opens():
    model, (rows, _) = AutoBoostRegressor().load_model(FIXTURES / "regressor-3.ubj"), orders(4, 1)
    expected = json.loads((FIXTURES / "regressor-3.expected.json").read_text())
    np.testing.assert_allclose(model.transform(rows), expected["columns"], rtol=1e-5)
    np.testing.assert_allclose(model.predict_interval(rows), expected["intervals"], rtol=1e-5)


def test_a_booster_derives_the_columns_and_xgboost_stops_at_them(regressor, tmp_path):
    regressor.save_model(path := tmp_path / "model.ubj")
    assert np.array_equal(Booster(model_file=path).inplace_predict(X), regressor.predict(X))
    with pytest.raises(ValueError, match="target by shop"):
        pytest.importorskip("xgboost").Booster(model_file=path).inplace_predict(X[["size", "age"]])


def test_xgboost_reads_a_model_that_needs_no_encodings(tmp_path, few_rounds):
    xgboost = pytest.importorskip("xgboost")
    table = X[["size", "age", "colour"]].astype({"colour": "category"})
    model = AutoBoostRegressor(n_jobs=1).fit(table, Y + 5 * (X["colour"] == "red"))
    model.save_model(tmp_path / "model.json")
    theirs = xgboost.Booster(model_file=tmp_path / "model.json").inplace_predict(table)
    np.testing.assert_allclose(theirs, model.predict(table), atol=1e-5)


def test_other_kinds_of_model_are_refused(regressor):
    plain = XGBRegressor(n_estimators=1).fit(X, Y).get_booster().save_raw()
    with pytest.raises(ValueError, match="not made by AutoBoost"):
        AutoBoostRegressor().load_model(plain)
    with pytest.raises(TypeError, match="reg:squarederror"):
        AutoBoostClassifier().load_model(FIXTURES / "regressor-1.ubj")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored.update(version=4), "later release"),
        (lambda stored: stored.pop("score"), "damaged"),
        (lambda stored: stored["derived"][0].update(inputs=[0]), "damaged"),
        (lambda stored: stored["derived"][0].update(inputs=[-2]), "damaged"),
        (lambda stored: stored["derived"][0].update(inputs=[5]), "damaged"),
        (lambda stored: stored["derived"][0].update(values="AAAAAA=="), "damaged"),
        (lambda stored: stored["derived"][0].update(operation="eval"), "damaged"),
        (lambda stored: stored["derived"].extend(stored["derived"] * 9), "damaged"),
        (lambda stored: stored["intervals"].update(spread="AAAA"), "damaged"),
        (lambda stored: stored["intervals"]["ratios"].reverse(), "damaged"),
    ],
)
def test_a_bad_file_is_refused_and_the_estimator_keeps_its_model(change, message):
    model = AutoBoostRegressor().load_model(FIXTURES / "regressor-1.ubj")
    before, booster = model.predict(X[:4]), Booster(model_file=FIXTURES / "regressor-1.ubj")
    raw = with_edited_extras(booster.save_raw("json"), lambda extras: change(extras["auto"]))
    with pytest.raises(ValueError, match=message):
        model.load_model(raw)
    assert np.array_equal(model.predict(X[:4]), before)

"""Estimators come back whole from model files and pickles, old ones included."""

import io
import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import lumenboost
from lumenboost import XGBClassifier, XGBRanker, XGBRegressor, XGBRFRegressor
from lumenboost.callback import EarlyStopping
from tests.support import tables

SMALL = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1}


def reloaded(model, folder, **params):
    model.save_model(folder / "model.ubj")
    copy = type(model)(**params)
    copy.load_model(folder / "model.ubj")
    return copy


@pytest.mark.parametrize(
    "model",
    [
        XGBRegressor(**SMALL, gamma=0.5, subsample=0.8, random_state=3, missing=0.0),
        XGBRegressor(**SMALL, base_score=0.3),
        XGBRegressor(**SMALL, objective="reg:quantileerror", quantile_alpha=[0.2, 0.8]),
        XGBRegressor(**SMALL, monotone_constraints={"north": 1}, eval_metric="mae"),
        XGBRegressor(n_estimators=3, booster="gblinear"),
        XGBRFRegressor(**SMALL),
        XGBClassifier(**SMALL, learning_rate=0.1),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("error")
def test_a_file_keeps_the_model_and_how_to_train_it_again(model, tmp_path):
    X, y = tables.classification(3)
    frame = tables.as_frame(X)
    model = clone(model).fit(frame, y)
    copy = reloaded(model, tmp_path)
    np.testing.assert_array_equal(copy.predict(frame), model.predict(frame))
    np.testing.assert_array_equal(copy.feature_names_in_, frame.columns)
    assert copy.get_booster().attributes() == model.get_booster().attributes() == {}
    assert clone(copy).fit(frame, y).get_booster().get_dump() == model.get_booster().get_dump()


def test_parameters_the_user_set_outrank_the_file(tmp_path):
    model = XGBRegressor(**SMALL, learning_rate=0.9, gamma=1.0).fit(*tables.regression())
    params = reloaded(model, tmp_path, max_depth=5, eta=0.1).get_params()
    assert [params[k] for k in ("max_depth", "learning_rate", "eta", "gamma")] == [5, None, 0.1, 1]


def test_a_second_file_replaces_all_of_the_first(tmp_path):
    X, codes = tables.classification(3)
    first = XGBClassifier(**SMALL, gamma=1.0, rate_drop=0.1, missing=0).fit(X, codes * 2)
    second = XGBClassifier(n_estimators=2).fit(X[:, :2], codes > 0)
    model = reloaded(first, tmp_path)
    model.load_model(second.get_booster().save_raw())
    assert repr(model) == repr(reloaded(second, tmp_path))
    np.testing.assert_array_equal(model.predict(X[:, :2]), second.predict(X[:, :2]))


def test_a_failed_load_loses_nothing(tmp_path):
    X, y, qid = tables.ranking()
    XGBRanker(**SMALL).fit(X, y, qid=qid).save_model(tmp_path / "ranker.json")
    (tmp_path / "cut.json").write_bytes((tmp_path / "ranker.json").read_bytes()[:500])
    model = XGBClassifier(**SMALL).fit(X, y + 5)
    before = pickle.dumps(model)
    with pytest.raises(TypeError, match="ranker, which XGBClassifier cannot load"):
        model.load_model(tmp_path / "ranker.json")
    with pytest.raises(ValueError, match=r"cut\.json"):
        model.load_model(tmp_path / "cut.json")
    assert pickle.dumps(model) == before


def test_a_native_booster_can_be_loaded_or_assigned():
    X, codes = tables.classification(3)
    booster = lumenboost.train({"num_class": 3, "nthread": 1}, lumenboost.DMatrix(X, codes), 3)
    loaded, assigned = XGBClassifier(), XGBClassifier()
    loaded.load_model(booster.save_raw())
    assigned._Booster = booster
    for model in (loaded, assigned):
        np.testing.assert_array_equal(model.predict(X), booster.inplace_predict(X))
        assert model.predict_proba(X).shape == (len(X), model.n_classes_)


def test_resuming_from_a_file_equals_an_unbroken_fit(tmp_path):
    X, y = tables.regression()
    params = SMALL | {"subsample": 0.7, "colsample_bynode": 0.7, "max_bin": 16}
    model = reloaded(XGBRegressor(**params).fit(X, y), tmp_path)
    model.fit(X, y, xgb_model=tmp_path / "model.ubj")
    unbroken = XGBRegressor(**params | {"n_estimators": 8}).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), unbroken.predict(X))


def test_joblib_keeps_the_model_and_its_history(tmp_path):
    X, y = tables.regression()
    model = XGBRegressor(**SMALL, validation_fraction=0.2).fit(X, y)
    joblib.dump(model, tmp_path / "model.joblib")
    copy = joblib.load(tmp_path / "model.joblib", mmap_mode="r")
    assert (copy.evals_result(), copy.best_score) == (model.evals_result(), model.best_score)
    np.testing.assert_array_equal(copy.predict(X), model.predict(X))


def test_pickles_name_only_public_classes():
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    model = XGBClassifier(**SMALL, validation_fraction=0.2, callbacks=[EarlyStopping(rounds=2)])
    Recorder(io.BytesIO(pickle.dumps(model.fit(*tables.classification())))).load()
    ours = {module for module in modules if module.startswith("lumenboost")}
    assert ours == {"lumenboost.sklearn", "lumenboost.core", "lumenboost.callback"}


def test_a_pickle_of_format_1_still_opens():
    stored = pickle.loads((Path(__file__).parent / "fixtures/classifier-1.pickle").read_bytes())
    model, X = stored["model"], np.array(stored["X"])
    assert model.predict(X).tolist() == stored["labels"]
    np.testing.assert_allclose(model.predict_proba(X), stored["probabilities"], rtol=1e-6)
    assert (model.class_weight, model.get_params()["eta"]) == ("balanced", 0.5)
    assert model.best_iteration < len(model.evals_result()["validation_0"]["mlogloss"])


def test_a_pickle_gains_newer_parameters_but_a_newer_format_is_refused():
    state = XGBClassifier(max_depth=2).__getstate__()
    del state["class_weight"]
    model = XGBClassifier.__new__(XGBClassifier)
    model.__setstate__(state)
    assert vars(model).keys() == vars(XGBClassifier()).keys()
    with pytest.raises(ValueError, match="later lumenboost"):
        model.__setstate__(state | {"_lumenboost_pickle_version": 2})


def test_feature_types_come_from_the_file_but_do_not_bind_other_tables(tmp_path):
    rng = np.random.default_rng(0)
    codes, y = rng.integers(4, size=(40, 2)), rng.normal(size=40)
    model = reloaded(XGBRegressor(**SMALL, feature_types=["c", "q"]).fit(codes, y), tmp_path)
    assert model.feature_types == ["c", "q"]
    for each in clone(model), model:
        assert each.fit(codes, y).get_booster().feature_types == ["c", "q"]
        assert each.fit(codes[:, :1], y).get_booster().feature_types is None
        assert "c" not in each.fit(pd.DataFrame(codes), y).get_booster().feature_types
    model.load_model(XGBRegressor(**SMALL).fit(codes, y).get_booster().save_raw())
    assert model.feature_types is None


def old_estimator(release, kind, **params):
    model = {"regressor": XGBRegressor, "classifier": XGBClassifier}[kind](**params)
    model.load_model(Path(__file__).parent / f"fixtures/xgboost-{release}-{kind}.ubj")
    return model


@pytest.mark.parametrize("release", ["1.6", "1.7"])
def test_old_xgboost_estimators_predict_as_they_did_and_can_be_saved_again(release, tmp_path):
    stored = Path(__file__).parent / f"fixtures/xgboost-{release}.expected.json"
    expected = json.loads(stored.read_text())
    X, regressor = np.array(expected["X"]), old_estimator(release, "regressor")
    for model in regressor, reloaded(regressor, tmp_path):
        np.testing.assert_allclose(model.predict(X), expected["regressor"], rtol=1e-6)
        assert (model.missing, model.best_iteration) == (0, expected["best_iteration"])
    classifier = old_estimator(release, "classifier")
    for model in classifier, reloaded(classifier, tmp_path):
        assert model.predict(X).tolist() == expected["classifier"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("release", ["1.6", "1.7"])
def test_old_xgboost_estimators_bring_their_parameters_and_scores(release):
    model = old_estimator(release, "regressor", max_depth=5)
    assert (model.learning_rate, model.n_estimators, model.max_depth) == (0.9, 9, 5)
    assert (model.importance_type, model.n_jobs) == ("cover", None)
    scores = model.evals_result()["validation_0"]["rmse"]
    assert scores[model.best_iteration] == pytest.approx(model.best_score)
    assert model.fit(*tables.regression()).get_booster().num_boosted_rounds() == 9


@pytest.mark.parametrize("stored", ['{"missing": "none"}', '{"_le": 3}', '{"evals_result_": [1]}'])
def test_damaged_attributes_of_an_old_estimator_are_refused(stored):
    booster = old_estimator("1.7", "regressor").get_booster()
    booster.set_attr(scikit_learn=stored)
    with pytest.raises(ValueError, match="scikit_learn attribute is damaged"):
        XGBRegressor().load_model(booster.save_raw())


def test_pickled_kwargs_that_have_become_arguments_move_there():
    state = XGBRegressor(max_depth=2).__getstate__() | {"kwargs": {"cat_smooth": 5, "eta": 0.1}}
    del state["cat_smooth"], state["extra_trees"]
    model = XGBRegressor.__new__(XGBRegressor)
    model.__setstate__(state)
    assert (model.cat_smooth, model.extra_trees, model.kwargs) == (5, None, {"eta": 0.1})
    assert model.set_params(cat_smooth=7).get_params()["cat_smooth"] == 7

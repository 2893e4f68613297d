"""Parameters can be read, changed and cloned, and changing them never harms a fitted model."""

import copy
import itertools
import json
import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import lumenboost
from lumenboost import XGBClassifier, XGBModel, XGBRegressor, XGBRFClassifier, XGBRFRegressor
from lumenboost.callback import TrainingCallback
from tests.support import tables

SMALL = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1}


class Scaled(XGBRegressor):
    def __init__(self, factor=2.0, **kwargs):
        self.factor = factor
        super().__init__(**kwargs)

    def fit(self, X, y, **kwargs):
        return super().fit(X, y * self.factor, **kwargs)


class Interrupt(TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        raise KeyboardInterrupt


def test_every_constructor_argument_is_stored_under_its_own_name():
    markers = {name: object() for name in XGBClassifier().get_params()}
    assert XGBClassifier(**markers).get_params() == markers


def test_unnamed_parameters_survive_cloning_and_reach_the_engine():
    X, y = tables.regression()
    model = clone(XGBRegressor(**SMALL, eta=0.9).set_params(alpha=3.0))
    expected = XGBRegressor(**SMALL, learning_rate=0.9, reg_alpha=3.0).fit(X, y).predict(X)
    np.testing.assert_array_equal(model.fit(X, y).predict(X), expected)


def test_a_copy_does_not_share_unnamed_parameters():
    model = XGBRegressor(eta=0.1)
    copy.copy(model).set_params(eta=0.5)
    assert model.get_params()["eta"] == 0.1


def test_a_misspelt_parameter_is_reported_by_fit():
    with pytest.warns(UserWarning, match="max_dept.*Did you mean 'max_depth'"):
        XGBRegressor(n_estimators=1, max_dept=2).fit(*tables.regression())


@pytest.mark.filterwarnings("error")
def test_a_subclass_keeps_its_own_parameters_from_the_engine():
    X, y = tables.regression()
    model = clone(Scaled(factor=3.0, **SMALL)).set_params(factor=4.0).fit(X, y)
    assert "factor" not in model.get_xgb_params()
    np.testing.assert_array_equal(model.predict(X), XGBRegressor(**SMALL).fit(X, 4 * y).predict(X))


@pytest.mark.filterwarnings("error")
def test_engine_parameters_give_the_same_model_through_train():
    X, y = tables.regression()
    model = XGBRegressor(**SMALL, subsample=0.7, random_state=5, max_bin=16).fit(X, y)
    matrix = lumenboost.DMatrix(X, y)
    booster = lumenboost.train(model.get_xgb_params(), matrix, model.get_num_boosting_rounds())
    np.testing.assert_array_equal(booster.predict(matrix), model.predict(X))


def test_repr_shows_only_what_was_changed():
    assert repr(XGBRFClassifier()) == "XGBRFClassifier()"
    assert repr(Scaled(max_depth=2, eta=0.1)) == "Scaled(max_depth=2, eta=0.1)"


@pytest.mark.parametrize("make_state", [np.random.RandomState, np.random.default_rng])
def test_random_state_may_be_a_generator(make_state):
    X, y = tables.regression()
    first, again, other = (
        XGBRegressor(**SMALL, subsample=0.5, random_state=make_state(seed)).fit(X, y).predict(X)
        for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_set_params_changes_only_the_threads_of_a_fitted_model():
    X, codes = tables.classification()
    model = XGBClassifier(**SMALL).fit(X, codes)
    before = model.predict_proba(X)
    model.set_params(objective="binary:hinge", base_score=0.1, booster="gblinear", n_jobs=2)
    np.testing.assert_array_equal(model.predict_proba(X), before)
    config = json.loads(model.get_booster().save_config())
    assert config["learner"]["generic_param"]["nthread"] == "2"


def test_setting_pickling_and_refitting_commute():
    X, three = tables.classification(3)
    two = np.array(["no", "yes"])[three // 2]
    steps = (
        lambda model: model.set_params(max_depth=2, eta=0.6),
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: model.fit(X[:, :3], three, eval_set=[(X[:, :3], three)], verbose=False),
        copy.deepcopy,
    )
    fresh = steps[0](XGBClassifier(**SMALL)).fit(X, two)
    for order in itertools.permutations(steps):
        model = XGBClassifier(**SMALL)
        for step in order:
            model = step(model)
        model.fit(X, two)
        assert model.get_booster().save_raw() == fresh.get_booster().save_raw()
        assert vars(model).keys() == vars(fresh).keys()
        assert repr(model) == repr(fresh)


@pytest.mark.parametrize(
    ("params", "arguments", "error"),
    [
        ({"max_depth": -1}, {}, ValueError),
        ({"n_estimators": 2.5}, {}, TypeError),
        ({"n_estimators": -1}, {}, ValueError),
        ({"early_stopping_rounds": "3"}, {}, TypeError),
        ({"callbacks": Interrupt()}, {}, TypeError),
        ({"callbacks": [Interrupt()]}, {}, KeyboardInterrupt),
        ({}, {"sample_weight": [1.0]}, ValueError),
        ({}, {"eval_set": [(np.ones((2, 4)), [0, 9])]}, ValueError),
    ],
)
def test_a_failed_fit_loses_nothing(params, arguments, error):
    X, codes = tables.classification(3)
    labels = np.array(["a", "b", "c"])[codes]
    model = XGBClassifier(**SMALL).fit(X, labels, eval_set=[(X, labels)], verbose=False)
    before = model.predict(X), model.get_booster().save_raw(), copy.deepcopy(model.evals_result())
    with pytest.raises(error):
        model.set_params(**params).fit(X, codes // 2, **arguments)
    np.testing.assert_array_equal(model.predict(X), before[0])
    assert (model.get_booster().save_raw(), model.evals_result()) == before[1:]


@pytest.mark.parametrize(
    "name", ["classes_", "n_features_in_", "feature_importances_", "best_iteration", "intercept_"]
)
def test_fitted_attributes_need_a_fit(name):
    with pytest.raises(NotFittedError, match="XGBClassifier is not fitted"):
        getattr(XGBClassifier(), name)


@pytest.mark.parametrize(
    ("name", "value"),
    [("early_stopping_rounds", 1), ("validation_fraction", 0.1), ("callbacks", [Interrupt()])],
)
def test_forests_refuse_what_needs_several_rounds(name, value):
    with pytest.raises(NotImplementedError, match=name):
        XGBRFRegressor(**{name: value})
    with pytest.raises(NotImplementedError, match=name):
        XGBRFClassifier().set_params(**{name: value}).fit(*tables.classification())


def test_a_forest_is_one_round_of_different_trees():
    X, y = tables.regression()
    with pytest.warns(UserWarning, match="num_parallel_tree is not used"):
        model = XGBRFRegressor(n_estimators=5, num_parallel_tree=2).fit(X, y)
    assert model.get_booster().num_boosted_rounds() == 1
    assert len(set(model.get_booster().get_dump())) == 5
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"eval_set": tables.regression()}, "list of pairs"),
        ({"eval_set": [tables.regression()], "base_margin_eval_set": []}, "base_margin_eval_set"),
        ({"eval_set": [(tables.regression()[0], None)]}, "list of pairs"),
        ({"sample_weight_eval_set": [[1.0]]}, "sample_weight_eval_set needs one entry"),
    ],
)
def test_malformed_evaluation_sets_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        XGBModel(**SMALL).fit(*tables.regression(), **arguments)


def test_parameters_that_were_not_unpacked_are_refused():
    with pytest.warns(FutureWarning):
        model = XGBClassifier({"max_depth": 2})
    with pytest.raises(ValueError, match="unpack it"):
        model.fit(*tables.classification())

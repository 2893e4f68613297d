"""`partial_fit`: each call adds rounds to the model, and a failed one loses nothing."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import log_loss
from sklearn.model_selection import learning_curve
from sklearn.multiclass import OneVsRestClassifier

from lumenboost import XGBClassifier, XGBRanker, XGBRegressor, XGBRFClassifier, XGBRFRegressor
from lumenboost.callback import TrainingCallback
from lumenboost.core import XGBoostError
from tests.support import tables

SMALL = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1}
GRADES = np.array(["poor", "fair", "good"])
X, Y = tables.regression()
X_NEXT, Y_NEXT = tables.regression(seed=1)
LABELS, LABELS_NEXT = (GRADES[tables.classification(3, seed)[1]] for seed in (0, 1))


def stored(model):
    return model.get_booster().save_raw()


def n_rounds(model):
    return model.get_booster().num_boosted_rounds()


@pytest.mark.parametrize(
    ("kind", "params", "y", "more"),
    [
        (XGBRegressor, {"subsample": 0.7}, Y, {}),
        (XGBRegressor, {"objective": "reg:normal"}, Y, {}),
        (XGBRegressor, {"booster": "gblinear", "max_depth": None}, Y, {}),
        (XGBRegressor, {"rate_drop": 0.3}, np.c_[Y, -Y], {"base_margin": X[:, :2]}),
        (XGBClassifier, {"class_weight": {"poor": 3}}, LABELS, {}),
        (XGBClassifier, {}, Y > 0, {"sample_weight": np.arange(len(Y)) % 3}),
        (XGBClassifier, {}, tables.multi_label()[1], {}),
        (XGBRanker, {}, tables.ranking()[1], {"qid": tables.ranking()[2]}),
    ],
)
def test_two_calls_on_the_same_rows_equal_one_fit_of_twice_the_rounds(kind, params, y, more):
    classes = {"classes": np.unique(y)} if kind is XGBClassifier and y.ndim == 1 else {}
    model = kind(**SMALL | params).partial_fit(X, y, **classes, **more).partial_fit(X, y, **more)
    assert stored(model) == stored(kind(**SMALL | params | {"n_estimators": 8}).fit(X, y, **more))


def test_partial_fit_continues_a_fit_and_fit_starts_afresh():
    first = XGBRegressor(**SMALL).fit(X, Y)
    model = XGBRegressor(**SMALL).fit(X, Y)
    booster = model.get_booster()
    model.partial_fit(X_NEXT, Y_NEXT)
    assert stored(model) == stored(XGBRegressor(**SMALL).fit(X_NEXT, Y_NEXT, xgb_model=first))
    assert booster.save_raw() == stored(first)
    assert stored(model.fit(X, Y)) == stored(first)


def test_files_and_pickles_between_the_batches_change_nothing(tmp_path):
    unbroken, pickled, loaded = (XGBClassifier(**SMALL) for _ in range(3))
    for batch in [(X, LABELS), (X_NEXT, LABELS_NEXT)] * 2:
        unbroken.partial_fit(*batch, GRADES)
        pickled = pickle.loads(pickle.dumps(pickled.partial_fit(*batch, GRADES)))
        loaded.partial_fit(*batch, GRADES).save_model(tmp_path / "model.json")
        loaded = XGBClassifier()
        loaded.load_model(tmp_path / "model.json")
    assert n_rounds(loaded) == 16
    for model in (pickled, loaded):
        np.testing.assert_array_equal(model.predict_proba(X), unbroken.predict_proba(X))


def test_each_call_follows_the_estimators_parameters():
    model = XGBRegressor(n_estimators=1, max_depth=1).partial_fit(X, Y)
    model.set_params(max_depth=2).partial_fit(X, Y)
    model.set_params(max_depth=None).partial_fit(X, Y)
    dumps = model.get_booster().get_dump()
    assert [max(line.count("\t") for line in tree.splitlines()) for tree in dumps] == [1, 2, 6]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("n_estimators", [10, 100])
def test_classes_that_batches_lack_are_learned_when_they_come(n_classes, n_estimators):
    (x, codes), (x_new, codes_new) = (tables.classification(n_classes, s, 1000) for s in (0, 1))
    model, y, classes = XGBClassifier(n_estimators=n_estimators), GRADES[codes], GRADES[:n_classes]
    model.partial_fit(x[codes == 0], y[codes == 0], classes=classes)
    assert model.classes_.tolist() == sorted(classes)
    assert model.predict_proba(x).shape == (len(x), n_classes)
    for rows in (codes == 1, slice(None), slice(None)):
        model.partial_fit(x[rows], y[rows])
    assert model.score(x_new, GRADES[codes_new]) > 0.85
    assert log_loss(GRADES[codes_new], model.predict_proba(x_new)) < 0.45


def test_single_rows_are_batches_too():
    model = XGBClassifier(**SMALL)
    for row in range(5):
        model.partial_fit(X[[row]], LABELS[[row]], classes=set(GRADES))
    assert n_rounds(model) == 20
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize("towns", [["Ely", "York", "Bath"], [30, 10, 20]], ids=["text", "integers"])
def test_new_categories_are_learned_and_old_ones_keep_their_meaning(towns, tmp_path):
    def frame(places):
        return pd.DataFrame({"town": pd.Categorical(np.take(towns, places)), "size": 1.0})

    prices, model = np.array([1.0, 5.0, -4.0]), XGBRegressor(n_estimators=40)
    for places in (np.repeat([0, 1], 30), np.repeat([2, 1, 0], 30), np.repeat([1], 30)):
        model.partial_fit(frame(places), prices[places])
    model.save_model(tmp_path / "model.ubj")
    model.load_model(tmp_path / "model.ubj")
    np.testing.assert_allclose(model.predict(frame([0, 1, 2])), prices, atol=0.01)


def test_columns_go_by_name_or_else_by_position():
    frame = tables.as_frame(X)
    expected = stored(XGBRegressor(**SMALL).fit(frame, Y).partial_fit(frame, Y))
    for batch in (frame[frame.columns[::-1]], X):
        assert stored(XGBRegressor(**SMALL).fit(frame, Y).partial_fit(batch, Y)) == expected


def test_new_rounds_follow_the_best_one():
    model = XGBRegressor(n_estimators=100, learning_rate=1, early_stopping_rounds=3)
    watched = {"eval_set": [tables.regression(seed=2)], "verbose": False}
    model.partial_fit(X, Y, **watched)
    n_kept, before = model.best_iteration + 1, model.predict(X)
    assert n_rounds(model) == n_kept + 3
    model.partial_fit(X_NEXT, Y_NEXT, **watched)
    np.testing.assert_array_equal(model.predict(X, iteration_range=(0, n_kept)), before)
    scores = model.evals_result()["validation_0"]["rmse"]
    assert (n_rounds(model), model.best_iteration) == (
        n_kept + len(scores),
        n_kept + np.argmin(scores),
    )
    n_kept = model.best_iteration + 1
    model.set_params(n_estimators=2, early_stopping_rounds=None).partial_fit(X, Y)
    assert n_rounds(model) == n_kept + 2
    assert not hasattr(model, "best_iteration")


class Interrupt(TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        raise KeyboardInterrupt


FRAME = tables.as_frame(X, town="Ely")
NEW_FRAME = tables.as_frame(X_NEXT, town="York")


@pytest.mark.parametrize(
    ("params", "call", "error", "message"),
    [
        ({}, {"y": np.resize(["poor", "odd"], len(X))}, XGBoostError, "label 'odd' in row 1"),
        ({}, {"classes": GRADES[:2]}, XGBoostError, "but the model's are"),
        ({}, {"classes": "poor"}, XGBoostError, "classes must list two labels or more"),
        ({}, {"X": NEW_FRAME.drop(columns="east")}, XGBoostError, "east"),
        ({}, {"X": X}, XGBoostError, "feature"),
        ({}, {"X": scipy.sparse.csr_matrix(X)}, XGBoostError, "feature"),
        ({}, {"X": NEW_FRAME[:0], "y": LABELS[:0]}, XGBoostError, "no rows"),
        ({}, {"sample_weight": [1.0]}, XGBoostError, "weight"),
        ({"class_weight": "balanced"}, {}, XGBoostError, "sees only one batch"),
        ({"objective": "multi:softmax"}, {}, XGBoostError, "cannot change the objective"),
        ({"callbacks": [Interrupt()]}, {}, KeyboardInterrupt, None),
    ],
)
def test_a_failed_call_loses_nothing(params, call, error, message):
    model = XGBClassifier(**SMALL).partial_fit(FRAME, LABELS, GRADES)
    before = stored(model)
    with pytest.raises(error, match=message):
        model.set_params(**params).partial_fit(**{"X": NEW_FRAME, "y": LABELS_NEXT} | call)
    assert stored(model) == before


def test_first_call_needs_the_classes():
    model = XGBClassifier(**SMALL)
    with pytest.raises(XGBoostError, match="classes must be passed on the first call"):
        model.partial_fit(X, LABELS)
    with pytest.raises(XGBoostError, match="'good' in row"):
        model.partial_fit(X, LABELS, GRADES[:2])
    with pytest.raises(XGBoostError, match="multi-label, but the classes are"):
        model.partial_fit(*tables.multi_label(), classes=range(3))
    assert not hasattr(model, "classes_")


@pytest.mark.parametrize("kind", [XGBRFRegressor, XGBRFClassifier])
def test_forests_have_none(kind):
    with pytest.raises(AttributeError, match="a forest is grown in a single round"):
        kind().partial_fit(X, Y > 0)


def test_scikit_learns_incremental_tools():
    options = {"train_sizes": [0.1, 1.0], "cv": 2, "exploit_incremental_learning": True}
    _, _, scores = learning_curve(XGBClassifier(**SMALL), X, LABELS, **options)
    assert scores[1].mean() > max(scores[0].mean(), 0.7)
    each_class = OneVsRestClassifier(XGBClassifier(**SMALL)).partial_fit(X, LABELS, GRADES)
    assert each_class.partial_fit(X_NEXT, LABELS_NEXT).score(X, LABELS) > 0.8


def test_a_first_batch_with_no_variance_to_learn_is_warned_of():
    with pytest.warns(UserWarning, match="All labels are 7.*Begin with labels that vary"):
        XGBRegressor(objective="reg:normal", n_estimators=1).partial_fit([[0.0]], [7])

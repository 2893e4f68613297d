"""Class labels come back as given, with probabilities that mean what they say."""

import itertools
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from scipy.special import expit, softmax
from sklearn.utils.class_weight import compute_sample_weight

from lumenboost import XGBClassifier
from lumenboost.callback import TrainingCheckPoint
from tests.support import tables

SMALL = {"n_estimators": 6, "max_depth": 3, "n_jobs": 1}
SIZES = np.array(["large", "medium", "small"])


def loaded(path):
    model = XGBClassifier()
    model.load_model(path)
    return model


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["cat", "dog", "émeu"]),
        np.array(["0", "1"], object),
        np.array([False, True]),
        np.array([-1, 1], np.int8),
        np.array([3, 7, 200], np.uint8),
        np.array([2**62, 2**62 + 1, 2**62 + 2]),
        np.array([2**64 - 2, 2**64 - 1], np.uint64),
        np.array([-2.0, 5.0]),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_labels_come_back_as_given(classes, tmp_path):
    X, codes = tables.classification(len(classes))
    expected = classes[XGBClassifier(**SMALL).fit(X, codes).predict(X)]
    model = XGBClassifier(**SMALL).fit(X, classes[codes])
    model.save_model(tmp_path / "estimator.json")
    model.get_booster().save_model(tmp_path / "booster.ubj")
    copies = [model, pickle.loads(pickle.dumps(model)), *map(loaded, tmp_path.iterdir())]
    for each in copies:
        assert each.classes_.tolist() == classes.tolist()
        assert each.n_classes_ == len(classes)
        assert each.predict(X).tolist() == expected.tolist()
        assert classes.dtype.kind == "U" or each.predict(X).dtype == classes.dtype


@pytest.mark.parametrize(
    "container",
    [
        list,
        pd.Series,
        pd.DataFrame,
        pl.Series,
        pa.array,
        lambda labels: labels[:, None],
        lambda labels: pl.DataFrame({"size": labels}),
        lambda labels: pl.Series(labels).cast(pl.Enum(SIZES[::-1])),
        lambda labels: pd.Series(pd.Categorical(labels, ["small", "unused", "large", "medium"])),
    ],
)
def test_labels_may_come_in_any_container(container):
    X, codes = tables.classification(3)
    model = XGBClassifier(**SMALL).fit(X, container(SIZES[codes]))
    assert list(model.classes_) == list(SIZES)
    np.testing.assert_array_equal(
        model.predict_proba(X), XGBClassifier(**SMALL).fit(X, codes).predict_proba(X)
    )


def test_an_evaluation_set_may_lack_a_class():
    X, codes = tables.classification(3)
    some = codes > 0
    model = XGBClassifier(**SMALL, eval_metric="merror")
    model.fit(X, SIZES[codes], eval_set=[(X[some], SIZES[codes[some]])], verbose=False)
    error = model.evals_result()["validation_0"]["merror"][-1]
    assert error == pytest.approx(1 - model.score(X[some], SIZES[codes[some]]))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0.5, 1.5, 0.5, 2.0], "continuous.*XGBRegressor"),
        (["a", "a", "a", "a"], "one class, 'a'"),
        (["a", None, "b", "a"], "row 1"),
        ([0, 1, np.nan, 1], "row 2"),
        ([[0, 1], [1, 2], [0, 0], [1, 1]], "row 1, column 1"),
        ([0, 1, 0], "3 .*4 rows"),
    ],
)
def test_unusable_labels_are_explained(labels, message):
    with pytest.raises(ValueError, match=message):
        XGBClassifier(**SMALL).fit(np.eye(4), labels)


@pytest.mark.parametrize("label", [0, 1, False, True])
def test_a_fold_with_only_one_of_two_classes_predicts_it(label):
    X, _ = tables.classification()
    model = XGBClassifier(**SMALL).fit(X, [label] * len(X))
    assert set(model.predict(X).tolist()) == {label}
    assert model.predict_proba(X)[:, int(label)].min() > 0.99


def logistic_loss(y_true, margins):
    p = expit(margins)
    return p - y_true, p * (1 - p)


def softmax_loss(y_true, margins):
    p = softmax(margins, axis=1)
    return p - np.eye(p.shape[1])[y_true.astype(int)], 2 * p * (1 - p)


@pytest.mark.parametrize(
    ("objective", "n_classes"),
    [
        *itertools.product(["binary:logistic", "binary:logitraw", "binary:hinge"], [2]),
        *itertools.product(["reg:logistic", "reg:squarederror", "rank:pairwise", None], [2]),
        *itertools.product(["multi:softprob", "multi:softmax"], [2, 4]),
        (logistic_loss, 2),
        (softmax_loss, 4),
    ],
)
def test_probabilities_are_a_distribution_that_agrees_with_predict(objective, n_classes, tmp_path):
    X, codes = tables.classification(n_classes)
    model = XGBClassifier(**SMALL, objective=objective, learning_rate=0.8).fit(X, codes + 10)
    probabilities = model.predict_proba(X)
    assert (probabilities.shape, probabilities.dtype) == ((len(X), n_classes), np.float32)
    assert 0 <= probabilities.min() <= probabilities.max() <= 1
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-6)
    np.testing.assert_array_equal(probabilities.argmax(axis=1) + 10, model.predict(X))
    assert model.score(X, codes + 10) > 0.7
    assert model.predict_proba(X[:0]).shape == (0, n_classes)
    assert model.predict_proba(X[:1]).shape == (1, n_classes)
    model.save_model(tmp_path / "model.ubj")
    np.testing.assert_array_equal(loaded(tmp_path / "model.ubj").predict_proba(X), probabilities)


@pytest.mark.parametrize(
    ("objective", "twin", "n_classes"),
    [
        ("binary:logitraw", "binary:logistic", 2),
        (logistic_loss, "binary:logistic", 2),
        ("multi:softmax", "multi:softprob", 3),
        (softmax_loss, "multi:softprob", 3),
    ],
)
def test_the_same_loss_gives_the_same_probabilities(objective, twin, n_classes):
    X, codes = tables.classification(n_classes)
    start = np.zeros(len(X) if n_classes == 2 else (len(X), n_classes))
    first, second = (
        XGBClassifier(**SMALL, objective=each).fit(X, codes, base_margin=start)
        for each in (objective, twin)
    )
    np.testing.assert_allclose(
        first.predict_proba(X, base_margin=start),
        second.predict_proba(X, base_margin=start),
        atol=1e-5,
    )


@pytest.mark.parametrize("objective", ["binary:logistic", "binary:logitraw", logistic_loss])
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, scipy.sparse.csr_matrix])
def test_two_label_columns_are_two_questions_not_two_classes(objective, container):
    X, labels = tables.multi_label(2)
    model = XGBClassifier(**SMALL, objective=objective).fit(X, container(labels))
    np.testing.assert_array_equal(model.predict(X), labels)
    expected = expit(model.predict(X, output_margin=True))
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-6)


def test_overridden_parameters_are_reported_and_left_as_set():
    X, codes = tables.classification(3)
    model = XGBClassifier(**SMALL, objective="binary:hinge", num_class=7)
    with pytest.warns(UserWarning, match="cannot fit 3 classes|num_class=7") as caught:
        model.fit(X, codes)
    assert len(caught) == 2
    assert model.objective == "binary:hinge"
    assert model.get_xgb_params()["objective"] == "multi:softprob"
    assert model.predict_proba(X).shape == (len(X), 3)
    with warnings.catch_warnings(action="error"):
        model.set_params(verbosity=0).fit(X, codes)


@pytest.mark.parametrize("class_weight", ["balanced", {"small": 5.0, "large": 0.5}])
def test_class_weight_means_what_it_does_in_scikit_learn(class_weight):
    X, codes = tables.classification(6)
    labels = SIZES[np.minimum(codes, 2)]
    weights = compute_sample_weight(class_weight, labels)
    np.testing.assert_array_equal(
        XGBClassifier(**SMALL, class_weight=class_weight).fit(X, labels).predict_proba(X),
        XGBClassifier(**SMALL).fit(X, labels, sample_weight=weights).predict_proba(X),
    )


def test_balancing_counts_sample_weights_and_leaves_eval_set_alone():
    X, codes = tables.classification(4)
    y, weights = codes == 0, np.linspace(0, 3, len(X))
    model = XGBClassifier(**SMALL, class_weight="balanced", eval_metric="error")
    model.fit(X, y, sample_weight=weights)
    assert model.intercept_ == pytest.approx(0.5)
    model.set_params(max_depth=1).fit(X, y, eval_set=[(X, y)], verbose=False)
    assert model.evals_result()["validation_0"]["error"][-1] == pytest.approx(1 - model.score(X, y))


@pytest.mark.parametrize("class_weight", ["even", {"0": 1, "1": 3}, {0: -1}, {1: np.nan}, [1, 2]])
def test_unusable_class_weights_are_refused(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        XGBClassifier(class_weight=class_weight).fit(*tables.classification())


def test_continuing_keeps_the_classes_when_a_batch_lacks_one():
    X, codes = tables.classification(3)
    first = XGBClassifier(**SMALL).fit(X, SIZES[codes])
    some = codes != 0
    second = XGBClassifier(**SMALL).fit(X[some], SIZES[codes[some]], xgb_model=first)
    assert list(second.classes_) == list(SIZES)
    assert second.score(X[some], SIZES[codes[some]]) > 0.95
    with pytest.raises(ValueError, match="'tiny' in row 1 is not one of the classes"):
        XGBClassifier(**SMALL).fit(X[:3], ["large", "tiny", "small"], xgb_model=first)


def test_checkpoints_hold_the_labels(tmp_path):
    X, codes = tables.classification(3)
    XGBClassifier(**SMALL, callbacks=[TrainingCheckPoint(tmp_path, interval=2)]).fit(
        X, SIZES[codes]
    )
    assert list(loaded(min(tmp_path.iterdir())).classes_) == list(SIZES)

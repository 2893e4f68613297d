"""The estimators follow scikit-learn's rules, and work inside its meta-estimators."""

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingRegressor
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_validate
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_html_repr

from lumenboost import XGBClassifier, XGBRanker, XGBRegressor, XGBRFClassifier, XGBRFRegressor
from tests.support import tables
from tests.support.versions import parametrize_with_checks

SMALL = {"n_estimators": 8, "max_depth": 3, "n_jobs": 1}
GRADES = np.array(["poor", "fair", "good"])


def known_exceptions(estimator):
    if is_regressor(estimator):
        reasons = {
            "check_regressor_multioutput": "wants float64; XGBoost's predictions are float32"
        }
    else:
        check = "check_classifiers_multilabel_output_format_predict"
        reasons = {check: "wants y's dtype; XGBoost's multi-label predictions are float64"}
    if isinstance(estimator, XGBRFRegressor | XGBRFClassifier):
        for kind in ("dense", "sparse"):
            check = f"check_sample_weight_equivalence_on_{kind}_data"
            reasons[check] = "a row of weight 2 is sampled once, and two copies of it separately"
    return reasons


@parametrize_with_checks(
    [kind(**SMALL) for kind in (XGBRegressor, XGBClassifier, XGBRFRegressor, XGBRFClassifier)],
    expected_failed_checks=known_exceptions,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_each_estimator_is_recognised_as_its_kind():
    kinds = (XGBRegressor, XGBRFRegressor, XGBClassifier, XGBRFClassifier, XGBRanker)
    assert [is_regressor(kind()) for kind in kinds] == [True, True, False, False, False]
    assert [is_classifier(kind()) for kind in kinds] == [False, False, True, True, False]


def test_search_over_a_pipeline_tunes_named_and_unnamed_parameters():
    X, y = tables.regression()
    grid = {"xgbregressor__max_depth": [1, 3], "xgbregressor__eta": [0.001, 0.4]}
    search = GridSearchCV(make_pipeline(StandardScaler(), XGBRegressor(**SMALL)), grid, cv=2)
    search.fit(X, y)
    assert search.best_params_ == {"xgbregressor__max_depth": 3, "xgbregressor__eta": 0.4}
    assert len(set(search.cv_results_["mean_test_score"])) == 4


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: StackingClassifier([("trees", model)], LogisticRegression(), cv=2),
        lambda model: BaggingClassifier(model, n_estimators=3, random_state=0),
        lambda model: RFE(model, n_features_to_select=3),
    ],
    ids=["calibration", "stacking", "bagging", "elimination"],
)
def test_meta_classifiers_predict_text_labels(wrap):
    X, codes = tables.classification(3)
    model = wrap(XGBClassifier(**SMALL)).fit(X, GRADES[codes])
    assert np.mean(model.predict(X) == GRADES[codes]) > 0.85
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1, rtol=1e-5)


def test_out_of_fold_probabilities_follow_the_sorted_labels():
    X, codes = tables.classification(3)
    probabilities = cross_val_predict(
        XGBClassifier(**SMALL), X, GRADES[codes], cv=3, method="predict_proba"
    )
    assert np.mean(np.sort(GRADES)[probabilities.argmax(axis=1)] == GRADES[codes]) > 0.7


def test_worker_processes_give_the_same_scores():
    X, codes = tables.classification(3)
    arguments = XGBClassifier(**SMALL), X, GRADES[codes]
    here = cross_validate(*arguments, cv=2)
    # The default backend would spend seconds on imports in each worker.
    with joblib.parallel_config(backend="multiprocessing"):
        there = cross_validate(*arguments, cv=2, n_jobs=2, error_score="raise")
    np.testing.assert_array_equal(there["test_score"], here["test_score"])


def test_voting_averages_a_booster_and_a_forest():
    X, y = tables.regression()
    members = [("boosted", XGBRegressor(**SMALL)), ("forest", XGBRFRegressor(**SMALL))]
    expected = np.mean([clone(model).fit(X, y).predict(X) for _, model in members], axis=0)
    np.testing.assert_allclose(VotingRegressor(members).fit(X, y).predict(X), expected, atol=1e-6)


def test_several_multi_class_targets_through_multi_output_classifier():
    X, codes = tables.classification(3)
    targets = np.c_[codes, 10 * (2 - codes)]
    predictions = MultiOutputClassifier(XGBClassifier(**SMALL)).fit(X, targets).predict(X)
    assert np.mean(predictions == targets) > 0.9


def test_selection_and_inspection_find_the_useless_column():
    X, y = tables.regression()
    selector = SelectFromModel(XGBRegressor(**SMALL), max_features=3, threshold=-np.inf)
    selector.fit(tables.as_frame(X), y)
    assert list(selector.get_feature_names_out()) == ["north", "east", "south"]
    curve = partial_dependence(selector.estimator_, tables.as_frame(X), ["north"])["average"][0]
    assert curve[-1] - curve[0] > 4


def test_metadata_is_routed_to_fit_and_predict():
    X, y = tables.regression()
    weights, margins = np.linspace(0.1, 3, len(y)), np.linspace(-1, 1, len(y))
    direct = XGBRegressor(**SMALL).fit(X, y, sample_weight=weights, base_margin=margins)
    with sklearn.config_context(enable_metadata_routing=True):
        model = XGBRegressor(**SMALL).set_fit_request(sample_weight=True, base_margin="offset")
        pipeline = make_pipeline(model.set_predict_request(base_margin="offset"))
        routed = clone(pipeline).fit(X, y, sample_weight=weights, offset=margins)
        predictions = routed.predict(X, offset=margins)
    np.testing.assert_array_equal(predictions, direct.predict(X, base_margin=margins))


def test_ranker_is_cross_validated_by_group():
    X, relevance, qid = tables.ranking()
    frame = tables.as_frame(X, qid=qid)
    result = cross_validate(XGBRanker(**SMALL), frame, relevance, groups=qid, cv=GroupKFold(3))
    assert result["test_score"].min() > 0.9


def test_notebook_display_works_before_and_after_fitting():
    model = XGBClassifier(**SMALL, eta=0.2)
    assert "XGBClassifier" in estimator_html_repr(model)
    assert "XGBClassifier" in estimator_html_repr(model.fit(*tables.classification()))

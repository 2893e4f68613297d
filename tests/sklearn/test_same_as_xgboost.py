"""The same call on XGBoost's estimators and on ours gives the same result, or the same error."""

import inspect
import warnings

import numpy as np
import pytest
import scipy.sparse
from sklearn.metrics import log_loss, mean_absolute_error

import lumenboost
from tests.support import tables

xgboost = pytest.importorskip("xgboost")
pytestmark = pytest.mark.filterwarnings("ignore")

NAMES = lumenboost.sklearn.__all__
OUR_ADDITIONS = {
    *("validation_fraction", "class_weight", "to_xgboost", "min_child_samples", "linear_tree"),
    *("linear_lambda", "extra_trees", "cat_smooth", "min_data_per_group"),
}

X, Y = tables.regression()
TWO, FOUR = tables.classification(2, noise=1)[1], tables.classification(4, noise=1)[1]
LABELS, QID = tables.multi_label()[1], tables.ranking()[2]
FRAME, WEIGHTS = tables.as_frame(X), np.linspace(0.5, 2, len(X))
# Shallow trees and a heavy child keep clear of ties between splits, which rounding may settle.
SMALL = {"n_estimators": 3, "max_depth": 2, "min_child_weight": 5, "n_jobs": 1}


class Library:
    """Makes small estimators of one library."""

    def __init__(self, module):
        self.module = module

    def regressor(self, **params):
        return self.module.XGBRegressor(**SMALL | params)

    def classifier(self, **params):
        return self.module.XGBClassifier(**SMALL | params)

    def ranker(self, **params):
        return self.module.XGBRanker(**SMALL | params)


def arguments(function):
    listed = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, repr(p.default)) for p in listed if p.name not in OUR_ADDITIONS]


@pytest.mark.parametrize("name", NAMES)
def test_names_signatures_and_defaults(name):
    ours, theirs = getattr(lumenboost, name), getattr(xgboost, name)
    public = {each for each in dir(theirs) if not each.startswith("_")}
    for member in [*public, "__init__"]:
        if inspect.isfunction(getattr(theirs, member)):
            assert arguments(getattr(ours, member)) == arguments(getattr(theirs, member)), member
        assert member == "__init__" or inspect.getdoc(getattr(ours, member)), member
    params = {k: v for k, v in ours().get_params().items() if k not in OUR_ADDITIONS}
    assert params == theirs().get_params()
    assert ours().get_xgb_params() == theirs().get_xgb_params()
    assert ours().get_num_boosting_rounds() == theirs().get_num_boosting_rounds()
    assert ours().__sklearn_tags__() == theirs().__sklearn_tags__()


def outputs(model, data=X):
    results = [model.predict(data), model.predict(data, output_margin=True), model.apply(data)]
    results += [model.predict(data, iteration_range=(1, 2)), model.feature_importances_]
    results += [model.intercept_, model.n_features_in_, getattr(model, "feature_names_in_", None)]
    if hasattr(model, "predict_proba"):
        results += [model.predict_proba(data), model.classes_, model.n_classes_]
    return [*results, getattr(model, "evals_result_", None), getattr(model, "best_iteration", None)]


def squared_error(y_true, y_pred):
    return y_pred - y_true, np.ones_like(y_pred)


def watched(model, y, **more):
    return model.fit(X[:150], y[:150], eval_set=[(X[150:], y[150:])], verbose=False, **more)


CALLS = {
    "base": lambda lib: outputs(lib.module.XGBModel(**SMALL).fit(X, Y)),
    "frame": lambda lib: outputs(lib.regressor().fit(FRAME, Y, sample_weight=WEIGHTS), FRAME),
    "lists": lambda lib: lib.regressor().fit(X.tolist(), Y.tolist()).predict(X[:2].tolist()),
    "sparse": lambda lib: outputs(
        lib.regressor().fit(scipy.sparse.csr_matrix(X), Y), scipy.sparse.csr_matrix(X)
    ),
    "column of labels": lambda lib: outputs(lib.regressor().fit(X, Y[:, None])),
    "two targets": lambda lib: outputs(lib.regressor().fit(X, np.c_[Y, Y**2])),
    "quantiles": lambda lib: outputs(
        lib.regressor(objective="reg:quantileerror", quantile_alpha=np.array([0.2, 0.8])).fit(X, Y)
    ),
    "missing": lambda lib: outputs(lib.regressor(missing=0).fit(X, Y)),
    "exact": lambda lib: outputs(lib.regressor(tree_method="exact").fit(X, Y)),
    "importance": lambda lib: outputs(lib.regressor(importance_type="total_cover").fit(X, Y)),
    "margin": lambda lib: (
        lib.regressor().fit(X, Y, base_margin=WEIGHTS).predict(X, base_margin=WEIGHTS)
    ),
    "continued": lambda lib: outputs(
        lib.regressor().fit(X, Y, xgb_model=lib.regressor().fit(X, Y).get_booster())
    ),
    "by position": lambda lib: lib.regressor().fit(X, Y, WEIGHTS).predict(X, True),
    "custom": lambda lib: outputs(
        watched(lib.regressor(objective=squared_error, eval_metric=mean_absolute_error), Y)
    ),
    "stopped": lambda lib: outputs(
        watched(lib.classifier(n_estimators=50, learning_rate=1, early_stopping_rounds=2), TWO)
    ),
    "float labels": lambda lib: outputs(lib.classifier().fit(X, TWO.astype(float))),
    "classes": lambda lib: outputs(watched(lib.classifier(eval_metric=["merror", log_loss]), FOUR)),
    "softmax": lambda lib: outputs(lib.classifier(objective="multi:softmax").fit(X, FOUR)),
    "hinge": lambda lib: lib.classifier(objective="binary:hinge").fit(X, TWO).predict_proba(X),
    "multi-label": lambda lib: outputs(lib.classifier().fit(X, LABELS)),
    "positive weight": lambda lib: outputs(lib.classifier(scale_pos_weight=3).fit(X, TWO)),
    "ranker": lambda lib: outputs(watched(lib.ranker(), FOUR, qid=QID[:150], eval_qid=[QID[150:]])),
    "ranker score": lambda lib: (
        lib.ranker().fit(FRAME.assign(qid=QID), FOUR).score(FRAME.assign(qid=QID), FOUR)
    ),
    "forest": lambda lib: (
        lib.module.XGBRFClassifier(**SMALL, subsample=1, colsample_bynode=1)
        .fit(X, FOUR)
        .predict_proba(X)
    ),
    "linear": lambda lib: [
        getattr(lib.module.XGBRegressor(booster="gblinear", n_jobs=1).fit(X, Y), name)
        for name in ("coef_", "feature_importances_")
    ],
}


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(theirs, list):
        for mine, other in zip(ours, theirs, strict=True):
            assert_same(mine, other)
    elif isinstance(theirs, np.ndarray):
        # Sums are rounded differently; a different split would change far more than this.
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)
    else:
        assert type(ours) is type(theirs)
        assert ours == (pytest.approx(theirs, rel=1e-4) if isinstance(theirs, float) else theirs)


@pytest.mark.parametrize("name", CALLS)
def test_results(name):
    assert_same(CALLS[name](Library(lumenboost)), CALLS[name](Library(xgboost)))


MISTAKES = {
    "not fitted": lambda lib: lib.classifier().predict_proba(X),
    "nothing to save": lambda lib: lib.regressor().save_model("unwritten.json"),
    "no history": lambda lib: lib.regressor().fit(X, Y).evals_result(),
    "no best round": lambda lib: lib.regressor().fit(X, Y).best_score,
    "no names": lambda lib: lib.regressor().fit(X, Y).feature_names_in_,
    "no coefficients": lambda lib: lib.regressor().fit(X, Y).coef_,
    "importance": lambda lib: lib.regressor(importance_type="x").fit(X, Y).feature_importances_,
    "no labels": lambda lib: lib.regressor().fit(X, None),
    "continuous labels": lambda lib: lib.classifier().fit(X, Y),
    "narrow": lambda lib: lib.regressor().fit(X, Y).predict(X[:, :2]),
    "flat row": lambda lib: lib.regressor().fit(X, Y).predict(X[0]),
    "flat table": lambda lib: lib.regressor().fit(X[:, 0], Y),
    "matrix to fit": lambda lib: lib.regressor().fit(lib.module.DMatrix(X), Y),
    "matrix to predict": lambda lib: lib.regressor().fit(X, Y).predict(lib.module.DMatrix(X)),
    "past the end": lambda lib: lib.regressor().fit(X, Y).predict(X, iteration_range=(0, 9)),
    "fractional rounds": lambda lib: lib.regressor(n_estimators=2.5).fit(X, Y),
    "nothing to watch": lambda lib: lib.regressor(early_stopping_rounds=2).fit(X, Y),
    "removed argument": lambda lib: lib.regressor().fit(X, Y, early_stopping_rounds=2),
    "bare pair": lambda lib: lib.regressor().fit(X, Y, eval_set=(X, Y)),
    "unweighted loss": lambda lib: lib.regressor(objective=squared_error).fit(X, Y, WEIGHTS),
    "unweighted metric": lambda lib: watched(
        lib.regressor(eval_metric=lambda y, p: 0.0), Y, sample_weight_eval_set=[WEIGHTS[150:]]
    ),
    "weights twice": lambda lib: lib.regressor(feature_weights=np.ones(4)).fit(
        X, Y, feature_weights=np.ones(4)
    ),
    "no groups": lambda lib: lib.ranker().fit(X, FOUR),
    "not a ranking loss": lambda lib: lib.ranker(objective="reg:squarederror"),
    "stopped forest": lambda lib: lib.module.XGBRFRegressor(early_stopping_rounds=2),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_errors(name):
    with pytest.raises((ValueError, TypeError, AttributeError, NotImplementedError)) as theirs:
        MISTAKES[name](Library(xgboost))
    is_own_class = theirs.type is xgboost.core.XGBoostError
    with pytest.raises(lumenboost.core.XGBoostError if is_own_class else theirs.type):
        MISTAKES[name](Library(lumenboost))


@pytest.mark.parametrize(("writer", "reader"), [(lumenboost, xgboost), (xgboost, lumenboost)])
def test_each_loads_the_others_files(writer, reader, tmp_path):
    model = watched(writer.XGBClassifier(learning_rate=1, early_stopping_rounds=2), FOUR)
    model.save_model(tmp_path / "model.json")
    copy = reader.XGBClassifier()
    copy.load_model(tmp_path / "model.json")
    assert_same(copy.predict_proba(X), model.predict_proba(X))
    assert (copy.objective, copy.best_iteration) == ("multi:softprob", model.best_iteration)
    with pytest.raises(TypeError, match="classifier"):
        reader.XGBRegressor().load_model(tmp_path / "model.json")


@pytest.mark.parametrize("name", NAMES)
def test_to_xgboost_gives_the_same_kind_with_the_same_predictions(name):
    frame = FRAME.assign(qid=QID) if name == "XGBRanker" else FRAME
    model = getattr(lumenboost, name)(**SMALL, missing=0.0, max_cached_hist_node=9).fit(frame, FOUR)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        twin = model.to_xgboost()
    assert type(twin) is getattr(xgboost, name)
    assert (twin.max_depth, twin.get_params()["max_cached_hist_node"]) == (2, 9)
    assert_same(twin.predict(frame), model.predict(frame))


def test_to_xgboost_warns_that_labels_become_positions():
    labels = np.array(["no", "yes"])[TWO]
    model = lumenboost.XGBClassifier(validation_fraction=0.2, class_weight="balanced").fit(
        X, labels
    )
    with pytest.warns(UserWarning, match="positions in classes_"):
        twin = model.to_xgboost()
    np.testing.assert_array_equal(model.classes_[twin.predict(X)], model.predict(X))


def test_linear_coefficients_have_a_row_for_each_class():
    model = lumenboost.XGBClassifier(booster="gblinear", n_estimators=5, base_score=0).fit(X, FOUR)
    margins = model.predict(X, output_margin=True)
    np.testing.assert_allclose(X @ model.coef_.T + model.intercept_, margins, atol=1e-5)

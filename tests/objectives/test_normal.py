"""reg:normal: its derivatives, and whole fits on labels of every size."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import lumenboost
from lumenboost import DMatrix
from lumenboost.core import XGBoostError
from tests.support.distributions import NORMAL, coverage, log_loss, noisy_table
from tests.support.losses import make_case

X, Y, TRUTH = noisy_table(3000, seed=0)
X_NEW, Y_NEW, TRUTH_NEW = noisy_table(4000, seed=1)
VECTOR = {"multi_strategy": "multi_output_tree"}
FORMS = {
    "hist": {},
    "vector leaves": VECTOR,
    "approx": {"tree_method": "approx"},
    "exact": {"tree_method": "exact"},
    "sampled": {"subsample": 0.7, "colsample_bynode": 0.8},
    "parallel trees": {"num_parallel_tree": 2, "subsample": 0.7},
    "dropout": {"rate_drop": 0.02},
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def fit(labels=Y, settings=None, rounds=100, features=X, **info):
    return lumenboost.train(NORMAL | (settings or {}), DMatrix(features, labels, **info), rounds)


def in_unit(predictions, unit, offset=0.0):
    """Return the distributions of (y − offset) / unit."""
    mean, log_variance = predictions.astype(float).T
    return np.c_[(mean - offset) / unit, log_variance - 2 * np.log(unit)]


@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
def test_derivatives_intercept_and_metric_are_those_of_the_likelihood(weighted):
    case = make_case(NORMAL, "real", 5000, weighted=weighted)
    margins, y = case.margins(), case.info["label"].astype(float)
    weights = case.info.get("weight", np.ones(len(y))).astype(float)
    g, h = np.empty((2, *margins.shape), np.float32)
    units = case.objective().gradients(margins, case.targets(), 0, g, h, 1)
    mean, log_variance = start = margins.astype(float)
    np.testing.assert_allclose(
        units, [np.average(np.exp(log_variance / 2), None, weights), 1], 1e-6
    )

    def loss(output, step):
        m = start + step * units[output] * np.eye(2)[:, [output]]
        return -stats.norm.logpdf(y, m[0], np.exp(m[1] / 2))

    step, relative = 1e-4, weights * weights.sum() / np.square(weights).sum()
    for output in range(2):
        slope = (loss(output, step) - loss(output, -step)) / (2 * step)
        np.testing.assert_allclose(g[output], relative * slope, rtol=1e-5, atol=1e-6)
    curvature = (loss(0, step) - 2 * loss(0, 0) + loss(0, -step)) / step**2
    np.testing.assert_allclose(h[0], relative * curvature, rtol=1e-4)
    squares = (y - mean) ** 2 / np.exp(log_variance)
    np.testing.assert_allclose(h[1], relative * (1 + 2 * squares) / 3, rtol=1e-5)

    centre = np.average(y, weights=weights)
    intercept = centre, np.log(np.average((y - centre) ** 2, weights=weights))
    np.testing.assert_allclose(
        case.objective().estimate_base_score(case.targets(), 1), intercept, 1e-6
    )
    expected = np.average(loss(0, 0), weights=weights)
    assert case.metric("normal-nloglik", margins) == pytest.approx(expected, rel=1e-7)
    expected = np.average(np.abs(mean - y), weights=weights)
    assert case.metric("mae", margins) == pytest.approx(expected, rel=1e-7)


@every_form
def test_defaults_come_near_the_true_distribution(form):
    predictions = fit(settings=form).inplace_predict(X_NEW)
    assert predictions.shape == (len(X_NEW), 2)
    assert log_loss(predictions, Y_NEW) < log_loss(TRUTH_NEW, Y_NEW) + 0.12
    assert coverage(predictions, Y_NEW) == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize("form", [{}, VECTOR], ids=["scalar leaves", "vector leaves"])
@pytest.mark.parametrize("unit", [1e-30, 1e-8, 1e-3, 1e4, 1e8, 1e30])
def test_unit_of_the_labels_does_not_matter(unit, form):
    # Rounding can tip a near-tie between splits. From there on, the fits are only equally good.
    first = in_unit(fit(Y * unit, form, 3).inplace_predict(X_NEW), unit)
    np.testing.assert_allclose(first, fit(Y, form, 3).inplace_predict(X_NEW), atol=1e-3)
    whole = in_unit(fit(Y * unit, form).inplace_predict(X_NEW), unit)
    expected = log_loss(fit(Y, form).inplace_predict(X_NEW), Y_NEW)
    assert log_loss(whole, Y_NEW) == pytest.approx(expected, abs=0.015)


def test_large_offset():
    predictions = in_unit(fit(Y + 1e6).inplace_predict(X_NEW), 1, 1e6)
    assert log_loss(predictions, Y_NEW) < log_loss(TRUTH_NEW, Y_NEW) + 0.12


@pytest.mark.parametrize("value", [0, 1e-8, -7, 1e8])
@pytest.mark.parametrize("n_rows", [1, 200])
def test_constant_labels_get_the_spread_of_float32(value, n_rows):
    with pytest.warns(UserWarning, match="All labels are"):
        booster = fit(np.full(n_rows, value), features=X[:n_rows])
    mean, log_variance = booster.inplace_predict(X_NEW).T
    assert (mean == np.float32(value)).all()
    np.testing.assert_allclose(log_variance, 2 * np.log(abs(value) / 2**24 or 1e-37), atol=1e-3)


def test_outliers_spoil_only_their_neighbourhood():
    labels = np.r_[1e6, -1e4, 1e3, Y[3:]]
    predictions = fit(labels).inplace_predict(X_NEW)
    assert log_loss(predictions, Y_NEW) < log_loss(TRUTH_NEW, Y_NEW) + 0.25


def test_rows_without_noise_do_not_starve_the_others():
    labels, is_noisy = np.where(X[:, 3] > 0, 0, Y), X_NEW[:, 3] < -0.05
    predictions = fit(labels).inplace_predict(X_NEW)
    truth = log_loss(TRUTH_NEW[is_noisy], Y_NEW[is_noisy])
    assert log_loss(predictions[is_noisy], Y_NEW[is_noisy]) < truth + 0.2
    assert np.median(predictions[X_NEW[:, 3] > 0, 1]) < -3


@pytest.mark.parametrize("kind", ["counts", "two values", "amounts or zero"])
def test_variance_does_not_collapse_where_labels_are_tied(kind):
    def tied(features, y):
        counts = np.random.default_rng(0).poisson(np.exp(features[:, 0] - 1))
        return {"counts": counts, "two values": y > 2, "amounts or zero": np.maximum(y, 0)}[kind]

    labels, new_labels = tied(X, Y).astype(float), tied(X_NEW, Y_NEW).astype(float)
    one_for_all = log_loss([[labels.mean(), np.log(labels.var())]], new_labels)
    assert log_loss(fit(labels).inplace_predict(X_NEW), new_labels) < one_for_all


@pytest.mark.parametrize("distraction", ["columns", "categories", "rounds", "heavy weights"])
def test_variance_does_not_collapse_on_noise(distraction):
    rng, n_rows = np.random.default_rng(2), 600
    frame = pd.DataFrame(np.vstack([X[:n_rows], X_NEW]))
    if distraction == "columns":
        frame = pd.DataFrame(np.hstack([frame, rng.normal(size=(len(frame), 200))]))
    if distraction == "categories":
        frame["code"] = pd.Categorical(rng.integers(0, 150, len(frame)))
    weights = 1000 * rng.lognormal(0, 0.5, n_rows) if distraction == "heavy weights" else None
    rounds = 1000 if distraction == "rounds" else 100
    booster = fit(Y[:n_rows], None, rounds, frame[:n_rows], weight=weights)
    assert coverage(booster.inplace_predict(frame[n_rows:]), Y_NEW) > 0.75


def test_gamma_grows_with_the_features_unless_it_is_given():
    def least_gain(settings, n_features):
        features = np.random.default_rng(0).normal(size=(len(Y), n_features))
        features[:, :4] = X
        return (
            fit(Y, settings, 20, features)
            .trees_to_dataframe()
            .query("Feature != 'Leaf'")
            .Gain.min()
        )

    assert 4 <= least_gain({}, 4) < 4.5
    assert 2 * np.log(60) <= least_gain({}, 60) < 9
    assert 1 <= least_gain({"gamma": 1}, 60) < 4


def test_missing_values_and_categories_carry_both_parameters():
    rng = np.random.default_rng(0)
    kind, is_missing = rng.integers(0, 3, 6000), rng.random(6000) < 0.3
    frame = pd.DataFrame(
        {"kind": np.array(["a", "b", "c"])[kind], "x": np.where(is_missing, np.nan, 1)}
    )
    truth = np.c_[10.0 * (kind == 1) - 5 * is_missing, 2.0 * kind + is_missing]
    labels = rng.normal(truth[:, 0], np.exp(truth[:, 1] / 2))
    predictions = fit(labels, features=frame).inplace_predict(frame)
    assert log_loss(predictions, labels) == pytest.approx(log_loss(truth, labels), abs=0.01)


def test_base_margin_takes_the_place_of_both_intercepts():
    booster = fit(rounds=20, base_margin=TRUTH)
    predictions = booster.inplace_predict(X_NEW, base_margin=TRUTH_NEW)
    assert log_loss(predictions, Y_NEW) < log_loss(TRUTH_NEW, Y_NEW) + 0.04
    with pytest.raises(XGBoostError, match=r"base_margin has shape \(3000, 1\)"):
        fit(base_margin=TRUTH[:, 0])


@every_form
def test_threads_and_interruptions_leave_the_model_alone(form):
    features, labels, _ = noisy_table(9000, seed=3)
    matrix, settings = DMatrix(features, 1e5 * labels), NORMAL | form
    whole = lumenboost.train(settings | {"nthread": 1}, matrix, 8)
    begun = lumenboost.train(settings | {"nthread": 3}, matrix, 3).save_raw("json")
    resumed = lumenboost.train({"nthread": 2}, matrix, 5, xgb_model=begun)
    assert resumed.save_raw() == whole.save_raw()


@pytest.mark.parametrize("form", [{}, VECTOR], ids=["scalar leaves", "vector leaves"])
def test_refreshing_on_the_same_rows_changes_nothing(form):
    booster, matrix = fit(1e4 * Y, form, 5), DMatrix(X, 1e4 * Y)
    for refresh_leaf in (True, False):
        updating = {"process_type": "update", "updater": "refresh", "refresh_leaf": refresh_leaf}
        refreshed = lumenboost.train(updating, matrix, 5, xgb_model=booster)
        actual, expected = (in_unit(each.predict(matrix), 1e4) for each in (refreshed, booster))
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_contributions_and_explanations_agree_with_the_trees():
    booster, matrix = fit(1e4 * Y, rounds=5), DMatrix(X, 1e4 * Y)
    sums = booster.predict(matrix, pred_contribs=True).sum(axis=2)
    np.testing.assert_allclose(in_unit(sums, 1e4), in_unit(booster.predict(matrix), 1e4), atol=1e-4)
    roots = booster.trees_to_dataframe().query("Node == 0")
    for tree in (4, 5):
        gain = booster.explain_split(tree, 0, matrix).split.gain
        assert gain == pytest.approx(roots.Gain.iloc[tree], rel=1e-4)


def test_file_has_the_fields_of_xgboosts_development_version():
    learner = json.loads(fit(rounds=1).save_raw("json"))["learner"]
    sizes = learner["learner_model_param"]
    assert (learner["objective"], sizes["num_target"]) == ({"name": "reg:normal"}, "2")
    np.testing.assert_allclose(json.loads(sizes["base_score"]), [Y.mean(), np.log(Y.var())], 1e-5)


def test_xgboost_refuses_the_file():
    xgboost = pytest.importorskip("xgboost")
    with pytest.raises(xgboost.core.XGBoostError, match="Unknown objective function: `reg:normal`"):
        xgboost.Booster(model_file=fit(rounds=1).save_raw())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"booster": "gblinear"}, "booster='gblinear' cannot be used with objective='reg:normal'"),
        ({"monotone_constraints": (1, 0, 0, 0)}, "would bind the variance"),
        ({"monotone_constraints": {"b": -1}}, "would bind the variance"),
        ({"base_score": 0.5}, "base_score needs two values"),
        ({"num_class": 2}, "num_class=2 cannot be used"),
        ({"num_target": 3}, "objective='reg:normal' gives 2"),
    ],
)
def test_senseless_settings_are_refused(settings, message):
    with pytest.raises(XGBoostError, match=message):
        fit(settings=settings, rounds=1, feature_names=list("abcd"))


def test_senseless_labels_and_metrics_are_refused():
    with pytest.raises(XGBoostError, match="takes one label for each row"):
        fit(TRUTH, rounds=1)
    matrix, levels = DMatrix(X, Y), {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}
    for settings in ({}, levels):
        with pytest.raises(XGBoostError, match="needs a mean and a log variance"):
            lumenboost.train(
                settings | {"eval_metric": "normal-nloglik"}, matrix, evals=[(matrix, "own")]
            )


def test_weights_too_uneven_to_learn_from_are_reported():
    with pytest.warns(UserWarning, match="the rows count as only 1"):
        fit(rounds=1, weight=np.r_[1e9, np.ones(len(Y) - 1)])

"""Every objective's g and h: against numerical derivatives or a stated surrogate, and XGBoost."""

import json

import numpy as np
import pytest
from scipy import special, stats

from lumenboost._params.table import OBJECTIVES as OBJECTIVE_NAMES
from tests.support.losses import (
    ALL_OBJECTIVES,
    OBJECTIVES,
    is_as_in_xgboost,
    make_case,
    oracle_gradients,
)

STEP = 1e-4

# A loss takes margins [n_outputs, n_rows], labels and the case, and gives each row's loss. Where
# the loss changes from round to round, it is also given the margins that the round starts at.


def squared(m, y, case, start):
    return (m - y) ** 2 / 2


def squared_log(m, y, case, start):
    return (np.log1p(m) - np.log1p(y)) ** 2 / 2


def pseudo_huber(m, y, case, start):
    return special.pseudo_huber(1.5, m - y)


def typical_residual(start, y, case):
    roots = np.sqrt(np.abs(start - y))
    return np.average(roots, axis=1, weights=case.info.get("weight"), keepdims=True) ** 2


def smoothed_absolute(m, y, case, start):
    s = typical_residual(start, y, case)
    return s * np.hypot(s, m - y)


def smoothed_pinball(m, y, case, start):
    s, levels = typical_residual(start, y, case), np.c_[case.settings["quantile_alpha"]]
    x = (m - y) / (0.04 * s)
    return s / 2 * (0.04 * s * np.logaddexp(x, -x) + (1 - 2 * levels) * (m - y))


def expectiles(m):
    return np.cumsum([m[0], *(1e-6 + np.logaddexp(m[1:], 0))], axis=0)


def side_weights(m, y, case):
    return np.abs(np.reshape(case.settings["expectile_alpha"], (-1, 1)) - (expectiles(m) >= y))


def asymmetric_squares(m, y, case, start):
    return side_weights(start, y, case) * (expectiles(m) - y) ** 2 / 2


def poisson(m, y, case, start):
    return -stats.poisson.logpmf(y, np.exp(m))


def gamma(m, y, case, start):
    return -stats.expon.logpdf(y, scale=np.exp(m))


def tweedie(m, y, case, start):
    return np.exp(0.7 * m) / 0.7 + y * np.exp(-0.3 * m) / 0.3


def logistic(m, y, case, start):
    emphasis = np.where(y == 1, case.settings.get("scale_pos_weight", 1), 1)
    return emphasis * (np.logaddexp(m, 0) - y * m)


def hinge(m, y, case, start):
    return np.maximum(1 - (2 * y - 1) * m, 0)


def cross_entropy(m, y, case, start):
    return -np.take_along_axis(special.log_softmax(m, axis=0), y.astype(int), axis=0)


def partial_likelihood(m, y, case, start):
    at_risk = np.abs(y) >= np.abs(y).T
    weights = case.info.get("weight", 1)
    return weights * (y > 0) * (np.log(at_risk @ (weights * np.exp(m[0]))) - m)


def failure_time(m, y, case, start):
    noises = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}
    noise = noises[case.settings["aft_loss_distribution"]]
    with np.errstate(divide="ignore"):
        low, high = (
            (np.log(case.info[f"label_{side}_bound"].astype(np.float32), dtype=float) - m) / 1.4
            for side in ("lower", "upper")
        )
    with np.errstate(all="ignore"):
        return -np.log(np.where(low == high, noise.pdf(low), noise.cdf(high) - noise.cdf(low)))


# A surrogate takes the numerical derivatives, the margins, labels and case, and gives the hessian.


def majoriser(floor=0):
    """The curvature of the parabola that touches a symmetric loss at the residual."""

    def surrogate(g, h, m, y, case):
        levels = np.reshape(case.settings.get("quantile_alpha", 0.5), (-1, 1))
        tilt = typical_residual(m, y, case) * (0.5 - levels)
        return np.maximum((g - tilt) / (m - y), floor)

    return surrogate


def gauss_newton(g, h, m, y, case):
    slopes = np.vstack([np.ones_like(m[0]), special.expit(m[1:])])
    return slopes**2 * np.cumsum(side_weights(m, y, case)[::-1], axis=0)[::-1]


LOSSES = {
    "reg:squarederror": (squared, None),
    "reg:squaredlogerror": (squared_log, lambda g, h, *_: np.maximum(h, 1e-6)),
    "reg:pseudohubererror": (pseudo_huber, None),
    "reg:absoluteerror": (smoothed_absolute, majoriser()),
    "reg:quantileerror": (smoothed_pinball, majoriser(12.5 * 3e-4)),
    "reg:expectileerror": (asymmetric_squares, gauss_newton),
    "count:poisson": (poisson, lambda g, h, *_: h * np.exp(0.7)),
    "reg:gamma": (gamma, None),
    "reg:tweedie": (tweedie, None),
    "binary:logistic": (logistic, None),
    "reg:logistic": (logistic, None),
    "binary:logitraw": (logistic, None),
    "binary:hinge": (hinge, lambda g, *_: np.abs(g)),
    "multi:softprob": (cross_entropy, lambda g, h, *_: 2 * h),
    "multi:softmax": (cross_entropy, lambda g, h, *_: 2 * h),
    "survival:cox": (partial_likelihood, None),
    "survival:aft": (failure_time, None),
}
# Ranking has test_ranking.py, and reg:normal has test_normal.py.
SMOOTH = [name for name, (settings, _) in OBJECTIVES.items() if settings["objective"] in LOSSES]
both_weightings = pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
like_the_oracle = pytest.mark.parametrize(
    ("name", "weighted"),
    [(name, w) for name in OBJECTIVES for w in (False, True) if is_as_in_xgboost(name, w)],
)


def test_every_objective_has_a_case():
    named = {settings["objective"] for settings, _ in ALL_OBJECTIVES.values()}
    assert named == set(OBJECTIVE_NAMES)
    assert {name for name in named if not name.startswith("rank:")} == {*LOSSES, "reg:normal"}


@pytest.mark.parametrize("name", SMOOTH)
@both_weightings
def test_derivatives_are_those_of_the_loss(name, weighted):
    case = make_case(*OBJECTIVES[name], n_rows=20, weighted=weighted)
    loss, surrogate = LOSSES[case.settings["objective"]]
    margins, labels = case.margins(), case.targets().labels
    start, labels = margins.astype(float), None if labels is None else labels.astype(float)

    def totals(step):
        nudges = step * np.eye(start.size).reshape(-1, *start.shape)
        sums = [loss(start + nudge, labels, case, start).sum() for nudge in nudges]
        return np.reshape(sums, start.shape)

    above, here, below = totals(STEP), loss(start, labels, case, start).sum(), totals(-STEP)
    g, h = (above - below) / (2 * STEP), (above - 2 * here + below) / STEP**2
    h = h if surrogate is None else surrogate(g, h, start, labels, case)
    gradients, hessians = case.gradients(margins)
    # Cox's weights are in the risk sets too, and so in its loss already.
    weights = 1 if loss is partial_likelihood else case.info.get("weight", 1)
    # A second difference of a sum near 100 carries rounding errors of 1e-14 / STEP².
    np.testing.assert_allclose(gradients, g * weights, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(hessians, h * weights, rtol=1e-4, atol=2e-5)


@like_the_oracle
def test_derivatives_equal_the_oracle(name, weighted):
    xgboost = pytest.importorskip("xgboost")
    case = make_case(*OBJECTIVES[name], weighted=weighted)
    margins = case.margins()
    expected = oracle_gradients(xgboost, case, margins)
    for ours, theirs in zip(case.gradients(margins), expected, strict=True):
        # Both round to float32 a few times; a ranking gradient, once for each pair.
        np.testing.assert_allclose(ours, theirs, rtol=2e-6, atol=1e-6 * np.abs(theirs).max())


@like_the_oracle
def test_intercept_link_and_saved_parameters_equal_the_oracle(name, weighted):
    xgboost = pytest.importorskip("xgboost")
    case = make_case(*OBJECTIVES[name], weighted=weighted)
    matrix, objective = case.matrix(xgboost), case.objective()
    booster = xgboost.train({**case.settings, "eta": 0, "nthread": 1}, matrix, 1)
    learner = json.loads(booster.save_raw("json"))["learner"]
    score = objective.estimate_base_score(case.targets(), 1)
    assert score.dtype == np.float32
    expected = json.loads(learner["learner_model_param"]["base_score"])
    np.testing.assert_allclose(score, expected, rtol=1e-6, atol=3e-7)
    margins = objective.link(score)[None]
    for output_margin, ours in ((True, margins.copy()), (False, objective.transform(margins, 1))):
        theirs = booster.predict(matrix, output_margin=output_margin, strict_shape=True)[:1]
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)
    saved = next((value for key, value in learner["objective"].items() if "param" in key), {})
    ours = objective.saved_params()
    assert list(ours) == [key for key in learner["objective"] if "param" in key]
    assert numbers_in(next(iter(ours.values()), {})) == numbers_in(saved)


def numbers_in(saved):
    def read(text):
        return text if text.isalpha() else np.float32(json.loads(text)).tolist()

    return {name: read(text) for name, text in saved.items()}


@pytest.mark.parametrize("noise", ["normal", "logistic", "extreme"])
def test_failure_time_limits_equal_the_oracle(noise):
    """Far from the bounds the likelihood underflows, and the derivatives take their limits."""
    xgboost = pytest.importorskip("xgboost")
    case = make_case(*OBJECTIVES[f"AFT, {noise}"])
    margins = np.resize(np.float32([-3000, 3000, 0]), (1, 200))
    expected = oracle_gradients(xgboost, case, margins)
    np.testing.assert_allclose(case.gradients(margins), expected, rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("name", ["softprob", "quantile", "expectiles", "logistic, multi-label"])
def test_metrics_judge_the_very_numbers_that_are_predicted(name):
    case = make_case(*OBJECTIVES[name], n_rows=5000)
    margins, objective = 5 * case.margins(), case.objective()
    predictions = objective.transform(margins.T.copy(), 1)
    np.testing.assert_array_equal(objective.scores(margins, 1).T, predictions)

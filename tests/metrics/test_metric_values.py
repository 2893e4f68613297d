"""Every metric against an independent computation, and against XGBoost."""

import numpy as np
import pytest
from scipy import integrate, special, stats
from sklearn import metrics

from lumenboost._metrics import METRICS, make_metric
from tests.support.distributions import as_scipy
from tests.support.losses import ALL_OBJECTIVES, make_case

NOISES = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}


def mean_of(term):
    """Make a reference from a term of labels and predictions, both [n_rows, n_outputs]."""
    return lambda y, p, w, case: np.average(term(y, p).mean(axis=1), weights=w)


def root_of(term):
    return lambda *data: np.sqrt(mean_of(term)(*data))


def by_group(score, *, weighted=True):
    """Make a reference from the score of one group's labels and predictions; NaN skips it."""

    def reference(y, p, w, case):
        ends = np.cumsum(case.info["group"])[:-1]
        groups = zip(np.split(y[:, 0], ends), np.split(p[:, 0], ends), strict=True)
        values = np.array([score(*group) for group in groups])
        return np.average(values, weights=w) if weighted else np.nanmean(values)

    return reference


def ranked(y, p):
    return y[np.argsort(-p, kind="stable")]


def ndcg(k, empty=1, gain=lambda y: 2**y - 1):
    def dcg(y):
        return sum(gain(label) / np.log2(rank + 2) for rank, label in enumerate(y[:k]))

    return by_group(lambda y, p: dcg(ranked(y, p)) / dcg(ranked(y, y)) if y.any() else empty)


def average_precision(k, empty=1):
    def score(y, p):
        top = ranked(y, p)[:k]
        precisions = [top[: rank + 1].mean() for rank in np.flatnonzero(top)]
        return sum(precisions) / min(y.sum(), k) if y.any() else empty

    return by_group(score)


def ordered_pairs(y, p):
    scores = p[np.argsort(-y, kind="stable")]
    upper, lower = np.triu_indices(len(y), 1)
    return np.mean(np.sign(scores[upper] - scores[lower]) + 1) / 2 if len(y) >= 3 else np.nan


def precision_area(y, p, w=None):
    """Integrate numerically between thresholds, with false positives linear in true ones."""
    w = np.ones(len(y)) if w is None else w
    if y.min() == y.max():
        return np.nan
    thresholds = [np.inf, *np.unique(p)[::-1]]
    true, seen = (np.array([mass[p >= t].sum() for t in thresholds]) for mass in (w * y, w))

    def precisions(share):
        return (true[:-1] + share * np.diff(true)) / (seen[:-1] + share * np.diff(seen))

    return integrate.quad(lambda share: precisions(share) @ np.diff(true), 0, 1)[0] / true[-1]


def roc_area(y, p, w):
    """A label between 0 and 1 is partly a positive row and partly a negative one."""
    w = np.ones(len(y)) if w is None else w
    sides, masses = np.repeat([1, 0], len(y)), np.r_[w * y, w * (1 - y)]
    return metrics.roc_auc_score(sides, np.r_[p, p], sample_weight=masses)


def by_label(area):
    return lambda y, p, w, case: np.mean([area(y[:, k], p[:, k], w) for k in range(y.shape[1])])


def by_class(area, *, weighted):
    def reference(y, p, w, case):
        areas = [area(1.0 * (y[:, 0] == k), p[:, k], w) for k in range(p.shape[1])]
        return np.average(areas, weights=np.bincount(y[:, 0].astype(int), w) if weighted else None)

    return reference


def significance(share):
    def reference(y, p, w, case):
        w = np.ones(len(y)) if w is None else w
        order = np.argsort(-p[:, 0], kind="stable")
        cuts = [int(share * len(y))] if share else [(p > t).sum() for t in np.unique(p)]
        s, b = (np.array([(w * c[:, 0])[order[:n]].sum() for n in cuts]) for c in (y, 1 - y))
        return np.sqrt(2 * ((s + b + 10) * np.log(1 + s / (b + 10)) - s)).max()

    return reference


def cox_loss(y, p, w, case):
    events = np.flatnonzero(y > 0)
    w = np.ones(len(y)) if w is None else w / w.mean(dtype=float)
    losses = [np.log((w[:, None] * p)[np.abs(y) >= y[row]].sum() / p[row, 0]) for row in events]
    return np.average(losses, weights=w[events])


def aft_loss(y, p, w, case):
    lower, upper = case.info["label_lower_bound"], case.info["label_upper_bound"]
    noise = NOISES[case.settings["aft_loss_distribution"]](np.log(p[:, 0]), 1.4)
    with np.errstate(divide="ignore", invalid="ignore"):
        exact = noise.pdf(np.log(lower)) / lower
        censored = noise.cdf(np.log(upper)) - noise.cdf(np.log(lower))
    return np.average(-np.log(np.where(lower == upper, exact, censored)), weights=w)


def interval_accuracy(y, p, w, case):
    lower, upper = case.info["label_lower_bound"], case.info["label_upper_bound"]
    return np.average((lower <= p[:, 0]) & (p[:, 0] <= upper), weights=w)


def asymmetric(levels, power):
    return mean_of(lambda y, p: np.abs(np.array(levels) - (p >= y)) * np.abs(y - p) ** power)


log_loss = mean_of(lambda y, p: -special.xlogy(y, p) - special.xlog1py(1 - y, -p))
class_loss = mean_of(lambda y, p: -np.log(np.take_along_axis(p, y.astype(int), axis=1)))

CASES = [
    ("rmse", "squared", root_of(lambda y, p: (y - p) ** 2)),
    ("rmse", "squared, two targets", root_of(lambda y, p: (y - p) ** 2)),
    ("rmsle", "squared log", root_of(lambda y, p: np.log((1 + y) / (1 + p)) ** 2)),
    ("mae", "absolute", mean_of(lambda y, p: np.abs(y - p))),
    ("mape", "gamma", mean_of(lambda y, p: np.abs(1 - p / y))),
    ("mphe", "pseudo-Huber", mean_of(lambda y, p: special.pseudo_huber(1.5, y - p))),
    ("quantile", "quantile", asymmetric([0.1, 0.5, 0.8], 1)),
    ("expectile", "expectiles", asymmetric([0.2, 0.5, 0.9], 2)),
    ("poisson-nloglik", "Poisson", mean_of(lambda y, p: -stats.poisson.logpmf(y, p))),
    ("gamma-nloglik", "gamma", mean_of(lambda y, p: -stats.expon.logpdf(y, scale=p))),
    (
        "gamma-deviance",
        "gamma",
        lambda y, p, w, _: metrics.mean_gamma_deviance(y, p, sample_weight=w),
    ),
    ("tweedie-nloglik@1.3", "Tweedie", mean_of(lambda y, p: p**0.7 / 0.7 + y / p**0.3 / 0.3)),
    ("logloss", "logistic", log_loss),
    ("logloss", "logistic regression", log_loss),
    ("logloss", "logistic, multi-label", log_loss),
    ("error", "logistic", mean_of(lambda y, p: (p > 0.5) != y)),
    ("error", "hinge", mean_of(lambda y, p: p != y)),
    ("error@0.7", "logistic", mean_of(lambda y, p: (p > 0.7) != y)),
    ("mlogloss", "softprob", class_loss),
    ("merror", "softprob", mean_of(lambda y, p: p.argmax(axis=1, keepdims=True) != y)),
    ("auc", "logistic", by_label(roc_area)),
    ("auc", "logistic regression", by_label(roc_area)),
    ("auc", "logistic, multi-label", by_label(roc_area)),
    ("auc", "softprob", by_class(roc_area, weighted=True)),
    ("auc", "NDCG", by_group(ordered_pairs, weighted=False)),
    ("aucpr", "logistic", by_label(precision_area)),
    ("aucpr", "logistic, multi-label", by_label(precision_area)),
    ("aucpr", "softprob", by_class(precision_area, weighted=False)),
    ("aucpr", "MAP", by_group(precision_area, weighted=False)),
    ("ams@0.25", "logistic", significance(0.25)),
    ("ams@0", "logistic", significance(0)),
    ("ndcg", "NDCG", ndcg(32)),
    ("ndcg", "NDCG, random", ndcg(32)),
    ("ndcg@5-", "MAP", ndcg(5, empty=0)),
    ("ndcg@50", "NDCG, plain", ndcg(50, gain=lambda y: y)),
    ("map", "MAP", average_precision(32)),
    ("map@4-", "MAP", average_precision(4, empty=0)),
    ("pre", "MAP", by_group(lambda y, p: ranked(y, p)[:32].mean())),
    ("pre@3", "MAP", by_group(lambda y, p: ranked(y, p)[:3].mean())),
    ("cox-nloglik", "Cox, tied", cox_loss),
    *(("aft-nloglik", f"AFT, {noise}", aft_loss) for noise in NOISES),
    ("interval-regression-accuracy", "AFT, normal", interval_accuracy),
]
# XGBoost 3.4 lacks this objective.
OUR_CASES = [
    ("normal-nloglik", "normal", mean_of(lambda y, p: -as_scipy(p).logpdf(y.T).T)),
    ("rmse", "normal", root_of(lambda y, p: (p[:, :1] - y) ** 2)),
]
every_case, every_shared_case = (
    pytest.mark.parametrize(
        ("name", "objective", "reference"), cases, ids=[f"{m} of {o}" for m, o, _ in cases]
    )
    for cases in (CASES + OUR_CASES, CASES)
)
both_weightings = pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])


def case_for(name, objective, weighted, n_rows=200):
    """Return a case and its margins, rounded so that many are tied."""
    settings, kind = ALL_OBJECTIVES[objective]
    case = make_case({**settings, "eval_metric": name}, kind, n_rows, weighted=weighted)
    # Tied probabilities of classes hang on their last bit, and XGBoost's ams sorts unstably.
    has_ties = kind != "class" and name != "ams@0.25"
    return case, case.margins().round(1 if has_ties else 6)


def test_every_metric_has_a_case():
    assert {name.partition("@")[0] for name, _, _ in CASES + OUR_CASES} == set(METRICS)


@every_case
@both_weightings
def test_metric_equals_an_independent_computation(name, objective, reference, weighted):
    case, margins = case_for(name, objective, weighted)
    predictions = case.objective().transform(margins.T.copy(), 1).astype(np.float64)
    labels = np.reshape(case.info.get("label", predictions), (len(predictions), -1))
    expected = reference(labels.astype(np.float64), predictions, case.info.get("weight"), case)
    untouched = margins.copy()
    # The guard of 1e-6 in gamma deviance is the largest difference.
    assert case.metric(name, margins) == pytest.approx(expected, rel=1e-5)
    np.testing.assert_array_equal(margins, untouched)


@every_shared_case
@both_weightings
def test_metric_equals_the_oracle(name, objective, reference, weighted):
    xgboost = pytest.importorskip("xgboost")
    case, margins = case_for(name, objective, weighted)
    if weighted and name.startswith("ndcg") and not name.endswith("-"):
        # XGBoost forgets the weight of a group with nothing relevant: leave no such group.
        case.info["label"][np.cumsum(case.info["group"]) - 1] = 1
    if weighted and name == "cox-nloglik":
        case.info["weight"][:] = 3  # XGBoost ignores them
    matrix = case.matrix(xgboost, base_margin=margins.T)
    report = xgboost.Booster({**case.settings, "nthread": 1}, [matrix]).eval(matrix, "set")
    logged_name, value = report.split("\tset-")[1].split(":")
    assert make_metric(name, case.params).name == logged_name
    # XGBoost's terms are float32.
    assert case.metric(name, margins) == pytest.approx(float(value), rel=2e-6)


@every_case
def test_thread_count_does_not_move_a_metric(name, objective, reference):
    case, margins = case_for(name, objective, True, n_rows=9000)
    assert case.metric(name, margins, n_threads=3) == case.metric(name, margins)

"""Whole fits: XGBoost's on ordinary labels, and just as good on labels of any size."""

import numpy as np
import pytest

import lumenboost
from tests.support.losses import OBJECTIVES, RANDOM_PAIRS, is_as_in_xgboost, make_case


def fit(library, case, n_rounds, **settings):
    """Return the booster and the history of the default metric."""
    matrix, history = case.matrix(library), {}
    booster = library.train(
        {**case.settings, "max_depth": 3, "nthread": 1, **settings},
        matrix,
        n_rounds,
        evals=[(matrix, "train")],
        evals_result=history,
        verbose_eval=False,
    )
    return booster, dict(history["train"])


@pytest.mark.parametrize("name", [name for name in OBJECTIVES if is_as_in_xgboost(name, False)])
@pytest.mark.parametrize("tree_method", ["exact", "hist"])
def test_fits_equal_the_oracle(name, tree_method):
    xgboost = pytest.importorskip("xgboost")
    settings, kind = OBJECTIVES[name]
    # Two faults of XGBoost's metrics are avoided: ndcg drops the weight of a group with nothing
    # relevant, and aft-nloglik ignores the scale unless it is named.
    weighted = tree_method == "exact" and settings["objective"] not in (
        "rank:ndcg",
        "rank:pairwise",
    )
    case = make_case(settings, kind, weighted=weighted and is_as_in_xgboost(name, True))
    if kind == "bounds":
        case.settings["eval_metric"] = "aft-nloglik"
    ours, our_history = fit(lumenboost, case, 6, tree_method=tree_method)
    theirs, their_history = fit(xgboost, case, 6, tree_method=tree_method)
    np.testing.assert_allclose(
        ours.predict(case.matrix(lumenboost)), theirs.predict(case.matrix(xgboost)), 1e-4, 1e-5
    )
    assert our_history == {
        metric: pytest.approx(values, rel=1e-4) for metric, values in their_history.items()
    }


@pytest.mark.parametrize("name", RANDOM_PAIRS)
def test_random_pairs_rank_as_well_as_the_oracle(name):
    xgboost = pytest.importorskip("xgboost")
    case = make_case(*RANDOM_PAIRS[name], n_rows=5000)
    ((metric, ours),) = fit(lumenboost, case, 10)[1].items()
    assert ours[-1] == pytest.approx(fit(xgboost, case, 10)[1][metric][-1], abs=0.015)


def explained_variance(name, unit=1.0, shift=0.0, outlier=None):
    """Fit a smooth function of the features, and return R² against its ordinary rows."""
    settings, kind = OBJECTIVES[name]
    case = make_case(settings, kind, n_rows=400)
    signal = case.features[:, 0] + np.sin(2 * case.features[:, 1].astype(float))
    truth = (signal if kind == "real" else np.exp(signal / 2)) * unit + shift
    labels = truth if outlier is None else np.r_[outlier, truth[1:]]
    fields = ("label_lower_bound", "label_upper_bound") if kind == "bounds" else ("label",)
    case.info = dict.fromkeys(fields, labels)
    booster, history = fit(lumenboost, case, 60)
    (losses,) = history.values()
    assert np.isfinite(losses).all()
    assert outlier is not None or losses[-1] < losses[0]
    predictions = booster.predict(case.matrix(lumenboost), strict_shape=True)[1:].astype(float)
    return 1 - np.mean((predictions - truth[1:, None]) ** 2) / truth.var()


REGRESSIONS = [
    *("squared", "squared log", "pseudo-Huber", "absolute", "quantile", "expectile"),
    *("Poisson", "gamma", "Tweedie", "AFT, normal", "AFT, logistic", "AFT, extreme"),
]


@pytest.mark.parametrize("name", REGRESSIONS)
def test_labels_of_any_size_fit_as_well_as_ordinary_ones(name):
    ordinary = explained_variance(name)
    assert ordinary > 0.9
    for unit in (1e-8, 1e-4, 1e3, 1e15):
        assert explained_variance(name, unit=unit) > ordinary - 0.02, unit
    for shift in (50, 500):
        assert explained_variance(name, shift=shift) > ordinary - 0.04, shift


@pytest.mark.parametrize("name", ["pseudo-Huber", "absolute", "quantile"])
def test_robust_losses_shrug_off_one_huge_label(name):
    assert explained_variance(name, outlier=1e15) > explained_variance(name) - 0.02


def test_expectiles_too_close_to_tell_apart_get_a_warning():
    with pytest.warns(UserWarning, match="vary too little"):
        explained_variance("expectiles", unit=1e-3)

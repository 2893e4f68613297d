"""Metrics by name, on extreme values, and on data they are not defined for."""

from dataclasses import replace

import numpy as np
import pytest

from lumenboost._errors import XGBoostError
from lumenboost._metrics import METRICS, make_metric
from lumenboost._params import Params
from tests.support.losses import ALL_OBJECTIVES, make_case

PARAMS = Params({"quantile_alpha": (0.5,), "expectile_alpha": (0.5,)})


def case_of(name, **options):
    return make_case(*ALL_OBJECTIVES[name], **options)


@pytest.mark.parametrize(
    ("given", "logged"),
    [
        ("error@0.5", "error"),
        ("error@.70", "error@0.7"),
        ("tweedie-nloglik@1.50", "tweedie-nloglik@1.5"),
        ("ndcg@-", "ndcg-"),
        ("map-", "map-"),
        ("pre@05", "pre@5"),
    ],
)
def test_names_are_logged_in_one_spelling(given, logged):
    assert make_metric(given, PARAMS).name == logged


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("rmes", "Did you mean 'rmse'"),
        ("accuracy_score", "is not a metric"),
        ("tweedie-nloglik", "a number from 1 to 2 after '@'"),
        ("ams@2", "from 0 to 1"),
        ("error@high", "a number after '@'"),
        ("ndcg@0", "a whole number above 0"),
        ("map@2.5", "a whole number above 0"),
        ("quantile", "needs the parameter quantile_alpha"),
    ],
)
def test_bad_names_are_refused(name, complaint):
    with pytest.raises(XGBoostError, match=complaint):
        make_metric(name, Params({}))


def test_an_argument_that_is_not_read_gets_a_warning():
    with pytest.warns(UserWarning, match="'@3' is not used"):
        assert make_metric("auc@3", PARAMS).name == "auc"


def test_which_metrics_are_maximised():
    arguments = {"ams": "@0", "tweedie-nloglik": "@1.5"}
    maximised = {m for m in METRICS if make_metric(m + arguments.get(m, ""), PARAMS).maximize}
    assert maximised == {
        "auc",
        "aucpr",
        "ams",
        "ndcg",
        "map",
        "pre",
        "interval-regression-accuracy",
    }


def test_the_default_metric_of_random_pairs_is_not_cut():
    case = case_of("NDCG, random")
    margins = case.margins()
    assert case.metric("ndcg", margins) == case.metric("ndcg@1000", margins)
    assert case.metric("ndcg", margins) != case.metric("ndcg@32", margins)


@pytest.mark.parametrize("unit", [1e-30, 1e-8, 1e15, 1e30])
@pytest.mark.parametrize(
    ("objective", "name", "degree"),
    [
        ("squared", "rmse", 1),
        ("squared", "mae", 1),
        ("squared", "mape", 0),
        ("quantile", "quantile", 1),
        ("expectile", "expectile", 2),
        ("gamma", "gamma-deviance", 0),
        ("Tweedie", "tweedie-nloglik@1.3", 0.7),
    ],
)
def test_metrics_follow_the_unit_of_the_labels(objective, name, degree, unit):
    case = case_of(objective)
    margins = case.margins()
    rescaled = replace(case, info={"label": case.info["label"] * unit})
    moved = (
        margins + np.float32(np.log(unit)) if objective in ("gamma", "Tweedie") else margins * unit
    )
    expected = case.metric(name, margins)
    assert rescaled.metric(name, moved) / unit**degree == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("unit", [1e-8, 1e15])
def test_failure_time_loss_changes_only_by_a_constant_with_the_unit(unit):
    case = case_of("AFT, normal")
    rescaled = replace(case, info={name: bounds * unit for name, bounds in case.info.items()})
    exact_share = np.mean(case.info["label_lower_bound"] == case.info["label_upper_bound"])
    expected = case.metric("aft-nloglik", case.margins()) + exact_share * np.log(unit)
    moved = case.margins() + np.float32(np.log(unit))
    assert rescaled.metric("aft-nloglik", moved) == pytest.approx(expected, abs=1e-4)


def test_cox_loss_does_not_overflow():
    case = case_of("Cox")
    expected = case.metric("cox-nloglik", case.margins())
    assert case.metric("cox-nloglik", case.margins() + 200) == pytest.approx(expected, rel=1e-5)


def test_certain_mistakes_cost_a_finite_log_loss():
    case = case_of("logistic")
    wrong = np.float32(500) * (1 - 2 * case.info["label"][None])
    assert case.metric("logloss", wrong) == pytest.approx(-np.log(1e-16))


def test_tweedie_loss_at_power_one_is_poisson_loss_but_for_a_constant():
    case = case_of("Tweedie")
    gaps = [
        case.metric("tweedie-nloglik@1", margins) - case.metric("poisson-nloglik", margins)
        for margins in (case.margins(0), case.margins(1))
    ]
    assert gaps[0] == pytest.approx(gaps[1])


@pytest.mark.parametrize("name", ["auc", "aucpr"])
@pytest.mark.parametrize("objective", ["logistic", "softprob", "MAP"])
def test_an_absent_class_gives_nan_and_a_warning(name, objective):
    case = case_of(objective)
    if (name, objective) == ("auc", "MAP"):
        case.info["group"] = [2] * 100  # groups of under 3 rows are skipped, whatever their labels
    case.info["label"][case.info["label"] == 1] = 0
    with pytest.warns(UserWarning, match=f"{name} is NaN"):
        assert np.isnan(case.metric(name, case.margins()))


@pytest.mark.parametrize("name", ["auc", "aucpr", "logloss", "error"])
def test_labels_that_are_not_probabilities_get_a_warning(name):
    case = case_of("logistic")
    case.info["label"][4] = 2
    with pytest.warns(UserWarning) as caught:
        case.metric(name, case.margins())
    assert "row 4 is 2" in str(caught[0].message)


@pytest.mark.parametrize("name", ["mlogloss", "merror", "auc"])
def test_a_class_beyond_the_model_is_refused(name):
    case = case_of("softprob")
    case.info["label"][6] = 4
    with pytest.raises(XGBoostError, match="row 6 is 4"):
        case.metric(name, case.margins())


@pytest.mark.parametrize(
    ("objective", "name", "complaint"),
    [
        ("softprob", "logloss", "use mlogloss or merror"),
        ("logistic", "mlogloss", "use logloss or error"),
        ("quantile", "rmse", "the model gives 3"),
        ("quantile", "auc", "each label must be a whole number"),
        ("softprob", "ndcg", "one prediction for each row"),
        ("NDCG", "map", "must be 0 or 1"),
        ("squared", "aft-nloglik", "label_lower_bound"),
        ("AFT, normal", "rmse", "needs labels"),
    ],
)
def test_a_metric_that_does_not_fit_the_task_is_refused(objective, name, complaint):
    case = case_of(objective)
    with pytest.raises(XGBoostError, match=complaint):
        case.metric(name, case.margins())


def test_row_metrics_give_each_row_its_group_weight():
    case = case_of("MAP", weighted=True)
    weights = np.repeat(case.info["weight"], case.info["group"])
    by_row = replace(case, info={"label": case.info["label"], "weight": weights})
    assert case.metric("rmse", case.margins()) == by_row.metric("rmse", case.margins())


@pytest.mark.parametrize("objective", ALL_OBJECTIVES)
def test_a_set_with_no_rows_scores_nan(objective):
    nothing = np.arange(0)
    case = case_of(objective).take(nothing, nothing)
    assert np.isnan(case.metric(case.objective().default_metric, case.margins()))

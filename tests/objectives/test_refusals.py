"""Data that a loss cannot use gets an error that says where the fault is."""

import gc
from dataclasses import replace

import numpy as np
import pytest

from lumenboost._errors import XGBoostError
from lumenboost._objectives import targets as labels
from tests.support.losses import ALL_OBJECTIVES, gradients_of, make_case

every_objective = pytest.mark.parametrize("name", ALL_OBJECTIVES)


def case_of(name, **options):
    return make_case(*ALL_OBJECTIVES[name], **options)


def check(case):
    case.objective().check(case.targets())


@pytest.mark.parametrize(
    ("name", "label", "expectation"),
    [
        ("squared log", -1, "above -1"),
        ("Poisson", -0.5, "at least 0"),
        ("Tweedie", -2, "at least 0"),
        ("gamma", 0, "above 0"),
        ("logistic", 2, r"in \[0, 1\]"),
        ("raw logistic", -1, r"in \[0, 1\]"),
        ("softprob", 4, "from 0 to 3"),
        ("softprob", -1, "from 0 to 3"),
        ("softmax", 1.5, "whole number"),
        ("NDCG", 32, "ndcg_exp_gain"),
        ("NDCG", 0.5, "whole number"),
        ("MAP", 2, "0 or 1"),
    ],
)
def test_the_first_bad_label_is_named(name, label, expectation):
    case = case_of(name)
    case.info["label"][[17, 90]] = label
    with pytest.raises(XGBoostError, match=f"{expectation}.* row 17 is {label}"):
        check(case)


def test_a_bad_label_among_several_names_its_column():
    case = case_of("logistic, multi-label")
    case.info["label"][[5, 9], [1, 0]] = 3
    with pytest.raises(XGBoostError, match="row 5, column 1 is 3"):
        check(case)


def test_hinge_warns_of_labels_that_xgboost_lets_through():
    case = case_of("hinge")
    case.info["label"][3] = -1
    with pytest.warns(UserWarning, match="row 3 is -1"):
        check(case)


@pytest.mark.parametrize(("lower", "upper"), [(2, 1), (-2, -1), (np.inf, np.inf), (np.nan, 1)])
def test_impossible_bounds_are_named(lower, upper):
    case = case_of("AFT, normal")
    case.info["label_lower_bound"][8], case.info["label_upper_bound"][8] = lower, upper
    with pytest.raises(XGBoostError, match="row 8 has the bounds"):
        check(case)


@pytest.mark.parametrize("noise", ["normal", "logistic", "extreme"])
def test_a_time_of_zero_gets_a_warning_and_the_limiting_gradient(noise):
    case = case_of(f"AFT, {noise}")
    case.info["label_lower_bound"][8] = case.info["label_upper_bound"][8] = 0
    with pytest.warns(UserWarning, match="Row 8 has a time of 0"):
        gradients, _ = case.gradients(case.margins())
        loss = case.metric("aft-nloglik", case.margins())
    assert gradients[0, 8] == pytest.approx(15 if noise == "normal" else 1 / 1.4)
    assert np.isfinite(loss)


@every_objective
def test_labels_are_required(name):
    with pytest.raises(XGBoostError, match=r"needs (labels|both label_lower_bound)"):
        check(replace(case_of(name), info={}))


@pytest.mark.parametrize("name", ["softprob", "quantile", "expectile", "Cox", "NDCG", "pairwise"])
def test_several_labels_are_refused_where_one_is_needed(name):
    case = case_of(name)
    case.info["label"] = np.c_[case.info["label"], case.info["label"]]
    with pytest.raises(XGBoostError, match="one label for each row, but the data has 2"):
        check(case)


@every_objective
def test_some_row_must_have_weight(name):
    case = case_of(name, weighted=True)
    case.info["weight"][:] = 0
    with pytest.raises(XGBoostError, match="Every weight is zero"):
        check(case)


def test_weights_too_light_for_any_split_get_a_warning():
    case = case_of("squared", weighted=True)
    case.info["weight"] /= case.info["weight"].sum()
    with pytest.warns(UserWarning, match="weights sum to only 1, so min_child_weight"):
        check(case)


def test_ranking_refuses_row_weights_without_groups():
    case = case_of("MAP")
    with pytest.raises(XGBoostError, match="one weight per query group"):
        check(replace(case, info={"label": case.info["label"], "weight": np.ones(200)}))


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"objective": "multi:softprob"}, "needs num_class"),
        ({"objective": "reg:quantileerror"}, "needs quantile_alpha"),
        ({"objective": "reg:expectileerror"}, "needs expectile_alpha"),
        ({"objective": "binary:logistic", "num_class": 2}, "num_class=2 .*binary:logistic"),
        ({"objective": "count:poisson", "base_score": 0}, "base_score must be above 0"),
    ],
)
def test_parameters_that_do_not_fit_the_loss_are_named(settings, complaint):
    with pytest.raises(XGBoostError, match=complaint):
        check(make_case(settings, "binary"))


@pytest.mark.parametrize(("name", "score"), [("logistic", 1.5), ("gamma", -1)])
def test_a_base_score_outside_the_link_is_refused(name, score):
    with pytest.raises(XGBoostError, match=f"base_score .* not {score}"):
        case_of(name).objective().link(np.float32([score]))


@pytest.mark.parametrize("name", ["Poisson", "logistic"])
def test_labels_that_are_all_zero_start_at_a_finite_margin(name):
    case = case_of(name)
    case.info["label"][:] = 0
    objective = case.objective()
    (margin,) = objective.link(objective.estimate_base_score(case.targets(), 1))
    assert -100 < margin < -13


@every_objective
def test_margins_of_the_wrong_shape_never_reach_a_kernel(name):
    case = case_of(name)
    margins = case.margins()
    for wrong in (margins[:, :-1].copy(), np.vstack([margins, margins])):
        with pytest.raises(XGBoostError, match="for each of 200 rows"):
            case.gradients(wrong)


@every_objective
@pytest.mark.parametrize("extreme", [3e38, -3e38, 200, -200, np.inf])
def test_derivatives_are_finite_or_refused(name, extreme):
    case = case_of(name, weighted=True)
    margins = case.margins()
    margins[:, 11::7] = extreme
    try:
        gradients, hessians = case.gradients(margins)
    except XGBoostError as error:
        assert "is not finite in float32 at row" in str(error)
    else:
        assert np.isfinite(gradients).all()
        assert (np.isfinite(hessians) & (hessians >= 0)).all()


def test_an_overflow_names_its_row():
    case = case_of("Poisson", n_rows=9000)
    margins = case.margins()
    margins[0, 8500] = 95
    with pytest.raises(XGBoostError, match=r"count:poisson .* row 8500, whose margin is 95"):
        case.gradients(margins, n_threads=2)


def test_what_is_derived_from_targets_dies_with_them():
    case = case_of("NDCG, random")
    objective, targets = case.objective(), case.targets()
    gradients_of(objective, case.margins(), targets)
    key = id(targets)
    assert key in labels._derived
    del targets
    gc.collect()
    assert key not in labels._derived

import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest

from lumenboost._boosting.checks import check_params
from lumenboost._errors import XGBoostError
from lumenboost._params import PARAMETERS, Params
from lumenboost._params.reference import reference_page
from lumenboost._params.values import as_pairs


def checked(settings=None):
    params = Params.parse(settings)
    check_params(params, [name for name, _ in as_pairs(settings)])
    return params


def test_the_reference_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "parameters.md"
    assert page.read_text(encoding="utf-8") == reference_page()


@pytest.mark.parametrize(
    "row", [row for row in PARAMETERS.values() if row.default not in (None, ())]
)
def test_every_default_is_valid_and_survives_being_written(row):
    assert row.kind.parse(row.default) == row.default
    assert row.kind.parse(row.kind.to_text(row.default)) == pytest.approx(row.default)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("max_depth", "4", 4),
        ("max_depth", np.float64(4.0), 4),
        ("seed", 2**62 + 1, 2**62 + 1),
        ("learning_rate", 0.1, float(np.float32(0.1))),
        ("one_drop", "True", True),
        ("one_drop", np.False_, False),
        ("objective", "reg:linear", "reg:squarederror"),
        ("base_score", "[1.5E0]", (1.5,)),
        ("quantile_alpha", np.array([0.25, 0.5]), (0.25, 0.5)),
        ("eval_metric", ["auc", "error@0.7", "auc"], ("error@0.7", "auc")),
        ("monotone_constraints", "(1, 0,-1)", (1, 0, -1)),
        ("monotone_constraints", [0, 0], ()),
        ("interaction_constraints", "[[0, 1], [2]]", ((0, 1), (2,))),
        ("max_depth", None, 6),
    ],
)
def test_values_are_read_in_every_usual_form(name, value, expected):
    params = checked({name: value})
    assert getattr(params, name) == expected
    assert checked(json.loads(json.dumps(dict(params.given)))).given == params.given


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("eta", -0.1, ">= 0"),
        ("eta", float("nan"), "nan"),
        ("lambda", 1e39, "1e\\+39"),
        ("subsample", 1.5, r"\[0, 1\]"),
        ("max_depth", 2.5, "integer"),
        ("max_depth", float("inf"), "integer"),
        ("max_depth", [3], "integer"),
        ("tweedie_variance_power", 2, r"\[1, 2\)"),
        ("huber_slope", 0, "other than 0"),
        ("objective", "binary:logistc", "Did you mean 'binary:logistic'"),
        ("objective", print, "one of"),
        ("eval_metric", print, "metric name"),
        ("tree_method", "gpu_hist", "device='cuda'"),
        ("device", "cuda:-1", "cuda:N"),
        ("device", "CUDA", "cuda:N"),
        ("device", "sycl", "cuda:N"),
        ("device", 0, "cuda:N"),
        ("gpu_id", 0, "device='cuda:N'"),
        ("quantile_alpha", [0.9, 0.1], "ascending"),
        ("monotone_constraints", (2,), "-1, 0 or 1"),
        ("interaction_constraints", ["ab"], "list of lists"),
        ("max depth", 3, "white space"),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value, words):
    with pytest.raises(XGBoostError, match=f"{name}.*{words}"):
        checked({name: value})


@pytest.mark.parametrize(
    "settings",
    [
        {"max_depth": 0, "tree_method": "exact"},
        {"sampling_method": "gradient_based", "tree_method": "exact"},
        {"multi_strategy": "multi_output_tree", "tree_method": "exact"},
        {"updater": "refresh", "process_type": "default"},
        {"updater": "grow_colmaker", "process_type": "update"},
        {"updater": "coord_descent", "booster": "gbtree"},
        {"updater": "prune", "booster": "gblinear"},
        {"feature_selector": "greedy", "updater": "shotgun", "booster": "gblinear"},
        {"updater": "refresh", "monotone_constraints": (1,), "process_type": "update"},
        {"num_class": 3, "num_target": 2},
    ],
)
def test_an_unsupported_combination_names_both_parameters(settings):
    first, second, *_ = settings
    with pytest.raises(XGBoostError, match=f"{first}.*{second}"):
        checked(settings)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"max_dept": 3}, "Did you mean 'max_depth'"),
        ({"n_estimators": 3}, "num_boost_round"),
        ({"booster": "gblinear", "gamma": 2}, "gamma has no effect with booster='gblinear'"),
        ({"tree_method": "exact", "max_leaves": 8}, "max_leaves has no effect"),
        ({"tree_method": "hist", "updater": "grow_colmaker"}, "tree_method has no effect"),
        ({"num_class": 3, "scale_pos_weight": 2}, "scale_pos_weight has no effect"),
        ({"sampling_method": "gradient_based"}, "no effect with subsample=1"),
        ({"refresh_leaf": False}, "refresh_leaf has no effect with updater"),
        ({"opt_dense_col": 0.5}, "opt_dense_col has no effect with tree_method"),
        ({"skip_drop": 0.5}, "skip_drop has no effect with rate_drop=0"),
        ({"booster": "gblinear", "top_k": 2}, "top_k has no effect with feature_selector"),
        ({"booster": "gblinear", "max_delta_step": 2}, "max_delta_step has no effect"),
        ({"objective": "rank:ndcg", "lambdarank_bias_norm": 2}, "with lambdarank_unbiased"),
    ],
)
def test_a_setting_without_effect_is_reported(settings, words):
    with pytest.warns(UserWarning, match=f"are not used.*{words}"):
        checked(settings)
    with warnings.catch_warnings(action="error"):
        checked({**settings, "validate_parameters": False})
        checked({**settings, "verbosity": 0})


def test_a_metric_counts_as_using_a_parameter():
    with warnings.catch_warnings(action="error"):
        assert checked({"eval_metric": "mphe", "huber_slope": 2}).huber_slope == 2


def test_a_name_beats_its_alias_but_not_a_later_call():
    for pairs in ([("eta", 1), ("learning_rate", 2)], [("learning_rate", 2), ("eta", 1)]):
        assert checked(pairs).learning_rate == 2
    assert checked({"learning_rate": 2}).merged({"eta": 1}).learning_rate == 1


def test_defaults_follow_other_parameters():
    assert checked({"objective": "count:poisson"}).max_delta_step == pytest.approx(0.7)
    assert checked({"num_class": 3}).objective == "multi:softmax"
    linear = checked({"booster": "gblinear"})
    assert (linear.learning_rate, linear.reg_lambda, linear.updater) == (0.5, 0, ("shotgun",))
    assert checked({"updater": "grow_histmaker"}).tree_method == "approx"
    assert not checked({"base_score": 0.2}).boost_from_average


def test_constraints_are_resolved_by_name():
    given = {"monotone_constraints": {"c": -1}, "interaction_constraints": [["c", 0], ["b"]]}
    params = pickle.loads(pickle.dumps(checked(given).for_features(["a", "b", "c"], 3)))
    assert params.monotone_constraints == (0, 0, -1)
    assert params.interaction_constraints == ((2, 0), (1,))


@pytest.mark.parametrize(
    ("settings", "names", "words"),
    [
        ({"monotone_constraints": (1, 0, 1)}, None, "3 entries"),
        ({"monotone_constraints": {"age": 1}}, None, "no feature names"),
        ({"monotone_constraints": {"agee": 1}}, ["age", "pay"], "Did you mean 'age'"),
        ({"interaction_constraints": [[0, 2]]}, None, "feature 2"),
    ],
)
def test_constraints_on_absent_features_are_refused(settings, names, words):
    with pytest.raises(XGBoostError, match=words):
        checked(settings).for_features(names, 2)


def test_params_cannot_be_changed():
    with pytest.raises(AttributeError):
        checked().max_depth = 1

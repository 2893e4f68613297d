"""The smallest, emptiest and most extreme tables and parameters. Run with bounds checks, too."""

import numpy as np
import pytest
import scipy.sparse

import lumenboost
from lumenboost.core import XGBoostError
from tests.support import tables
from tests.support.processes import isolated

X, Y = tables.regression(n_rows=1100)  # enough values for threads to share
N_ROWS, HUGE = len(Y), 2**31 - 1
CATEGORICAL = {"feature_types": ["c", "q", "q", "q"]}


def with_first_column(values):
    return np.column_stack([np.broadcast_to(values, N_ROWS), X[:, 1:]])


TABLES_WITH_NO_SPLIT = {
    "one row": {"data": X[:1], "label": Y[:1]},
    "no present value": {"data": X * np.nan},
    "constant columns": {"data": X * 0 + 3},
    "one row with weight": {"weight": np.arange(N_ROWS) == 5},
    "no stored entry": {"data": scipy.sparse.csr_matrix(X.shape)},
    "one category": {"data": X * 0 + 7, **CATEGORICAL},
}
OTHER_TABLES = {
    "ordinary": {},
    "two rows": {"data": X[:2, :1], "label": Y[:2]},
    "constant or missing": {"data": np.where(X > 0, 1, np.nan)},
    "ends of float32": {"data": np.sign(X) * np.where(abs(X) > 1, 3.4e38, 1e-45)},
    "one stored entry": {"data": scipy.sparse.csr_matrix(([1.0], ([N_ROWS - 1], [3])), X.shape)},
    "no present category": {"data": with_first_column(np.nan), **CATEGORICAL},
    "a category with no weight": {
        "data": with_first_column(np.where(X[:, 0] > 0, 300, X[:, 1] > 0)),
        "weight": X[:, 0] <= 0,
        **CATEGORICAL,
    },
}
PARAMS_WITH_NO_SPLIT = [
    {"subsample": 0},
    {"max_depth": 0, "max_leaves": 1},
    {"max_leaves": 1, "grow_policy": "lossguide"},
    {"reg_alpha": 3e38},
    {"min_child_weight": 3e38},
]
OTHER_PARAMS = [
    {},
    {"subsample": 0.001},
    {"subsample": 0.001, "sampling_method": "gradient_based"},
    {"colsample_bytree": 1e-9, "colsample_bynode": 1e-9},
    {"max_bin": 2},
    {"max_bin": HUGE},
    {"max_depth": 0, "max_leaves": 0},
    {"max_depth": 0, "max_leaves": 0, "grow_policy": "lossguide"},
    {"max_depth": HUGE, "max_leaves": HUGE},
    {"reg_lambda": 0, "min_child_weight": 0},
    {"max_cat_threshold": 1, "max_cat_to_onehot": 1},
    {"max_cat_threshold": HUGE},
    {"max_cat_to_onehot": HUGE},
    {"tree_method": "approx", "objective": "reg:pseudohubererror"},
]


def fit(table, params, objective=None):
    """Return the number of leaves and the predictions, if the model is a sound one."""
    fields = {"data": X, "label": Y} | table
    matrix = lumenboost.DMatrix(**fields)
    booster = lumenboost.train(params | {"nthread": 3}, matrix, 1, obj=objective)
    predictions = booster.predict(matrix)
    assert np.isfinite(predictions).all()
    loaded = lumenboost.Booster(model_file=booster.save_raw())  # which checks every node
    np.testing.assert_array_equal(loaded.inplace_predict(fields["data"]), predictions)
    return booster.get_dump()[0].count("leaf"), predictions


def given_hessians(hessians):
    return lambda margins, matrix: (margins - matrix.get_label(), np.resize(hessians, len(margins)))


@isolated
def test_every_table_under_every_parameter():
    for name, table in (TABLES_WITH_NO_SPLIT | OTHER_TABLES).items():
        for params in PARAMS_WITH_NO_SPLIT + OTHER_PARAMS:
            n_leaves, _ = fit(table, params)
            if name in TABLES_WITH_NO_SPLIT or params in PARAMS_WITH_NO_SPLIT:
                assert n_leaves == 1, (name, params)
            elif name == "ordinary" and "subsample" not in params:
                assert n_leaves > 1, params


@isolated
def test_every_table_under_the_options_that_xgboost_lacks():
    guarded = {"min_child_samples": 2, "cat_smooth": 0.5}
    for name, table in (TABLES_WITH_NO_SPLIT | OTHER_TABLES).items():
        for options in {"linear_tree": True}, {"extra_trees": True}, guarded:
            for params in PARAMS_WITH_NO_SPLIT + OTHER_PARAMS:
                n_leaves, _ = fit(table, options | params)
                assert n_leaves == 1 or name not in TABLES_WITH_NO_SPLIT, (name, options, params)
            unpenalised = options | {"reg_lambda": 0, "min_child_weight": 0}
            fit(table, unpenalised, given_hessians([1, 0, 1, -1]))
            n_leaves, predictions = fit(table, unpenalised, given_hessians(0))
            assert (n_leaves, set(predictions)) == (1, {0.5})
        assert fit(table, {"min_child_samples": HUGE, "min_data_per_group": HUGE})[0] == 1


@isolated
def test_hessians_that_are_zero_or_negative():
    many = {"data": np.tile(X, (30, 1)), "label": np.tile(Y, 30)}  # enough for narrow cells
    for table in [many, *TABLES_WITH_NO_SPLIT.values(), *OTHER_TABLES.values()]:
        for params in [{}, {"reg_lambda": 0, "min_child_weight": 0}, OTHER_PARAMS[-1]]:
            fit(table, params, given_hessians([1, 1, 1, -1]))
            for hessian in 0, -1:  # such a loss has no minimum to step towards
                n_leaves, predictions = fit(table, params, given_hessians(hessian))
                assert (n_leaves, set(predictions)) == (1, {0.5})


@isolated
def test_category_codes_at_the_end_of_each_width():
    is_marked, params = X[:, 0] > 0, {"eta": 1, "reg_lambda": 0, "max_depth": 1}
    for code in 254, 255, 256, 65_535, 65_536, 200_000:
        column = np.where(is_marked, code, np.resize([0, 1, np.nan], N_ROWS))
        table = {"data": with_first_column(column), "label": is_marked, **CATEGORICAL}
        np.testing.assert_allclose(fit(table, params)[1], is_marked, atol=1e-6)


def test_category_codes_far_beyond_the_rows_get_a_warning():
    table = {"data": with_first_column(np.where(X[:, 0] > 0, 2**20, 0)), **CATEGORICAL}
    with pytest.warns(UserWarning, match="categorical .* 0 has codes up to about 1,048,577"):
        fit(table, {"max_depth": 1})


@pytest.mark.parametrize(
    ("table", "params", "words"),
    [
        ({"weight": Y * 0}, {}, "weight is zero"),
        ({"data": with_first_column(2**24), **CATEGORICAL}, {}, "categor"),
        ({}, {"max_bin": 1}, "max_bin"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(table, params, words):
    with pytest.raises(XGBoostError, match=words):
        fit(table, params)

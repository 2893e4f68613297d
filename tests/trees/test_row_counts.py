"""min_child_samples, and the rules for rare categories: exact counts, whatever rows weigh."""

import numpy as np
import pandas as pd
import pytest

import lumenboost as xgb
from lumenboost._trees.fixed_point import Quantizer, rows_in
from lumenboost._trees.sampling import RowSample
from tests.support import reference_tree
from tests.support.kernels import undeclared
from tests.trees.test_exact import as_sparse, assert_same_tree, make_table, trees

HESSIANS = {
    "equal": lambda rng, n: np.full(n, 0.37),
    "uniform": lambda rng, n: rng.uniform(0.1, 1, n),
    "wild": lambda rng, n: np.exp(rng.normal(size=n) * 12),
    "some zero or negative": lambda rng, n: rng.integers(-1, 3, n),
}


@pytest.mark.parametrize("n_rows", [1, 1000, 140_000])
@pytest.mark.parametrize("kind", HESSIANS)
def test_any_sum_of_cells_tells_its_rows_and_keeps_its_value(kind, n_rows):
    rng = np.random.default_rng(n_rows)
    g, h = np.float32([rng.standard_cauchy(n_rows)]), np.float32([HESSIANS[kind](rng, n_rows)])
    kept = rng.random(n_rows) < 0.9
    cells = Quantizer(n_rows, 1, 2).quantize_with_counts(RowSample(g, h, kept))
    assert cells.totals[0].tolist() == cells.wide[0].sum(axis=0).tolist()
    for share in 0, 0.01, 0.5, 1:
        chosen = rng.random(n_rows) < share
        sums = cells.wide[0, chosen].sum(axis=0)
        assert undeclared(rows_in)(*sums.tolist(), cells.rows_per_hessian) == (chosen & kept).sum()
        for values, total in zip((g[0], h[0]), sums * cells.units[0], strict=True):
            exact = values[chosen & kept].sum(dtype=float)
            assert total == pytest.approx(exact, abs=1e-8 * np.abs(values).sum(dtype=float) + 1e-30)


def leaf_counts(booster, matrix):
    leaves = booster.predict(matrix, pred_leaf=True).astype(int).reshape(matrix.num_row(), -1)
    return np.concatenate([np.unique(column, return_counts=True)[1] for column in leaves.T])


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"objective": "binary:logistic"},
        {"objective": "multi:softprob", "num_class": 3},
        {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"},
        {"objective": "binary:logistic", "tree_method": "approx"},
        {"objective": "binary:logistic", "grow_policy": "lossguide", "max_leaves": 50},
        {"objective": "binary:logistic", "extra_trees": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_smallest_leaf_has_exactly_so_many_rows(params, is_weighted):
    X, y = make_table(0, 1500)
    rng = np.random.default_rng(1)
    X[:, 4] = rng.integers(0, 30, len(X))
    labels = np.digitize(y, [-0.5, 0.5] if "num_class" in params else [0]) if params else y
    weights = np.exp(3 * rng.normal(size=len(y))) if is_weighted else None
    matrix = xgb.DMatrix(X, labels, weight=weights, feature_types=[*"qqqq", "c"])
    settings = {"min_data_in_leaf": 23, "max_depth": 9, "min_child_weight": 0, **params}
    assert leaf_counts(xgb.train(settings, matrix, 8), matrix).min() == 23


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic"])
def test_counts_hold_in_a_table_large_enough_for_narrow_cells(objective):
    X, y = make_table(1, 70_000)
    matrix = xgb.DMatrix(X, y > 0)
    params = {"objective": objective, "min_child_samples": 300, "max_depth": 10}
    assert leaf_counts(xgb.train(params, matrix, 4), matrix).min() == 300


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_no_better_split_with_enough_rows_is_missed(seed, is_sparse):
    X, y = make_table(seed, 200)
    h = np.float32(
        HESSIANS["uniform" if seed % 2 else "equal"](np.random.default_rng(seed), len(y))
    )
    g, matrix = np.float32(-y), xgb.DMatrix(as_sparse(X) if is_sparse else X)
    params = {"eta": 1, "lambda": 1, "alpha": 0, "gamma": 0, "max_delta_step": 0, "max_depth": 4}
    params |= {"min_child_weight": 0, "min_child_samples": 5 + 4 * seed, "base_score": 0}
    exact, hist = (
        xgb.train(params | {"tree_method": method}, matrix, 1, obj=lambda *_: (g, h))
        for method in ("exact", "hist")
    )
    assert_same_tree(trees(exact)[0], reference_tree.grow(X, np.float64(g), np.float64(h), params))
    np.testing.assert_allclose(hist.predict(matrix), exact.predict(matrix), atol=1e-6)


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_only_rows_that_a_tree_learns_from_are_counted(method):
    X, y = make_table(2, 600)
    weights = np.random.default_rng(0).integers(0, 3, len(y))
    params = {"min_child_samples": 30, "tree_method": method}
    booster = xgb.train(params, xgb.DMatrix(X, y, weight=weights), 5)
    assert leaf_counts(booster, xgb.DMatrix(X[weights > 0])).min() == 30
    sampled = xgb.train(params | {"subsample": 0.5}, xgb.DMatrix(X, y), 5)
    assert min(tree.nodes["cover"].min() for tree in trees(sampled)) == 30


def test_more_than_half_the_rows_leave_no_split():
    matrix = xgb.DMatrix(np.arange(10)[:, None], np.arange(10) > 0)
    sizes = [len(trees(xgb.train({"min_child_samples": m}, matrix, 1))[0].nodes) for m in (5, 6)]
    assert sizes == [3, 1]


# ---- Rare categories -----------------------------------------------------------------------------


def shops(seed, n_rows=3000):
    """Ten large shops differ. Hundreds of small ones do not."""
    rng = np.random.default_rng(seed)
    shop = np.where(
        rng.random(n_rows) < 0.6, rng.integers(0, 10, n_rows), rng.integers(10, 600, n_rows)
    )
    X = pd.DataFrame({"shop": pd.Categorical(shop, range(600)), "x": rng.normal(size=n_rows)})
    return X, (shop < 10) * (shop % 3 - 1.0) + X["x"] / 2 + rng.normal(size=n_rows)


@pytest.mark.parametrize("name", ["cat_smooth", "min_data_per_group"])
def test_rare_levels_stop_overfitting(name):
    (X, y), (X_new, y_new) = shops(0), shops(1)
    params = {"max_depth": 3, "eta": 0.2}
    plain, guarded = (xgb.train(params | own, xgb.DMatrix(X, y), 40) for own in ({}, {name: 15}))
    errors = [np.mean((each.inplace_predict(X_new) - y_new) ** 2) for each in (plain, guarded)]
    assert errors[1] - 1 < (errors[0] - 1) / 2  # beyond the noise


def best_run(codes, g, h, smooth, fewest):
    """The categories on the listed side of the best split, and its gain."""

    def score(rows):
        return g[rows].sum() ** 2 / (h[rows].sum() + 1)

    def rank(code):
        rows = codes == code
        return -(g[rows].sum() + smooth * g.mean()) / (h[rows].sum() + smooth * h.mean() + 1)

    order = sorted(np.flatnonzero(np.bincount(codes) >= fewest), key=rank)
    runs = [end[:size] for end in (order, order[::-1]) for size in range(1, len(order) + 1)]
    gains = [score(np.isin(codes, run)) + score(~np.isin(codes, run)) for run in runs]
    return set(runs[np.argmax(gains)]), max(gains) - score(codes >= 0)


@pytest.mark.parametrize(("smooth", "fewest"), [(0, 12), (7.5, 0), (20, 30), (0.5, 0)])
@pytest.mark.parametrize("kind", ["equal", "uniform"])
def test_categories_are_ranked_and_left_out_as_documented(kind, smooth, fewest):
    rng = np.random.default_rng(fewest)
    codes = np.minimum(rng.geometric(0.08, 900), 50)
    g = np.float32(rng.normal(size=51)[codes] + rng.normal(size=900) + 2)
    h, matrix = (
        np.float32(HESSIANS[kind](rng, 900)),
        xgb.DMatrix(codes[:, None], feature_types=["c"]),
    )
    params = {"max_depth": 1, "cat_smooth": smooth, "min_data_per_group": fewest}
    (tree,) = trees(xgb.train(params, matrix, 1, obj=lambda *_: (g, h)))
    listed, gain = best_run(codes, np.float64(g), np.float64(h), smooth, max(fewest, smooth))
    right = set(tree.categories)
    assert (
        right if tree.nodes[0]["default_left"] else set(range(codes.max() + 1)) - right
    ) == listed
    assert tree.nodes[0]["gain"] == pytest.approx(gain, rel=1e-4)


@pytest.mark.parametrize(("fewest", "chosen"), [(3, 2), (4, 1)])
def test_a_rare_one_of_few_categories_is_not_split_off(fewest, chosen):
    codes = np.repeat([0, 1, 2], [50, 50, 3])
    matrix = xgb.DMatrix(codes[:, None], np.array([0, -1, 50])[codes], feature_types=["c"])
    (tree,) = trees(xgb.train({"max_depth": 1, "min_data_per_group": fewest}, matrix, 1))
    assert tree.categories.tolist() == [chosen]


def test_the_rivals_of_an_explained_split_keep_the_same_rules():
    X, y = shops(3)
    matrix, params = xgb.DMatrix(X, y), {"min_child_samples": 700, "cat_smooth": 9, "max_depth": 1}
    explained = xgb.train(params, matrix, 1).explain_split(0, 0, matrix)
    (rival,) = explained.rivals
    (alone,) = trees(xgb.train(params, xgb.DMatrix(X[[rival.feature]], y), 1))
    assert rival.gain == pytest.approx(alone.nodes[0]["gain"], rel=1e-4)
    assert min(rival.left.rows, rival.right.rows) >= 700

"""extra_trees: one random threshold for each feature at each node."""

import numpy as np
import pytest
import scipy.stats

import lumenboost as xgb
from tests.trees.test_exact import as_sparse, make_table, trees

METHODS = ["hist", "approx", "exact"]


def forest(X, y, n_trees, feature_types=None, **params):
    """Trees that all see the same gradients."""
    settings = {"extra_trees": True, "num_parallel_tree": n_trees, "min_child_weight": 0, **params}
    return trees(xgb.train(settings, xgb.DMatrix(X, y, feature_types=feature_types), 1))


@pytest.mark.parametrize("method", METHODS)
def test_thresholds_are_uniform_within_each_node(method):
    x = np.arange(201.0)
    grown = forest(x[:, None], x, 400, max_depth=2, tree_method=method, reg_lambda=0)
    roots = np.array([tree.nodes[0]["threshold"] for tree in grown])
    assert scipy.stats.kstest(roots / 200, "uniform").pvalue > 0.01
    lefts = [tree.nodes[tree.nodes[0]["left"]] for tree in grown if tree.nodes[0]["threshold"] > 40]
    assert all(node["left"] > 0 for node in lefts)  # no draw is wasted outside the node's values
    shares = [node["threshold"] / node["cover"] for node in lefts]
    assert scipy.stats.kstest(shares, "uniform").pvalue > 0.01


@pytest.mark.parametrize("method", METHODS)
def test_the_best_of_the_features_draws_is_taken(method):
    X = np.random.default_rng(0).random((2000, 3))
    grown = forest(X, 5 * X[:, 1] + X[:, 2], 100, max_depth=1, tree_method=method)
    counts = np.bincount([tree.nodes[0]["feature"] for tree in grown], minlength=3)
    assert counts[1] > 90


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_every_node_holds_the_rows_that_its_splits_send_there(method, is_sparse):
    X, y = make_table(0, 800)
    matrix = xgb.DMatrix(as_sparse(X) if is_sparse else X, y)
    params = {"extra_trees": True, "tree_method": method, "eta": 1, "lambda": 0, "base_score": 0}
    booster = xgb.train(params, matrix, 1)
    leaves = booster.predict(matrix, pred_leaf=True).astype(int)
    assert len(set(leaves)) > 20
    means = np.bincount(leaves, y)[leaves] / np.bincount(leaves)[leaves]
    np.testing.assert_allclose(booster.predict(matrix), means, atol=1e-5)


@pytest.mark.parametrize("direction", [0, 1, -1])
@pytest.mark.parametrize("method", METHODS)
def test_a_flag_is_always_split_from_its_absence(method, direction):
    x = np.where(np.arange(40) < 15, 1, np.nan)[:, None]
    grown = forest(x, x[:, 0] > 0, 5, tree_method=method, monotone_constraints=(direction,))
    plain = forest(
        x, x[:, 0] > 0, 5, tree_method=method, monotone_constraints=(direction,), extra_trees=False
    )
    assert [tree.nodes.tolist() for tree in grown] == [tree.nodes.tolist() for tree in plain]


@pytest.mark.parametrize("n_categories", [3, 8])
def test_each_split_of_the_ranked_categories_is_drawn(n_categories):
    codes = np.arange(240) % n_categories
    grown = forest(codes[:, None], codes**2, 100, ["c"], max_depth=1)
    sides = {tuple(tree.categories) for tree in grown}
    if n_categories == 3:
        assert sides == {(0,), (1,), (2,)}
    else:
        assert len(sides) >= 4
        assert sides <= {tuple(range(size)) for size in range(1, 8)}


def test_vector_leaves_and_monotone_constraints_are_kept():
    X, y = make_table(1, 500)
    params = {"extra_trees": True, "multi_strategy": "multi_output_tree"}
    params |= {"monotone_constraints": (1,)}
    booster = xgb.train(params, xgb.DMatrix(X, np.c_[y, X[:, 0] - y]), 20)
    grid = np.repeat(X[:30], 40, axis=0)
    grid[:, 0] = np.tile(np.linspace(-3, 3, 40), 30)
    steps = np.diff(booster.inplace_predict(grid).reshape(30, 40, 2), axis=1)
    assert steps.min() >= 0
    assert steps.max() > 0.1


@pytest.mark.parametrize("method", METHODS)
def test_the_seed_decides_the_draws(method):
    X, y = make_table(2)
    first, again, other = (
        forest(X, y, 1, seed=seed, tree_method=method)[0].nodes.tolist() for seed in (1, 1, 2)
    )
    assert first == again != other

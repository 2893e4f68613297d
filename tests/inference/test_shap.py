"""SHAP values and interactions against their definitions, summed over every subset of features."""

from functools import partial
from itertools import combinations
from math import comb

import numpy as np
import pytest
from scipy.stats import binom

from lumenboost._errors import XGBoostError
from lumenboost._inference import shap
from lumenboost._inference.shap_plan import count_points, gauss_legendre
from lumenboost._model.forest import Forest
from lumenboost._model.model import LinearModel
from lumenboost._model.tree import NO_CHILD
from tests.support.random_forests import (
    as_features,
    forest_of,
    goes_left,
    naive_margins,
    random_table,
    random_tree,
)

# Flows are float32, and the values here are of order 1 to 10.
TOLERANCE = {"atol": 5e-6, "rtol": 1e-6}

approximate_contributions = partial(shap.contributions, approximate=True)


def explain(method, booster, table, n_outputs=1, layout="rows", n_threads=1):
    base = np.full((len(table), n_outputs), 0.25, np.float32)
    return method(booster, as_features(table, layout), base, range(booster.n_rounds), n_threads)


def margins_of(forest, table, n_outputs=1):
    return naive_margins(forest, table, np.full((len(table), n_outputs), 0.25, np.float32))


def node_expectations(tree, table, known):
    """Return [n_nodes, n_rows, n_subsets, leaf_size], given flags [n_subsets, n_features]."""
    shape = (len(tree.nodes), len(table), len(known), tree.values.shape[1])
    expected = np.broadcast_to(tree.values[:, None, None], shape).astype(np.float64)
    for index, node in reversed(list(enumerate(tree.nodes))):
        if node["left"] != NO_CHILD:
            covers = tree.nodes["cover"][[node["left"], node["right"]]].astype(np.float64)
            fraction = covers[0] / covers.sum() if covers.any() else 0.5
            left = goes_left(tree, node, table[:, node["feature"]])
            share = np.where(known[:, node["feature"]], left[:, None], fraction)[..., None]
            expected[index] = share * expected[node["left"]] + (1 - share) * expected[node["right"]]
    return expected


def brute_force(forest, table, n_outputs):
    """Return the contributions and the interactions. A subset is numbered by its bits."""
    n = table.shape[1]
    known = np.arange(2**n)[:, None] >> np.arange(n) & 1 == 1
    worth = np.full((len(table), n_outputs, 2**n), 0.25)
    weights = forest.tree_weights or [1] * len(forest.trees)
    for tree, output, weight in zip(forest.trees, forest.tree_outputs, weights, strict=True):
        root = node_expectations(tree, table, known)[0].transpose(0, 2, 1)
        worth[:, output : output + root.shape[1]] += weight * root

    def index(features):
        """Shapley's weighted mean of the discrete derivative in some features."""
        subsets, slopes = np.flatnonzero(~known[:, features].any(axis=1)), worth
        for feature in features:
            slopes = slopes[..., np.arange(2**n) | 1 << feature] - slopes
        others = n - len(features)
        chances = [1 / (others + 1) / comb(others, known[s].sum()) for s in subsets]
        return slopes[..., subsets] @ chances

    values = np.stack([*(index([i]) for i in range(n)), worth[..., 0]], axis=-1)
    pairs = np.zeros((*values.shape, n + 1))
    for i, j in combinations(range(n), 2):
        pairs[..., i, j] = pairs[..., j, i] = index([i, j]) / 2
    pairs[..., range(n + 1), range(n + 1)] = values - pairs.sum(axis=-1)
    return values, pairs


def mixed_forest(rng, empty=0.0):
    sizes = [1, 2, 1, 1, 2, 1]
    trees = [
        random_tree(rng, n_leaves, 5, categorical=[1], leaf_size=size, empty=empty)
        for n_leaves, size in zip([1, 2, 5, 12, 25, 40], sizes, strict=True)
    ]
    return forest_of(trees, [1, 0, 0, 1, 0, 0], rng.random(6))


@pytest.mark.parametrize("layout", ["rows", "sparse"])
@pytest.mark.parametrize("empty", [0.0, 0.5])
@pytest.mark.parametrize("seed", range(3))
def test_values_and_interactions_are_shapleys(seed, empty, layout):
    """Features recur on paths, one is never used, and with `empty` some subtrees have no cover."""
    rng = np.random.default_rng(seed)
    forest, table = mixed_forest(rng, empty), random_table(rng, 37, 6, categorical=[1])
    values, pairs = brute_force(forest, table, 2)
    found = explain(shap.contributions, forest, table, 2, layout)
    np.testing.assert_allclose(found, values, **TOLERANCE)
    np.testing.assert_allclose(found.sum(axis=-1), margins_of(forest, table, 2), **TOLERANCE)
    found = explain(shap.interactions, forest, table, 2, layout)
    np.testing.assert_allclose(found, pairs, **TOLERANCE)
    np.testing.assert_array_equal(found, found.swapaxes(-1, -2))


@pytest.mark.parametrize("n_features", range(1, 12))
def test_paths_with_many_features(n_features):
    """Each size of quadrature rule is exact, also when it takes more than one pass."""
    rng = np.random.default_rng(n_features)
    tree = random_tree(rng, n_features + 3, n_features, chain=True)
    tree.nodes["feature"] = np.arange(len(tree.nodes)) // 2 % n_features
    forest, table = forest_of([tree]), random_table(rng, 6, n_features)
    values, pairs = brute_force(forest, table, 1)
    np.testing.assert_allclose(explain(shap.contributions, forest, table), values, **TOLERANCE)
    np.testing.assert_allclose(explain(shap.interactions, forest, table), pairs, **TOLERANCE)


@pytest.mark.parametrize(("depth", "n_features"), [(300, 300), (2000, 7)])
def test_very_deep_trees_sum_to_the_margin(depth, n_features):
    rng = np.random.default_rng(depth)
    tree = random_tree(rng, depth + 1, n_features, chain=True)
    splits = tree.nodes["left"] != NO_CHILD
    tree.nodes["default_left"][splits] = tree.nodes["left"][splits] % 2 == 0  # on, to the bottom
    table = random_table(rng, 20, n_features, missing=0.97)
    table[0] = np.nan
    forest = forest_of([tree])
    values = explain(shap.contributions, forest, table)
    np.testing.assert_allclose(values.sum(axis=-1), margins_of(forest, table), atol=1e-4)
    pairs = explain(shap.interactions, forest, table[:2])
    np.testing.assert_allclose(pairs.sum(axis=-1), values[:2], atol=1e-4)


@pytest.mark.parametrize("n", [65, 200, 2000])
def test_fewer_points_suffice_for_long_paths(n):
    """The integrand is a mixture of tᵏ(1 − t)ⁿ⁻ᵏ, each weighted by at most C(n, k)."""
    points, weights = gauss_legendre(count_points(np.array(n - 1))).T
    integrals = binom.pmf(np.arange(n - 1)[:, None], n - 2, points) @ weights
    assert np.abs(integrals - 1 / (n - 1)).sum() < 1e-12


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_the_units_of_leaves_and_covers_do_not_matter(scale):
    rng = np.random.default_rng(0)
    tree, table = random_tree(rng, 30, 4), random_table(rng, 20, 4)
    expected = explain(shap.contributions, forest_of([tree]), table)[..., :-1]
    tree.values[...] *= scale
    tree.nodes["cover"] /= scale
    found = explain(shap.contributions, forest_of([tree]), table)[..., :-1]
    np.testing.assert_allclose(found / scale, expected, **TOLERANCE)


@pytest.mark.parametrize(
    "method", [shap.contributions, shap.interactions, approximate_contributions]
)
def test_threads_and_neighbouring_rows_change_no_bit(method):
    rng = np.random.default_rng(1)
    forest, table = mixed_forest(rng), random_table(rng, 1200, 5, categorical=[1])
    expected = explain(method, forest, table, 2)
    np.testing.assert_array_equal(explain(method, forest, table, 2, n_threads=3), expected)
    np.testing.assert_array_equal(explain(method, forest, table[777:778], 2), expected[777:778])


@pytest.mark.parametrize("layout", ["rows", "sparse"])
def test_approximate_contributions_follow_the_rows_own_path(layout):
    rng = np.random.default_rng(2)
    tree = random_tree(rng, 25, 4, categorical=[1], leaf_size=2, empty=0.2)
    forest, table = forest_of([tree]), random_table(rng, 150, 4, categorical=[1])
    means = node_expectations(tree, table[:1], np.zeros((1, 4), bool))[:, 0, 0]
    expected = np.zeros((150, 2, 5))
    expected[..., -1] = 0.25 + means[0]
    for row, values in enumerate(table):
        parent = 0
        while (node := tree.nodes[parent])["left"] != NO_CHILD:
            child = node["left" if goes_left(tree, node, values[node["feature"]]) else "right"]
            expected[row, :, node["feature"]] += means[child] - means[parent]
            parent = child
    found = explain(approximate_contributions, forest, table, 2, layout)
    np.testing.assert_allclose(found, expected, **TOLERANCE)
    pairs = explain(partial(shap.interactions, approximate=True), forest, table, 2, layout)
    np.testing.assert_array_equal(pairs, found[..., None] * np.eye(5))


@pytest.mark.parametrize("layout", ["rows", "sparse"])
def test_a_linear_model_credits_each_term(layout):
    model = LinearModel(np.float32([[2, 1], [-3, 0]]), np.float32([1, 2]))
    table = np.float32([[1, 2], [np.nan, -1]])
    expected = np.array([[[2, -6, 1.25], [1, 0, 2.25]], [[0, 3, 1.25], [0, 0, 2.25]]])
    for method in (shap.contributions, approximate_contributions):
        np.testing.assert_array_equal(explain(method, model, table, 2, layout), expected)
    pairs = explain(shap.interactions, model, table, 2, layout)
    np.testing.assert_array_equal(pairs, expected[..., None] * np.eye(3))


@pytest.mark.parametrize("n_stumps", [0, 2])
def test_without_splits_there_is_only_the_bias(n_stumps):
    stumps = [random_tree(np.random.default_rng(seed), 1, 1) for seed in range(n_stumps)]
    forest, table = forest_of(stumps) if stumps else Forest(), np.ones((3, 2), np.float32)
    for method in (shap.contributions, shap.interactions, approximate_contributions):
        found = explain(method, forest, table).reshape(3, -1)
        np.testing.assert_allclose(found[:, -1:], margins_of(forest, table), **TOLERANCE)
        assert not found[:, :-1].any()


def test_a_tree_without_covers_is_refused():
    tree = random_tree(np.random.default_rng(3), 5, 2)
    tree.nodes["cover"] = 0
    with pytest.raises(XGBoostError, match="sum_hessian"):
        explain(shap.contributions, forest_of([tree]), np.ones((3, 2), np.float32))

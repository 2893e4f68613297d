"""Interventional SHAP values against their definition: every mix of a row and a background row."""

from math import comb

import numpy as np
import pytest

from lumenboost._inference import (
    leaf_patterns,
    shap,
    shap_background,
    shap_effects,
    shap_interventional,
)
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
from tests.support.shapley import brute_force

# Effects are float32, and the values here are of order 1 to 10.
TOLERANCE = {"atol": 5e-6, "rtol": 1e-6}


def explain(booster, table, background, n_outputs=1, *, layout="rows", n_threads=1, **options):
    weights = options.get("weights", np.ones(len(background)))
    sources = np.array(options.get("sources", range(table.shape[1])))
    arguments = weights / weights.sum(), sources, n_outputs, range(booster.n_rounds), n_threads
    digested = shap.Background(booster, as_features(background, layout), *arguments)
    base = np.full((len(table), n_outputs), 0.25, np.float32)
    return digested.contributions(as_features(table, layout), base)


def margins_of(forest, n_outputs=1):
    return lambda table: naive_margins(forest, table, np.full((len(table), n_outputs), 0.25))


def mixed_forest(rng):
    trees = [
        random_tree(rng, n_leaves, 5, categorical=[1], leaf_size=size)
        for n_leaves, size in zip([1, 2, 5, 12, 25, 90], [1, 2, 1, 1, 2, 1], strict=True)
    ]
    return forest_of(trees, [1, 0, 0, 1, 0, 0], rng.random(6))


def chain(rng, depth, n_features):
    """Return a tree that splits on each feature in turn. Missing values go on, to the bottom."""
    tree = random_tree(rng, depth + 1, n_features, chain=True)
    tree.nodes["feature"] = np.arange(len(tree.nodes)) // 2 % n_features
    tree.nodes["default_left"] = tree.nodes["left"] % 2 == 0
    return tree


def by_pairs(tree, table, background):
    """Walk each pair of rows down the tree, and branch where they part. No subsets are needed."""
    values = np.zeros((len(table), table.shape[1]))
    lefts = [
        [goes_left(tree, node, rows[:, node["feature"]]) for node in tree.nodes]
        for rows in (table, background)
    ]
    for row, other in np.ndindex(len(table), len(background)):
        pending = [(0, frozenset(), frozenset())]
        while pending:
            index, ours, theirs = pending.pop()
            node = tree.nodes[index]
            if node["left"] == NO_CHILD:
                worth = tree.values[index, 0] / comb(len(ours) + len(theirs), len(ours))
                values[row, list(ours)] += worth / max(len(ours), 1)
                values[row, list(theirs)] -= worth / max(len(theirs), 1)
                continue
            feature = int(node["feature"])
            our_child = node["left" if lefts[0][index][row] else "right"]
            their_child = node["left" if lefts[1][index][other] else "right"]
            if our_child == their_child:
                pending.append((our_child, ours, theirs))
                continue
            if feature not in theirs:
                pending.append((our_child, ours | {feature}, theirs))
            if feature not in ours:
                pending.append((their_child, ours, theirs | {feature}))
    return values / len(background)


@pytest.fixture(params=[0, np.inf], ids=["pairs", "subsets"])
def either_method(request, monkeypatch):
    monkeypatch.setattr(shap_effects, "_SUBSETS_PER_PATTERN", request.param)


@pytest.mark.usefixtures("either_method")
@pytest.mark.parametrize("layout", ["rows", "columns", "sparse"])
@pytest.mark.parametrize("n_background", [1, 30])
def test_values_are_shapleys(n_background, layout):
    """Features recur on paths, one is never used, and some background rows have no weight."""
    rng = np.random.default_rng(n_background)
    forest, weights = mixed_forest(rng), np.r_[1, rng.integers(4, size=n_background - 1)] * 0.3
    table, background = (random_table(rng, n, 6, categorical=[1]) for n in (37, n_background))
    found = explain(forest, table, background, 2, layout=layout, weights=weights)
    expected = brute_force(margins_of(forest, 2), table, background, weights)
    np.testing.assert_allclose(found, expected, **TOLERANCE)


@pytest.mark.usefixtures("either_method")
@pytest.mark.parametrize("n_features", [7, 8, 9, 15, 16, 17, 33, 70])
def test_paths_of_many_features(n_features):
    """Around each width at which a pattern, or the sums of a subset, take more room."""
    rng = np.random.default_rng(n_features)
    tree = chain(rng, n_features + 9, n_features)
    table, background = (random_table(rng, n, n_features, missing=0.85) for n in (12, 40))
    found = explain(forest_of([tree]), table, background)[:, 0]
    np.testing.assert_allclose(found[:, :-1], by_pairs(tree, table, background), **TOLERANCE)


@pytest.mark.parametrize(("depth", "n_features"), [(300, 300), (2000, 7)])
def test_very_deep_trees_sum_to_the_margin(depth, n_features):
    rng = np.random.default_rng(depth)
    forest = forest_of([chain(rng, depth, n_features)])
    table, background = (random_table(rng, n, n_features, missing=0.97) for n in (20, 50))
    table[0] = background[0] = np.nan
    values = explain(forest, table, background)
    np.testing.assert_allclose(values.sum(axis=-1), margins_of(forest)(table), **TOLERANCE)


def test_columns_of_one_source_are_one_player():
    rng = np.random.default_rng(0)
    forest, sources = mixed_forest(rng), [0, 1, 2, 1, 0]
    table, background = (random_table(rng, n, 5, categorical=[1]) for n in (20, 15))
    expected = brute_force(margins_of(forest, 2), table, background, sources=sources)
    found = explain(forest, table, background, 2, sources=sources)
    np.testing.assert_allclose(found, expected, **TOLERANCE)
    apart = explain(forest, table, background, 2)
    assert np.abs(apart[..., 0] + apart[..., 4] - expected[..., 0]).max() > 0.01


@pytest.mark.usefixtures("either_method")
def test_a_feature_in_which_no_row_differs_has_no_effect_at_all():
    rng = np.random.default_rng(0)
    table, background = (random_table(rng, n, 5, categorical=[1]) for n in (50, 60))
    table[:, 2] = background[:, 2] = 0.1
    found = explain(mixed_forest(rng), table, background, 2, weights=rng.random(60))
    assert not found[..., 2].any()


@pytest.mark.parametrize("layout", ["rows", "sparse"])
def test_a_long_background_counts_as_its_distinct_rows_with_weights(layout, monkeypatch):
    monkeypatch.setattr(shap, "_CELLS_AT_ONCE", 0)
    rng = np.random.default_rng(0)
    forest = forest_of([*mixed_forest(rng).trees, chain(rng, 25, 20)])
    table, distinct = (random_table(rng, n, 20, categorical=[1], missing=0.6) for n in (30, 700))
    picks = np.sort(rng.integers(700, size=9000))
    expected = explain(forest, table, distinct, 2, weights=np.bincount(picks, minlength=700))
    found = explain(forest, table, distinct[picks], 2, layout=layout)
    np.testing.assert_allclose(found, expected, **TOLERANCE)


def test_leaves_may_be_taken_a_few_at_a_time(monkeypatch):
    rng = np.random.default_rng(0)
    forest = mixed_forest(rng)
    table, background = (random_table(rng, n, 5, categorical=[1]) for n in (40, 600))
    expected = explain(forest, table, background, 2)
    monkeypatch.setattr(shap_background, "_BATCH_BYTES", 10_000)
    monkeypatch.setattr(shap_background, "_KEPT_BYTES", 0)
    monkeypatch.setattr(leaf_patterns, "_SCRATCH_VECTORS", 0)
    monkeypatch.setattr(shap_interventional, "CYCLES_PER_CALL", 100)
    np.testing.assert_allclose(explain(forest, table, background, 2), expected, **TOLERANCE)


@pytest.mark.usefixtures("either_method")
def test_threads_and_neighbouring_rows_change_no_bit():
    rng = np.random.default_rng(1)
    forest = forest_of([*mixed_forest(rng).trees, chain(rng, 25, 20)])
    table, background = (random_table(rng, n, 20, categorical=[1]) for n in (9000, 600))
    expected = explain(forest, table, background, 2)
    np.testing.assert_allclose(expected.sum(axis=-1), margins_of(forest, 2)(table), **TOLERANCE)
    np.testing.assert_array_equal(explain(forest, table, background, 2, n_threads=3), expected)
    for rows in (slice(7777, 7778), slice(100, 700), slice(0, 0)):
        np.testing.assert_array_equal(explain(forest, table[rows], background, 2), expected[rows])


@pytest.mark.parametrize("layout", ["rows", "sparse"])
def test_a_linear_model_credits_each_terms_distance_from_its_mean(layout):
    rng = np.random.default_rng(0)
    model = LinearModel(np.float32([[2, 1], [-3, 0], [1, 5]]), np.float32([1, 2]))
    table, background = np.float32(rng.choice([np.nan, -1, 0, 0.3, 2], (2, 9, 3)))
    weights = rng.random(9)
    expected = brute_force(
        lambda rows: np.nan_to_num(rows) @ model.weights + model.bias + 0.25,
        table,
        background,
        weights,
    )
    found = explain(model, table, background, 2, layout=layout, weights=weights)
    np.testing.assert_allclose(found, expected, **TOLERANCE)


@pytest.mark.parametrize("n_stumps", [0, 2])
def test_without_splits_there_is_only_the_bias(n_stumps):
    stumps = [random_tree(np.random.default_rng(seed), 1, 1) for seed in range(n_stumps)]
    forest, table = forest_of(stumps) if stumps else Forest(), np.ones((3, 2), np.float32)
    found = explain(forest, table, table)
    np.testing.assert_allclose(found[..., -1], margins_of(forest)(table), **TOLERANCE)
    assert not found[..., :-1].any()


def test_covers_are_not_needed():
    rng = np.random.default_rng(3)
    tree, table = random_tree(rng, 5, 2), random_table(rng, 9, 2)
    expected = explain(forest_of([tree]), table, table)
    tree.nodes["cover"] = 0
    np.testing.assert_array_equal(explain(forest_of([tree]), table, table), expected)

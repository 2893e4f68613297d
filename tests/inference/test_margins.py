"""Every way of finding leaves gives, bit for bit, what a plain walk gives."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse

from lumenboost._data.tables.adapters import adapt
from lumenboost._data.tables.features import ArrayFeatures
from lumenboost._errors import XGBoostError
from lumenboost._inference import margins as inference
from lumenboost._inference import rows
from lumenboost._inference.margins import add_margins, add_trees, leaf_indices, prepare
from lumenboost._inference.slicing import add_sliced
from lumenboost._inference.walk import add_walked
from lumenboost._model.forest import Forest
from lumenboost._model.model import LinearModel
from lumenboost._model.tree import NO_CHILD, Tree
from tests.support.random_forests import (
    as_features,
    forest_of,
    naive_leaves,
    naive_margins,
    random_table,
    random_tree,
)

LAYOUTS = ["rows", "columns", "sparse"]


def everything(forest):
    return range(forest.n_rounds)


def assert_all_methods_agree(forest, table, n_outputs=1, layout="rows", n_threads=1):
    base = np.random.default_rng(0).normal(size=(len(table), n_outputs)).astype(np.float32)
    expected = naive_margins(forest, table, base)
    features, prepared = as_features(table, layout), prepare(forest, everything(forest))
    walked, sliced, by_output, first = base.copy(), base.copy(), base.T.copy(), base[:3].copy()
    add_walked(prepared.packed, features, walked, n_threads)
    add_sliced(prepared.sliced, features, sliced, 1000, n_threads)
    add_trees(forest.trees, forest.tree_outputs, forest.tree_weights, features, by_output, 1)
    add_margins(forest, as_features(table[:3], layout), first, everything(forest), 1)
    np.testing.assert_array_equal(walked, expected)
    np.testing.assert_array_equal(sliced, expected)
    np.testing.assert_array_equal(by_output.T, expected)
    np.testing.assert_array_equal(first, expected[:3])
    for row in range(min(len(table), 30)):
        alone = base[row : row + 1].copy()
        assert prepared.single_rows.add_dense(table[row : row + 1], alone)
        np.testing.assert_array_equal(alone[0], expected[row])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("categorical", [(), (1, 4)])
@pytest.mark.parametrize("seed", range(3))
def test_mixed_forests(seed, categorical, layout):
    """Stumps, scalar and vector leaves, weights, and missing, infinite and invalid values."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 3], 20)
    trees = [
        random_tree(rng, n_leaves, 6, categorical=categorical, leaf_size=size)
        for n_leaves, size in zip([1, 2, *rng.integers(3, 40, 18)], sizes, strict=True)
    ]
    outputs = [rng.integers(3) if size == 1 else 0 for size in sizes]
    forest = forest_of(trees, outputs, rng.random(20) if seed else None)
    table = random_table(rng, 700, 7, categorical=categorical)
    assert_all_methods_agree(forest, table, 3, layout, n_threads=1 + seed)


@pytest.mark.parametrize("n_left_out", [0, 64, 30_000])
def test_a_split_of_many_categories_is_kept_as_its_runs(n_left_out):
    rng = np.random.default_rng(n_left_out)
    left_out = rng.choice(np.arange(1, 100_000, 2), n_left_out, replace=False)
    codes = np.delete(np.arange(100_001, dtype=np.int32), left_out)
    stump = random_tree(rng, 2, 1, categorical=[0])
    stump.nodes["category_count"][0] = len(codes)
    forest = forest_of([Tree(stump.nodes, stump.values, stump.values, codes)] * 2)
    assert len(prepare(forest, everything(forest)).packed.run_ends) == 4 * (n_left_out + 1)
    probes = np.r_[0, 100_000, 100_001, left_out[:200], rng.integers(100_000, size=400)]
    assert_all_methods_agree(forest, probes.astype(np.float32)[:, None])


@pytest.mark.parametrize("n_rows", [1, 15, 16, 17, 63, 128, 129, 511, 512, 513, 1025])
def test_any_number_of_rows(n_rows):
    rng = np.random.default_rng(n_rows)
    forest = forest_of([random_tree(rng, 4, 3) for _ in range(130)])
    assert_all_methods_agree(forest, random_table(rng, n_rows, 3))


@pytest.mark.parametrize("n_leaves", [2, 16, 17, 32, 33, 64, 65, 255, 256, 257, 512, 513, 4100])
def test_every_leaf_of_a_large_tree_is_reached(n_leaves):
    """One feature with n − 1 thresholds: the sizes straddle each level of the search tree too."""
    tree = random_tree(np.random.default_rng(n_leaves), n_leaves, 1)
    pending, n_passed = [0], 0
    while pending:  # number the thresholds in order; ~node stands for the split itself
        node = pending.pop()
        if node < 0:
            n_passed += 1
            tree.nodes["threshold"][~node] = n_passed
        elif tree.nodes["left"][node] != NO_CHILD:
            pending += [tree.nodes["right"][node], ~node, tree.nodes["left"][node]]
    table = np.arange(0, n_leaves, 0.5, dtype=np.float32)[:, None]
    assert len(set(naive_leaves(tree, table))) == n_leaves
    for layout in ("rows", "sparse"):
        assert_all_methods_agree(forest_of([tree]), table, layout=layout)


def test_a_chain_thousands_deep():
    tree = random_tree(np.random.default_rng(0), 3000, 1, chain=True)
    splits = np.flatnonzero(tree.nodes["left"] != NO_CHILD)
    tree.nodes["threshold"][splits] = np.arange(len(splits))
    tree.nodes["left"][splits] = np.arange(1, len(tree.nodes), 2)
    tree.nodes["right"][splits] = tree.nodes["left"][splits] + 1
    table = np.linspace(-1, 3001, 200, dtype=np.float32)[:, None]
    assert naive_leaves(tree, table).max() == len(tree.nodes) - 1
    assert_all_methods_agree(forest_of([tree]), table)


def test_no_value_is_below_a_nan_threshold():
    rng = np.random.default_rng(1)
    tree = random_tree(rng, 6, 2)
    tree.nodes["threshold"][0] = np.nan
    assert_all_methods_agree(forest_of([tree]), random_table(rng, 50, 2))


def test_stumps_need_no_columns():
    forest = forest_of([random_tree(np.random.default_rng(seed), 1, 1) for seed in range(20)])
    margins = np.zeros((5, 1), np.float32)
    features = ArrayFeatures(np.empty((5, 0), np.float32))
    add_margins(forest, features, margins, everything(forest), 1)
    np.testing.assert_allclose(
        margins, sum((tree.values[0, 0] for tree in forest.trees), np.float32(0))
    )
    assert_all_methods_agree(forest, np.zeros((5, 1), np.float32))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_leaf_ids_are_those_of_the_tree_even_after_pruning(layout):
    rng = np.random.default_rng(2)
    trees = [random_tree(rng, 30, 4, categorical=[0]) for _ in range(5)]
    for tree in trees:  # cut off a subtree; its nodes, and the stale split, stay in the arrays
        tree.nodes["left"][2] = tree.nodes["right"][2] = NO_CHILD
        tree.values[2] = 7
    table = random_table(rng, 300, 4, categorical=[0])
    expected = np.stack([naive_leaves(tree, table) for tree in trees], axis=1)
    np.testing.assert_array_equal(leaf_indices(trees, as_features(table, layout), 2), expected)
    assert_all_methods_agree(forest_of(trees), table, layout=layout)


def test_rounds_are_chosen_and_a_changed_forest_is_packed_again():
    rng = np.random.default_rng(3)
    forest = forest_of([random_tree(rng, 8, 3) for _ in range(9)], weights=rng.random(9))
    table = random_table(rng, 40, 3)

    def check(rounds):
        margins = np.zeros((40, 1), np.float32)
        expected = naive_margins(forest.sliced(rounds), table, margins)
        add_margins(forest, as_features(table), margins, rounds, 1)
        np.testing.assert_array_equal(margins, expected)

    for start in range(10):
        check(range(start, 9))
    assert len(forest.cache) <= 6
    forest = forest.reweighted(rng.random(9))
    check(range(8, 9))


def test_nothing_to_do():
    features, margins = as_features(np.zeros((3, 2), np.float32)), np.ones((3, 1), np.float32)
    add_margins(Forest(), features, margins, range(0), 1)
    add_trees([], [], None, features, margins.T, 1)
    assert (margins == 1).all()
    assert leaf_indices([], features, 1).shape == (3, 0)


def test_slicing_starts_once_walking_has_cost_as_much(monkeypatch):
    rng = np.random.default_rng(4)
    forest = forest_of([random_tree(rng, 32, 4)] * 100)
    table, sliced = random_table(rng, 1000, 4), []
    monkeypatch.setattr(inference, "add_sliced", lambda *a: sliced.append(add_sliced(*a)))
    results = np.zeros((30, 1000, 1), np.float32)
    for call, margins in enumerate(results):
        add_margins(forest, as_features(table), margins, everything(forest), 2)
        assert call or not sliced
    assert 0 < len(sliced) < len(results)
    assert (results == results[0]).all()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_long_job_is_cut_into_calls(monkeypatch, layout):
    """Python sees Ctrl-C only between kernel calls."""
    rng = np.random.default_rng(5)
    forest, table = forest_of([random_tree(rng, 20, 3)]), random_table(rng, 2100, 3)
    monkeypatch.setattr(rows, "CYCLES_PER_CALL", 1)
    sizes, run = [], rows.RowLoop.run

    def run_and_record(loop, *arguments):
        def call(team, n_tasks, block, out, *others):
            sizes.append(len(out))
            loop(team, n_tasks, block, out, *others)

        run(call, *arguments)

    monkeypatch.setattr(rows.RowLoop, "run", run_and_record)
    assert_all_methods_agree(forest, table, layout=layout, n_threads=2)
    assert max(sizes) == 1024


def test_a_wide_sparse_table_stays_sparse():
    rng = np.random.default_rng(6)
    narrow = [random_tree(rng, 20, 10) for _ in range(10)]
    table = random_table(rng, 2000, 10, missing=0.7)
    expected = naive_margins(forest_of(narrow), table, np.zeros((2000, 1), np.float32))
    for tree in narrow:
        tree.nodes["feature"] *= 100_000
    starts, columns, values = as_features(table, "sparse").rows(0, 2000)
    wide = scipy.sparse.csr_array((values, columns * 100_000, starts), shape=(2000, 10**6))
    features, prepared = adapt(wide)[0], prepare(forest_of(narrow), range(10))

    def predict_both_ways():
        margins = np.zeros((2, 2000, 1), np.float32)
        add_walked(prepared.packed, features, margins[0], 1)
        add_sliced(prepared.sliced, features, margins[1], 1000, 1)
        return margins

    assert (predict_both_ways() == expected).all()
    tracemalloc.start()
    predict_both_ways()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10**6


def test_shapes_that_would_overrun_are_refused():
    tree = random_tree(np.random.default_rng(7), 30, 5, leaf_size=2)
    forest, margins = forest_of([tree]), np.zeros((4, 2), np.float32)
    narrow, wide = (as_features(np.zeros((4, n), np.float32)) for n in (3, 5))
    with pytest.raises(XGBoostError, match="3 columns, but the model reads 5"):
        add_margins(forest, narrow, margins, range(1), 1)
    with pytest.raises(XGBoostError, match="3 columns, but the model reads 5"):
        leaf_indices([tree], narrow, 1)
    with pytest.raises(XGBoostError, match="3 columns, but the model reads 5"):
        add_margins(LinearModel.zeros(5, 2), narrow, margins, range(1), 1)
    with pytest.raises(XGBoostError, match="1 outputs"):
        add_trees([tree], [0], None, wide, np.zeros((1, 4), np.float32), 1)
    with pytest.raises(ValueError, match="3 rows, not 4"):
        add_margins(forest, wide, margins[:3], range(1), 1)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_linear_margins(layout):
    rng = np.random.default_rng(8)
    model = LinearModel(*(rng.normal(size=shape).astype(np.float32) for shape in [(5, 2), 2]))
    table = rng.normal(size=(600, 5)).astype(np.float32)
    table[rng.random(table.shape) < 0.3] = np.nan
    model.weights[4], table[:, 4] = 0, 0
    expected = 1 + model.bias + np.nan_to_num(table).astype(np.float64) @ model.weights
    table[:, 4] = np.inf  # a feature without weight has no effect, whatever its value
    margins = np.ones((600, 2), np.float32)
    add_margins(model, as_features(table, layout), margins, range(0), 2)
    np.testing.assert_allclose(margins, expected, atol=1e-6)


@pytest.mark.parametrize("n_columns", [7, 8, 9, 61])
@pytest.mark.parametrize("n_trees", [1, 3, 40])
def test_columns_in_use_may_lie_together_or_apart(n_columns, n_trees):
    rng = np.random.default_rng(n_columns)
    forest = forest_of([random_tree(rng, 6, n_columns) for _ in range(n_trees)])
    assert_all_methods_agree(forest, random_table(rng, 531, n_columns))


@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("n_trees", [1, 8, 141])
def test_single_rows_dense_and_sparse(n_trees, n_outputs):
    rng = np.random.default_rng(n_trees)
    trees = [random_tree(rng, rng.integers(4, 7), 9) for _ in range(n_trees)]
    forest = forest_of(trees, np.arange(n_trees) % n_outputs, rng.random(n_trees))
    table, start = random_table(rng, 60, 12, missing=0.3), np.ones((60, n_outputs), np.float32)
    expected = naive_margins(forest, table, start)
    single = prepare(forest, everything(forest)).single_rows
    # A double is first rounded to float32, as it was in training.
    just_below = np.where(np.isinf(table), table, np.nextafter(table.astype(np.float64), -np.inf))
    for source in (table, np.asfortranarray(table), just_below):
        dense, sparse = start.copy(), start.copy()
        for index, row in enumerate(source):
            present = np.flatnonzero(~np.isnan(row) | (index % 2 == 0)).astype(np.int32)
            entries = row[present], present, np.int32([0, len(present)])
            assert single.add_dense(row[None], dense[index, None])
            assert single.add_sparse(scipy.sparse.csr_array(entries, (1, 12)), sparse[index, None])
        np.testing.assert_array_equal(dense, expected)
        np.testing.assert_array_equal(sparse, expected)


def test_unusual_single_rows_are_left_to_the_general_path():
    forest = forest_of([random_tree(np.random.default_rng(9), 4, 3)])
    single, margins = prepare(forest, range(1)).single_rows, np.zeros((1, 1), np.float32)
    for dtype in (">f4", int, object):
        assert not single.add_dense(np.ones((1, 3), dtype), margins)
    for name, values in [
        *(("indices", columns) for columns in ([1, 0], [1, 1], [-1, 0], [0, 3])),
        *(("indptr", starts) for starts in ([0, 3], [1, 2], [0, -1], [0])),
    ]:
        row = scipy.sparse.csr_array(np.float32([[1, 1, 0]]))
        setattr(row, name, np.int32(values))
        assert not single.add_sparse(row, margins)
    assert not margins.any()

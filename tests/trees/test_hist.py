"""Each hist tree is audited in NumPy: its sums, its gains, and that no better split was missed."""

from unittest import mock

import numpy as np
import pytest
import scipy.sparse

import lumenboost
from lumenboost._trees.hist import grower, state
from lumenboost._trees.hist.partition import SPARE_ROWS, partition_block
from tests.support.kernels import undeclared


def make_table(rng, n_rows, n_columns):
    """Continuous, coarse, constant and gappy columns, and two that need codes of two bytes."""
    table = rng.normal(size=(n_rows, n_columns)).astype(np.float32)
    table[:, 1::3] = np.round(table[:, 1::3])
    table[:, 2] = 1
    table[:, 3:5] = np.round(table[:, 3:5] * 90 + rng.normal(size=(n_rows, 2)) * 90)
    gradients = np.sin(table[:, ::5] * 2).sum(axis=1) + (table[:, 3] > 30) + rng.normal(size=n_rows)
    for column in range(0, n_columns, 2):
        gaps = rng.random(n_rows) < 0.15
        table[gaps, column] = np.nan
        gradients += gaps * rng.normal()
    return table, gradients.astype(np.float32), rng.uniform(0.2, 1, n_rows).astype(np.float32)


def to_sparse(table):
    rows, columns = np.nonzero(~np.isnan(table))
    return scipy.sparse.csr_matrix((table[rows, columns], (rows, columns)), table.shape)


def grow(matrix, gradients, hessians, **params):
    booster = lumenboost.train(
        {"eta": 1, **params}, matrix, 1, obj=lambda *_: (gradients, hessians)
    )
    return booster._model.booster.trees[0]


def score(gradients, hessians):
    return gradients**2 / (hessians + 1)


def best_gain(table, thresholds, gradients, hessians):
    best, total = 0, (gradients.sum(), hessians.sum())
    for column, cuts in zip(table.T, thresholds, strict=True):
        bins = np.where(np.isnan(column), len(cuts) + 1, np.searchsorted(cuts, column, "right"))
        g, h = (np.bincount(bins, values, len(cuts) + 2) for values in (gradients, hessians))
        for missing_left in (0, 1):
            left = [sums[:-1].cumsum() + missing_left * sums[-1] for sums in (g, h)]
            right = [total[0] - left[0], total[1] - left[1]]
            gains = score(*left) + score(*right) - score(*total)
            best = max(best, gains[np.minimum(left[1], right[1]) > 1.001].max(initial=0))
    return best


def audit(tree, table, matrix, gradients, hessians, max_depth):
    starts, cuts = matrix.get_quantile_cut()
    thresholds = np.split(cuts, starts[1:-1].astype(int))
    pending = [(0, 0, np.arange(len(table)))]
    while pending:
        index, depth, rows = pending.pop()
        node, g, h = tree.nodes[index], gradients[rows].astype(float), hessians[rows].astype(float)
        noise = 1e-5 * score(g.sum(), h.sum()) + 1e-3
        best = best_gain(table[rows], thresholds, g, h) if depth < max_depth else 0
        assert node["cover"] == pytest.approx(h.sum(), rel=1e-5)
        assert node["gain"] >= best * (1 - 1e-4) - noise
        if node["left"] < 0:
            assert tree.values[index, 0] == pytest.approx(-g.sum() / (h.sum() + 1), abs=1e-4)
            continue
        column = table[rows, node["feature"]]
        left = np.where(np.isnan(column), node["default_left"], column < node["threshold"])
        children = score(g[left].sum(), h[left].sum()) + score(g[~left].sum(), h[~left].sum())
        assert node["gain"] == pytest.approx(children - score(g.sum(), h.sum()), 1e-4, noise)
        pending += [(node["left"], depth + 1, rows[left]), (node["right"], depth + 1, rows[~left])]


@pytest.mark.usefixtures("many_cores")
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    ("n_rows", "n_columns", "depth", "max_bin"),
    [
        (40, 5, 3, 256),
        (1500, 9, 9, 256),
        (3000, 101, 3, 256),
        (9000, 37, 3, 700),
        (40_000, 21, 4, 256),
    ],
)
def test_every_split_is_the_best_one(n_rows, n_columns, depth, max_bin, is_sparse):
    table, gradients, hessians = make_table(np.random.default_rng(n_rows), n_rows, n_columns)
    matrix = lumenboost.QuantileDMatrix(to_sparse(table) if is_sparse else table, max_bin=max_bin)
    tree = grow(matrix, gradients, hessians, max_depth=depth, max_bin=max_bin, nthread=3)
    assert len(tree.nodes) > 5
    audit(tree, table, matrix, gradients, hessians, depth)


@pytest.mark.parametrize("n_empty", [0, 70_000])
def test_every_split_of_one_hot_columns_is_the_best_one(n_empty):
    """Columns range from rare to common, so that both ways of routing rows are taken."""
    rng = np.random.default_rng(n_empty)
    table = np.where(rng.random((33_000, 300)) < np.geomspace(1e-3, 0.6, 300), 1, np.nan)
    effects = rng.normal(size=300) * (rng.random(300) < 0.1)
    gradients = np.float32(np.nan_to_num(table) @ effects + rng.normal(size=len(table)))
    hessians, padded = np.ones(len(table), np.float32), to_sparse(table)
    padded.resize(len(table), 300 + n_empty)
    tree = grow(lumenboost.QuantileDMatrix(padded), gradients, hessians, max_depth=4, nthread=2)
    audit(tree, table, lumenboost.QuantileDMatrix(to_sparse(table)), gradients, hessians, 4)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_narrow_sums_of_the_largest_values_do_not_overflow(sign, is_sparse):
    """Each column has a common code, which fills its cell at another pace."""
    rng = np.random.default_rng(0)
    table = np.float32(rng.random((60_000, 5)) < [0.001, 0.02, 0.06, 0.5, 0.999])
    largest = np.nextafter(np.float32(1), 0, dtype=np.float32)
    gradients = np.float32(sign * np.where(table[:, 0] + table[:, 1], -largest, largest))
    hessians = np.full(len(table), largest)
    matrix = lumenboost.QuantileDMatrix(to_sparse(table) if is_sparse else table)
    tree = grow(matrix, gradients, hessians, max_depth=2, nthread=1)
    assert len(tree.nodes) > 3
    audit(tree, table, matrix, gradients, hessians, 2)


def test_tiles_of_every_width_add_every_lane():
    rng = np.random.default_rng(0)
    table, hessians = rng.integers(0, 40, (500, 35)).astype(np.float32), np.ones(500, np.float32)
    for n_columns in range(1, 36):
        used = table[:, :n_columns]
        gradients = np.float32((used[:, -1] > 12) * 2 + (used[:, rng.integers(n_columns)] > 25))
        matrix = lumenboost.QuantileDMatrix(used)
        audit(grow(matrix, gradients, hessians, max_depth=2), used, matrix, gradients, hessians, 2)


SETTINGS = {
    "plain": {},
    "sampled": {"subsample": 0.6, "colsample_bytree": 0.5, "colsample_bynode": 0.7},
    "by gradient": {"subsample": 0.3, "sampling_method": "gradient_based"},
    "lossguide": {"grow_policy": "lossguide", "max_leaves": 40, "max_depth": 0},
    "few leaves": {"max_leaves": 21},
    "deep": {"max_depth": 14},
    "approx": {"tree_method": "approx"},
}


@pytest.fixture(scope="module")
def large():
    table, signal, _ = make_table(np.random.default_rng(0), 36_000, 70)
    return table, signal > np.median(signal)


def fit(table, labels, **params):
    matrix = lumenboost.DMatrix(table, labels)
    return lumenboost.train({"objective": "binary:logistic", **params}, matrix, 2)


@pytest.mark.usefixtures("many_cores")
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_model_bytes_do_not_depend_on_threads(large, setting, is_sparse):
    table = to_sparse(large[0][:, :20]) if is_sparse else large[0]
    models = {
        bytes(fit(table, large[1], nthread=n, **SETTINGS[setting]).save_raw()) for n in (1, 2, 5)
    }
    assert len(models) == 1


@pytest.mark.usefixtures("many_cores")
@pytest.mark.parametrize(
    "params", [{"nthread": 1}, {"nthread": 3, "max_bin": 700, "colsample_bynode": 0.5}]
)
def test_sharing_the_roots_of_several_classes_changes_nothing(large, params, monkeypatch):
    table, weights = large[0], np.random.default_rng(3).integers(0, 4, len(large[1]))
    labels = np.digitize(np.nan_to_num(table[:, 0]) + table[:, 1], [-2, -1, -0.3, 0.3, 1, 2])
    matrix = lumenboost.DMatrix(table, labels, weight=weights)
    params |= {"objective": "multi:softprob", "num_class": 7, "max_depth": 3, "eta": 0.1}
    with mock.patch.object(grower, "build_roots", wraps=grower.build_roots) as spy:
        shared = lumenboost.train(params, matrix, 2).save_raw()
    assert spy.call_count == 3  # the first four trees find the bins
    monkeypatch.setattr(grower, "_MOST_SHARED_ROOT_ROWS", 0)
    assert lumenboost.train(params, matrix, 2).save_raw() == shared


def test_model_bytes_do_not_depend_on_row_order(large):
    order = np.random.default_rng(1).permutation(len(large[1]))
    assert fit(*large).save_raw() == fit(large[0][order], large[1][order]).save_raw()


@pytest.mark.parametrize("setting", ["deep", "lossguide", "few leaves"])
def test_a_shortage_of_slots_or_of_room_for_nodes_changes_nothing(large, setting, monkeypatch):
    table, labels = large[0][:5000, :8], large[1][:5000]
    expected = fit(table, labels, **SETTINGS[setting]).save_raw()
    monkeypatch.setattr(state, "_POOL_BYTES", 0)
    monkeypatch.setattr(state, "_FEWEST_SLOTS", 3)
    monkeypatch.setattr(state, "_FIRST_NODE_ROOM", 2)
    assert fit(table, labels, **SETTINGS[setting]).save_raw() == expected


@pytest.mark.parametrize("setting", SETTINGS)
def test_training_margins_equal_predictions(large, setting):
    """Rows left out of a tree, and those of unweighed categories, must still reach their leaves."""
    rng = np.random.default_rng(2)
    table, weights = large[0][:9000, :8].copy(), rng.integers(0, 3, 9000)
    table[:, 2] = np.where(weights > 0, rng.integers(0, 300, 9000), 400)
    kinds, seen = ["c" if column == 2 else "q" for column in range(8)], []

    def squared_error(margins, matrix):
        seen.append(margins.copy())
        return (margins - large[1][:9000] - table[:, 2] % 2) * weights, weights

    matrix = lumenboost.DMatrix(table, weight=weights, feature_types=kinds)
    booster = lumenboost.train(SETTINGS[setting], matrix, 3, obj=squared_error)
    np.testing.assert_array_equal(seen[2], booster.inplace_predict(table, iteration_range=(0, 2)))


@pytest.mark.parametrize("n_rows", [0, 7, 8, 1001])
def test_a_partition_keeps_the_order_of_each_side(n_rows):
    rng = np.random.default_rng(n_rows)
    rows, goes_right = (
        rng.integers(0, 2**32, n_rows, np.uint32),
        rng.integers(0, 2, n_rows, np.uint8),
    )
    left, right = rows.copy(), np.zeros(n_rows + SPARE_ROWS, np.uint32)
    n_left = undeclared(partition_block)(left, goes_right, left, right)
    assert left[:n_left].tolist() == rows[goes_right == 0].tolist()
    assert right[: n_rows - n_left].tolist() == rows[goes_right == 1].tolist()

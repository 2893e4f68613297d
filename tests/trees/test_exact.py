"""tree_method="exact": the trees of the derivation, however the work is arranged."""

import json
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import lumenboost as xgb
from tests.support import reference_tree


def train(X, y, rounds=3, weight=None, **params):
    return xgb.train({"tree_method": "exact", **params}, xgb.DMatrix(X, y, weight=weight), rounds)


def trees(booster):
    return booster._model.booster.trees


def make_table(seed, n_rows=300, n_features=5):
    """Continuous and coarse columns, with and without missing values."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features)).astype(np.float32)
    X[:, 1::2] = X[:, 1::2].round()
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(size=n_rows) / 2
    absent = (rng.random(X.shape) < 0.25) & (np.arange(n_features) % 5 >= 2)
    return np.where(absent, np.nan, X), y + absent[:, 3]


def as_sparse(X):
    present = np.nonzero(~np.isnan(X))
    return scipy.sparse.csr_matrix((X[present], present), shape=X.shape)


def paths(tree, node=0, above=()):
    """Yield the features on the way to each leaf."""
    record = tree.nodes[node]
    if record["left"] < 0:
        yield above
    else:
        for child in (record["left"], record["right"]):
            yield from paths(tree, child, (*above, int(record["feature"])))


def assert_same_tree(tree, expected, node=0):
    record = tree.nodes[node]
    if not isinstance(expected, tuple):
        assert record["left"] < 0
        assert tree.values[node, 0] == pytest.approx(expected, rel=1e-5, abs=1e-7)
        return
    assert (record["feature"], record["threshold"], record["default_left"]) == expected[:3]
    assert_same_tree(tree, expected[3], record["left"])
    assert_same_tree(tree, expected[4], record["right"])


@pytest.mark.parametrize("seed", range(24))
def test_grows_the_tree_of_the_brute_force_reference(seed):
    rng = np.random.default_rng(seed)
    X, y = make_table(seed, n_rows=int(rng.integers(30, 300)))
    g, h = np.float32(y), rng.uniform(0.1, 2, len(y)).astype(np.float32)
    choices = {
        "max_depth": [2, 3, 4],
        "eta": [0.25, 1.0],
        "lambda": [0.5, 1.0, 8.0],
        "alpha": [0.0, 0.0, 1.5],
        "gamma": [0.0, 3.0],
        "min_child_weight": [0.0, 1.0, 15.0],
        "max_delta_step": [0.0, 0.0, 1.5],
    }
    params = {name: values[rng.integers(len(values))] for name, values in choices.items()}
    booster = xgb.train(
        {"tree_method": "exact", **params}, xgb.DMatrix(X), 1, obj=lambda *_: (g, h)
    )
    expected = reference_tree.grow(X, np.float64(g), np.float64(h), params)
    assert_same_tree(trees(booster)[0], expected)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"alpha": 30, "gamma": 5},
        {"max_delta_step": 0.6, "min_child_weight": 40},
        {"monotone_constraints": (1, -1, 1)},
    ],
)
def test_skipping_stretches_loses_no_split_of_a_long_column(params):
    xgboost = pytest.importorskip("xgboost")
    X, y = make_table(0, n_rows=6000)
    params = {"tree_method": "exact", "max_depth": 5, "nthread": 1, **params}
    ours, theirs = (
        library.train(params, library.DMatrix(X, y), 2).inplace_predict(X)
        for library in (xgb, xgboost)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_stored_trees_are_xgboosts_node_for_node():
    xgboost = pytest.importorskip("xgboost")
    X, y = make_table(1)
    params = {"tree_method": "exact", "gamma": 2, "base_score": 0.25}
    models = [
        json.loads(library.train(params, library.DMatrix(X[:, :2], y), 1).save_raw("json"))
        for library in (xgb, xgboost)
    ]
    ours, theirs = (model["learner"]["gradient_booster"]["model"]["trees"][0] for model in models)
    assert int(ours["tree_param"]["num_deleted"]) > 0
    assert ours["tree_param"] == theirs["tree_param"]
    is_split = np.array(theirs["left_children"]) >= 0
    assert ours["left_children"] == theirs["left_children"]
    for field in ("split_indices", "split_conditions", "default_left", "loss_changes"):
        np.testing.assert_array_equal(*(np.array(tree[field])[is_split] for tree in (ours, theirs)))


@pytest.mark.usefixtures("many_cores")
@pytest.mark.parametrize("params", [{}, {"subsample": 0.7, "colsample_bynode": 0.5}])
def test_thread_count_does_not_change_the_trees(params):
    X, y = make_table(2, n_rows=35_000, n_features=10)
    X[:, 5] = X[:, 0]  # every split on it ties with one that another thread may find
    dumps = [train(X, y, 2, nthread=n, **params).get_dump(with_stats=True) for n in (1, 2, 5)]
    assert dumps[0] == dumps[1] == dumps[2]


def test_row_order_and_storage_do_not_change_the_trees():
    X, y = make_table(3)
    order = np.random.default_rng(0).permutation(len(y))
    expected = train(X, y).get_dump(with_stats=True)
    assert train(X[order], y[order]).get_dump(with_stats=True) == expected
    assert train(as_sparse(X), y).get_dump(with_stats=True) == expected


def test_rows_of_weight_zero_offer_no_thresholds_and_teach_no_direction():
    X, y = make_table(4)
    junk = make_table(5, n_rows=100)[0][:, ::-1]  # missing where the real rows never are
    weight = np.r_[np.ones(len(y)), np.zeros(len(junk))]
    padded = train(np.vstack([X, junk]), np.r_[y, np.full(len(junk), 50.0)], weight=weight)
    assert padded.get_dump(with_stats=True) == train(X, y).get_dump(with_stats=True)


def test_rows_with_negative_hessians_are_left_out():
    X, y = make_table(6)
    h = np.where(np.arange(len(y)) < 200, 1.0, -1.0)

    def dump(rows):
        booster = xgb.Booster({"tree_method": "exact"}, [data := xgb.DMatrix(X[rows])])
        booster.boost(data, 0, grad=y[rows], hess=h[rows])
        return booster.get_dump(with_stats=True)

    assert dump(slice(None)) == dump(slice(200))


@pytest.mark.parametrize("params", [{"subsample": 0.5}, {"gamma": 4}, {"max_depth": 30}])
@pytest.mark.parametrize("storage", [np.asarray, as_sparse])
def test_training_margins_are_those_of_prediction(params, storage):
    X, y = make_table(7)
    data, seen = xgb.DMatrix(storage(X), y), []

    def objective(margins, _):
        seen.append(margins.copy())
        return margins - y, np.ones(len(y))

    booster = xgb.train({"tree_method": "exact", **params}, data, 4, obj=objective)
    fresh = booster.inplace_predict(storage(X), iteration_range=(0, 3))
    np.testing.assert_array_equal(seen[3], fresh)


@pytest.mark.parametrize("direction", ["learn", "left", "right"])
@pytest.mark.parametrize("scale", [1e-30, 1, 3e38])
def test_a_split_on_missingness_holds_for_every_present_value(direction, scale):
    x = np.r_[np.linspace(-1, 1, 20) * scale, np.full(20, np.nan)]
    booster = train(x[:, None], np.isnan(x), 1, eta=1, reg_lambda=0, default_direction=direction)
    asked = np.array([-np.inf, -3.4e38, -5, 0, 5, 3.4e38, np.inf, np.nan])
    np.testing.assert_array_equal(booster.inplace_predict(asked[:, None]), np.isnan(asked))


@pytest.mark.parametrize("direction", ["left", "right"])
@pytest.mark.parametrize("low", [1.0, 1.0000001, -1e-45, 0.0, 3.4028233e38, -3.4028235e38])
def test_neighbouring_floats_are_parted(low, direction):
    x = np.repeat([np.float32(low), np.nextafter(np.float32(low), np.float32(np.inf))], 4)
    y = np.repeat([0, 1], 4)
    booster = train(x[:, None], y, 1, eta=1, reg_lambda=0, default_direction=direction)
    np.testing.assert_array_equal(booster.inplace_predict(x[:, None]), y)


def test_the_two_zeros_are_one_value():
    booster = train(np.repeat([[-0.0], [0.0]], 5, axis=0), np.repeat([0, 1], 5), 1)
    assert len(trees(booster)[0].nodes) == 1


@pytest.mark.parametrize("scale", [2.0**-60, 2.0**-27, 2.0**50, 2.0**80])
def test_the_unit_of_the_labels_only_scales_the_model(scale):
    X, y = make_table(8)
    expected = train(X, y, max_depth=3).inplace_predict(X)
    scaled = train(X, y * scale, max_depth=3).inplace_predict(X)
    np.testing.assert_allclose(np.float64(scaled) / scale, expected, atol=1e-5)


def test_one_very_heavy_row_does_not_round_the_others_away():
    X, y = make_table(9)
    X[0], y[0] = 100, 0
    heavy = np.r_[1e12, np.ones(len(y) - 1)]
    errors = train(X, y, 30, weight=heavy).inplace_predict(X) - y
    assert errors.var() < 0.1 * y.var()


def test_gamma_keeps_a_weak_split_above_a_strong_one():
    X = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], 10, axis=0)
    y = (X[:, 0] ^ X[:, 1]) + 0.05 * X[:, 0]
    root = trees(train(X, y, 1, gamma=1))[0].nodes[0]
    assert root["left"] > 0 and root["gain"] < 1
    stump = train(X, y, 1, gamma=100, base_score=0, eta=1, reg_lambda=0)
    np.testing.assert_allclose(stump.inplace_predict(X), y.mean())


def test_subsample_learns_from_that_share_of_the_rows():
    X, y = make_table(10, n_rows=4000)
    covers = [tree.nodes["cover"][0] for tree in trees(train(X, y, subsample=0.25))]
    assert len(set(covers)) > 1
    np.testing.assert_allclose(covers, 1000, rtol=0.1)


def test_column_sampling_draws_by_tree_by_level_and_by_node():
    X, y = make_table(11, n_rows=2000, n_features=10)

    def features_by_depth(**params):
        grown = trees(train(X[:, ::2], y, 4, max_depth=4, **params))
        return [[{path[d] for path in paths(t) if len(path) > d} for d in range(4)] for t in grown]

    by_tree = [set().union(*levels) for levels in features_by_depth(colsample_bytree=0.2)]
    assert {len(used) for used in by_tree} == {1} and len(set().union(*by_tree)) > 1
    by_level = features_by_depth(colsample_bylevel=0.2)
    assert max(len(used) for levels in by_level for used in levels) == 1
    assert max(len(set().union(*levels)) for levels in by_level) > 1
    assert max(len(levels[3]) for levels in features_by_depth(colsample_bynode=0.2)) > 1
    assert len({min(levels[0]) for levels in features_by_depth(colsample_bynode=0.2)}) > 1


def test_paths_stay_within_interaction_groups():
    X, y = make_table(12)
    booster = train(X, y, 5, interaction_constraints=[[0, 1], [1, 2, 3]])
    used = {frozenset(path) for tree in trees(booster) for path in paths(tree)}
    assert all(path <= {0, 1} or path <= {1, 2, 3} or path == {4} for path in used)
    assert any(len(path) > 1 for path in used)


@pytest.mark.parametrize("sign", [1, -1])
def test_monotone_constraints_hold_beside_missing_values(sign):
    X, y = make_table(13, n_rows=1000)
    booster = train(X, y + np.isnan(X[:, 2]), 10, monotone_constraints=(0, 0, sign))
    grid = np.repeat(X[:40], 50, axis=0)
    grid[:, 2] = np.tile(np.linspace(-9, 9, 50), 40)
    steps = sign * np.diff(booster.inplace_predict(grid).reshape(40, 50))
    assert steps.min() >= -1e-6 and steps.max() > 0.05


def test_memory_follows_the_entries_and_the_nodes_grown():
    rng = np.random.default_rng(14)
    X = scipy.sparse.random(5000, 50_000, 1e-4, "csr", np.float32, rng)
    train(X[:50], rng.normal(size=50), 1)  # compiling allocates too
    tracemalloc.start()
    booster = train(X, rng.normal(size=5000), 1, max_depth=60, min_child_weight=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(map(len, paths(trees(booster)[0]))) == 60
    assert peak < 20e6  # the dense table would take 1 GB


def test_a_table_with_nothing_to_split_on_gives_the_mean():
    y = np.arange(6.0)
    for X in (np.full((6, 2), np.nan), np.ones((6, 2)), scipy.sparse.csr_matrix((6, 2))):
        np.testing.assert_allclose(train(X, y).inplace_predict(X), 2.5)


def test_binned_and_categorical_data_are_refused():
    X, y = np.arange(8.0).reshape(4, 2), np.arange(4.0)
    with pytest.raises(xgb.core.XGBoostError, match=r"exact.*QuantileDMatrix"):
        xgb.train({"tree_method": "exact"}, xgb.QuantileDMatrix(X, y))
    data = xgb.DMatrix(X, y, feature_names=["a", "b"], feature_types=["q", "c"])
    with pytest.raises(xgb.core.XGBoostError, match=r"exact.*categorical.*'b'"):
        xgb.train({"tree_method": "exact"}, data)

"""linear_tree: the slopes against NumPy's ridge regression, and the model wherever it goes."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lumenboost as xgb
from lumenboost.core import XGBoostError
from tests.trees.test_exact import as_sparse, make_table, trees


def train(X, y, rounds=5, weight=None, **params):
    return xgb.train({"linear_tree": True, **params}, xgb.DMatrix(X, y, weight=weight), rounds)


def by_numpy(tree, X, leaves, g, h, reg_lambda, linear_lambda, numerical):
    """Return what the tree adds to each row, as docs/derivation.md has it."""
    spreads = (np.nanmax(X, axis=0) - np.nanmin(X, axis=0)) / 4
    filled, added = X.copy(), np.zeros(len(X))
    for leaf in set(leaves):
        for column in filled.T:
            known = (leaves == leaf) & ~np.isnan(column)
            assert known.any()
            column[(leaves == leaf) & ~known] = np.average(column[known], weights=h[known])

    def below(node):
        left, right = tree.nodes[node]["left"], tree.nodes[node]["right"]
        return leaves == node if left < 0 else below(left) | below(right)

    def fit(node, features, prior):
        rows, pull = below(node), reg_lambda * spreads[features] ** 2
        Z = filled[rows][:, features]
        Z = Z - h[rows] @ Z / h[rows].sum()
        A = Z.T * h[rows] @ Z + np.diag(pull + linear_lambda)
        slopes = np.linalg.solve(A, pull * prior - Z.T @ g[rows])
        left, right, feature = (tree.nodes[node][key] for key in ("left", "right", "feature"))
        if left < 0:
            added[rows] = -g[rows].sum() / (h[rows].sum() + reg_lambda) + Z @ slopes
            return
        if feature not in features and numerical[feature]:
            features, slopes = [*features, feature], np.append(slopes, 0)
        fit(left, features, slopes)
        fit(right, features, slopes)

    fit(0, [], np.empty(0))
    return added


@pytest.mark.parametrize("seed", range(16))
def test_leaves_are_the_ridge_regressions_of_the_derivation(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_columns = 3000, 14
    X = rng.normal(size=(n_rows, n_columns))
    X[:, 1] = rng.integers(0, 6, n_rows)
    g = np.float32(np.sin(X) @ rng.normal(size=n_columns) + X[:, 1] % 2 + X[:, 2] * X[:, 3])
    h = np.float32(rng.uniform(0.2, 2, n_rows))
    X[:, 4] = X[:, 4] * 1000 + 50_000
    X = np.float32(np.where(rng.random(X.shape) < 0.1 * (seed % 2), np.nan, X))
    is_exact, is_sparse = seed % 8 == 7, seed % 3 == 0
    types = ["c" if column == 1 and not is_exact else "q" for column in range(n_columns)]
    matrix = xgb.DMatrix(as_sparse(X) if is_sparse else X, feature_types=types)
    penalties = {"reg_lambda": [1, 0, 30][seed % 3], "linear_lambda": [0, 0, 4, 300][seed % 4]}
    params = {"linear_tree": True, "eta": 0.5, "base_score": 0, "min_child_samples": 25}
    params |= {"max_depth": 2 + seed, "tree_method": "exact" if is_exact else "hist", **penalties}
    booster = xgb.train(params, matrix, 1, obj=lambda *_: (g, h))
    leaves, numerical = booster.predict(matrix, pred_leaf=True), np.array(types) == "q"
    table, g, h = np.float64(X), np.float64(g), np.float64(h)
    expected = by_numpy(trees(booster)[0], table, leaves, g, h, *penalties.values(), numerical)
    np.testing.assert_allclose(booster.predict(matrix), 0.5 * expected, atol=2e-5)


@pytest.mark.parametrize("params", [{}, {"max_depth": 3, "eta": 0.1}, {"tree_method": "exact"}])
def test_a_trend_goes_on_beyond_the_training_range(params):
    days = np.arange(820.0)[:, None]
    y = 0.1 * days[:730, 0] + np.random.default_rng(0).normal(size=730) / 2
    plain, linear = (train(days[:730], y, 100, linear_tree=on, **params) for on in (False, True))
    assert (plain.inplace_predict(days[730:]) - 0.1 * days[730:, 0]).mean() < -4
    assert abs((linear.inplace_predict(days[730:]) - 0.1 * days[730:, 0]).mean()) < 0.6


def test_small_leaves_do_not_blow_up_on_new_rows():
    (X, y), (X_new, y_new) = make_table(0, 400), make_table(1, 2000)
    plain, linear = (train(X, y, 100, linear_tree=on).inplace_predict(X_new) for on in (0, 1))
    assert np.mean((linear - y_new) ** 2) < 1.05 * np.mean((plain - y_new) ** 2)


def test_a_missing_or_infinite_value_adds_no_slope():
    x = np.linspace(0, 10, 200)[:, None]
    booster = train(x, 3 * x[:, 0], 1, max_depth=1, eta=1, reg_lambda=0)
    values = booster.inplace_predict(np.array([[np.nan], [np.inf], [-np.inf], [20]]))
    means = [3 * x[100:].mean()] * 2 + [3 * x[:100].mean()]
    np.testing.assert_allclose(values, [*means, 60], rtol=1e-5)


def test_columns_that_tell_a_leaf_nothing_new_get_no_slope_even_unpenalised():
    rng = np.random.default_rng(0)
    x, flag = rng.integers(0, 1000, 500), rng.integers(0, 2, 500)
    X, y = np.c_[flag, x, 2 * x + 1], 500 * flag + x + rng.normal(size=500)
    booster = train(X, y, 3, reg_lambda=0, colsample_bynode=0.7, min_child_samples=20)
    terms = np.concatenate([tree.terms[np.abs(tree.terms["slope"]) > 0] for tree in trees(booster)])
    assert set(terms["feature"]) == {1, 2}
    assert all(np.bincount(tree.terms["leaf"]).max() == 1 for tree in trees(booster))
    assert np.abs(terms["slope"]).max() < 1


def test_the_units_of_a_column_do_not_matter():
    X, y = make_table(2)
    units = np.float32([2.0**-30, 1, 2.0**40, 8, 1])
    expected = train(X, y).inplace_predict(X)
    np.testing.assert_array_equal(train(X * units, y).inplace_predict(X * units), expected)


def test_a_whole_weight_counts_as_so_many_rows():
    X, y = make_table(3)
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    X[weights == 0, 0] *= 1e20  # which must not even stretch the column's range
    repeated = train(X.repeat(weights, axis=0), y.repeat(weights), tree_method="exact", max_depth=3)
    weighted = train(X, y, weight=weights, max_depth=3, tree_method="exact")
    rows = X[weights > 0]
    np.testing.assert_allclose(
        weighted.inplace_predict(rows), repeated.inplace_predict(rows), atol=1e-4
    )


def test_slopes_are_fitted_to_the_rows_that_were_sampled():
    x = np.arange(400.0)[:, None]
    y = np.random.default_rng(0).normal(size=400)
    booster = train(x, y, 1, subsample=0.01, seed=3, eta=1, reg_lambda=0, max_depth=1)
    (tree,) = trees(booster)
    assert tree.nodes["cover"].max() <= 6
    smallest = tree.nodes["cover"][1:].min()
    assert smallest <= 2  # so its line goes through its rows
    assert (np.abs(booster.inplace_predict(x) - y) < 1e-4).sum() >= smallest


def test_max_delta_step_limits_what_slopes_add():
    x = np.linspace(-1, 1, 1000)[:, None]
    booster = train(x, 100 * x[:, 0], 1, max_depth=1, eta=1, max_delta_step=0.5)
    assert booster.inplace_predict(x[500:]).std() == pytest.approx(0.5, rel=1e-2)


SETTINGS = {
    "plain": {},
    "classes": {"objective": "multi:softprob", "num_class": 3},
    "vectors": {
        "objective": "multi:softprob",
        "num_class": 3,
        "multi_strategy": "multi_output_tree",
    },
    "normal": {"objective": "reg:normal", "gamma": 0},
    "dart": {"rate_drop": 0.5},
    "forest": {"num_parallel_tree": 2, "subsample": 0.7, "sampling_method": "gradient_based"},
    "pruned": {"tree_method": "exact", "gamma": 2},
    "refreshed": {"updater": "grow_quantile_histmaker,refresh", "subsample": 0.5},
}


@pytest.fixture(scope="module", params=SETTINGS)
def job(request):
    X, y = make_table(4, 500)
    labels = np.digitize(y, [-0.5, 0.5]) if "num_class" in SETTINGS[request.param] else y
    params = {"linear_tree": True, "max_depth": 4, **SETTINGS[request.param]}
    return X, labels, params, xgb.train(params, xgb.DMatrix(X, labels), 6)


def test_predictions_are_what_the_dump_says(job):
    X, _, _, booster = job
    forest, matrix = booster._model.booster, xgb.DMatrix(X)
    margins = booster.predict(matrix, output_margin=True, strict_shape=True)
    expected = np.tile(booster._predictor().baseline().astype(float), (len(X), 1))
    leaves = booster.predict(matrix, pred_leaf=True).astype(int)
    for index, text in enumerate(booster.get_dump(dump_format="json")):
        nodes, output = [json.loads(text)], forest.tree_outputs[index]
        weight = forest.tree_weights[index] if forest.tree_weights else 1
        for node in nodes:
            nodes += node.get("children", [])
            rows, values = (
                leaves[:, index] == node["nodeid"],
                node.get("linear_leaf", node.get("leaf", 0)),
            )
            expected[rows, output : output + np.size(values)] += weight * np.array(values)
            for term in node.get("terms", []):
                offsets = np.nan_to_num(X[rows, int(term["feature"][1:])] - term["centre"])
                expected[rows, output + term["output"]] += weight * term["slope"] * offsets
    assert all(len(tree.terms) for tree in forest.trees)
    np.testing.assert_allclose(margins, expected, atol=1e-5)


def test_every_way_of_predicting_gives_the_same_bits(job):
    X, _, _, booster = job
    expected = booster.inplace_predict(X)
    for table in np.float64(X), np.asfortranarray(X), pd.DataFrame(X):
        np.testing.assert_array_equal(booster.inplace_predict(table), expected)
    with pytest.warns(UserWarning, match="trained on dense data"):
        np.testing.assert_array_equal(booster.inplace_predict(as_sparse(X)), expected)
    np.testing.assert_array_equal(booster.inplace_predict(X[7:8]), expected[7:8])
    np.testing.assert_array_equal(
        booster[:2].inplace_predict(X), booster.inplace_predict(X, iteration_range=(0, 2))
    )


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_it_saves_loads_pickles_and_trains_on(job, raw_format):
    X, labels, params, booster = job
    raw = booster.save_raw(raw_format)
    for loaded in xgb.Booster(model_file=raw), pickle.loads(pickle.dumps(booster)):
        np.testing.assert_array_equal(loaded.inplace_predict(X), booster.inplace_predict(X))
        assert loaded.save_raw(raw_format) == raw
    half = xgb.train(params, xgb.DMatrix(X, labels), 3).save_raw(raw_format)
    assert xgb.train({}, xgb.DMatrix(X, labels), 3, xgb_model=half).save_raw(raw_format) == raw


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_xgboost_refuses_the_file(job, raw_format):
    xgboost = pytest.importorskip("xgboost")
    with pytest.raises(xgboost.core.XGBoostError, match=r"linear leaves|reg:normal"):
        xgboost.Booster(model_file=job[3].save_raw(raw_format))
    with pytest.raises(XGBoostError, match="XGBoost has no linear leaves"):
        job[3].to_xgboost()


def test_an_estimator_is_not_converted_either():
    pytest.importorskip("xgboost")
    with pytest.raises(XGBoostError, match="XGBoost has no linear leaves"):
        xgb.XGBRegressor(n_estimators=2, linear_tree=True).fit(*make_table(0)).to_xgboost()


def test_constant_and_linear_rounds_mix():
    X, y = make_table(5)
    plain = train(X, y, 2, linear_tree=False)
    mixed = xgb.train({"linear_tree": True}, xgb.DMatrix(X, y), 2, xgb_model=plain)
    loaded = xgb.Booster(model_file=mixed.save_raw())
    np.testing.assert_array_equal(loaded.inplace_predict(X), mixed.inplace_predict(X))
    np.testing.assert_array_equal(loaded[:2].inplace_predict(X), plain.inplace_predict(X))
    assert (
        json.loads(loaded[:2].save_raw("json"))["learner"]["gradient_booster"]["name"] == "gbtree"
    )


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("linear_leaf", 0, "not a leaf"),
        ("linear_leaf", 10**6, "linear_leaf holds a number outside"),
        ("linear_leaf", 3, "must ascend"),
        ("linear_output", 1, "linear_output holds a number outside"),
        ("linear_feature", -1, "linear_feature holds a number outside"),
        ("linear_feature", 5, "linear_feature holds a number outside"),
        ("linear_slope", 1e300, "not a finite float32"),
        ("linear_centre", "x", "must be a list of numbers"),
    ],
)
def test_damaged_terms_are_refused(key, value, message):
    document = json.loads(train(*make_table(6), 1, max_depth=2).save_raw("json"))
    document["learner"]["gradient_booster"]["linear_leaves_v1"]["trees"][0][key][-1] = value
    with pytest.raises(XGBoostError, match=message):
        xgb.Booster(model_file=bytearray(json.dumps(document).encode()))


def test_the_first_format_still_loads():
    """The file has a categorical split, gaps, vector leaves and DART's weights."""
    folder = Path(__file__).parents[1] / "model" / "fixtures"
    stored = json.loads((folder / "linear-leaves-1.expected.json").read_text())
    booster = xgb.Booster(model_file=folder / "linear-leaves-1.json")
    found = booster.inplace_predict(np.array(stored["rows"], float))
    np.testing.assert_array_equal(found, np.float32(stored["predictions"]))


def test_dumps_and_the_table_show_the_slopes():
    X = pd.DataFrame({'a "b"': np.arange(-4.0, 4)})
    booster = train(X, 2 * X['a "b"'], 1, max_depth=1, eta=1, reg_lambda=0, base_score=0)
    assert booster.get_dump()[0].splitlines()[1:] == [
        '\t1:leaf=-5+2*(a \\"b\\"+2.5)',
        '\t2:leaf=3+2*(a \\"b\\"-1.5)',
    ]
    assert 'label="leaf=3+2*(a \\"b\\"-1.5)"' in booster.get_dump(dump_format="dot")[0]
    assert booster.trees_to_dataframe()["Terms"][2] == [('a "b"', 1.5, 2)]


def test_a_later_split_is_explained_from_the_linear_leaves_before_it():
    X, y = make_table(9)
    explained = train(X, y).explain_split(3, 0, xgb.DMatrix(X, y))
    assert explained.split.gain == pytest.approx(explained.stored_gain, rel=1e-4)


def test_what_cannot_be_right_is_refused():
    X, y = make_table(7)
    X = pd.DataFrame(X, columns=list("abcde"))
    booster, matrix, bins = train(X, y), xgb.DMatrix(X, y), xgb.QuantileDMatrix(X, y)
    revising = {"process_type": "update", "updater": "refresh"}
    for attempt, message in [
        (lambda: train(X, y, monotone_constraints=(1,)), "linear_tree.*monotone_constraints"),
        (lambda: train(X, y, monotone_constraints={"b": 1}), "linear_tree.*monotone_constraints"),
        (lambda: xgb.train(revising, matrix, 1, xgb_model=booster), "linear_tree.*process_type"),
        (
            lambda: xgb.train(revising | {"linear_tree": 0}, matrix, 1, xgb_model=booster),
            "cannot revise a model with linear leaves",
        ),
        (lambda: xgb.train({"linear_tree": True}, bins), "QuantileDMatrix keeps only"),
        (lambda: booster.eval(bins), "QuantileDMatrix keeps only"),
        (lambda: booster.predict(bins), "QuantileDMatrix keeps only"),
        (lambda: booster.predict(matrix, pred_contribs=True), "SHAP.*linear leaves"),
        (lambda: booster.predict(matrix, pred_interactions=True), "SHAP.*linear leaves"),
        (lambda: xgb.interpret.shap_values(booster, X, X_background=X), "SHAP.*linear leaves"),
        (
            lambda: booster.predict(matrix, pred_contribs=True, approx_contribs=True),
            "SHAP.*linear leaves",
        ),
    ]:
        with pytest.raises(XGBoostError, match=message):
            attempt()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"linear_lambda": 1}, "linear_lambda has no effect with linear_tree=False"),
        ({"linear_tree": True, "booster": "gblinear"}, "linear_tree has no effect with booster"),
    ],
)
def test_a_setting_with_no_effect_is_named(params, message):
    with pytest.warns(UserWarning, match=message):
        xgb.train(params, xgb.DMatrix(*make_table(8)), 1)

"""Fifteen kinds of fault that users of boosting libraries have run into, each as a whole kind.

Most tests fit a lookup table: one tree, a full step and no penalty, so that the right prediction
for a row is simply the mean label of the rows like it.
"""

import copy
import json
import multiprocessing
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

from lumenboost import Booster, DMatrix, QuantileDMatrix, XGBClassifier, XGBRegressor, train
from tests.support import tables
from tests.support.versions import POLARS_READS_ANY_DICTIONARY

METHODS = ["hist", "approx", "exact"]
SMALL = {"n_estimators": 6, "max_depth": 3, "n_jobs": 1}
LIBRARIES = [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas]
X, Y = tables.regression(seed=11)


def lookup_table(**params):
    return XGBRegressor(n_estimators=1, learning_rate=1, reg_lambda=0, max_depth=12, **params)


def every_prediction(model, data):
    """Predict by each of the three routes, and return the result once they agree."""
    booster, predictions = model.get_booster(), model.predict(data)
    assert_array_equal(booster.inplace_predict(data), predictions)
    assert_array_equal(booster.predict(DMatrix(data)), predictions)
    return predictions


def stored_copies(model, folder):
    copies = [model, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    for name in ("model.json", "model.ubj"):
        model.save_model(folder / name)
        copies.append(type(model)())
        copies[-1].load_model(folder / name)
    return copies


@pytest.mark.parametrize(
    ("ports", "library"),
    [
        *((["Oslo", "Åbo", "Cádiz", "Bari", "Riga"], library) for library in LIBRARIES),
        ([40, -3, 7, 900, 0], pd.DataFrame),
        ([40, -3, 7, 900, 0], pa.Table.from_pandas),
        pytest.param([40, -3, 7, 900, 0], pl.from_pandas, marks=POLARS_READS_ANY_DICTIONARY),
    ],
)
def test_a_category_is_known_by_its_value(ports, library, tmp_path):
    def frame(values, order):
        return library(pd.DataFrame({"port": pd.Categorical(values, order)}))

    fees = np.array([3.0, -8.0, 5.0, 1.0, 12.0])
    model = lookup_table().fit(frame(ports * 4, ports), np.tile(fees, 4))
    asked = ports[:1:-1]
    for each in stored_copies(model, tmp_path):
        for order in (asked, sorted(ports), ports[::-1]):
            assert_allclose(every_prediction(each, frame(asked, order)), fees[:1:-1], atol=1e-5)
    shuffled = frame(ports * 4, ports[::-1]), np.tile(fees, 4)
    more = lookup_table().fit(*shuffled, xgb_model=model, eval_set=[shuffled], verbose=False)
    assert more.evals_result()["validation_0"]["rmse"] == pytest.approx([0], abs=1e-5)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_column_is_known_by_its_name(library):
    frame = tables.as_frame(X)
    turned = library(frame[frame.columns[::-1]])
    model = XGBRegressor(**SMALL).fit(frame, Y, eval_set=[(frame, Y), (turned, Y)], verbose=False)
    assert_array_equal(every_prediction(model, turned), model.predict(X))
    assert_array_equal(model.apply(turned), model.apply(X))
    assert model.evals_result()["validation_0"] == model.evals_result()["validation_1"]
    continued = [XGBRegressor(**SMALL).fit(each, Y, xgb_model=model) for each in (frame, turned)]
    assert_array_equal(continued[0].predict(X), continued[1].predict(X))
    with pytest.raises(ValueError, match="south"):
        model.predict(library(frame.rename(columns={"south": "down"})))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "lil", "dok"])
def test_in_sparse_data_a_stored_zero_is_a_value_and_an_absent_entry_is_missing(layout, method):
    values, rows = [0.0, 0.0, 2.0, 2.0, -1.0, -1.0], [0, 1, 2, 3, 4, 5]
    sparse = scipy.sparse.coo_array((values, (rows, [0] * 6)), shape=(8, 1))
    sparse = sparse.tobsr((1, 1)) if layout == "bsr" else sparse.asformat(layout)
    labels = np.repeat([10.0, 20.0, 30.0, 40.0], 2)
    model = lookup_table(tree_method=method).fit(sparse, labels)
    assert_allclose(every_prediction(model, sparse), labels, atol=1e-5)
    with pytest.warns(UserWarning, match="sparse"):
        assert_allclose(model.predict([[0.0], [np.nan]]), [10, 40], atol=1e-5)


@pytest.mark.parametrize(
    "column",
    [
        2**40 + np.arange(8),
        np.uint64(2**63) + np.arange(8, dtype=np.uint64),
        pd.array(-(10**9) - np.arange(8), "Int64"),
        1.7e9 + np.arange(8.0),
        pd.date_range("2031-05-04", periods=8, freq="s"),
        pd.date_range("2031-05-04", periods=8, freq="ms", tz="Asia/Tokyo"),
    ],
    ids=lambda column: str(column.dtype),
)
@pytest.mark.parametrize("library", LIBRARIES)
def test_large_values_are_kept_apart_or_the_column_is_named(column, library, recwarn):
    frame, labels = library(pd.DataFrame({"serial": column})), np.arange(8.0)
    predictions = every_prediction(lookup_table().fit(frame, labels), frame)
    if not any("serial" in str(w.message) and "float32" in str(w.message) for w in recwarn):
        assert_allclose(predictions, labels, atol=1e-5)


def frozen(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def misaligned(array):
    return np.frombuffer(b"?" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "column-major": np.asfortranarray,
    "every third row": lambda array: np.repeat(array, 3, axis=0)[::3],
    "every other column": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "mirrored": lambda array: np.flip(np.flip(array).copy()),
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "read-only": frozen,
    "misaligned": misaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "g", "i1", "u2", "i4", "i8", "u8"])
def test_an_array_is_its_values_whatever_its_type_and_layout(dtype, layout):
    rng = np.random.default_rng(0)
    plain = [rng.integers(1, 9, shape).astype(np.float32) for shape in [(50, 3), 50, 50, 50]]
    odd = [layout(array.astype(dtype)) for array in plain]
    results = [
        XGBRegressor(**SMALL)
        .fit(data, y, sample_weight=weights, base_margin=margins)
        .predict(data, base_margin=margins)
        for data, y, weights, margins in (plain, odd)
    ]
    assert_array_equal(*results)
    assert_array_equal(DMatrix(odd[0]).get_data().toarray(), plain[0])
    for array, original in zip(odd, plain, strict=True):
        assert_array_equal(array, original)


@pytest.mark.parametrize("kind", [XGBRegressor, XGBClassifier])
def test_the_best_round_is_used_by_every_method_of_every_copy(kind, tmp_path):
    data, y = tables.classification(3, noise=3)
    params = {"learning_rate": 0.7, "max_depth": 3, "n_jobs": 1}
    model = kind(**params, early_stopping_rounds=6)
    model.fit(data[:150], y[:150], eval_set=[(data[150:], y[150:])], verbose=False)
    best = int(np.argmin(*model.evals_result()["validation_0"].values()))
    shorter = kind(**params, n_estimators=best + 1).fit(data[:150], y[:150])
    for each in stored_copies(model, tmp_path):
        assert (each.best_iteration, each.get_booster().num_boosted_rounds()) == (best, best + 7)
        for method in {"predict", "predict_proba", "apply"} & set(dir(kind)):
            assert_array_equal(getattr(each, method)(data), getattr(shorter, method)(data))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "params",
    [
        {"objective": "reg:squarederror"},
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.3},
        {"objective": "reg:pseudohubererror"},
        {"objective": "count:poisson"},
        {"objective": "survival:cox"},
    ],
    ids=lambda params: params["objective"],
)
def test_rows_of_weight_zero_might_as_well_be_absent(params, method):
    rng = np.random.default_rng(1)
    weights = rng.choice([0, 0.5, 2], len(X))
    real = weights > 0
    data = np.where(real[:, None], X, rng.choice([np.nan, 0.03, -77, 1e9], X.shape))
    labels = np.where(real, np.abs(Y) + 1, 1e6)
    params = SMALL | params | ({} if method == "exact" else {"max_bin": 8})
    padded, clean = (
        XGBRegressor(**params, tree_method=method).fit(data[r], labels[r], sample_weight=weights[r])
        for r in (slice(None), real)
    )
    assert_array_equal(padded.predict(data), clean.predict(data))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("unit", [1e-8, 1e-3, 1e6, 1e15])
def test_the_units_of_labels_and_weights_do_not_matter(unit, method):
    def fit(y, weights, **params):
        model = XGBRegressor(**SMALL, tree_method=method, **params)
        return model.fit(X, y, sample_weight=weights).predict(X).astype(np.float64)

    # A tie between splits may go the other way, so the fits are compared by their quality.
    for objective, y in [("reg:squarederror", Y), ("reg:absoluteerror", Y), ("reg:gamma", Y + 20)]:
        usual = r2_score(y, fit(y, None, objective=objective))
        assert r2_score(y, fit(y * unit, None, objective=objective) / unit) > usual - 0.01, (
            objective
        )
    # These two are in the units of the weights.
    weighted = fit(Y, np.full(len(Y), unit), reg_lambda=unit, min_child_weight=unit)
    assert r2_score(Y, weighted) > r2_score(Y, fit(Y, None)) - 0.01


@pytest.mark.parametrize(
    "params",
    [
        *({"tree_method": method} for method in METHODS),
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]},
        {"objective": "reg:expectileerror", "expectile_alpha": 0.7},
        {"grow_policy": "lossguide", "max_leaves": 12, "subsample": 0.7},
        {"rate_drop": 0.3, "reg_alpha": 1, "max_delta_step": 0.5},
    ],
    ids=str,
)
def test_monotone_constraints_hold_for_every_row(params):
    rng = np.random.default_rng(2)
    frame = tables.as_frame(np.where(rng.random(X.shape) < 0.15, np.nan, X))
    if params.get("tree_method") != "exact":
        frame["west"] = pd.Categorical(rng.choice(list("pqrstu"), len(X)))
    y = X[:, 0] - X[:, 1] + 2 * np.cos(3 * X[:, 0]) * np.sin(3 * X[:, 1])
    model = XGBRegressor(n_estimators=12, monotone_constraints={"north": 1, "east": -1}, **params)
    model.fit(frame, y)
    sweep = np.r_[-1e30, np.linspace(-4, 4, 41), 1e30]
    probes = frame.iloc[np.repeat(np.arange(40), len(sweep))]
    for name, sign in [("north", 1), ("east", -1)]:
        predictions = model.predict(probes.assign(**{name: np.tile(sweep, 40)}))
        steps = sign * np.diff(predictions.reshape(40, len(sweep), -1), axis=1)
        assert steps.min() >= 0
        assert steps.sum(axis=1).mean() > 0.5


@pytest.mark.parametrize(
    "labels",
    [[True, False], [1, -1], [1, 3, 2], [10**15, 0, -5], ["10", "9", "1"], ["nan", "", "ü"]],
    ids=str,
)
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
def test_class_labels_are_returned_as_they_were_given(labels, container, tmp_path):
    data = np.arange(60)[:, None] % len(labels)
    model = XGBClassifier(**SMALL).fit(data, container([labels[code] for code in data[:, 0]]))
    for each in stored_copies(model, tmp_path):
        assert repr(each.classes_.tolist()) == repr(sorted(labels))
        assert repr(each.predict(data[: len(labels)]).tolist()) == repr(labels)
        assert each.predict_proba(data[:1]).argmax() == sorted(labels).index(labels[0])


@pytest.mark.parametrize(
    "name", ["a[0]<b", 'say "hi"', "C:\\new", "tab\tand\nline", "海拔 🌄", " ", "f3", "x=1,y:{2}"]
)
def test_any_text_can_name_a_feature(name, tmp_path):
    frame = pd.DataFrame({"other": 0.0, name: [0.0, 0.0, 1.0, 1.0]})
    for each in stored_copies(lookup_table().fit(frame, [2, 2, 6, 6]), tmp_path):
        booster = each.get_booster()
        assert list(each.feature_names_in_) == booster.feature_names == ["other", name]
        assert booster.get_score() == {name: 1}
        assert booster.trees_to_dataframe()["Feature"][0] == name
        assert json.loads(booster.get_dump(dump_format="json")[0])["split"] == name
        assert_allclose(each.predict(frame[[name, "other"]]), [2, 2, 6, 6])


FORKING = """
import multiprocessing, numpy as np, lumenboost

X = np.random.default_rng(3).normal(size=(30_000, 6)).astype(np.float32)

def work(_):
    matrix = lumenboost.DMatrix(X, X[:, 0] * X[:, 1], nthread=2)
    fresh = lumenboost.train({"nthread": 2, "max_depth": 4}, matrix, 3)
    return bytes(fresh.save_raw()), (inherited or fresh).inplace_predict(X).tobytes()

inherited = None
expected = work(0)
inherited = lumenboost.Booster({"nthread": 2}, model_file=bytearray(expected[0]))
inherited.inplace_predict(X)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map_async(work, range(3)).get(60) == [expected] * 3
assert work(0) == expected
"""


@pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="the platform cannot fork"
)
def test_forked_children_and_their_parent_train_and_predict_alike():
    done = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, timeout=240)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("centre", [-3e3, 400, 1e5])
@pytest.mark.parametrize(
    "params",
    [
        {"objective": "reg:squarederror"},
        {"objective": "reg:pseudohubererror"},
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.5},
        {"objective": "reg:expectileerror", "expectile_alpha": 0.5},
    ],
    ids=lambda params: params["objective"],
)
def test_shifting_the_labels_shifts_the_predictions(params, centre):
    model = XGBRegressor(**SMALL | params).set_params(n_estimators=30)
    usual = model.fit(X, Y).score(X, Y)
    assert usual > 0.85
    assert model.fit(X, Y + centre).score(X, Y + centre) > usual - 0.02


@pytest.mark.parametrize(
    "objective", ["count:poisson", "reg:gamma", "reg:tweedie", "reg:squaredlogerror"]
)
@pytest.mark.parametrize("size", [300, 1e7])
def test_objectives_for_positive_labels_fit_large_ones(objective, size):
    y = size * np.exp(Y / 4)
    assert XGBRegressor(objective=objective, n_estimators=40).fit(X, y).score(X, y) > 0.85


CHANGES = {
    "load": lambda booster, matrix: booster.load_model(train({}, DMatrix(X, -Y), 2).save_raw()),
    "update": lambda booster, matrix: booster.update(DMatrix(X[:50], Y[:50]), 2),
    "margin": lambda booster, matrix: matrix.set_base_margin(np.arange(len(X))),
    "label": lambda booster, matrix: matrix.set_label(Y**2),
    "weight": lambda booster, matrix: matrix.set_weight(np.arange(len(X)) % 3 + 1),
    "base_score": lambda booster, matrix: booster.set_param("base_score", 9),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("matrix_class", [DMatrix, QuantileDMatrix])
def test_no_cache_outlives_what_it_was_made_from(matrix_class, change):
    def observe(booster, matrix):
        seen = [booster.inplace_predict(X), booster.eval(matrix), booster.predict(matrix)]
        seen += [
            booster.predict(matrix, pred_contribs=True),
            booster.predict(matrix, pred_leaf=True),
        ]
        booster.update(matrix, booster.num_boosted_rounds())
        return [*seen, booster.predict(matrix)]

    matrix = matrix_class(X, Y)
    booster = Booster({"nthread": 1}, [matrix])
    booster.update(matrix, 0)
    observe(booster, matrix)
    change(booster, matrix)
    fields = {"weight": matrix.get_weight(), "base_margin": matrix.get_base_margin()}
    fresh = Booster(model_file=booster.save_raw()), DMatrix(X, matrix.get_label(), **fields)
    for reused, expected in zip(observe(booster, matrix), observe(*fresh), strict=True):
        assert_array_equal(reused, expected)


FITS = {
    "two": (X, Y > 0),
    "four named": (tables.as_frame(X), np.array(list("wxyz"))[tables.classification(4, 11)[1]]),
    "multi-label": tables.multi_label(),
    "narrow categories": (pd.DataFrame({"kind": list("abc") * 20}), [5, 7, 9] * 20),
}


@pytest.mark.parametrize("second", FITS)
@pytest.mark.parametrize("first", FITS)
def test_a_second_fit_owes_nothing_to_the_first(first, second, tmp_path):
    params = SMALL | {"subsample": 0.8}
    fresh = XGBClassifier(**params).fit(*FITS[second])
    used = XGBClassifier(**params, validation_fraction=0.3).fit(*FITS[first])
    used.set_params(validation_fraction=None).fit(*FITS[second])
    assert pickle.dumps(used.get_booster()) == pickle.dumps(fresh.get_booster())
    assert vars(used).keys() == vars(fresh).keys()
    assert_array_equal(used.predict(FITS[second][0]), fresh.predict(FITS[second][0]))

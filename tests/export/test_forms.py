"""Every form, run on its own engine, gives the product's predictions."""

import datetime
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import lumenboost as xgb
from lumenboost._data.tables.columns import column_from_objects
from lumenboost._export.nodes import staircase
from lumenboost._model import operations
from lumenboost._model.derived import DerivedColumn, widened_schema
from lumenboost._model.model import Summary
from lumenboost._model.ngrams import Texts
from lumenboost._model.reshaping import as_forest
from lumenboost._model.tree import TERM
from tests.support.auto import fit, orders
from tests.support.shops import grades, shops

pytestmark = pytest.mark.filterwarnings("ignore:Categories unseen")

X, Y = shops(400)
NEW = shops(60, seed=1)[0]
NEW.loc[::7, "shop"], NEW.loc[1::7, "colour"], NEW.loc[2::7, "day"] = "new shop", None, pd.NaT
POSITIVE, CLASSES = np.exp(Y / 3), np.searchsorted([1, 3], Y)


def agree(outputs, expected):
    """Within 1e-5, relative: to the typical prediction, for one that is near zero."""
    found = np.column_stack([own for name, own in outputs.items() if name != "label"])
    expected = np.reshape(expected, (len(found), -1))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6 * np.median(np.abs(expected)))


def boosted(params, table=X, y=Y, rounds=5, **fields):
    return xgb.train(
        {"nthread": 1, "max_depth": 4} | params, xgb.DMatrix(table, y, **fields), rounds
    )


JOBS = {
    "squared error": ({}, Y),
    "logistic": ({"objective": "binary:logistic"}, Y > 2),
    "logistic regression": ({"objective": "reg:logistic"}, CLASSES / 2),
    "hinge": ({"objective": "binary:hinge"}, Y > 2),
    "softmax": ({"objective": "multi:softprob", "num_class": 3}, CLASSES),
    "poisson": ({"objective": "count:poisson"}, POSITIVE),
    "cox": ({"objective": "survival:cox"}, POSITIVE),
    "ranking": ({"objective": "rank:ndcg"}, CLASSES),
    "quantiles": ({"objective": "reg:quantileerror", "quantile_alpha": np.arange(45, 52) / 100}, Y),
    "expectiles": ({"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.5, 0.9]}, Y),
    "normal": ({"objective": "reg:normal"}, Y),
    "labels": ({"objective": "binary:logistic"}, np.column_stack([Y > 1, Y > 3])),
    "vector leaves": ({"multi_strategy": "multi_output_tree"}, np.column_stack([Y, POSITIVE])),
    "dart forest": ({"rate_drop": 0.5, "num_parallel_tree": 2, "subsample": 0.7}, Y),
    "linear leaves": (
        {"linear_tree": True, "multi_strategy": "multi_output_tree", "rate_drop": 0.5},
        np.column_stack([Y, POSITIVE]),
    ),
}


@pytest.mark.parametrize("job", JOBS)
def test_each_family_of_model(score, job):
    params, y = JOBS[job]
    model = boosted(params, y=y)
    agree(score(model, NEW), model.inplace_predict(NEW))


def test_a_linear_model_and_one_without_trees(score):
    rows = np.random.default_rng(0).normal(size=(200, 70))
    rows[::3, ::4] = np.nan
    frame = pd.DataFrame(rows).add_prefix("f")
    for params, rounds in ({"booster": "gblinear", "nthread": 1}, 3), ({}, 0):
        model = xgb.train(params, xgb.DMatrix(rows, 5 + np.nansum(rows, axis=1)), rounds)
        agree(score(model, frame), model.inplace_predict(rows))


@pytest.mark.parametrize(
    ("labels", "objective"),
    [(Y > 2, "binary:logitraw"), (grades(Y), "multi:softmax"), (10 * CLASSES, "multi:softprob")],
)
def test_classes_give_probabilities_and_their_labels(score, labels, objective, form):
    model = xgb.XGBClassifier(n_estimators=4, objective=objective, n_jobs=1).fit(X, labels)
    outputs, names = score(model, NEW, label=True), [f"prediction_{c}" for c in model.classes_]
    assert [*outputs] == [*(names if len(names) > 2 else ["prediction"]), "label"]
    agree(outputs, model.predict_proba(NEW)[:, len(names) == 2 :])
    expected = model.predict(NEW)
    assert [*outputs["label"]] == (expected.astype(str) if form == "c" else expected).tolist()


def test_a_value_on_a_threshold_goes_the_products_way(score):
    rng = np.random.default_rng(0)
    values = np.float32([0, 1e-44, 1e-39, 0.1, 1, -1, 2**24, 3e38, -3e38, *rng.normal(size=30)])
    table = pd.DataFrame({"x": np.append(values, np.float32(np.nan))})
    settings = {"max_depth": 12, "eta": 1, "lambda": 0}
    model = boosted(settings, table, 1 + rng.permutation(len(table)), rounds=1)
    exact = values.astype(np.float64)
    ties = [(exact + np.nextafter(values, np.float32(end))) / 2 for end in (-np.inf, np.inf)]
    near = [np.nextafter(each, end) for each in (exact, *ties) for end in (-np.inf, np.inf)]
    odd = [np.nan, np.inf, -np.inf, 1e300, -1e300, 1e-300, -0.0]
    rows = pd.DataFrame({"x": np.concatenate([exact, *ties, *near, odd])})
    agree(score(model, rows), model.inplace_predict(rows))


def test_every_type_of_column(score):
    rng, count = np.random.default_rng(0), 150
    ticks = rng.integers(-(10**9), 10**9, size=(5, count))
    table = pd.DataFrame(
        {
            "flag": rng.random(count) < 0.5,
            "whole": pd.Categorical(rng.choice([-5, 3, 2**40, 2**40 + 1], count)),
            "fraction": pd.Categorical(rng.choice([0.1, 1.0, 2.5], count)),
            "truth": pd.Categorical(rng.random(count) < 0.5),
            "date": pd.to_datetime(ticks[0] // 10**4, unit="D").date,
            "instant": pd.to_datetime(1.7e15 + ticks[1], unit="us"),
            "zoned": pd.to_datetime(ticks[2], unit="s", utc=True).tz_convert("Asia/Kolkata"),
            "clock": pd.to_datetime(ticks[3], unit="ms").time,
            "span": pd.to_timedelta(ticks[4], unit="ms"),
            "empty": None,
        }
    )
    model = boosted({"colsample_bytree": 0.1}, table, 5 + rng.normal(size=count), rounds=60)
    assert len(model.get_score()) == 9
    table = table.astype(object).mask(rng.random(table.shape) < 0.1, None)
    agree(score(model, table), model.inplace_predict(table))


def test_bare_codes_and_a_marker_for_missing(score):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.integers(90, size=900), rng.choice([-999, 1, 2], 900)]).astype(
        float
    )
    y = 5 + np.sin(rows[:, 0] * 7) + (rows[:, 1] == 1)
    model = xgb.XGBRegressor(n_estimators=5, feature_types=["c", "q"], missing=-999, n_jobs=1)
    model.fit(rows, y)
    rows[:8, 0] = -1, -0.5, 3.7, 500, 2**24, np.inf, np.nan, -999
    agree(score(model, pd.DataFrame(rows[:99]).add_prefix("f")), model.predict(rows[:99]))


AWKWARD = [
    *("it's", 'say "no"', "a -- b", "*/ /*", "select", "back\\slash\\", "??/", "%s ? :x $1 {0}"),
    *(
        "line\nbreak\r",
        "'''\"\"\"",
        "東京",
        "مصر",
        "\U0001f600",
        "'); DROP TABLE data; --",
        "v1",
        "_0",
    ),
]


def test_names_and_categories_stay_text(score, form):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.choice([*AWKWARD, "", "SELECT"], 300) for name in AWKWARD})
    labels = rng.choice(AWKWARD, 300)
    model = xgb.XGBClassifier(n_estimators=1, max_depth=3, n_jobs=1).fit(table, labels)
    assert len(model.get_booster().get_score()) == len(AWKWARD)
    options = {"c": {"prefix": "m"}, "python": {}, "onnx": {}}.get(form, {"table": 'from "x"; --'})
    outputs = score(model, table, label=True, **options)
    assert [*outputs] == [*(f"prediction_{name}" for name in model.classes_), "label"]
    assert [*outputs["label"]] == model.predict(table).tolist()
    agree(outputs, model.predict_proba(table))


@cache
def large():
    """Thousands of stumps, and then a bushy tree with many slopes in its last leaf."""
    model = boosted({"max_depth": 1, "eta": 0.01}, X[["size", "age"]], Y + 9, rounds=1100)._model
    edges, values = np.arange(1, 2**10) / 2**10, np.random.default_rng(0).random(2**10)
    tree = staircase(edges.tolist(), values.tolist(), 0)
    leaves = np.flatnonzero(tree.nodes["left"] < 0)[[1, -1]]
    terms = np.array([(leaf, 0, 1, -0.5, -0.01) for leaf in leaves for _ in range(70)], TERM)
    trees = [*model.booster.trees, *model.booster.trees, tree._replace(terms=terms)]
    return xgb.Booster._holding(replace(model, booster=as_forest(trees, 1)))


def test_a_large_model_stays_within_each_engines_limits(score):
    agree(score(large(), NEW), large().inplace_predict(NEW))


def test_base_margin_comes_from_a_column(score):
    model = boosted({"objective": "count:poisson"}, y=POSITIVE, base_margin=X["size"] * 2)
    offsets = np.linspace(-1, 1, len(NEW))
    outputs = score(model, NEW.assign(offset=offsets), base_margin="offset")
    agree(outputs, model.inplace_predict(NEW, base_margin=offsets))


@cache
def automatic(kind):
    table, y = orders(600)
    table = table.drop(columns="note").assign(shop=shops(600)[0]["shop"])
    y = y + shops(600)[1]
    if kind == "far":
        return fit(table, 1.7e9 + y, cv=2, compact=True)
    return fit(table, np.exp(y / 4), {"time": "placed"}, objective="reg:gamma", cv=2)


@pytest.mark.parametrize("kind", ["far", "forecast"])
def test_autoboost_with_its_intervals(score, kind):
    model, rows = (
        automatic(kind),
        orders(60, seed=1)[0].assign(shop=NEW["shop"]).drop(columns="note"),
    )
    assert len(model.settings_["derived"]) > 3
    expected = np.column_stack([model.predict(rows), model.predict_interval(rows, 0.8)])
    outputs, origin = score(model, rows, interval=0.8), 1.7e9 * (kind == "far")
    agree({name: np.subtract(own, origin) for name, own in outputs.items()}, expected - origin)


def test_the_intervals_of_a_distribution(score):
    model = xgb.XGBRegressor(objective="reg:normal", n_estimators=3, n_jobs=1).fit(X, Y + 10)
    outputs = score(model, NEW, interval=0.9)
    agree({name: outputs[name] for name in ("lower", "upper")}, model.predict_interval(NEW, 0.9))


def revealing(table, derived):
    """Return a model that has an output for each derived column, which is that column or 77."""
    schema = xgb.DMatrix(table)._dataset.schema
    base = boosted({}, table, np.zeros((len(table), len(derived))), rounds=0)._model

    stump, trees = staircase([], [0], missing=77), []
    for feature in range(schema.n_features, schema.n_features + len(derived)):
        nodes = stump.nodes.copy()
        nodes["feature"][0] = feature
        trees.append(stump._replace(nodes=nodes, terms=np.array([(2, 0, feature, 0, 1)], TERM)))
    columns = tuple(
        DerivedColumn(f"d{i}", inputs, operation, (1 / len(inputs),) * len(inputs))
        for i, (operation, inputs) in enumerate(derived)
    )
    model = replace(
        base,
        booster=as_forest(trees, len(trees)),
        schema=widened_schema(schema, columns),
        derived=columns,
        summary=Summary("rmse", None, {}, {}),
    )
    return xgb.Booster._holding(model)


def exactly(outputs, model, table):
    found = np.column_stack([*outputs.values()]).astype(np.float32)
    np.testing.assert_array_equal(found, model.inplace_predict(table))


@pytest.mark.filterwarnings("ignore:Features are compared")
def test_calendars_in_any_year_and_zone(score):
    rng = np.random.default_rng(0)
    days = [f"{y}-{day}" for y in (1900, 1999, 2000, 2024, 2100) for day in ("02-28", "12-31")]
    edges = pd.to_datetime([*days, "2024-03-31 00:00", "2024-10-27 00:00"], format="ISO8601")
    near = edges.as_unit("s").asi8[:, None] + [0, 3599, 3600, 86_399, 86_400, 2 * 86_400]
    ticks = np.append(near, rng.integers(-(10**9), 7 * 10**9, 200))
    table = pd.DataFrame({"a": pd.to_datetime(ticks, unit="s")})
    table["b"] = table["a"].shift(1) + datetime.timedelta(microseconds=5)
    derived = [(operations.Calendar(part), (0,)) for part in operations.CALENDAR_PARTS]
    derived += [(operations.Calendar("hour", "Europe/Paris"), (1,)), (operations.Elapsed(), (0, 1))]
    derived += [(operations.Calendar("minute", offset=-12_600), (1,))]
    model = revealing(table, derived)
    exactly(score(model, table), model, table)


def test_arithmetic_and_look_ups_to_the_last_bit(score):
    rng = np.random.default_rng(0)
    pool = [0, -0.0, 0.1, 0.3, 1, -3, 1e30, 1e-30, np.nan, *rng.normal(size=6)]
    table = pd.DataFrame(rng.choice(pool, (400, 2)), columns=["a", "b"])
    table["c"] = rng.choice(["x", "y", "z", None], 400)
    a, b = table[["a", "b"]][:60].to_numpy(np.float32).T
    derived = [(operations.Arithmetic(sign, 0.37), (0, 1)) for sign in operations.OPERATORS]
    for inputs, columns in ((0, 1), (a, b)), ((1,), (b[:9],)):
        keys = np.unique(operations.cross_keys(*columns))
        derived.append((operations.Cross(keys, rng.random(len(keys) + 1, np.float32)), inputs))
    derived.append((operations.Encoding(np.float32([5, 6, 7, 8])), (2,)))
    model = revealing(table, derived)
    exactly(score(model, table), model, table)


def test_only_python_reads_free_text(score, form):
    texts = [
        "Win £100 NOW!!",
        "straße  ＡＢＣ",
        "東京へ行く ok",
        "नमस्ते दुनिया",
        "a",
        "",
        " x_y-z 😀",
        None,
    ]
    table = pd.DataFrame({"note": texts})

    derived = [(operations.TextLength(), (0,))]
    for unit in "words", "characters":
        keys = np.unique(Texts(column_from_objects(texts)).ngrams(unit).keys)[1:]
        weights = np.random.default_rng(0).random(len(keys), np.float32)
        derived.append((operations.TextScore(unit, keys, weights), (0,)))
    model = revealing(table, derived)
    if form == "python":
        exactly(score(model, table), model, table)
    else:
        with pytest.raises(ValueError, match="words of column 'note'"):
            score(model, table)

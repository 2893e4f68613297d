"""`interpret` with a background, and its reasons, on every kind of model and table."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import lumenboost
from lumenboost import DMatrix, QuantileDMatrix
from lumenboost.core import XGBoostError
from lumenboost.interpret import reasons, shap_values
from tests.support.shapley import brute_force
from tests.support.shops import grades, shops

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 4)).round(1).astype(np.float32)
Y = X[:, 0] * X[:, 1] + X[:, 2] + RNG.normal(size=400)
X[RNG.random(X.shape) < 0.1] = np.nan
ROWS, BACKGROUND = X[:12], X[-25:]
CLASSES = np.digitize(Y, [-1, 1])
TOLERANCE = {"atol": 1e-5}


def joined(explanation):
    """Return the values and then the bias, with an axis for the outputs."""
    values, bias = explanation
    table = np.concatenate([values, bias[..., None]], axis=-1)
    return table.reshape(len(table), -1, table.shape[-1])


def margins_of(booster, **options):
    return lambda rows: booster.predict(DMatrix(rows), output_margin=True, **options)


def sparse(table):
    places = np.nonzero(~np.isnan(table))
    return scipy.sparse.csr_array((table[places], places), shape=table.shape)


class Batches(lumenboost.DataIter):
    def __init__(self, table, weights):
        super().__init__()
        self.parts = list(zip(np.array_split(table, 3), np.array_split(weights, 3), strict=True))
        self.reset()

    def reset(self):
        self.left = self.parts[::-1]

    def next(self, input_data):
        if not self.left:
            return False
        table, weights = self.left.pop()
        input_data(data=table, weight=weights)
        return True


@pytest.fixture(scope="module")
def booster():
    return lumenboost.train({"max_depth": 4}, DMatrix(X, Y), 6)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"max_depth": 20},
        {"max_depth": 0, "grow_policy": "lossguide"},
        {"booster": "dart", "rate_drop": 0.5},
        {"booster": "gblinear"},
        {"num_parallel_tree": 2, "subsample": 0.5},
        {"objective": "multi:softprob", "num_class": 3},
        {"objective": "multi:softprob", "num_class": 3, "booster": "gblinear"},
        {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"},
    ],
    ids=str,
)
def test_every_booster_gets_shapleys_values(params):
    model = lumenboost.train(params, DMatrix(X, CLASSES if "num_class" in params else Y), 4)
    found = joined(shap_values(model, ROWS, X_background=BACKGROUND))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, brute_force(margins_of(model), ROWS, BACKGROUND), **TOLERANCE)


def test_a_range_of_rounds(booster):
    found = joined(shap_values(booster, ROWS, X_background=BACKGROUND, iteration_range=(0, 2)))
    expected = brute_force(margins_of(booster, iteration_range=(0, 2)), ROWS, BACKGROUND)
    np.testing.assert_allclose(found, expected, **TOLERANCE)
    with pytest.raises(XGBoostError, match=r"^iteration_range must start at 0"):
        shap_values(booster, ROWS, X_background=BACKGROUND, iteration_range=(1, 2))


def test_an_estimator_brings_its_best_round_and_its_missing_value():
    gappy = np.nan_to_num(X, nan=-9)
    model = lumenboost.XGBRegressor(missing=-9, early_stopping_rounds=3)
    model.fit(gappy[:200], Y[:200], eval_set=[(gappy[200:], Y[200:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    expected = brute_force(model.predict, gappy[:12], gappy[-25:])
    found = shap_values(model, gappy[:12], X_background=gappy[-25:])
    np.testing.assert_allclose(joined(found), expected, **TOLERANCE)
    marked = np.nan_to_num(BACKGROUND, nan=7)
    found = shap_values(model, DMatrix(ROWS), X_background=marked, missing=7)
    np.testing.assert_allclose(joined(found), expected, **TOLERANCE)


@pytest.mark.filterwarnings("ignore:The model was trained on dense")
@pytest.mark.parametrize("form", ["sparse", "matrix", "quantile", "pages", "iterator"])
def test_every_form_of_table_gives_the_same_and_its_weights_count(booster, form):
    weights = np.arange(25) % 4 if form != "sparse" else np.ones(25)
    convert = {
        "sparse": lambda table, _: sparse(table),
        "matrix": lambda table, weights: DMatrix(table, weight=weights),
        "quantile": lambda table, weights: QuantileDMatrix(table, weight=weights, ref=training),
        "pages": lambda *given: lumenboost.ExtMemQuantileDMatrix(Batches(*given), ref=training),
        "iterator": Batches,
    }[form]
    training = QuantileDMatrix(X, Y)
    found = shap_values(
        booster, convert(ROWS, np.arange(12)), X_background=convert(BACKGROUND, weights)
    )
    expected = brute_force(margins_of(booster), ROWS, BACKGROUND, weights)
    np.testing.assert_allclose(joined(found), expected, **TOLERANCE)


def test_a_groups_weight_goes_to_each_of_its_rows(booster):
    grouped = DMatrix(BACKGROUND, group=[5, 20], weight=[3, 1])
    expected = brute_force(margins_of(booster), ROWS, BACKGROUND, [3] * 5 + [1] * 20)
    found = joined(shap_values(booster, ROWS, X_background=grouped))
    np.testing.assert_allclose(found, expected, **TOLERANCE)


def test_each_row_keeps_its_own_base_margin_in_the_bias():
    model = lumenboost.train({}, DMatrix(X, Y, base_margin=Y / 2), 3)
    rows, background = DMatrix(ROWS, base_margin=Y[:12]), DMatrix(BACKGROUND, base_margin=Y[-25:])
    expected = brute_force(
        lambda table: model.inplace_predict(table, base_margin=np.zeros(len(table))),
        ROWS,
        BACKGROUND,
    )
    expected[:, 0, -1] += Y[:12]
    for table in (background, BACKGROUND):
        found = joined(shap_values(model, rows, X_background=table))
        np.testing.assert_allclose(found, expected, **TOLERANCE)


def brute_force_on_frames(margins, rows, background):
    """Mix row numbers in place of values, and then fetch each column's values."""
    both = pd.concat([rows, background], ignore_index=True)
    numbers = np.repeat(np.arange(len(both))[:, None], both.shape[1], axis=1)

    def fetched(mixes):
        columns = {name: both[name].to_numpy()[mixes[:, i]] for i, name in enumerate(both)}
        return margins(pd.DataFrame(columns))

    return brute_force(fetched, numbers[: len(rows)], numbers[len(rows) :])


SHOPS, SALES = shops(300, 0)


def test_columns_are_matched_by_name_and_categories_by_value():
    model = lumenboost.XGBClassifier(n_estimators=4).fit(SHOPS, grades(SALES))
    rows, background = SHOPS[:5], SHOPS[SHOPS["colour"] != SHOPS["colour"].min()][-9:]
    expected = brute_force_on_frames(
        lambda t: model.predict(t, output_margin=True), rows, background
    )
    for table in (background.iloc[:, ::-1], DMatrix(background.iloc[:, ::-1])):
        found = joined(shap_values(model, rows, X_background=table))
        np.testing.assert_allclose(found, expected, **TOLERANCE)


@pytest.mark.filterwarnings("ignore::UserWarning")  # of large labels
@pytest.mark.parametrize("offset", [0, 3e5])
def test_autoboosts_players_are_the_users_own_columns(offset):
    model = lumenboost.AutoBoostRegressor(n_jobs=1).fit(SHOPS, SALES + offset)
    assert model._predictor().derived
    rows, background = SHOPS[:4], SHOPS[-6:]
    found = joined(shap_values(model, rows, X_background=background))
    assert found.dtype == model.predict(rows).dtype
    expected = brute_force_on_frames(model.predict, rows, background)
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)
    ranked = reasons(model, rows, top=1, X_background=background)
    assert list(ranked.features[:, 0]) == list(SHOPS.columns[abs(found[:, 0, :-1]).argmax(axis=1)])


def test_a_model_trained_on_dask():
    distributed, da = pytest.importorskip("distributed"), pytest.importorskip("dask.array")
    from lumenboost.dask import DaskXGBRegressor

    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(processes=False, n_workers=1, **local):
        model = DaskXGBRegressor(n_estimators=3).fit(
            da.from_array(X, (200, 4)), da.from_array(Y, 200)
        )
    expected = brute_force(margins_of(model.get_booster()), ROWS, BACKGROUND)
    found = joined(shap_values(model, ROWS, X_background=BACKGROUND))
    np.testing.assert_allclose(found, expected, **TOLERANCE)


def test_shap_agrees(booster):
    pytest.importorskip("xgboost")
    explainer = pytest.importorskip("shap").TreeExplainer(booster.to_xgboost(), BACKGROUND)
    values, bias = shap_values(booster, ROWS, X_background=BACKGROUND)
    np.testing.assert_allclose(values, explainer.shap_values(ROWS), **TOLERANCE)
    np.testing.assert_allclose(bias, explainer.expected_value, **TOLERANCE)


@pytest.mark.parametrize(
    ("background", "message"),
    [
        (X[:0], "it has no rows"),
        (DMatrix(X[:2], weight=[0, 0]), "every row has a weight of 0"),
        (X[:, :3], "3"),
        (np.hstack([X, X]), "8"),
        (object(), "object"),
    ],
)
def test_a_background_that_cannot_serve_is_named_in_the_error(booster, background, message):
    with pytest.raises((XGBoostError, TypeError), match=f"^X_background: .*{message}"):
        shap_values(booster, ROWS, X_background=background)


def test_a_background_that_lacks_a_column_is_refused():
    model = lumenboost.XGBRegressor(n_estimators=1).fit(SHOPS, SALES)
    with pytest.raises(XGBoostError, match=r"^X_background: .*colour"):
        shap_values(model, SHOPS, X_background=SHOPS.drop(columns="colour"))


# ---- Reasons -------------------------------------------------------------------------------------


def naive_reasons(values, names, top, sign):
    """Return one row's (name, effect) pairs."""
    pairs = [pair for pair in zip(names, values, strict=True) if not sign or pair[1] * sign > 0]
    pairs = sorted(pairs, key=lambda pair: -abs(pair[1]))
    return (pairs + [(None, 0)] * len(names))[: min(top or len(names), len(names))]


@pytest.mark.parametrize("background", [None, BACKGROUND[:1]], ids=["paths", "background"])
@pytest.mark.parametrize(("direction", "sign"), [(None, 0), ("up", 1), ("down", -1)])
@pytest.mark.parametrize("top", [0, 2, 9])
def test_reasons_are_the_largest_values_of_one_sign(booster, top, direction, sign, background):
    values, bias = shap_values(booster, X, X_background=background)
    found = reasons(booster, X, top=top, direction=direction, X_background=background)
    for row, own in enumerate(values):
        pairs = list(zip(found.features[row], found.effects[row], strict=True))
        assert pairs == naive_reasons(own, range(4), top, sign)
    np.testing.assert_array_equal(found.base, bias)
    total = found.base + found.effects.sum(axis=1) + found.other_effects
    np.testing.assert_allclose(total, booster.inplace_predict(X), **TOLERANCE)


@pytest.mark.parametrize("labels", [["default", "repaid"], [5, 0, 1]])
def test_reasons_are_for_the_predicted_class_or_the_one_asked_for(labels):
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = lumenboost.XGBClassifier(n_estimators=3)
    model.fit(frame, np.array(labels)[CLASSES % len(labels)])
    values = shap_values(model, frame)[0]
    by_class = values if len(labels) > 2 else np.stack([-values, values], axis=1)
    predicted = reasons(model, frame, direction="up")
    np.testing.assert_array_equal(predicted.explained, model.predict(frame))
    for code, label in enumerate(model.classes_):
        found = reasons(model, frame, of=label, direction="up")
        assert (found.explained == label).all()
        for row in range(20):
            pairs = list(zip(found.features[row], found.effects[row], strict=True))
            assert pairs == naive_reasons(by_class[row, code], "abcd", 3, 1)
        own = predicted.explained == label
        np.testing.assert_array_equal(predicted.effects[own], found.effects[own])


def test_several_targets_are_counted_from_zero():
    model = lumenboost.XGBClassifier(n_estimators=2).fit(X, np.c_[Y > 0, Y > 1])
    values = shap_values(model, ROWS)[0]
    for of, output in ((None, 0), (1, 1)):
        found = reasons(model, ROWS, of=of, top=1, direction="down")
        np.testing.assert_array_equal(
            found.effects[:, 0], values[:, output].min(axis=1).clip(max=0)
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": -1}, "top must be"),
        ({"top": 1.5}, "top must be"),
        ({"direction": "towards"}, "direction must be"),
        ({"of": 1}, r"of=1 is not one of the model's outputs: \[0\]"),
    ],
)
def test_reasons_refuse_what_makes_no_sense(booster, options, message):
    with pytest.raises(ValueError, match=message):
        reasons(booster, ROWS, **options)

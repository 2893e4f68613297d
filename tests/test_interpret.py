"""`interpret` on boosters and estimators."""

import inspect

import numpy as np
import pandas as pd
import pytest

import lumenboost
from lumenboost.interpret import shap_values, xgboost_frame
from tests.support.shops import grades, shops

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3)).astype(np.float32)
Y = X[:, 0] * X[:, 1] + RNG.normal(size=200)


def assert_sums_to(explanation, margins):
    values, bias = explanation
    assert values.shape[:-1] == bias.shape == margins.shape
    np.testing.assert_allclose(values.sum(axis=-1) + bias, margins, atol=1e-5)


@pytest.fixture(scope="module")
def booster():
    return lumenboost.train({"max_depth": 3}, lumenboost.DMatrix(X, Y), 6)


def test_a_booster_takes_a_matrix_or_an_array(booster):
    assert_sums_to(shap_values(booster, X), booster.inplace_predict(X))
    early = booster.inplace_predict(X, iteration_range=(0, 2))
    assert_sums_to(shap_values(booster, lumenboost.DMatrix(X), iteration_range=(0, 2)), early)


def test_each_class_is_explained_in_margins():
    model = lumenboost.XGBClassifier(n_estimators=3).fit(X, np.digitize(Y, [-1, 1]))
    margins = model.predict(X, output_margin=True)
    assert_sums_to(shap_values(model, X), margins)
    assert_sums_to(shap_values(model, X, output_margin=True), margins)


def test_an_estimator_brings_its_best_round_and_its_missing_value():
    gappy = np.where(X > 1, -9, X)
    model = lumenboost.XGBRegressor(missing=-9, early_stopping_rounds=3)
    model.fit(gappy[:100], Y[:100], eval_set=[(gappy[100:], Y[100:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    assert_sums_to(shap_values(model, gappy), model.predict(gappy))
    assert_sums_to(shap_values(model, np.where(X > 1, 7, X), missing=7), model.predict(gappy))


def test_frames_are_read_as_predict_reads_them():
    frame = pd.DataFrame({"a": X[:, 0], "sign": np.where(X[:, 1] > 0, "up", "down")})
    frame["qid"] = np.arange(200) // 20
    model = lumenboost.XGBRanker(n_estimators=3).fit(frame, Y > 0)
    shuffled = frame[["qid", "sign", "a"]]
    assert_sums_to(shap_values(model, shuffled), model.predict(frame))
    np.testing.assert_array_equal(shap_values(model, shuffled)[0], shap_values(model, frame)[0])


def test_what_cannot_be_done_is_refused(booster):
    with pytest.raises(ValueError, match="missing"):
        shap_values(booster, lumenboost.DMatrix(X), missing=0)
    with pytest.raises(TypeError, match=r"`model` must be .* got builtins\.str"):
        shap_values("model.json", X)


def test_it_matches_xgboost(booster):
    xgboost = pytest.importorskip("xgboost")
    theirs = pytest.importorskip("xgboost.interpret").shap_values

    def outline(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert outline(shap_values) == outline(theirs)
    expected = theirs(xgboost.Booster(model_file=booster.save_raw()), X)
    for found, wanted in zip(shap_values(booster, X), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-6, strict=True)


def shops_of_every_type(n_rows, seed):
    table, y = shops(n_rows, seed)
    table.index = table.index[::-1]
    return table.assign(
        date=table["day"].dt.date,
        wait=pd.to_timedelta(table["size"], "h"),
        band=pd.Categorical(np.where(y > 2, 70, 5)),
        cut=pd.cut(y, [-99, 0, 1, 99]),
        town=np.where(table["age"].isna(), None, np.where(y > 1, "Zürich", "Århus")),
        is_big=table["size"] > 0.5,
        stock=np.where(y > 3, -1, 4),
    ), y


SHOPS, SALES = shops_of_every_type(200, 0)
SMALL = {"n_estimators": 8, "max_depth": 4, "colsample_bynode": 0.3, "missing": -1, "n_jobs": 1}
PLAIN = {"n_jobs": 1, "derive_columns": False}
MODELS = {
    "regressor": lambda: lumenboost.XGBRegressor(**SMALL).fit(SHOPS, SALES),
    "classifier": lambda: lumenboost.XGBClassifier(**SMALL).fit(SHOPS, grades(SALES)),
    "stopped early": lambda: lumenboost.XGBRegressor(
        learning_rate=1, validation_fraction=0.3, n_jobs=1
    ).fit(SHOPS, SALES),
    "booster": lambda: lumenboost.train({}, lumenboost.DMatrix(SHOPS, SALES), 3),
    "auto": lambda: lumenboost.AutoBoostRegressor(**PLAIN).fit(SHOPS, SALES),
    "auto, far": lambda: lumenboost.AutoBoostRegressor(**PLAIN).fit(SHOPS, SALES + 3e5),
}


@pytest.mark.filterwarnings("ignore::UserWarning")  # of timestamps, labels and the unseen category
@pytest.mark.parametrize("name", MODELS)
def test_shap_agrees_with_us_on_the_frame_made_for_xgboost(name):
    pytest.importorskip("xgboost")
    shap, model = pytest.importorskip("shap"), MODELS[name]()
    rows = shops_of_every_type(20, 1)[0].iloc[:, ::-1].replace({"colour": {"red": "mauve"}})
    frame = xgboost_frame(model, rows)
    assert frame.index.equals(rows.index)
    theirs = shap.TreeExplainer(model.to_xgboost())(frame).values
    theirs = theirs.transpose(0, 2, 1) if theirs.ndim == 3 else theirs
    sources = np.array(
        [column.removeprefix("target by ").removeprefix("log count of ") for column in frame]
    )
    credited = theirs @ (sources[:, None] == SHOPS.columns.to_numpy(str))
    np.testing.assert_allclose(credited, shap_values(model, rows)[0], atol=1e-4)


@pytest.mark.parametrize(
    "column", [{"age<3 [years]": SHOPS["size"]}, {"empty": pd.Categorical([None] * len(SHOPS))}]
)
def test_columns_that_xgboost_refuses_in_any_type_are_explained_too(column):
    pytest.importorskip("xgboost")
    table = SHOPS[["colour", "shop"]].assign(**column)
    shap, model = pytest.importorskip("shap"), lumenboost.XGBRegressor(**SMALL).fit(table, SALES)
    theirs = shap.TreeExplainer(model.to_xgboost())(xgboost_frame(model, table)).values
    np.testing.assert_allclose(theirs, shap_values(model, table)[0], atol=1e-4)


def test_a_marker_of_missing_that_is_also_a_code_is_warned_of():
    pytest.importorskip("xgboost")
    table = SHOPS[["colour", "size"]]
    model = lumenboost.XGBRegressor(n_estimators=3, missing=0).fit(table, SALES)
    with pytest.warns(UserWarning, match="some values of column 'colour' for missing"):
        model.to_xgboost()
    advised = model.get_booster().to_xgboost().inplace_predict(xgboost_frame(model, table))
    np.testing.assert_allclose(advised, model.predict(table), atol=1e-5)


def test_the_frame_of_an_array_has_the_models_names():
    model = lumenboost.XGBRegressor(n_estimators=1).fit(pd.DataFrame(X, columns=list("abc")), Y)
    frame = xgboost_frame(model, X)
    pd.testing.assert_frame_equal(frame, pd.DataFrame(X, columns=list("abc")))
    assert not np.shares_memory(frame["a"].to_numpy(), X)


def test_autoboost_is_explained_by_the_original_columns():
    model, rows = MODELS["auto"](), SHOPS[:9]
    for data in rows, lumenboost.DMatrix(rows):
        assert_sums_to(shap_values(model, data), model.predict(rows))
        assert np.array_equal(shap_values(model, data)[0], model.shap_values(rows)[:, :-1])
    marked = shap_values(model, rows.assign(size=-7.0), missing=-7)[0]
    assert np.array_equal(marked, shap_values(model, rows.assign(size=np.nan))[0])
    with pytest.raises(ValueError, match="iteration_range"):
        shap_values(model, rows, iteration_range=(0, 2))

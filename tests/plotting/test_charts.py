import numpy as np
import pytest
import scipy.sparse
from matplotlib.figure import Figure

import lumenboost
from lumenboost.plotting import (
    plot_importance,
    plot_learning_curves,
    plot_shap_summary,
    plot_waterfall,
)
from tests.support import tables
from tests.support.model_files import booster_of, stored_booster

X, Y = tables.regression()
FORMULA = r"$\nothing$"  # fails to draw if it is taken for one
FRAME = tables.as_frame(X, **{FORMULA: np.where(X[:, 3] > 0, "high", "low")})
TARGET = Y + 20 * (X[:, 3] > 0)


@pytest.fixture(scope="module")
def estimator():
    model = lumenboost.XGBRegressor(max_depth=3, learning_rate=0.8, early_stopping_rounds=5)
    frame = FRAME.drop(columns="west")
    model.fit(frame[:160], TARGET[:160], eval_set=[(frame[160:], TARGET[160:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    return model


def row_names(ax):
    ax.figure.draw_without_rendering()
    return [label.get_text() for label in ax.get_yticklabels()]


def widths(ax):
    return [bar.get_width() for bar in ax.patches]


def test_importances_are_ranked_and_cut(estimator):
    ax = plot_importance(estimator, importance_type="gain", max_num_features=2, title=None)
    scores = estimator.get_booster().get_score(importance_type="gain")
    assert row_names(ax) == ["north", FORMULA]
    assert widths(ax) == [scores["north"], scores[FORMULA]]
    assert ax.get_title() == ""


def test_importances_are_drawn_as_xgboost_draws_them():
    xgboost = pytest.importorskip("xgboost")
    options = {"values_format": "{v:.1f}", "xlim": (0, 50), "height": 0.5, "color": "red"}
    ours = plot_importance(stored_booster("forest"), **options)
    theirs = xgboost.plot_importance(stored_booster("forest", xgboost), **options)
    for read in row_names, widths, lambda ax: [text.get_text() for text in ax.texts]:
        assert read(ours) == read(theirs)
    for name in "xlim", "ylim", "title", "xlabel", "ylabel":
        assert getattr(ours, f"get_{name}")() == getattr(theirs, f"get_{name}")()


def test_coefficients_rank_by_size_and_keep_their_sign():
    ax = plot_importance({"a": -3.0, "b": 1.0, "c": [1.0, -1.0]})
    assert (row_names(ax), widths(ax)) == (["b", "c", "a"], [1, 2, -3])
    assert ax.get_xlim()[0] < -3


def test_learning_curves_show_the_last_metric_of_each_set():
    history = {name: {"mae": [9, 9], "rmse": [3, at]} for at, name in enumerate(["_a", FORMULA])}
    ax = plot_learning_curves(history)
    ax.figure.draw_without_rendering()
    assert [list(line.get_ydata()) for line in ax.lines] == [[3, 0], [3, 1]]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_a", FORMULA]
    assert plot_learning_curves(history, metric="mae").get_ylabel() == "mae"


def test_learning_curves_mark_an_estimators_best_round(estimator):
    curve, mark = plot_learning_curves(estimator).lines
    assert mark.get_xdata()[0] == np.argmin(curve.get_ydata()) == estimator.best_iteration


@pytest.mark.parametrize("as_pandas", [False, True])
def test_learning_curves_of_cv_have_bands(as_pandas):
    table = lumenboost.cv({"max_depth": 2}, lumenboost.DMatrix(X, Y), 3, as_pandas=as_pandas)
    ax = plot_learning_curves(table)
    assert list(ax.lines[1].get_ydata()) == list(table["test-rmse-mean"])
    assert len(ax.collections) == 2


def test_the_summary_has_each_rows_shap_value_up_to_the_best_round(estimator):
    ax = plot_shap_summary(estimator, FRAME.iloc[:, ::-1], ax=Figure().subplots())
    assert row_names(ax)[-2:] == ["north", FORMULA]
    rounds, matrix = (0, estimator.best_iteration + 1), lumenboost.DMatrix(FRAME)
    shap = estimator.get_booster().predict(matrix, pred_contribs=True, iteration_range=rounds)
    dots = ax.collections[-2]
    effects, heights = np.asarray(dots.get_offsets()).T
    np.testing.assert_allclose(np.sort(effects), np.sort(shap[:, 0]), rtol=1e-6)
    assert np.ptp(heights) < 1
    redness = dots.get_facecolor()[:, 0]
    assert redness[effects.argmax()] > redness[effects.argmin()]


def test_the_waterfall_leads_to_the_prediction(estimator):
    ax = plot_waterfall(estimator, FRAME, row=5, max_num_features=2)
    assert row_names(ax)[0] == "2 other features"
    assert row_names(ax)[-1] == f"{FORMULA} = {FRAME[FORMULA][5]}"
    ends = [bar.get_x() + bar.get_width() for bar in ax.patches]
    assert ends[:-1] == pytest.approx([bar.get_x() for bar in ax.patches[1:]])
    assert ends[-1] == pytest.approx(estimator.predict(FRAME)[5], abs=1e-4)


@pytest.mark.parametrize(
    "convert", [np.asarray, scipy.sparse.csr_array, lumenboost.DMatrix, lumenboost.QuantileDMatrix]
)
def test_any_kind_of_data_and_any_class_is_explained(convert):
    booster, rows = stored_booster("forest"), np.array([[1.5, np.nan, 2, 1], [-1, 0.5, 4, 2]] * 9)
    ax = plot_waterfall(booster, convert(rows), row=-2, output=2)
    assert {"f0 = 1.5", "f1 = missing"} <= set(row_names(ax))
    margin = booster.inplace_predict(rows, predict_type="margin")[-2, 2]
    assert ax.patches[-1].get_x() + widths(ax)[-1] == pytest.approx(margin, abs=1e-5)
    assert (
        len(plot_shap_summary(booster, convert(rows), max_rows=7).collections[0].get_offsets()) == 7
    )


@pytest.mark.parametrize("draw", [plot_shap_summary, plot_waterfall])
def test_a_model_without_splits_has_nothing_to_list(draw):
    assert row_names(draw(booster_of(), np.zeros((3, 1)))) == []


def test_wrong_arguments_are_named(estimator):
    for call, error, message in [
        (lambda: plot_importance(booster_of()), ValueError, "no tree"),
        (lambda: plot_importance(estimator, xlim=3), ValueError, "xlim"),
        (lambda: plot_learning_curves({}), ValueError, "no metric"),
        (lambda: plot_learning_curves(estimator.get_booster()), ValueError, "history must be"),
        (lambda: plot_learning_curves(estimator, metric="rmsee"), ValueError, "mean 'rmse'"),
        (lambda: plot_waterfall(estimator, FRAME, row=240), IndexError, "240 rows"),
        (lambda: plot_shap_summary(estimator, FRAME, output=1), IndexError, "1 outputs"),
        (lambda: plot_shap_summary(estimator, FRAME, max_num_features=0), ValueError, "max_num"),
    ]:
        with pytest.raises(error, match=message):
            call()

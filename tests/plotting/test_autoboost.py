"""Pictures of AutoBoost speak of the user's columns, not of the statistics behind them."""

from pathlib import Path

import numpy as np
import pytest

import lumenboost
from lumenboost import AutoBoostClassifier, AutoBoostRegressor, plotting
from tests.support.shops import grades, shops

X, Y = shops(300)


@pytest.fixture(scope="module")
def model():
    model = AutoBoostRegressor(n_jobs=1).fit(X, Y)
    assert model.settings_["encoded"] == ["shop"]
    return model


def bars(ax):
    names = [label.get_text() for label in ax.get_yticklabels()]
    return dict(zip(names, (bar.get_width() for bar in ax.patches), strict=True))


def test_importances_of_statistics_count_towards_their_column(model):
    gains = bars(plotting.plot_importance(model, importance_type="total_gain"))
    shares = np.array([gains[name] for name in X]) / sum(gains.values())
    np.testing.assert_allclose(shares, model.feature_importances_)
    splits, raw = bars(plotting.plot_importance(model)), model.get_booster().get_score()
    assert splits["shop"] == sum(count for name, count in raw.items() if name.endswith("shop"))
    means = bars(plotting.plot_importance(model, importance_type="gain"))
    assert means == pytest.approx({name: gains[name] / splits[name] for name in X})


@pytest.mark.parametrize("wrap", [lambda table: table[table.columns[::-1]], lumenboost.DMatrix])
def test_shap_pictures_show_the_original_values(model, wrap):
    steps = bars(plotting.plot_waterfall(model, wrap(X), row=3))
    assert steps[f"shop = {X['shop'][3]}"] == pytest.approx(model.shap_values(X[3:4])[0, 3])
    summary = plotting.plot_shap_summary(model, wrap(X), max_rows=20)
    assert {label.get_text() for label in summary.get_yticklabels()} == set(X)


def test_a_class_can_be_chosen():
    model = AutoBoostClassifier(n_jobs=1).fit(X[:90], grades(Y[:90]))
    steps = bars(plotting.plot_waterfall(model, X[:1], output=2))
    assert sum(steps.values()) == pytest.approx(model.shap_values(X[:1])[0, 2, :-1].sum(), abs=1e-5)


def test_trees_name_their_columns(model):
    assert any(text.get_text().startswith("size <") for text in plotting.plot_tree(model).texts)
    assert "size<" in plotting.to_graphviz(model).source


def test_the_learning_curve_is_lowest_at_the_chosen_round(model):
    loaded = AutoBoostRegressor().load_model(model.get_booster().save_raw())
    curve, mark = plotting.plot_learning_curves(loaded).lines
    rounds, losses = curve.get_data()
    assert rounds[losses.argmin()] == mark.get_xdata()[0] == model.settings_["rounds"]
    assert losses.min() == model.oof_score_
    loaded.load_model(Path(__file__).parents[1] / "auto/fixtures/regressor-1.ubj")
    with pytest.raises(ValueError, match="no record of its losses"):
        plotting.plot_learning_curves(loaded)


def test_an_unfitted_model_says_so():
    for draw in plotting.plot_importance, plotting.plot_tree:
        with pytest.raises(ValueError, match="not fitted"):
            draw(AutoBoostRegressor())

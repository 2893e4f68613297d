"""Early stopping, on an evaluation set or on held-out rows, and the metrics that it watches."""

import functools

import numpy as np
import pytest
from sklearn.metrics import fbeta_score, max_error, mean_absolute_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lumenboost import XGBClassifier, XGBRegressor
from lumenboost._boosting.folds import hold_out, shuffle_within
from lumenboost.callback import EarlyStopping
from tests.support import tables

OVERFITTING = {"n_estimators": 200, "learning_rate": 0.6, "max_depth": 4, "n_jobs": 1}


def n_rounds(model):
    return model.get_booster().num_boosted_rounds()


def stopped_regressor(**params):
    X, y = tables.regression(noise=2)
    model = XGBRegressor(**OVERFITTING, **params)
    return model.fit(X[:160], y[:160], eval_set=[(X[160:], y[160:])], verbose=False), X, y


def test_prediction_stops_at_the_best_round_unless_told_otherwise():
    model, X, _ = stopped_regressor(early_stopping_rounds=5)
    scores, end = model.evals_result()["validation_0"]["rmse"], model.best_iteration + 1
    assert (len(scores), model.best_score) == (end + 5, min(scores))
    booster = model.get_booster()
    for asked, used in [(None, (0, end)), ((1, 0), (1, end)), ((0, end + 5), (0, 0))]:
        np.testing.assert_array_equal(
            model.predict(X, iteration_range=asked),
            booster.inplace_predict(X, iteration_range=used),
        )
    assert model.apply(X).shape == (len(X), end)


def test_continuing_or_refitting_forgets_the_best_round():
    stopped, X, y = stopped_regressor(early_stopping_rounds=5)
    continued = XGBRegressor(n_estimators=3).fit(X, y, xgb_model=stopped)
    assert continued.apply(X).shape[1] == n_rounds(stopped) + 3
    assert hasattr(stopped, "best_iteration")
    stopped.set_params(early_stopping_rounds=None, n_estimators=30).fit(X, y)
    assert not hasattr(stopped, "best_iteration")
    assert not hasattr(stopped, "evals_result_")


def test_an_array_can_evaluate_a_model_trained_on_a_dataframe():
    X, y = tables.regression()
    frame = tables.as_frame(X)
    model = XGBRegressor(n_estimators=2).fit(frame, y, eval_set=[(frame, y), (X, y)], verbose=False)
    assert model.evals_result()["validation_0"] == model.evals_result()["validation_1"]


def test_one_callback_serves_several_fits():
    callback = EarlyStopping(rounds=4, save_best=True)
    first, second = (stopped_regressor(callbacks=[callback])[0] for _ in range(2))
    assert n_rounds(first) == n_rounds(second) == first.best_iteration + 1


def test_early_stopping_with_nothing_to_watch_says_what_to_do():
    with pytest.raises(ValueError, match=r"eval_set.*validation_fraction"):
        XGBRegressor(early_stopping_rounds=3).fit(*tables.regression())


@pytest.mark.parametrize(
    ("params", "patience"),
    [({}, 10), ({"early_stopping_rounds": 3}, 3), ({"callbacks": [EarlyStopping(rounds=14)]}, 14)],
)
def test_validation_fraction_stops_early_and_quietly_in_a_pipeline(params, patience, capsys):
    model = XGBRegressor(**OVERFITTING, **params, validation_fraction=0.25)
    make_pipeline(StandardScaler(), model).fit(*tables.regression(noise=2))
    assert n_rounds(model) == model.best_iteration + 1 + patience
    assert capsys.readouterr().out == ""


def draw(strata, weights, fraction, seed):
    return hold_out(strata, shuffle_within(strata, seed, weights), fraction, fewest=1)


def test_validation_fraction_equals_the_same_split_made_by_hand():
    X, y = tables.regression(noise=2)
    weights, margins = np.linspace(0.5, 2, len(y)), np.linspace(-1, 1, len(y))
    held = draw(np.zeros(len(y), np.int64), None, 0.3, 7)
    params = OVERFITTING | {"early_stopping_rounds": 4, "random_state": 7}
    automatic = XGBRegressor(**params, validation_fraction=0.3)
    automatic.fit(X, y, sample_weight=weights, base_margin=margins)
    by_hand = XGBRegressor(**params).fit(
        X[~held],
        y[~held],
        sample_weight=weights[~held],
        base_margin=margins[~held],
        eval_set=[(X[held], y[held])],
        sample_weight_eval_set=[weights[held]],
        base_margin_eval_set=[margins[held]],
        verbose=False,
    )
    assert automatic.evals_result() == by_hand.evals_result()
    assert automatic.get_booster().get_dump() == by_hand.get_booster().get_dump()


def test_the_held_out_rows_are_watched_beside_an_evaluation_set():
    model, _, _ = stopped_regressor(validation_fraction=0.25)
    assert list(model.evals_result()) == ["validation_0", "validation_1"]
    assert model.best_score == min(model.evals_result()["validation_1"]["rmse"])


@pytest.mark.filterwarnings("error")
def test_held_out_classes_keep_their_shares_and_categories_are_all_known():
    X, _ = tables.regression()
    labels = np.repeat(["common", "rare", "single"], [229, 10, 1])
    frame = tables.as_frame(X, name=[f"n{row}" for row in range(len(X))])
    counts = []

    def record(y_true, y_pred):
        counts.append(np.bincount(y_true.astype(int), minlength=3).tolist())
        return 0.0

    XGBClassifier(n_estimators=1, validation_fraction=0.2, eval_metric=record).fit(frame, labels)
    assert counts == [[46, 2, 0]]


def test_every_label_of_multi_label_data_is_held_out():
    X, labels = tables.multi_label()
    labels[:, 2] = np.arange(len(X)) < 5
    model = XGBClassifier(n_estimators=1, validation_fraction=0.2)
    model.set_params(eval_metric=lambda y_true, y_pred: y_true[:, 2].sum()).fit(X, labels)
    assert model.evals_result()["validation_0"]["<lambda>"] == [1]


@pytest.mark.parametrize("seed", range(20))
def test_a_draw_takes_its_share_of_each_stratum_and_ignores_weightless_rows(seed):
    rng = np.random.default_rng(seed)
    strata, fraction = rng.geometric(0.4, 80), rng.uniform(0.01, 0.99)
    weights = rng.integers(0, 3, 80).astype(np.float32)
    held, real = draw(strata, weights, fraction, seed), weights > 0
    assert not held[~real].any()
    np.testing.assert_array_equal(held[real], draw(strata[real], None, fraction, seed))
    for stratum in np.unique(strata[real]):
        flags = held[real & (strata == stratum)]
        assert abs(flags.sum() - fraction * len(flags)) <= 1
        assert not flags.all()
        assert flags.any() or len(flags) == 1


@pytest.mark.parametrize("fraction", [0, 1, 20, -0.1, "0.2", np.nan, True])
def test_a_fraction_must_be_one(fraction):
    with pytest.raises(ValueError, match="validation_fraction must be between 0 and 1"):
        XGBRegressor(validation_fraction=fraction).fit(*tables.regression())


def test_one_row_cannot_be_split():
    with pytest.raises(ValueError, match="validation_fraction needs at least 2 rows"):
        XGBRegressor(validation_fraction=0.5).fit([[1.0]], [1.0])


def test_functions_and_names_mix_in_eval_metric():
    metrics = [max_error, "mae", lambda y, p: 1.0, lambda y, p: 2.0, mean_absolute_error]
    model, X, y = stopped_regressor(eval_metric=metrics, early_stopping_rounds=3)
    history = model.evals_result()["validation_0"]
    assert list(history) == ["mae", "max_error", "<lambda>", "<lambda>_2", "mean_absolute_error"]
    assert history["mean_absolute_error"] == pytest.approx(history["mae"], abs=1e-5)
    assert model.best_score == pytest.approx(mean_absolute_error(y[160:], model.predict(X[160:])))


def test_a_partial_metric_is_named_for_its_function_and_gets_the_weights():
    X, y = tables.classification(noise=3)
    weights = np.linspace(0.1, 2, len(y))
    metric = functools.partial(fbeta_score, beta=2)
    model = XGBClassifier(n_estimators=2, objective="binary:hinge", eval_metric=metric)
    model.fit(X, y, eval_set=[(X, y)], sample_weight_eval_set=[weights], verbose=False)
    expected = metric(y, model.predict(X), sample_weight=weights)
    assert model.evals_result_["validation_0"]["fbeta_score"][-1] == pytest.approx(expected, 1e-5)


def test_a_metric_in_the_native_form_is_explained():
    with pytest.raises(TypeError, match="returns one number"):
        stopped_regressor(eval_metric=lambda predictions, matrix: ("name", 1.0))


def test_a_custom_objective_must_take_the_weights_it_is_given():
    X, y = tables.regression()
    weights = np.linspace(0.5, 2, len(y))

    def weighted(y_true, y_pred, sample_weight):
        return sample_weight * (y_pred - y_true), sample_weight

    custom = XGBRegressor(n_estimators=3, objective=weighted).fit(X, y, sample_weight=weights)
    built_in = XGBRegressor(n_estimators=3, base_score=0.5).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(custom.predict(X), built_in.predict(X), atol=1e-5)
    with pytest.raises(ValueError, match="needs a sample_weight argument"):
        XGBRegressor(objective=lambda y, p: (p - y, 1 + 0 * p)).fit(X, y, sample_weight=weights)

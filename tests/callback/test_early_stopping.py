"""After early stopping, the model that predicts is the one that earned `best_score`."""

import pickle

import numpy as np
import pytest

import lumenboost as xgb
from lumenboost.callback import EarlyStopping, TrainingCallback, TrainingCheckPoint
from tests.support.fits import X_HELD_OUT, Y_HELD_OUT, X, Y, fit, held_out, matrix

pytestmark = pytest.mark.filterwarnings("ignore:.*max_depth has no effect")

BOOSTERS = {
    "trees": {"learning_rate": 0.9},
    "forest": {"learning_rate": 0.9, "num_parallel_tree": 3, "subsample": 0.7},
    "DART": {"learning_rate": 0.9, "rate_drop": 0.3, "normalize_type": "forest"},
    "DART, seldom": {"learning_rate": 0.9, "one_drop": True, "skip_drop": 0.6},
    "linear": {"booster": "gblinear", "learning_rate": 0.1},
}
every_booster = pytest.mark.parametrize("name", BOOSTERS)
# Shrunken labels, so that even a linear model passes its best.
HALVED = Y_HELD_OUT / 2


def stopped(name, rounds=60, **arguments):
    evals = [(xgb.DMatrix(X_HELD_OUT, HALVED), "valid")]
    return fit(xgb, BOOSTERS[name], rounds, evals=evals, **arguments)


def rmse(predictions, labels=HALVED):
    return pytest.approx(np.sqrt(np.mean((predictions - labels) ** 2)), rel=1e-6)


def at_best(booster):
    return booster.predict(held_out(xgb), iteration_range=(0, booster.best_iteration + 1))


@every_booster
@pytest.mark.parametrize("patience", [8, 100], ids=["stopped", "out of rounds"])
@pytest.mark.parametrize("n_earlier", [0, 2])
def test_the_best_round_is_that_of_a_fit_that_ended_there(name, patience, n_earlier):
    start = fit(xgb, BOOSTERS[name], n_earlier) if n_earlier else None
    booster = stopped(name, early_stopping_rounds=patience, xgb_model=start)
    assert booster.best_iteration < n_earlier + 58
    shorter = fit(xgb, BOOSTERS[name], booster.best_iteration + 1)
    loaded, unpickled = xgb.Booster(model_file=booster.save_raw()), pickle.dumps(booster)
    for each in (booster, loaded, pickle.loads(unpickled)):
        np.testing.assert_array_equal(at_best(each), shorter.predict(held_out(xgb)))
        assert each.best_score == rmse(at_best(each))
    keeps_all = name in ("trees", "forest")
    assert (booster.num_boosted_rounds() > shorter.num_boosted_rounds()) == keeps_all


@every_booster
def test_save_best_returns_the_model_of_the_best_round(name):
    callback = EarlyStopping(rounds=8, save_best=True)
    booster = stopped(name, callbacks=[callback])
    assert booster.best_score == rmse(booster.predict(held_out(xgb)))
    shorter = fit(xgb, BOOSTERS[name], booster.best_iteration + 1)
    assert fit(xgb, xgb_model=booster).save_raw() == fit(xgb, xgb_model=shorter).save_raw()
    assert b"lumenboost._" not in pickle.dumps(callback)


@every_booster
def test_an_estimator_predicts_with_its_best_score(name, tmp_path):
    model = xgb.XGBRegressor(**BOOSTERS[name], n_estimators=60, early_stopping_rounds=8, n_jobs=1)
    model.fit(X, Y, eval_set=[(X_HELD_OUT, HALVED)], verbose=False)
    model.save_model(tmp_path / "model.json")
    loaded = xgb.XGBRegressor()
    loaded.load_model(tmp_path / "model.json")
    for each in (model, loaded, pickle.loads(pickle.dumps(model))):
        assert each.best_score == rmse(each.predict(X_HELD_OUT))


@every_booster
@pytest.mark.parametrize("patience", [8, 100], ids=["stopped", "out of rounds"])
def test_the_models_of_cv_have_the_best_score(name, patience):
    def halve_test_labels(dtrain, dtest, params):
        dtest.set_label(dtest.get_label() / 2)
        return dtrain, dtest, params

    arguments = {"early_stopping_rounds": patience, "fpreproc": halve_test_labels}
    result = xgb.cv(
        BOOSTERS[name] | {"nthread": 1}, matrix(xgb), 40, **arguments, return_models=True
    )
    errors = [rmse(result.predictions[rows], Y[rows] / 2).expected for rows in result.test_rows]
    assert np.mean(errors) == pytest.approx(result.history["test-rmse-mean"].min(), rel=1e-6)
    for model in result.models:
        assert model.num_boosted_rounds() == model.best_iteration + 1 < 40
        assert model.best_score == pytest.approx(np.mean(errors), rel=1e-6)


@pytest.mark.parametrize("name", ["trees", "DART"])
@pytest.mark.filterwarnings("ignore:.*updater")
def test_revised_trees_have_the_best_score(name):
    start, evals = fit(xgb, BOOSTERS[name], 30), [(xgb.DMatrix(X_HELD_OUT, HALVED), "valid")]
    revising = {"process_type": "update", "updater": "refresh", "learning_rate": 1}
    booster = fit(xgb, revising, 30, evals=evals, early_stopping_rounds=3, xgb_model=start)
    assert booster.best_iteration < 26
    assert booster.best_score == rmse(at_best(booster))


def test_dropout_that_starts_after_the_best_round_is_undone():
    class StartDropping(TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            if epoch == 5:
                model.set_param("rate_drop", 0.01)
                model.set_param("one_drop", True)

    booster = stopped("trees", callbacks=[StartDropping()], early_stopping_rounds=8)
    assert booster.best_iteration < 5
    assert booster.best_score == rmse(at_best(booster))


@pytest.mark.parametrize("name", ["DART", "linear"])
def test_other_callbacks_never_save_a_best_score_without_its_model(name, tmp_path):
    class Saver(TrainingCallback):
        def after_training(self, model):
            self.saved = model.copy()
            return model

    saver, checkpoints = Saver(), TrainingCheckPoint(tmp_path, interval=5)
    stopped(name, callbacks=[saver, checkpoints], early_stopping_rounds=8)
    assert saver.saved.best_score == rmse(at_best(saver.saved))
    assert xgb.Booster(model_file=tmp_path / "model_5.ubj").attributes() == {}


@pytest.mark.parametrize("name", ["DART", "linear"])
@pytest.mark.parametrize("deltas", [(0, 0.2), (0.2, 0)])
def test_two_callbacks_leave_a_model_that_matches_its_attributes(name, deltas):
    callbacks = [EarlyStopping(rounds=8, min_delta=delta, save_best=True) for delta in deltas]
    booster = stopped(name, callbacks=callbacks)
    assert booster.best_score == rmse(booster.predict(held_out(xgb)))

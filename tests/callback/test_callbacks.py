import itertools
import pickle
import re
import warnings

import numpy as np
import pytest

import lumenboost as xgb
from tests.support.differential import assert_same_error, assert_same_result
from tests.support.fits import X_HELD_OUT, Y_HELD_OUT, X, Y, fit, fresh_margins, held_out, matrix
from tests.support.workers import on_workers

FAST = {"eta": 0.9, "tree_method": "exact", "eval_metric": ["mae", "rmse"]}


def watched(library, params=FAST, rounds=30, **arguments):
    log, data = {}, matrix(library)
    evals = [(data, "train"), (held_out(library), "valid")]
    booster = fit(library, params, rounds, data=data, evals=evals, evals_result=log, **arguments)
    best = {name: float(value) for name, value in booster.attributes().items()}
    return booster.num_boosted_rounds(), best, log, fresh_margins(booster, X_HELD_OUT)


def stopping(library, **arguments):
    return watched(library, callbacks=[library.callback.EarlyStopping(**arguments)])


def recorded_hooks(library):
    calls = []

    class Recorder(library.callback.TrainingCallback):
        def before_training(self, model):
            calls.append(("start", model.num_boosted_rounds()))
            return model

        def before_iteration(self, model, epoch, evals_log):
            calls.append(("before", epoch, list(evals_log)))
            return epoch == 2

        def after_iteration(self, model, epoch, evals_log):
            calls.append(("after", epoch, len(evals_log["valid"]["rmse"])))

        def after_training(self, model):
            calls.append(("end", model.num_boosted_rounds()))
            return model[:5]

    return watched(library, callbacks=[Recorder()], xgb_model=fit(library, FAST)), calls


CALLS = {
    "patience": lambda lib: watched(lib, early_stopping_rounds=3),
    "never ran out": lambda lib: watched(lib, rounds=2, early_stopping_rounds=9),
    "off": lambda lib: watched(lib, rounds=3, early_stopping_rounds=0),
    "maximised": lambda lib: watched(lib, early_stopping_rounds=2, maximize=True),
    "continued": lambda lib: watched(lib, early_stopping_rounds=2, xgb_model=fit(lib, FAST, 2)),
    "custom name": lambda lib: watched(
        lib, early_stopping_rounds=2, custom_metric=lambda p, d: ("auc_like", p.std())
    ),
    "best kept": lambda lib: stopping(lib, rounds=3, save_best=True),
    "chosen score": lambda lib: stopping(
        lib, rounds=1, data_name="train", metric_name="mae", min_delta=0.03
    ),
    "no metric": lambda lib: watched(lib, {"disable_default_eval_metric": 1}, 2)[2],
    "schedule": lambda lib: watched(
        lib, rounds=4, callbacks=[lib.callback.LearningRateScheduler([0.1, 1, 0.2, 0])]
    ),
    "schedule function": lambda lib: watched(
        lib, rounds=4, callbacks=[lib.callback.LearningRateScheduler(lambda i: 0.5**i)]
    ),
    "hooks": recorded_hooks,
}


@pytest.mark.parametrize("name", CALLS)
def test_results_are_xgboosts(name):
    assert_same_result(CALLS[name])


MISTAKES = {
    "nothing to watch": lambda lib: fit(lib, early_stopping_rounds=2),
    "unknown metric": lambda lib: stopping(lib, rounds=1, metric_name="auc"),
    "unknown set": lambda lib: stopping(lib, rounds=1, data_name="test"),
    "negative delta": lambda lib: stopping(lib, rounds=1, min_delta=-1),
    "not a callback": lambda lib: fit(lib, callbacks=[print]),
    "metric by name": lambda lib: fit(lib, custom_metric="auc"),
    "one rate": lambda lib: lib.callback.LearningRateScheduler(0.1),
    "short schedule": lambda lib: fit(lib, callbacks=[lib.callback.LearningRateScheduler([1])]),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_errors_are_xgboosts(name):
    assert_same_error(MISTAKES[name])


@pytest.mark.parametrize("verbose_eval", [True, 3, False])
def test_the_printed_log_is_xgboosts(verbose_eval, capsys):
    def printed(library):
        watched(library, rounds=8, verbose_eval=verbose_eval)
        return re.sub(r"(?<=\.\d\d)\d{3}\b", "ddd", capsys.readouterr().out)

    assert_same_result(printed)


def test_evals_may_come_by_position():
    with pytest.warns(FutureWarning, match="evals"):
        booster = xgb.train({}, matrix(xgb), 2, [(held_out(xgb), "valid")], early_stopping_rounds=5)
    assert booster.best_iteration == 1


@pytest.mark.parametrize(
    ("metric", "scores", "best"),
    [
        ("loss", [3e-9, 2e-9, 1e-9, 2e-9], 2),  # rounded to six decimals, these would all be 0
        ("loss", [np.nan, 2, np.nan, 3], 1),
        ("mape", [2, 1, 3, 3], 1),
        ("interval-regression-accuracy", [2, 1, 3, 3], 2),
    ],
)
def test_the_best_round_is_found(metric, scores, best):
    upcoming = iter(scores)
    arguments = {"early_stopping_rounds": 4, "custom_metric": lambda *_: (metric, next(upcoming))}
    assert fit(xgb, evals=[(held_out(xgb), "held-out")], **arguments).best_iteration == best


def test_a_callback_can_be_used_again_and_pickled():
    callbacks = [xgb.callback.EarlyStopping(rounds=3), xgb.callback.EvaluationMonitor(period=9)]
    first = watched(xgb, callbacks=callbacks)
    assert b"lumenboost.callback._" not in pickle.dumps(callbacks)
    assert watched(xgb, callbacks=pickle.loads(pickle.dumps(callbacks)))[:3] == first[:3]


def test_more_rounds_end_an_earlier_best_iteration():
    stopped = fit(xgb, evals=[(held_out(xgb), "valid")], early_stopping_rounds=1)
    assert fit(xgb, xgb_model=stopped).attributes() == {}
    assert set(stopped.attributes()) == {"best_iteration", "best_score"}


def test_a_hook_that_forgets_to_return_the_model_is_named():
    class Forgetful(xgb.callback.TrainingCallback):
        def before_training(self, model):
            pass

    with pytest.raises(TypeError, match=r"Forgetful\.before_training must return the model"):
        fit(xgb, callbacks=[Forgetful()])


def test_two_evaluation_sets_cannot_share_a_name():
    with pytest.raises(ValueError, match="both named 'a'"):
        fit(xgb, evals=[(matrix(xgb), "a"), (held_out(xgb), "a")])


@pytest.mark.parametrize("as_pickle", [False, True])
def test_checkpoints_are_named_as_xgboosts(as_pickle, tmp_path):
    def files(library):
        folder = tmp_path / library.__name__
        folder.mkdir()
        callback = library.callback.TrainingCheckPoint(folder, "m", as_pickle, interval=3)
        fit(library, rounds=7, callbacks=[callback], xgb_model=fit(library))
        return sorted(path.name for path in folder.iterdir())

    assert_same_result(files)


def test_training_resumes_from_a_checkpoint(tmp_path):
    callback = xgb.callback.TrainingCheckPoint(tmp_path / "new", interval=2)
    unbroken = fit(xgb, {"subsample": 0.5, "rate_drop": 0.3}, 6, callbacks=[callback])
    resumed = xgb.train({}, matrix(xgb), 3, xgb_model=tmp_path / "new" / "model_2.ubj")
    assert resumed.save_raw() == unbroken.save_raw()


@pytest.mark.parametrize("as_pickle", [False, True])
def test_a_failed_checkpoint_leaves_the_previous_file(as_pickle, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    callback = xgb.callback.TrainingCheckPoint(tmp_path, as_pickle=as_pickle, interval=3)
    fit(xgb, callbacks=[callback])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        fit(xgb, {"eta": 1}, callbacks=[callback])
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_minimising_what_sounds_like_a_score_is_reported():
    arguments = {"early_stopping_rounds": 2, "custom_metric": lambda *_: ("r2_score", 1)}
    with pytest.warns(UserWarning, match="lowest r2_score") as caught:
        watched(xgb, **arguments)
        watched(xgb, **arguments, maximize=False)
    assert len(caught) == 1


def test_stopping_on_a_custom_metric_that_only_rose_is_reported():
    def stop(name, **arguments):
        scores = itertools.count()
        watched(xgb, custom_metric=lambda *_: (name, next(scores)), **arguments)

    with pytest.warns(UserWarning, match="lowest gini"):
        stop("gini", early_stopping_rounds=2)
    with warnings.catch_warnings(action="error"):
        stop("gini", early_stopping_rounds=2, maximize=False)
        stop("error@0.7", early_stopping_rounds=2)


def best_of_three(name, **arguments):
    """Return what early stopping picks from the scores 2, 1, 3, and its warnings."""
    scores = iter([2, 1, 3])
    arguments |= {"early_stopping_rounds": 5, "custom_metric": lambda *_: (name, next(scores))}
    with warnings.catch_warnings(record=True, action="always") as caught:
        booster = fit(xgb, rounds=3, evals=[(held_out(xgb), "valid")], **arguments)
    return {1: "lowest", 3: "highest"}[booster.best_score], [str(w.message) for w in caught]


@pytest.mark.parametrize(
    ("direction", "is_doubtful", "names"),
    [
        ("highest", False, "auc aucpr ams@0.15 ndcg@5- map- pre@3 interval-regression-accuracy"),
        ("highest", False, "auc_custom aucpr2 aucROC precision precision_at_5 precisionAtK prec@5"),
        ("highest", False, "map_at_k mapk map5 ndcg_score ndcgAt10 pre_at_3"),
        ("highest", True, "prediction_accuracy preds_auc map_weighted auction_profit pre_top"),
        ("lowest", False, "rmse mape error@0.7 cox-nloglik typical_error neg_auc brier_score_loss"),
        ("lowest", True, "prediction_error premium_gap auction_loss mapping_error predictionError"),
        ("lowest", True, "auc_loss pre_tax_error precision_loss pressure mape_custom map_logloss"),
        ("lowest", True, "roc_auc AUC accuracy f1_score"),
    ],
)
def test_the_direction_follows_whole_words_and_a_guess_is_reported(direction, is_doubtful, names):
    for name in names.split():
        found, messages = best_of_three(name)
        assert (found, len(messages)) == (direction, is_doubtful), name
        assert all(f"{direction} {name}" in message for message in messages)
        assert best_of_three(name, maximize=True) == ("highest", [])
        assert best_of_three(name, maximize=False) == ("lowest", [])


@pytest.mark.parametrize("source", ["booster", "pickle", "file", "loaded", "estimator"])
@pytest.mark.parametrize("named", [["rmse", "mae"], "mae"])
def test_a_continued_fit_watches_the_last_metric_named(source, named, tmp_path):
    start, path = fit(xgb, {"eval_metric": ["mae", "mape", "rmse"]}), tmp_path / "start.ubj"
    start.save_model(path)
    if source == "estimator":
        model = xgb.XGBRegressor(n_estimators=5, eval_metric=named, early_stopping_rounds=2)
        model.fit(X, Y, eval_set=[(X_HELD_OUT, Y_HELD_OUT)], xgb_model=start, verbose=False)
        best_score, log = model.best_score, model.evals_result()["validation_0"]
    else:
        earlier = {
            "booster": start,
            "pickle": pickle.loads(pickle.dumps(start)),
            "file": path,
            "loaded": xgb.Booster(model_file=path),
        }[source]
        result = watched(xgb, {"eval_metric": named}, early_stopping_rounds=2, xgb_model=earlier)
        best_score, log = result[1]["best_score"], result[2]["valid"]
    assert list(log)[-1] == "mae"
    assert best_score == min(log["mae"])
    assert ("mape" in log) == (source not in ("file", "loaded"))


def test_maximize_that_misses_the_callback_is_reported():
    with pytest.warns(UserWarning, match="Give it to the EarlyStopping callback"):
        watched(xgb, maximize=True, callbacks=[xgb.callback.EarlyStopping(rounds=2)])


def test_workers_agree_on_a_custom_metric():
    booster = fit(xgb, {"disable_default_eval_metric": True})

    def scored(value):
        return booster.copy().eval_set([(held_out(xgb), "a")], feval=lambda *_: ("m", value))

    assert on_workers(scored, [1, 4]) == ["[0]\ta-m:2.500000"] * 2

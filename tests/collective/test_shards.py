"""Plain `train` and `fit` on workers that have each read their own rows."""

import sys
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import lumenboost as xgb
from lumenboost.callback import LearningRateScheduler, TrainingCallback
from lumenboost.collective import get_rank
from lumenboost.core import XGBoostError
from tests.support.big_jobs import (
    SAMPLED,
    assert_same_model,
    awkward_table,
    drifting_frame,
    in_memory,
    sparse_table,
)
from tests.support.matrices import Batches
from tests.support.workers import on_workers

X, SIGNAL = awkward_table()
Y = SIGNAL > 0
SHARDS = [slice(*own) for own in pairwise((0, 0, 700, 701, 2000, 3000))]  # the first has no rows
HALVES = [slice(0, 1500), slice(1500, 3000)]


def from_disk(data, label):
    parts = [{"data": data[rows], "label": label[rows]} for rows in (slice(400), slice(400, None))]
    return xgb.ExtMemQuantileDMatrix(Batches(parts, min_cache_page_bytes=0))


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix, from_disk])
@pytest.mark.parametrize("table", [awkward_table, sparse_table, drifting_frame])
def test_every_worker_gets_the_model_of_one_machine(kind, table):
    data, signal = table()
    boosters = on_workers(lambda at: xgb.train(SAMPLED, kind(data[at], signal[at] > 0), 4), SHARDS)
    for booster in boosters:
        assert_same_model(booster, in_memory(SAMPLED, data, label=signal > 0))


@pytest.mark.parametrize("size", [2, 7, 12])
def test_ties_between_the_features_of_different_workers_go_to_the_lowest(size):
    data, params = np.tile(X[:, :3], 3), {"max_depth": 4, "multi_strategy": "multi_output_tree"}
    label = np.c_[SIGNAL, Y]
    shards = np.array_split(np.arange(len(X)), size)
    booster, *_ = on_workers(
        lambda at: xgb.train(params, xgb.DMatrix(data[at], label[at]), 2), shards
    )
    assert_same_model(booster, in_memory(params, data, 2, label=label))


@pytest.mark.parametrize("kind", [xgb.DMatrix, xgb.QuantileDMatrix])
def test_evaluation_on_other_times_and_categories_is_global(kind):
    (frame, signal), (later, outcome) = drifting_frame(), drifting_frame(seed=1)
    later["sold"] += pd.Timedelta(days=400)
    params = SAMPLED | {"eta": 1, "eval_metric": ["auc", "logloss"]}

    def work(at):
        matrix, history = kind(frame[at], signal[at] > 0), {}
        held = kind(later[at], outcome[at] > 0, **{} if kind is xgb.DMatrix else {"ref": matrix})
        options = {"early_stopping_rounds": 2, "evals_result": history, "verbose_eval": False}
        return xgb.train(params, matrix, 50, evals=[(held, "held")], **options), history["held"]

    expected, scores = work(slice(None))
    for booster, history in on_workers(work, SHARDS):
        assert booster.get_dump() == expected.get_dump()
        assert booster.best_iteration == expected.best_iteration < 40
        assert history == {name: pytest.approx(own, rel=1e-12) for name, own in scores.items()}


def test_a_worker_without_rows_need_not_know_the_columns():
    (frame, signal), params = drifting_frame(), SAMPLED | {"objective": "rank:ndcg"}
    fields = {"label": signal > 0, "qid": np.arange(3000) // 30, "weight": np.arange(100) % 3}

    def work(has_rows):
        matrix = xgb.DMatrix(frame, **fields) if has_rows else xgb.DMatrix(np.empty((0, 0)))
        return xgb.train(params, matrix, 4, evals=[(matrix, "train")], verbose_eval=False)

    for booster in on_workers(work, [False, True]):
        assert_same_model(booster, in_memory(params, frame, **fields))


def test_shards_may_order_their_columns_differently_or_be_sparse():
    frame, signal = drifting_frame()
    shards = [
        (frame[at].iloc[:, ::way], signal[at] > 0) for at, way in zip(HALVES, (1, -1), strict=True)
    ]
    _, booster = on_workers(lambda own: xgb.train(SAMPLED, xgb.DMatrix(*own), 4), shards)
    assert_same_model(booster, in_memory(SAMPLED, frame, label=signal > 0))
    data = np.where(X == 0, np.nan, X)
    whole = scipy.sparse.csr_matrix(np.nan_to_num(data))
    shards = [(data[:1500], Y[:1500]), (whole[1500:], Y[1500:])]
    booster, _ = on_workers(lambda own: xgb.train(SAMPLED, xgb.DMatrix(*own), 4), shards)
    assert booster.get_dump() == in_memory(SAMPLED, whole, label=Y).get_dump()


def test_libsvm_files_whose_last_columns_are_empty(tmp_path):
    lines = ["1 0:1 1:2\n", "0 0:3\n"] * 9, ["1 0:1 4:1\n", "0 1:5\n"] * 9
    for name, own in zip("abc", [*lines, lines[0] + lines[1]], strict=True):
        (tmp_path / name).write_text("".join(own))

    def work(name):
        return xgb.train({}, xgb.DMatrix(f"{tmp_path / name}?format=libsvm"), 2).save_raw()

    assert on_workers(work, "ab") == [work("c")] * 2


def test_a_matrix_is_binned_anew_for_a_job_and_after_it():
    matrices = [xgb.DMatrix(X[at], Y[at]) for at in HALVES]
    alone = xgb.train(SAMPLED, matrices[0], 4)
    together, _ = on_workers(lambda matrix: xgb.train(SAMPLED, matrix, 4), matrices)
    assert_same_model(together, in_memory(SAMPLED, X, label=Y))
    assert_same_model(xgb.train(SAMPLED, matrices[0], 4), alone)


def test_a_classifier_knows_the_classes_that_only_other_workers_have():
    labels = np.array(["low", "middle", "high"])[np.digitize(X[:, 4], [1e-3, 1e2])]
    assert len(set(labels[SHARDS[1]])) < 3

    def work(at):
        model = xgb.XGBClassifier(n_estimators=3, subsample=0.8, class_weight="balanced")
        return model.fit(X[at], labels[at], eval_set=[(X[at], labels[at])], verbose=False)

    expected = work(slice(None))
    for model in on_workers(work, SHARDS):
        assert_same_model(model.get_booster(), expected.get_booster())
        np.testing.assert_array_equal(model.predict(X), expected.predict(X))


def test_cross_validation_scores_the_folds_of_all_workers():
    first, second = on_workers(lambda at: xgb.cv(SAMPLED, xgb.DMatrix(X[at], Y[at]), 3), HALVES)
    pd.testing.assert_frame_equal(first, second)
    assert first["test-logloss-mean"].is_monotonic_decreasing


def test_a_callback_that_stops_one_worker_stops_all():
    class Stop(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            return epoch == 1

    def work(at):
        callbacks = [Stop()] if get_rank() else None
        return xgb.train(SAMPLED, xgb.DMatrix(X[at], Y[at]), 9, callbacks=callbacks)

    assert [own.num_boosted_rounds() for own in on_workers(work, HALVES)] == [2, 2]


FRAME = pd.DataFrame(X[:50, :3], columns=["a", "b", "c"])
DIFFERENCES = {
    "worker 0 has 'c', and worker 1 does not": {"data": FRAME.rename(columns={"c": "d"})},
    "worker 1 has 'd', and worker 0 does not": {"data": FRAME.assign(d=1)},
    "Its columns have no names": {"data": FRAME.to_numpy()},
    "type of column 'b': worker 0 has 'number', and .* 'category'": {"data": FRAME.assign(b="x")},
    "type of column 'c'.* 'datetime'": {"data": FRAME.assign(c=pd.Timestamp("2020-01-01 03:00"))},
    "columns of weight: worker 0 has None": {"fields": {"weight": np.ones(50)}},
    "columns of label: worker 0 has 1, and worker 1 has 2": {"fields": {"label": X[:50, [0, 2]]}},
    "having query groups": {"fields": {"qid": np.zeros(50)}},
    "feature_weights": {"fields": {"feature_weights": [1, 2, 3]}},
    "max_depth: worker 0 has 6, and worker 1 has 3": {"params": {"max_depth": 3}},
    "seed": {"params": {"random_state": 1}},
    "monotone_constraints": {"params": {"monotone_constraints": {"a": 1}}},
    "num_boost_round": {"options": {"num_boost_round": 3}},
    "a custom objective": {"options": {"obj": lambda margins, _: (margins, margins)}},
    "the model to continue": {"options": {"xgb_model": in_memory({}, FRAME, label=Y[:50])}},
    "learning_rate": {"options": {"callbacks": [LearningRateScheduler(lambda _: 0.01)]}},
}


@pytest.mark.filterwarnings("ignore:feature_weights has no effect")
@pytest.mark.parametrize("message", DIFFERENCES)
def test_workers_that_differ_are_all_told_how(message):
    def work(own):
        matrix = xgb.DMatrix(own.get("data", FRAME), **{"label": Y[:50]} | own.get("fields", {}))
        with pytest.raises(XGBoostError, match=message) as caught:
            xgb.train(own.get("params", {}), matrix, **own.get("options", {}))
        return str(caught.value)

    first, second = on_workers(work, [{}, DIFFERENCES[message]])
    assert first == second


def test_arrays_of_different_widths_and_bins_made_outside_the_job_are_refused():
    with pytest.raises(XGBoostError, match="number of columns: worker 0 has 8, and worker 1 has 7"):
        on_workers(lambda data: xgb.QuantileDMatrix(data, Y), [X, X[:, 1:]])
    matrices = [xgb.QuantileDMatrix(X[at], Y[at]) for at in HALVES]
    with pytest.raises(XGBoostError, match="QuantileDMatrix inside the CommunicatorContext"):
        on_workers(lambda matrix: xgb.train({}, matrix), matrices)


def test_boosters_that_each_learned_their_own_categories_are_refused():
    frame, signal = drifting_frame()
    matrices = [xgb.DMatrix(frame[at], signal[at]) for at in HALVES]
    pairs = [(xgb.Booster({}, [matrix]), matrix) for matrix in matrices]
    with pytest.raises(XGBoostError, match="boosters' columns or categories"):
        on_workers(lambda own: own[0].update(own[1], 0), pairs)


def test_threads_and_aliases_may_differ():
    settings = {"nthread": 1, "eta": 0.5}, {"n_jobs": 2, "learning_rate": 0.5, "max_depth": 6}
    first, second = on_workers(lambda own: xgb.train(own, xgb.DMatrix(X, Y), 1), settings)
    assert first.get_dump() == second.get_dump()


def test_a_worker_that_swallows_its_error_cannot_join_the_middle_of_a_fit():
    def work(label):
        if label is not Y:
            with pytest.raises(XGBoostError, match="each label must be"):
                xgb.train(SAMPLED, xgb.DMatrix(X, label), 2)
        xgb.train(SAMPLED, xgb.DMatrix(X, Y), 2)

    with pytest.raises(XGBoostError, match=r"out of step.*after 1 error"):
        on_workers(work, [Y, Y * 7])


@pytest.mark.parametrize(
    "work",
    [
        lambda _: xgb.AutoBoostRegressor().fit(X, SIGNAL),
        lambda _: xgb.XGBRegressor(validation_fraction=0.2).fit(X, SIGNAL),
        lambda _: xgb.train({}, matrix := xgb.DMatrix(X, Y), 1).explain_split(0, 0, matrix),
    ],
    ids=["AutoBoost", "validation_fraction", "explain_split"],
)
def test_what_needs_all_rows_in_one_place_is_refused(work):
    with pytest.raises(XGBoostError, match="cannot be used by several workers"):
        on_workers(work, [0, 1])


def test_training_in_xgboosts_own_context_is_refused(monkeypatch):
    theirs = SimpleNamespace(get_world_size=lambda: 2)
    monkeypatch.setitem(sys.modules, "xgboost.collective", theirs)
    with pytest.raises(XGBoostError, match="patch_xgboost"):
        xgb.XGBRegressor().fit(X, SIGNAL)

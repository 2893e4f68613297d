"""On three real worker processes. A test chooses among them by where it puts its partitions."""

import math
import os
import pickle
from itertools import pairwise
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster, get_worker, wait
from sklearn.base import clone

import lumenboost
from lumenboost import DMatrix
from lumenboost import dask as dxgb
from lumenboost.callback import EarlyStopping, LearningRateScheduler, TrainingCallback
from lumenboost.core import XGBoostError
from tests.support.big_jobs import (
    BEYOND_XGBOOST,
    SAMPLED,
    assert_same_model,
    awkward_table,
    drifting_frame,
    in_memory,
    sparse_table,
)

X, SIGNAL = awkward_table()
Y = SIGNAL > 0
BOUNDS = (0, 500, 500, 1300, 1301, 2200, 3000)  # with an empty partition, and one of a single row
QUIET_CLUSTER = {
    "distributed.scheduler.work-stealing": False,
    "distributed.worker.profile.enabled": False,
}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with (
        dask.config.set(QUIET_CLUSTER),
        LocalCluster(n_workers=3, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def spread(client, values, workers=(0, 1, 2), bounds=BOUNDS, recomputable=False):
    """Deal the partitions to the workers in turn, so that no worker's rows are contiguous."""
    addresses, futures = sorted(client.nthreads()), []
    for index, (start, stop) in enumerate(pairwise(bounds)):
        where = {"workers": [addresses[workers[index % len(workers)]]]}
        if recomputable:
            own = values[start:stop]
            futures.append(client.submit(np.copy, own, **where, allow_other_workers=True))
        else:
            futures += client.scatter([values[start:stop]], **where, hash=False)
    wait(futures)
    if isinstance(values, pd.DataFrame | pd.Series):
        return dd.from_delayed(futures, meta=values[:0], verify_meta=False)
    sizes = np.diff(bounds).tolist()
    return da.concatenate(
        [
            da.from_delayed(future, (size or math.nan, *values.shape[1:]), values.dtype)
            for future, size in zip(futures, sizes, strict=True)
        ]
    )


def matrix_of(client, data, workers=(0, 1, 2), kind=dxgb.DaskDMatrix, options=None, **fields):
    options = options or {}
    fields = {name: spread(client, values, workers, **options) for name, values in fields.items()}
    return kind(client, spread(client, data, workers, **options), **fields)


def recording_size():
    class Record(TrainingCallback):
        def after_training(self, model):
            from lumenboost._runtime.communicator import current_communicator

            model.set_attr(workers=current_communicator().size)
            return model

    return Record()


@pytest.mark.parametrize("workers", [(0, 1), (0, 1, 2), (1,)], ids=len)
@pytest.mark.parametrize("kind", [dxgb.DaskDMatrix, dxgb.DaskQuantileDMatrix])
def test_any_number_of_workers_gives_the_model_of_one_machine(client, workers, kind):
    weight = np.random.default_rng(0).integers(0, 4, len(X)) / 3
    matrix = matrix_of(client, X, workers, kind, label=Y, weight=weight)
    trained = dxgb.train(client, SAMPLED, matrix, 4, callbacks=[recording_size()])
    booster, expected = trained["booster"], in_memory(SAMPLED, X, label=Y, weight=weight)
    assert booster.attr("workers") == str(len(workers))
    predictions = dxgb.predict(client, trained, matrix).compute()
    np.testing.assert_array_equal(predictions, expected.inplace_predict(X))
    assert booster.get_dump(with_stats=True) == expected.get_dump(with_stats=True)


def same_trees(found, expected):
    assert len(expected.get_dump()[0].splitlines()) > 3
    assert found.get_dump(with_stats=True) == expected.get_dump(with_stats=True)
    np.testing.assert_array_equal(found._model.base_score, expected._model.base_score)


@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 0, "min_child_weight": 0.1},
        {"grow_policy": "lossguide", "max_leaves": 8, "sampling_method": "gradient_based"},
        {"tree_method": "approx", "rate_drop": 0.5},
        {"objective": "reg:absoluteerror"},
    ],
    ids=str,
)
def test_other_ways_of_growing(client, params):
    params = SAMPLED | params
    label = Y if params["objective"] == "binary:logistic" else SIGNAL
    trained = dxgb.train(client, params, matrix_of(client, X, label=label), 2)
    assert_same_model(trained["booster"], in_memory(params, X, 2, label=label))


@pytest.mark.parametrize("options", BEYOND_XGBOOST, ids=str)
def test_the_tree_options_that_xgboost_lacks(client, options):
    (frame, signal), params = drifting_frame(), SAMPLED | options
    for data, label in (X, Y), (frame, pd.Series(signal > 0)):
        trained = dxgb.train(client, params, matrix_of(client, data, label=label), 3)
        same_trees(trained["booster"], in_memory(params, data, 3, label=label))
    model = dxgb.DaskXGBRegressor(n_estimators=2, **options)
    model.client = client
    model.fit(spread(client, X), spread(client, SIGNAL))
    expected = in_memory(options, X, 2, label=SIGNAL).inplace_predict(X)
    np.testing.assert_array_equal(model.predict(spread(client, X)).compute(), expected)


def test_sparse_partitions(client):
    data, signal = sparse_table()
    trained = dxgb.train(client, SAMPLED, matrix_of(client, data, label=signal > 0), 4)
    assert_same_model(trained["booster"], in_memory(SAMPLED, data, label=signal > 0))


@pytest.mark.parametrize("kind", [dxgb.DaskDMatrix, dxgb.DaskQuantileDMatrix])
def test_partitions_with_their_own_categories_and_times(client, kind):
    frame, signal = drifting_frame()
    label = pd.Series(signal > 0)
    training = matrix_of(client, frame, (0, 0, 0, 1, 1, 2), kind, label=label)
    watched = matrix_of(client, frame, (2,), kind, label=label)
    evals = [(training, "train"), (watched, "again")]
    trained = dxgb.train(client, SAMPLED, training, 4, evals=evals, verbose_eval=False)
    expected = in_memory(SAMPLED, frame, label=label)
    assert_same_model(trained["booster"], expected)
    scores = trained["history"]
    assert scores["again"]["logloss"] == pytest.approx(scores["train"]["logloss"], rel=1e-12)
    predictions = dxgb.inplace_predict(client, trained, dd.from_pandas(frame, 3)).compute()
    pd.testing.assert_index_equal(predictions.index, frame.index)
    np.testing.assert_array_equal(predictions, expected.inplace_predict(frame))


def test_a_binned_evaluation_set_keeps_the_training_sets_origin_of_time(client):
    (frame, signal), params = drifting_frame(), {"eval_metric": "rmse"}
    late, label = frame[1500:].reset_index(drop=True), pd.Series(signal[1500:])
    training = matrix_of(client, frame, kind=dxgb.DaskQuantileDMatrix, label=pd.Series(signal))
    options = {"bounds": (0, 700, 1500)}
    watched = matrix_of(client, late, kind=dxgb.DaskQuantileDMatrix, options=options, label=label)
    trained = dxgb.train(client, params, training, 4, evals=[(watched, "late")], verbose_eval=False)
    expected = float(trained["booster"].eval(DMatrix(late, label)).split(":")[-1])
    assert trained["history"]["late"]["rmse"][-1] == pytest.approx(expected, rel=1e-12)


def test_early_stopping_when_workers_hold_only_one_of_the_tables(client):
    held, held_signal = awkward_table(seed=1)
    params = SAMPLED | {"eta": 1, "eval_metric": ["auc", "logloss"]}

    def mean_error(predictions, matrix):
        return "mean error", float(np.mean(abs(predictions - matrix.get_label()), dtype=float))

    stopping = EarlyStopping(rounds=2, metric_name="logloss")
    options = {"callbacks": [stopping], "verbose_eval": False, "custom_metric": mean_error}
    evals = [(matrix_of(client, held, (1, 2), label=held_signal > 0), "held")]
    training = matrix_of(client, X, (0, 1), label=Y)
    trained = dxgb.train(client, params, training, 50, evals=evals, **options)
    evals, history = [(DMatrix(held, held_signal > 0), "held")], {}
    expected = lumenboost.train(
        params, DMatrix(X, Y), 50, evals=evals, evals_result=history, **options
    )
    same_trees(trained["booster"], expected)
    assert trained["booster"].best_iteration == expected.best_iteration < 40
    for metric, scores in history["held"].items():
        assert trained["history"]["held"][metric] == pytest.approx(scores, rel=1e-12)


@pytest.mark.parametrize("is_sorted", [True, False])
def test_query_groups_that_span_partitions_are_put_together(client, is_sorted):
    rng = np.random.default_rng(0)
    qid = np.arange(len(X)) // 23
    qid = qid if is_sorted else rng.permutation(qid)
    fields = {"label": np.digitize(SIGNAL, [-1, 0, 1]), "qid": qid, "weight": qid % 4 / 2}
    params = SAMPLED | {"objective": "rank:ndcg", "lambdarank_pair_method": "mean"}
    evals = [(matrix_of(client, X, (2,), **fields), "again")]
    training = matrix_of(client, X, (0, 1), **fields)
    trained = dxgb.train(client, params, training, 3, evals=evals, verbose_eval=False)
    expected = in_memory(params, X, 3, **fields)
    assert_same_model(trained["booster"], expected)
    (scores,) = trained["history"]["again"].values()
    assert scores[-1] == pytest.approx(float(expected.eval(DMatrix(X, **fields)).split(":")[-1]))


def test_continued_training_with_a_custom_objective_and_base_margins(client):
    def squared(margins, matrix):
        return margins - matrix.get_label(), np.ones_like(margins)

    params, fields = {"subsample": 0.5}, {"label": SIGNAL, "base_margin": X[:, 0]}
    matrix, whole = matrix_of(client, X, **fields), DMatrix(X, **fields)
    first = lumenboost.train(params, whole, 2, obj=squared)
    trained = dxgb.train(client, {}, matrix, 2, obj=squared, xgb_model=first)
    expected = lumenboost.train(params, whole, 4, obj=squared)
    assert_same_model(trained["booster"], expected)
    np.testing.assert_array_equal(dxgb.predict(client, trained, matrix), expected.predict(whole))


@pytest.mark.parametrize(
    "options", [{}, {"strict_shape": True}, {"pred_leaf": True}, {"pred_contribs": True}], ids=str
)
def test_predictions_have_the_shape_that_they_say(client, options):
    booster = in_memory({"objective": "multi:softprob", "num_class": 3}, X, 2, label=X[:, 2] % 3)
    expected = booster.predict(DMatrix(X), **options)
    lazy = dxgb.predict(client, client.scatter(booster), da.from_array(X, (1100, 3)), **options)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(lazy.compute(), expected)


@pytest.mark.parametrize("name", ["Classifier", "RFClassifier", "Regressor", "RFRegressor"])
def test_estimators_equal_those_of_one_machine(client, name):
    settings, y = {"n_estimators": 3, "max_depth": 3, "subsample": 0.8}, SIGNAL
    if name.endswith("Classifier"):
        settings["class_weight"] = "balanced"
        y = np.array(["low", "middle", "high"])[np.digitize(X[:, 4], [1e-3, 1e2])]
    data, label = da.from_array(X, (700, 8)), da.from_array(y, 1000)
    found = clone(getattr(dxgb, f"DaskXGB{name}")(**settings))
    found.client = client
    found.fit(data, label, eval_set=[(data, label)], verbose=False)
    expected = getattr(lumenboost, f"XGB{name}")(**settings)
    expected.fit(X, y, eval_set=[(X, y)], verbose=False)
    found = pickle.loads(pickle.dumps(found))
    for method in ("predict", "predict_proba", "apply"):
        if hasattr(expected, method):
            lazy = getattr(found, method)(data)
            np.testing.assert_array_equal(lazy.compute(), getattr(expected, method)(X))
    ((metric, scores),) = expected.evals_result()["validation_0"].items()
    assert found.evals_result()["validation_0"][metric] == pytest.approx(scores)
    assert found.score(data, label) == expected.score(X, y)


def test_the_ranker_takes_its_groups_from_a_qid_column(client):
    frame = pd.DataFrame(X).add_prefix("x").assign(qid=np.arange(len(X)) // 23, y=Y * 1)
    table = dd.from_pandas(frame, npartitions=4)
    found = dxgb.DaskXGBRanker(n_estimators=2).fit(table.drop(columns="y"), table["y"])
    expected = lumenboost.XGBRanker(n_estimators=2).fit(frame.drop(columns="y"), frame["y"])
    np.testing.assert_array_equal(found.predict(table), expected.predict(frame))


def test_mistakes_are_named(client):
    data, label = da.from_array(X, (1000, 8)), da.from_array(Y, 1000)
    with pytest.raises(TypeError, match="label must be a Dask"):
        dxgb.DaskDMatrix(client, data, Y)
    with pytest.raises(XGBoostError, match="label has 2999 rows"):
        dxgb.DaskDMatrix(client, data, label[1:])
    with pytest.raises(XGBoostError, match="label has 2 partitions, but data has 3"):
        dxgb.DaskDMatrix(client, data, dd.from_pandas(pd.Series(Y), 2))
    with pytest.raises(XGBoostError, match=r"In partition \d, label has 999 rows"):
        dxgb.DaskDMatrix(client, data, dd.from_pandas(pd.Series(Y[3:]), 3))
    with pytest.raises(NotImplementedError, match="qid"):
        dxgb.DaskDMatrix(client, data, group=label)
    with pytest.raises(XGBoostError, match="validation_fraction"):
        dxgb.DaskXGBRegressor(validation_fraction=0.1).fit(data, label)
    with pytest.raises(XGBoostError, match="too few columns"):
        dxgb.inplace_predict(client, in_memory(SAMPLED, X, label=Y), data[:, 1:])
    matrix = matrix_of(client, X, label=Y)
    for name, value in (("tree_method", "exact"), ("booster", "gblinear")):
        with pytest.raises(XGBoostError, match=f"{value}.*several workers"):
            dxgb.train(client, {name: value}, matrix)


def test_an_error_on_one_worker_releases_the_others(client):
    label = np.where(np.arange(len(X)) == 2999, 7, Y)
    with pytest.raises(XGBoostError, match="7") as caught:
        dxgb.train(client, SAMPLED, matrix_of(client, X, label=label))
    assert not isinstance(caught.value, dxgb.WorkerLostError)
    handlers = client.run(lambda dask_worker: list(dask_worker.handlers))
    assert not [name for names in handlers.values() for name in names if "lumenboost" in name]


def test_no_port_stays_open_while_training(client):
    def ports():
        connections = psutil.Process().net_connections()
        return sorted(own.laddr.port for own in connections if own.status == psutil.CONN_LISTEN)

    class Watch(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            assert ports() == before[get_worker().address]
            model.set_attr(watched=epoch)

    before = client.run(ports)
    trained = dxgb.train(client, SAMPLED, matrix_of(client, X, label=Y), 2, callbacks=[Watch()])
    assert trained["booster"].attr("watched") == "1"


def killing(victim, marker, at_epoch):
    """Return a callback with which one worker process ends itself, once."""

    class Kill(TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            if epoch == at_epoch and get_worker().address == victim and not Path(marker).exists():
                Path(marker).touch()
                os._exit(9)

    return Kill()


def test_training_resumes_after_a_worker_dies(client, tmp_path):
    matrix = matrix_of(client, X, options={"recomputable": True}, label=Y)
    kill = killing(victim := min(client.nthreads()), tmp_path / "killed", at_epoch=3)
    schedule = LearningRateScheduler(lambda epoch: 0.5 / (1 + epoch))
    options = {"early_stopping_rounds": 5, "verbose_eval": False}
    with pytest.warns(UserWarning, match=rf"lost after [23] whole rounds \({victim}\)"):
        trained = dxgb.train(
            client,
            SAMPLED,
            matrix,
            6,
            evals=[(matrix, "train")],
            callbacks=[kill, schedule],
            **options,
        )
    whole, history = DMatrix(X, Y), {}
    options |= {"evals": [(whole, "train")], "evals_result": history, "callbacks": [schedule]}
    expected = lumenboost.train(SAMPLED, whole, 6, **options)
    same_trees(trained["booster"], expected)
    assert trained["booster"].best_iteration == expected.best_iteration
    assert trained["history"]["train"]["logloss"] == pytest.approx(history["train"]["logloss"])


@pytest.mark.filterwarnings("ignore:A worker was lost")
def test_rows_that_cannot_be_made_again_leave_the_model_so_far(client, tmp_path):
    client.wait_for_workers(3)  # one that came back midway might become the first
    matrix = matrix_of(client, X, (0, 1), label=Y)
    kill = killing(min(client.nthreads()), tmp_path / "killed", at_epoch=3)
    with pytest.raises(dxgb.WorkerLostError, match="3 rounds trained so far") as caught:
        dxgb.train(client, SAMPLED, matrix, 6, callbacks=[kill])
    resumed = lumenboost.train({}, DMatrix(X, Y), 3, xgb_model=caught.value.booster)
    same_trees(resumed, in_memory(SAMPLED, X, 6, label=Y))

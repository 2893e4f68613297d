"""Ctrl-C is seen inside work that would take many seconds, and leaves the process fit to go on.

The clock is the CPU time of each thread at work, which a busy machine does not stretch.
"""

import os
import signal
import threading
import time
from functools import partial

import numpy as np
import pytest

import lumenboost
from lumenboost.interpret import shap_values
from tests.support.processes import isolated, linux_only

pytestmark = linux_only
N_THREADS = 2


def clock():
    return time.process_time() / N_THREADS


def interrupt(work, head_start=0.2):
    """Send SIGINT once `work` has had its head start, and see that it stops within a second."""
    due = clock() + head_start

    def press_the_keys():
        while clock() < due:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    threading.Thread(target=press_the_keys, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        work()
    assert clock() - due < 1


def noise(n_rows, n_columns):
    """Return (X, y), on which a tree finds a split in every node."""
    rng = np.random.default_rng(0)
    return rng.random((n_rows, n_columns), np.float32), rng.integers(5, size=n_rows)


def train(params, X, y, **fields):
    return lumenboost.train(params | {"nthread": N_THREADS}, lumenboost.DMatrix(X, y, **fields), 1)


@pytest.mark.parametrize(
    ("params", "shape"),
    [
        ({"max_depth": 0, "max_leaves": 10**6, "max_bin": 2**14}, (100_000, 20)),
        ({"tree_method": "exact", "max_depth": 1000}, (200_000, 20)),
        (
            {
                "objective": "rank:ndcg",
                "lambdarank_pair_method": "mean",
                "lambdarank_num_pair_per_sample": 5000,
            },
            (200_000, 1),
        ),
    ],
    ids=["hist", "exact", "ranking"],
)
@isolated
def test_inside_one_round(params, shape):
    X, y = noise(*shape)
    params |= {"reg_lambda": 0, "min_child_weight": 0}

    def fit(n_rows):
        return train(params, X[:n_rows], y[:n_rows], qid=np.arange(n_rows) // 100).save_raw()

    expected = fit(300)
    interrupt(lambda: fit(len(X)), head_start=0.3)
    assert fit(300) == expected


@pytest.mark.parametrize(
    "pairs",
    [{}, {"lambdarank_unbiased": True}, {"lambdarank_pair_method": "mean"}],
    ids=["topk", "unbiased", "mean"],
)
@isolated
def test_inside_one_query_group(pairs):
    X, y = noise(300_000, 1)
    params = {"objective": "rank:ndcg", "lambdarank_num_pair_per_sample": 60_000, **pairs}
    expected = train(params, X[:20], y[:20]).save_raw()
    interrupt(lambda: train(params, X, y), head_start=0.3)
    assert train(params, X[:20], y[:20]).save_raw() == expected


@pytest.mark.parametrize("metric", ["ndcg", "auc"])
@isolated
def test_inside_the_sorting_of_one_query_group(metric):
    X, y = noise(6_000_000, 1)
    params = {"objective": "rank:ndcg", "eval_metric": metric}
    booster = train(params, X[:200], y[:200])
    few, many = (
        lumenboost.DMatrix(X[:n], y[:n], base_margin=X[:n], group=[n]) for n in (9, len(y))
    )
    expected = booster.eval(few)
    interrupt(lambda: booster.eval(many))
    assert booster.eval(few) == expected


@isolated
def test_inside_binning():
    X, y = noise(1000, 1)
    expected = train({}, X, y).save_raw()
    column = noise(1_000_000, 1)[0].astype(np.float64)
    wide = np.broadcast_to(column, (len(column), 400))
    interrupt(lambda: lumenboost.QuantileDMatrix(wide, nthread=N_THREADS))
    assert train({}, X, y).save_raw() == expected


@isolated
def test_inside_prediction_and_shap():
    X, y = noise(1000, 8)
    booster = train({"num_parallel_tree": 200, "max_depth": 10, "subsample": 0.5}, X, y)
    few, many = lumenboost.DMatrix(X[:20]), lumenboost.DMatrix(np.tile(X, (200, 1)))
    endless = np.broadcast_to(X[0], (50_000_000, 8))
    for ask, short, long in [
        (booster.inplace_predict, endless[:50_000], endless),
        (lambda rows: booster.predict(rows, pred_contribs=True), few, many),
        (lambda rows: booster.predict(rows, pred_interactions=True), few, many),
    ]:
        expected = ask(short)
        interrupt(lambda: ask(long))  # noqa: B023
        np.testing.assert_array_equal(ask(short), expected)


@isolated
def test_inside_background_shap():
    X, y = noise(20_000, 20)
    booster = train({"num_parallel_tree": 5, "max_depth": 20, "subsample": 0.5}, X, y)
    endless = np.broadcast_to(X[0], (2_000_000, 20))
    expected = shap_values(booster, X[:2], X_background=X[:9])
    for rows, background in ((np.tile(X, (5, 1)), X[:50]), (X[:2], endless)):
        interrupt(partial(shap_values, booster, rows, X_background=background), head_start=0.5)
    np.testing.assert_array_equal(shap_values(booster, X[:2], X_background=X[:9])[0], expected[0])

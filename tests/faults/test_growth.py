"""Memory follows the work done. benchmarks/robustness.py measures time."""

import gc
import os
import threading
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import lumenboost
from tests.support import tables
from tests.support.processes import isolated, linux_only, memory_in_use

pytestmark = linux_only
MB = 1 << 20


def allocated_by(work):
    """Return the result, and the most that arrays and objects took, touched or not."""
    tracemalloc.start()
    result = work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return result, peak


@pytest.mark.parametrize("method", ["hist", "exact"])
@isolated
def test_a_wide_sparse_table_stays_sparse(method):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random(50_000, 100_000, 1e-4, dtype=np.float32, random_state=rng)
    y = rng.integers(2, size=50_000)
    X = scipy.sparse.hstack([X.tocsc()[:, 1:], y[:, None]], format="csr")
    booster = lumenboost.train({"tree_method": method, "nthread": 2}, lumenboost.DMatrix(X, y), 2)
    np.testing.assert_array_equal(booster.inplace_predict(X) > 0.5, y)
    assert memory_in_use("VmHWM") < 1000 * MB  # dense, it would be 5,000 at one byte a cell


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_depth_30_takes_room_only_for_the_nodes_grown(method):
    X, y = tables.regression(n_rows=2000)

    def fit(depth):
        params = {"tree_method": method, "max_depth": depth, "reg_lambda": 0, "nthread": 1}
        return lumenboost.train(params, lumenboost.DMatrix(X, y), 1)

    fit(1)
    booster, peak = allocated_by(lambda: fit(30))
    assert booster.get_dump()[0].count("leaf") > 1500
    assert peak < 100 * MB  # a full tree would have 2³¹ nodes


@isolated
def test_200_fits_leak_nothing():
    X, y = tables.regression(n_rows=3000)

    def fit(number):
        matrix = lumenboost.DMatrix(X, y)
        method, n_threads = ["hist", "approx", "exact"][number % 3], 1 + number % 7
        params = {"tree_method": method, "nthread": n_threads, "max_depth": 3, "seed": number}
        booster = lumenboost.train(params, matrix, 2, evals=[(matrix, "own")], verbose_eval=False)
        lumenboost.Booster(model_file=booster.save_raw()).inplace_predict(X[:100])

    def holdings(numbers):
        for number in numbers:
            fit(number)
        gc.collect()
        files = os.listdir("/proc/self/fd")  # noqa: PTH208
        return np.array(
            [memory_in_use(), len(gc.get_objects()), threading.active_count(), len(files)]
        )

    before = holdings(range(42))
    memory, objects, threads, files = holdings(range(42, 252)) - before
    assert memory < 4 * MB  # one fit's arrays, if each stayed, would come to 20 times that
    assert objects < 100
    assert threads <= 7  # a dismissed worker may not have left the list yet
    assert files == 0


def test_a_fits_memory_is_freed_without_the_cycle_collector():
    X, y = tables.regression(n_rows=20_000)

    def fit():
        matrix = lumenboost.DMatrix(X, y)
        lumenboost.train({"nthread": 1}, matrix, 2, evals=[(matrix, "own")], verbose_eval=False)

    fit()
    gc.disable()
    try:
        once = allocated_by(fit)[1]
        assert allocated_by(lambda: [fit() for _ in range(5)])[1] < 1.1 * once
    finally:
        gc.enable()

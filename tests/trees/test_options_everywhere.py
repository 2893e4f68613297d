"""The tree options that XGBoost lacks give one model, however and wherever it is trained."""

from itertools import pairwise

import numpy as np
import pytest
from sklearn.base import clone

import lumenboost as xgb
from tests.support.big_jobs import (
    BEYOND_XGBOOST,
    SAMPLED,
    awkward_table,
    drifting_frame,
    in_memory,
    sparse_table,
)
from tests.support.matrices import Batches
from tests.support.workers import on_workers

OPTIONS = pytest.mark.parametrize("options", BEYOND_XGBOOST, ids=str)


@OPTIONS
@pytest.mark.usefixtures("many_cores")
def test_threads_and_the_order_of_rows_change_nothing(options):
    X, signal = awkward_table(40_000)
    params, order = (
        SAMPLED | options | {"subsample": 1},
        np.random.default_rng(0).permutation(len(X)),
    )
    models = {
        bytes(in_memory(params | {"nthread": n}, X[rows], 3, label=signal[rows] > 0).save_raw())
        for n, rows in [(1, slice(None)), (2, slice(None)), (5, order)]
    }
    assert len(models) == 1


@OPTIONS
@pytest.mark.parametrize("table", [awkward_table, sparse_table, drifting_frame])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_pages_on_disk_give_the_model_of_memory(options, table, is_weighted, tmp_path):
    X, signal = table()
    fields = {"label": signal > 0}
    if is_weighted:
        fields["weight"] = np.random.default_rng(0).integers(0, 4, len(signal)) / 3
    batches = [
        {name: values[start:stop] for name, values in {"data": X, **fields}.items()}
        for start, stop in pairwise([0, 1, 400, 1100, len(signal)])
    ]
    matrix = xgb.DMatrix(Batches(batches, cache_prefix=tmp_path, min_cache_page_bytes=0))
    booster, expected = (
        xgb.train(SAMPLED | options, matrix, 3),
        in_memory(SAMPLED | options, X, 3, **fields),
    )
    assert booster.get_dump(with_stats=True) == expected.get_dump(with_stats=True)
    assert booster.get_dump() != in_memory(SAMPLED, X, 3, **fields).get_dump()
    np.testing.assert_array_equal(booster.copy().predict(matrix), expected.inplace_predict(X))


@OPTIONS
def test_a_worker_with_no_rows_changes_nothing(options):
    (X, signal), params = awkward_table(), SAMPLED | options

    def dump(rows):
        return in_memory(params, X[rows], 2, label=signal[rows] > 0).get_dump(with_stats=True)

    assert on_workers(dump, [slice(0, 1), slice(0, 0), slice(1, None)]) == [dump(slice(None))] * 3


@OPTIONS
def test_estimators_give_the_native_model(options, tmp_path):
    X, signal = drifting_frame()
    model = clone(xgb.XGBRegressor(n_estimators=3, **options)).fit(
        X, signal, eval_set=[(X[:99], signal[:99])], verbose=False
    )
    expected = in_memory(options, X, 3, label=signal).inplace_predict(X)
    np.testing.assert_array_equal(model.predict(X), expected)
    error = np.sqrt(np.mean((expected[:99] - signal[:99]) ** 2))
    assert model.evals_result()["validation_0"]["rmse"][-1] == pytest.approx(error, rel=1e-5)
    model.save_model(tmp_path / "model.json")
    loaded = xgb.XGBRegressor()
    loaded.load_model(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.predict(X), expected)


@OPTIONS
def test_the_configuration_keeps_them(options):
    X, signal = awkward_table()
    booster, matrix = in_memory(options, X, 1, label=signal), xgb.DMatrix(X, signal)
    other = xgb.Booster(cache=[matrix])
    other.load_config(booster.save_config())
    other.update(matrix, 0)
    assert other.get_dump() == booster.get_dump()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", BEYOND_XGBOOST[1:], ids=str)
def test_xgboost_reads_the_trees_that_have_constant_leaves(options):
    xgboost = pytest.importorskip("xgboost")
    X, signal = awkward_table()
    booster = in_memory(options, X, 3, label=signal)
    converted = booster.to_xgboost()
    np.testing.assert_allclose(converted.inplace_predict(X), booster.inplace_predict(X), atol=1e-5)
    converted.update(xgboost.DMatrix(X, signal), 3)  # and hears of no parameter that it lacks

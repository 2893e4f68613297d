"""Tables as they come, through training, a model file and prediction."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import lumenboost
from lumenboost import Booster, DMatrix, QuantileDMatrix
from lumenboost.core import XGBoostError
from tests.support.matrices import Batches

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
N_ROWS = 240
TABLE = pd.DataFrame(
    {
        "wood": RNG.choice(["oak", "ash", "érable", None], N_ROWS),
        "felled": (1_750_000_000 + np.arange(N_ROWS) // 4).astype("M8[s]"),
        "mass [kg]": RNG.normal(size=N_ROWS),
        "plot": pd.Categorical(RNG.choice([30, 10, 20], N_ROWS)),
        "note": None,
    }
)
LABEL = 4.0 * (TABLE["wood"] == "oak") + 2 * (np.arange(N_ROWS) >= 120) + (TABLE["plot"] == 10)


def fit(matrix, rounds=6, **options):
    return lumenboost.train({"max_depth": 3, "eta": 1}, matrix, rounds, **options)


@pytest.mark.parametrize("kind", [DMatrix, QuantileDMatrix])
def test_a_saved_model_reads_any_form_of_the_table_alike(kind):
    booster = fit(kind(TABLE, LABEL))
    expected = booster.predict(DMatrix(TABLE))
    assert_allclose(expected, LABEL, atol=0.05)
    loaded = Booster(model_file=booster.save_raw())
    for rows in (slice(None), slice(117, 123), slice(120, 121)):
        part = TABLE[rows][TABLE.columns[::-1]].astype({"plot": int, "felled": "M8[ns]"})
        for data in (part, pl.from_pandas(part), pa.table(part)):
            assert_array_equal(loaded.inplace_predict(data), expected[rows])
            assert_array_equal(loaded.predict(DMatrix(data)), expected[rows])


def test_the_model_does_not_depend_on_library_row_order_or_batches():
    expected = fit(DMatrix(TABLE, LABEL)).save_raw()
    batches = [{"data": TABLE[i : i + 70], "label": LABEL[i : i + 70]} for i in range(0, 240, 70)]
    for matrix in (
        DMatrix(pa.table(TABLE), LABEL),
        DMatrix(TABLE[::-1], LABEL[::-1]),
        QuantileDMatrix(Batches(batches)),
    ):
        assert fit(matrix).save_raw() == expected


@pytest.mark.parametrize("kind", [DMatrix, QuantileDMatrix])
def test_evaluation_sets_and_further_training_follow_the_model_s_encoding(kind):
    rows = TABLE["wood"] != "ash"
    table = TABLE[rows][TABLE.columns[::-1]]
    # train refuses to watch a QuantileDMatrix that has bins of its own.
    other, watched = kind(table, LABEL[rows]), DMatrix(table, LABEL[rows])
    history = {}
    watch = {"evals": [(watched, "other")], "evals_result": history, "verbose_eval": False}
    booster = fit(DMatrix(TABLE, LABEL), **watch)
    assert history["other"]["rmse"][-1] < 0.05
    assert float(booster.eval(other).partition(":")[2]) < 0.05
    with pytest.raises(ValueError, match="bins of its own"):
        fit(DMatrix(TABLE, LABEL), evals=[(QuantileDMatrix(table, LABEL[rows]), "other")])
    assert_allclose(fit(other, 2, xgb_model=booster).inplace_predict(TABLE), LABEL, atol=0.05)


def test_xgboost_reads_our_encoding_of_the_columns_that_it_accepts():
    xgboost = pytest.importorskip("xgboost")
    table = TABLE[["wood", "plot"]].assign(large=np.arange(N_ROWS) * 10**9)
    booster = fit(DMatrix(table, LABEL))
    theirs = xgboost.Booster(model_file=booster.save_raw())
    predictions = theirs.inplace_predict(table.astype({"wood": "category"}))
    assert_allclose(predictions, booster.inplace_predict(table), atol=1e-5)


def test_training_leaves_its_cuts_on_a_plain_matrix():
    matrix = DMatrix(TABLE, LABEL)
    fit(matrix, 1)
    assert_array_equal(matrix.get_quantile_cut()[1], QuantileDMatrix(TABLE).get_quantile_cut()[1])


@pytest.mark.parametrize("kind", [DMatrix, QuantileDMatrix])
@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (np.empty((0, 2)), {}, "no rows"),
        (sp.csr_matrix((0, 2)), {}, "no rows"),
        (TABLE[:0], {}, "no rows"),
        (np.empty((3, 0)), {}, "no (columns|features)"),
        (np.array([[0], [-1]]), {"feature_types": ["c"]}, "row 1"),
        (np.eye(3), {"weight": [1, 2]}, "weight has 2 values"),
    ],
)
def test_what_cannot_be_trained_on_is_refused(kind, data, options, words):
    with pytest.raises(XGBoostError, match=words):
        fit(kind(data, np.zeros(data.shape[0]), **options))

import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from lumenboost import DMatrix, QuantileDMatrix
from lumenboost.core import XGBoostError
from tests.support.matrices import cells_of

X = np.random.default_rng(0).normal(size=(200, 3))


def test_the_raw_values_are_let_go():
    array = X.astype(np.float32)
    matrix, alive = QuantileDMatrix(array), weakref.ref(array)
    del array
    gc.collect()
    assert alive() is None and matrix.num_nonmissing() == X.size


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_table_is_never_copied_whole(dtype):
    array = np.random.default_rng(0).random((60_000, 200), dtype=dtype)
    QuantileDMatrix(array, nthread=1)  # compiling allocates too
    tracemalloc.start()
    QuantileDMatrix(array, nthread=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * array.size


@pytest.mark.parametrize("kind", [DMatrix, QuantileDMatrix])
def test_a_reference_lends_its_cuts(kind):
    ref = kind(X)
    matrix = QuantileDMatrix(X[:20] * 3, ref=ref)
    assert matrix.ref() is ref
    assert_array_equal(matrix.get_quantile_cut()[1], QuantileDMatrix(X).get_quantile_cut()[1])


def test_a_reference_lends_its_columns_and_categories():
    ref = QuantileDMatrix(
        pd.DataFrame({"wood": ["ash", "oak", "yew"], "age": [1, 2, 3]}), max_bin=4
    )
    with pytest.warns(UserWarning, match="'wood' has 'elm'"):
        matrix = QuantileDMatrix(pd.DataFrame({"age": [3, 2], "wood": ["oak", "elm"]}), ref=ref)
    assert matrix.feature_names == ["wood", "age"]
    assert_array_equal(cells_of(matrix), [[1, 3], [np.nan, 2]])


def test_a_named_array_is_reordered_to_its_reference():
    ref = QuantileDMatrix(X, feature_names=["a", "b", "c"])
    matrix = QuantileDMatrix(X[:, ::-1], feature_names=["c", "b", "a"], ref=ref)
    assert_array_equal(cells_of(matrix), cells_of(ref))


def test_what_disagrees_with_the_reference_is_refused():
    ref = QuantileDMatrix(X, max_bin=16)
    with pytest.raises(XGBoostError, match="max_bin is 8, but ref was built with 16"):
        QuantileDMatrix(X, ref=ref, max_bin=8)
    with pytest.raises(XGBoostError, match="too few columns"):
        QuantileDMatrix(X[:, :2], ref=ref)
    with pytest.raises(XGBoostError, match="whether column 1 is categorical"):
        QuantileDMatrix(X, ref=ref, feature_types=["q", "c", "q"])
    with pytest.raises(TypeError, match="ref must be a DMatrix"):
        QuantileDMatrix(X, ref=X)


def test_bare_codes_are_checked_under_a_reference_with_categories():
    ref = QuantileDMatrix(pd.DataFrame({"age": [1], "wood": ["oak"]}))
    with pytest.raises(XGBoostError, match=r"'wood' holds -3.0 in row 1"):
        QuantileDMatrix(np.array([[-1, 0], [-1, -3]]), ref=ref)


def test_what_needs_the_raw_values_is_refused():
    matrix = QuantileDMatrix(X)
    with pytest.raises(XGBoostError, match="cannot be pickled"):
        pickle.dumps(matrix)
    with pytest.raises(XGBoostError, match="binned already"):
        matrix.feature_types = ["c", "q", "q"]


def test_the_sketch_s_setting_is_not_ignored_in_silence():
    with pytest.warns(UserWarning, match="max_quantile_batches has no effect"):
        QuantileDMatrix(X, max_quantile_batches=4)

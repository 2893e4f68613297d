import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from lumenboost import DMatrix, QuantileDMatrix
from lumenboost._data.tables.adapters import adapt
from lumenboost._data.tables.schema import Schema
from lumenboost.core import XGBoostError
from tests.support.matrices import cells_of


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "dia"])
@pytest.mark.parametrize("kind", [sp.coo_matrix, sp.coo_array])
def test_absent_entries_are_missing_in_every_format(form, kind):
    dense = np.random.default_rng(0).integers(0, 3, size=(7, 5))
    matrix = DMatrix(kind(dense).asformat(form))
    assert_array_equal(cells_of(matrix), np.where(dense == 0, np.nan, dense))


def test_a_block_matrix_stores_its_zeros():
    matrix = DMatrix(sp.bsr_matrix(np.array([[1.0, 0, 0, 0]]), blocksize=(1, 2)))
    assert_array_equal(cells_of(matrix), [[1, 0, np.nan, np.nan]])


def test_a_stored_zero_is_a_value_and_a_stored_nan_is_not():
    stored = sp.csr_matrix(([0, np.nan, -1, 4], [0, 1, 0, 1], [0, 2, 2, 4]))
    matrix = DMatrix(stored, missing=-1)
    assert_array_equal(cells_of(matrix), [[0, np.nan], [np.nan, np.nan], [np.nan, 4]])
    assert matrix.num_nonmissing() == 2


@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csc_matrix])
@pytest.mark.parametrize("seed", range(8))
def test_unsorted_and_duplicate_entries_mean_what_scipy_says(kind, seed):
    rng = np.random.default_rng(seed)
    starts = np.append(0, rng.integers(0, 5, 6).cumsum())
    parts = rng.integers(1, 9, starts[-1]), rng.integers(0, 6, starts[-1]), starts
    stored = kind(parts, shape=(6, 6), dtype=[np.float32, np.int8, bool][seed % 3])
    expected = stored.toarray()
    before = [part.copy() for part in (stored.data, stored.indices, stored.indptr)]
    assert_array_equal(cells_of(DMatrix(stored)), np.where(expected == 0, np.nan, expected))
    assert DMatrix(stored).get_data().has_canonical_format
    for part, original in zip((stored.data, stored.indices, stored.indptr), before, strict=True):
        assert_array_equal(part, original)
        assert part.flags.writeable


def test_scipy_s_note_that_indices_are_sorted_is_not_trusted():
    stored = sp.csr_matrix(np.array([[1.0, 2.0]]))
    assert stored.has_canonical_format
    stored.indices[:] = [1, 0]
    assert_array_equal(adapt(stored)[0].rows(0, 1).values, [2, 1])


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "lil"])
@pytest.mark.parametrize("index", [-1, 3, 10**9])
def test_an_index_out_of_range_is_refused(form, index):
    stored = sp.csr_matrix(np.eye(3)).asformat(form)
    if form == "lil":
        stored.rows[1][0] = index
    else:
        (stored.col if form == "coo" else stored.indices)[1] = index
    for read in (DMatrix, adapt):
        with pytest.raises(XGBoostError, match=f"index {index} .* out of range"):
            read(stored)


@pytest.mark.parametrize("starts", [[1, 1, 2, 3], [0, 2, 1, 3], [0, 1, 2, 9], [0, 1, 3]])
def test_impossible_row_offsets_are_refused(starts):
    stored = sp.csr_matrix(np.eye(3))
    stored.indptr = np.array(starts, dtype=np.int32)
    with pytest.raises(XGBoostError, match="indptr"):
        DMatrix(stored)


def test_a_sparse_matrix_is_a_snapshot():
    stored = sp.csr_matrix(np.eye(2, dtype=np.float32))
    matrix = DMatrix(stored)
    stored.data[:], stored.indices[:] = 7, 0
    assert_array_equal(matrix.get_data().toarray(), np.eye(2))


def test_a_huge_sparse_matrix_stays_sparse():
    stored = sp.eye(50_000, 100_000, format="csc")
    assert DMatrix(stored).slice([7, 3, 7]).get_data().indices.tolist() == [7, 3, 7]
    assert QuantileDMatrix(stored).num_nonmissing() == 50_000


def test_runs_of_rows_start_from_zero():
    features, _ = adapt(sp.csr_matrix(np.triu(np.ones((3, 3)))))
    starts, columns, values = features.rows(1, 3)
    assert (starts.tolist(), columns.tolist(), len(values)) == ([0, 2, 3], [1, 2, 2], 3)


def test_named_sparse_columns_are_matched_by_name():
    dataset = DMatrix(sp.csr_matrix([[1.0, 0, 3]]), feature_names=["a", "b", "c"])._dataset
    _, columns, values = dataset.features_for(Schema(2, ("c", "a"))).rows(0, 1)
    assert (columns.tolist(), values.tolist()) == ([0, 1], [3, 1])


def test_bad_values_are_refused_by_place():
    with pytest.raises(XGBoostError, match="column 1, row 2"):
        DMatrix(sp.csr_matrix([[1, 0], [0, 0], [0, np.inf]]))
    with pytest.raises(XGBoostError, match=r"column 1 holds -2.0 in row 1"):
        QuantileDMatrix(sp.csr_matrix([[-1, 0], [0, -2]]), feature_types=["q", "c"])

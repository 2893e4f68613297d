import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from lumenboost._data.bins.sorted_columns import SparseColumns
from lumenboost._data.tables.features import from_scipy


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize(
    ("shape", "density"), [((5, 4), 0), ((1, 1), 1), ((40, 300), 0.01), ((9000, 70), 0.4)]
)
def test_columns_are_scipys_and_lead_back_to_the_rows(shape, density, n_threads):
    table = scipy.sparse.random(*shape, density, "csr", np.float32, np.random.default_rng(0))
    table.resize(shape[0] + 2, shape[1] + 1)  # the last rows and column are empty
    columns, expected = SparseColumns(from_scipy(table, np.nan, True), n_threads), table.tocsc()
    assert_array_equal(columns.starts, expected.indptr)
    assert_array_equal(columns.rows, expected.indices)
    assert_array_equal(columns.values, expected.data)
    assert_array_equal(columns.reduced(np.maximum), table.toarray().max(axis=0))
    restored = columns.in_row_order(columns.values.view(np.int32), np.int32)
    assert_array_equal(restored.view(np.float32), table.data)

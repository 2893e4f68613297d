"""A table that exports an Arrow stream is read as the `pyarrow.Table` that it holds."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from lumenboost import DMatrix
from lumenboost._data.tables import adapters
from lumenboost.core import XGBoostError
from tests.support.matrices import cells_of, schema_of
from tests.support.versions import POLARS_READS_ANY_DICTIONARY, needs

pytestmark = pytest.mark.filterwarnings("error")

NAN = np.nan


class Stream:
    """Can be read only once, like the result of a query."""

    def __init__(self, table):
        self.tables = [table]

    def __arrow_c_stream__(self, requested_schema=None):
        return self.tables.pop().__arrow_c_stream__(requested_schema)


def dictionary(codes, levels):
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.int8()), levels)


TABLES = {
    "integer dictionary": pa.table({"x": dictionary([1, 0], [30, 10])}),
    "text dictionary": pa.table({"x": dictionary([1, 0], ["small", "large", "unused"])}),
    "offset": pa.table({"x": pa.array([0, 60], pa.timestamp("s", "+05:30"))}),
    "repeated names": pa.table([[1, 2], [3, None]], names=["x", "x"]),
    "decimal256": pa.table({"x": pa.array([Decimal("1.5"), None], pa.decimal256(50, 1))}),
    "no batches": pa.Table.from_batches([], pa.schema({"x": pa.dictionary(pa.int8(), pa.utf8())})),
    "sliced": pa.table({"x": [1, 2, 3], "y": ["a", "b", "c"]}).slice(1),
    "one column": pa.chunked_array([[1.5], [2.5]]),
}
MARKS = {"one column": needs("pyarrow", "16", "streams of one column")}


@pytest.fixture
def without_pyarrow(monkeypatch):
    monkeypatch.setattr(adapters, "find_spec", lambda name: None)


@pytest.mark.parametrize("kind", [pytest.param(k, marks=MARKS.get(k, ())) for k in TABLES])
def test_a_stream_is_read_as_its_table(kind):
    ours, expected = DMatrix(Stream(TABLES[kind])), DMatrix(TABLES[kind])
    assert_array_equal(cells_of(ours), cells_of(expected))
    assert repr(ours._dataset.schema) == repr(expected._dataset.schema)


@pytest.mark.parametrize("wrap", [lambda table: table, Stream])
def test_chunks_may_have_more_levels_together_than_their_codes_can_count(wrap):
    levels = [f"v{number}" for number in range(200, 0, -1)]
    chunks = [dictionary([*range(100), None], levels[at : at + 100]) for at in (0, 100)]
    matrix = DMatrix(wrap(pa.table({"x": pa.chunked_array(chunks)})))
    assert matrix._dataset.schema.categories[0].tolist() == levels
    assert_array_equal(cells_of(matrix)[:, 0], [*range(100), NAN, *range(100, 200), NAN])


@pytest.mark.parametrize("levels", [["b", None, "a"], [7, None, 3], [0.5, None, 0.25]])
@pytest.mark.parametrize("n_chunks", [1, 2])
def test_a_null_in_a_dictionary_is_missing(levels, n_chunks):
    chunks = [dictionary([0, 1, 2], levels), dictionary([2, 1, 0], levels[::-1])][:n_chunks]
    table = pa.table({"x": pa.chunked_array(chunks)})
    assert_array_equal(cells_of(DMatrix(table))[:, 0], [0, NAN, 1] * n_chunks)
    assert len(schema_of(table).categories[0]) == 2


def test_without_pyarrow_plain_columns_are_read(without_pyarrow):
    assert cells_of(DMatrix(Stream(TABLES["sliced"]))).tolist() == [[2, 0], [3, 1]]


@pytest.mark.parametrize(
    "kind",
    [pytest.param("integer dictionary", marks=POLARS_READS_ANY_DICTIONARY), "text dictionary"],
)
def test_without_pyarrow_dictionaries_are_reported(without_pyarrow, kind):
    with pytest.warns(UserWarning, match="Install pyarrow.*'x'"):
        assert DMatrix(Stream(TABLES[kind])).num_row() == 2


@pytest.mark.parametrize("kind", ["offset", "repeated names", "decimal256"])
def test_without_pyarrow_what_polars_cannot_read_is_refused(without_pyarrow, kind):
    with pytest.raises(XGBoostError, match="Install pyarrow"):
        DMatrix(Stream(TABLES[kind]))

import datetime as dt
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from lumenboost import DMatrix
from lumenboost._data.tables import from_pandas
from lumenboost.core import XGBoostError
from tests.support.matrices import FRAME_LIBRARIES, cells_of, read_under, schema_of

pytestmark = pytest.mark.filterwarnings("error")

NOON = dt.datetime(2025, 6, 1, 12)
PARIS = dt.timezone(dt.timedelta(hours=2))
SECOND = dt.timedelta(seconds=1)
NAN = np.nan

# Each column's cells, and the numbers that trees should see.
COLUMNS = {
    "text": (["é", None, "b", ""], [2, NAN, 1, 0]),
    "flag": ([True, None, False, True], [1, NAN, 0, 1]),
    "count": ([3, None, -4, 0], [3, NAN, -4, 0]),
    "real": ([0.5, None, NAN, -2.0], [0.5, NAN, NAN, -2]),
    "price": ([Decimal("1.25"), None, Decimal("-3.50"), Decimal("0.00")], [1.25, NAN, -3.5, 0]),
    "day": ([dt.date(1970, 1, 3), None, dt.date(1969, 12, 31), NOON.date()], [2, NAN, -1, 20240]),
    "stamp": ([NOON, None, NOON + SECOND / 4, NOON - SECOND], [0, NAN, 0.25, -1]),
    "zoned": (
        [NOON.replace(tzinfo=dt.UTC) + k * SECOND for k in range(3)] + [None],
        [-1, 0, 1, NAN],
    ),
    "hour": ([dt.time(1), None, dt.time(0, 0, 1, 500_000), dt.time()], [3600, NAN, 1.5, 0]),
    "span": ([SECOND, None, -SECOND / 2, dt.timedelta(days=1)], [1, NAN, -0.5, 86_400]),
    "nothing": ([None] * 4, [NAN] * 4),
}
CELLS = {name: cells for name, (cells, _) in COLUMNS.items()}
NUMBERS = np.array([numbers for _, numbers in COLUMNS.values()]).T


@pytest.mark.parametrize("library", FRAME_LIBRARIES)
@pytest.mark.parametrize("repeats", [1, 5])
def test_every_column_type_reads_alike_in_every_library(library, repeats):
    matrix = DMatrix(FRAME_LIBRARIES[library]({k: v * repeats for k, v in CELLS.items()}))
    assert matrix.feature_names == list(COLUMNS)
    assert matrix.feature_types[:2] == ["c", "i"]
    assert_array_equal(cells_of(matrix), np.tile(NUMBERS, (repeats, 1)))


@pytest.mark.parametrize("library", FRAME_LIBRARIES)
@pytest.mark.parametrize("route", ["in place", "matrix"])
def test_a_lone_row_is_read_as_it_was_among_the_others(library, route):
    schema = schema_of(pl.DataFrame(CELLS))
    for row in range(4):
        frame = FRAME_LIBRARIES[library]({k: v[row : row + 1] for k, v in CELLS.items()})
        assert_array_equal(read_under(schema, frame, route), NUMBERS[row : row + 1])


@pytest.mark.parametrize("library", FRAME_LIBRARIES)
@pytest.mark.parametrize("route", ["in place", "matrix"])
@pytest.mark.parametrize("second", [-9, 2**40, None, True])
def test_a_lone_row_of_numbers(library, route, second):
    frame = FRAME_LIBRARIES[library]({"a": [0.1], "b": [second]})
    expected = np.float32([[0.1, NAN if second in (-9, None) else second]])
    assert_array_equal(read_under(schema_of(frame), frame, route, missing=-9), expected)


def test_pandas_is_readable_without_its_internals():
    frame = pd.DataFrame(CELLS)

    class PublicOnly:
        columns, index, iloc = frame.columns, frame.index, frame.iloc

    public, quick = from_pandas.read_frame(PublicOnly()), from_pandas.read_frame(frame)
    for index in range(len(CELLS)):
        assert_array_equal(public.read(index)[0], quick.read(index)[0], strict=True)


def test_columns_moved_about_in_pandas_keep_their_values():
    frame = pd.DataFrame(np.arange(6.0).reshape(2, 3), columns=["a", "b", "c"])
    assert_array_equal(cells_of(DMatrix(frame[["c", "a", "b"]])), [[2, 0, 1], [5, 3, 4]])
    frame.insert(1, "n", [7, 8])
    del frame["b"]
    assert_array_equal(cells_of(DMatrix(frame[::-1])), [[3, 8, 5], [0, 7, 2]])


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"size": pd.Categorical(["S", None, "L"], ["S", "M", "L"])}),
        pl.DataFrame({"size": pl.Series(["S", None, "L"], dtype=pl.Enum(["S", "M", "L"]))}),
        pa.table({"size": pa.DictionaryArray.from_arrays([0, None, 2], ["S", "M", "L"])}),
    ],
)
def test_declared_categories_keep_their_order(frame):
    assert schema_of(frame).categories[0].tolist() == ["S", "M", "L"]
    assert_array_equal(cells_of(DMatrix(frame)), [[0], [NAN], [2]])


def test_polars_categories_do_not_depend_on_what_was_read_before():
    earlier = pl.Series(["zebra", "yak"], dtype=pl.Categorical)
    later = pl.Series("animal", ["yak", "ant"] * 9, dtype=earlier.dtype)
    assert schema_of(later).categories[0].tolist() == ["ant", "yak"]


def test_arrow_chunks_may_have_dictionaries_of_their_own():
    chunks = [pa.array(words).dictionary_encode() for words in (["b", "a"], ["c", "a"])]
    assert_array_equal(
        cells_of(DMatrix(pa.table({"x": pa.chunked_array(chunks)}))).T, [[0, 1, 2, 1]]
    )


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.Categorical([2.0, NAN, 1.0]), [1, 2]),
        (pd.Categorical([0.5, 2.0, 0.5]), ["0.5", "2"]),
        (pd.Categorical(np.float32([0.2, 0.1, 0.2])), ["0.1", "0.2"]),
        (pd.Categorical([True, False, True]), ["False", "True"]),
        (pd.Categorical(pd.array([5, None, 3], dtype="Int8")), [3, 5]),
        (pd.cut([1, 5, 9], [0, 4, 10]), ["(0, 4]", "(4, 10]"]),
        ([b"b", b"a", None], ["a", "b"]),
    ],
)
def test_categories_of_any_type_are_stored_as_integers_or_text(column, expected):
    frame = pd.DataFrame({"x": column})
    schema = schema_of(frame)
    assert schema.categories[0].tolist() == expected
    for plain in (frame, frame.astype(object)):
        for route in ("in place", "matrix"):
            assert_array_equal(read_under(schema, plain, route), cells_of(DMatrix(frame)))


@pytest.mark.parametrize(
    "data",
    [
        pd.Series([1, 2], name="x"),
        pd.DataFrame({"x": pd.arrays.SparseArray([1, 2], fill_value=1)}),
        pd.DataFrame({"x": np.array([1, 2], dtype=object)}),
        pl.Series("x", [1, 2], dtype=getattr(pl, "Int128", pl.Decimal(38, 0))),
        pl.LazyFrame({"x": [1, 2]}),
        pa.RecordBatch.from_pydict({"x": pa.array(np.float16([1, 2]))}),
        pa.table({"x": [1, 2]}).to_reader(),
    ],
)
def test_relatives_of_dataframes(data):
    matrix = DMatrix(data)
    assert (matrix.feature_names, cells_of(matrix).tolist()) == (["x"], [[1], [2]])


def test_any_table_that_exports_an_arrow_stream():
    class Foreign:
        def __arrow_c_stream__(self, requested_schema=None):
            return pa.table({"a": [1.5], "b": ["x"]}).__arrow_c_stream__(requested_schema)

    assert DMatrix(Foreign()).feature_types == ["float", "c"]


@pytest.mark.parametrize("library", FRAME_LIBRARIES)
def test_a_frame_with_no_rows_keeps_its_columns(library):
    matrix = DMatrix(FRAME_LIBRARIES[library](CELLS)[:0])
    assert (matrix.num_row(), matrix.feature_names) == (0, list(CELLS))


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["mass [kg]", "age<30", ""], ["mass [kg]", "age<30", ""]),
        ([0, 1.5, None], ["0", "1.5", "None"]),
        (["a", "a", "a.1"], ["a", "a.2", "a.1"]),
        ([1, "1", 1], ["1", "1.1", "1.2"]),
        ([("a", "x"), ("a", 1), ("b", "")], ["a x", "a 1", "b "]),
    ],
)
def test_any_column_names_will_do(labels, names):
    frame = pd.DataFrame(np.eye(3), columns=pd.Index(labels, dtype=object, tupleize_cols=False))
    assert DMatrix(frame).feature_names == names


def test_a_matrix_is_a_snapshot_of_a_frame():
    numbers, stamps = np.ones(2, dtype=np.float32), np.array([0, 9], dtype="M8[s]")
    frame = pd.DataFrame({"x": numbers, "t": stamps}, copy=False)
    schema, matrix = schema_of(frame[:1]), DMatrix(frame)
    numbers[:], stamps[:] = 5, stamps[::-1].copy()
    assert_array_equal(matrix._dataset.features_for(schema).rows(0, 2), [[1, 0], [1, 9]])


def test_the_missing_value_does_not_touch_category_codes():
    frame = pd.DataFrame({"n": [0, 1], "c": ["a", "b"]})
    assert_array_equal(cells_of(DMatrix(frame, missing=0)), [[NAN, 0], [1, 1]])


def test_numbers_never_become_categories_in_silence():
    with pytest.warns(UserWarning, match="'weight' mixes numbers"):
        DMatrix(pd.DataFrame({"weight": [1.5, 2.5, "unknown"]}))


@pytest.mark.parametrize("library", ["pandas", "pandas-arrow", "polars", "arrow"])
@pytest.mark.parametrize("cell", [[1, 2], {"k": 1}])
@pytest.mark.parametrize("n_rows", [1, 20])
def test_a_nested_column_is_refused_by_name(library, cell, n_rows):
    with pytest.raises(XGBoostError, match="'tags' holds values of type"):
        DMatrix(FRAME_LIBRARIES[library]({"n": [1] * n_rows, "tags": [cell] * n_rows}))


def test_other_refusals_name_the_column():
    with pytest.raises(XGBoostError, match="column 'b', row 1"):
        DMatrix(pd.DataFrame({"a": [1, 2], "b": [0, np.inf]}))
    with pytest.raises(XGBoostError, match="'b' holds values of type complex"):
        DMatrix(pd.DataFrame({"b": [1j]}, dtype=object))
    with pytest.raises(XGBoostError, match=r"'b'.*enable_categorical"):
        DMatrix(pd.DataFrame({"a": [1], "b": ["x"]}), enable_categorical=False)


STAMPS = 1_750_000_000 + np.arange(60)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_timestamps_are_kept_apart(unit):
    frame = pd.DataFrame({"at": STAMPS.astype("M8[s]").astype(f"M8[{unit}]")})
    assert_array_equal(cells_of(DMatrix(frame))[:, 0], np.arange(60) - 30)


def test_the_time_zone_does_not_change_the_instant():
    schema = schema_of(pd.DataFrame({"at": [NOON.replace(tzinfo=dt.UTC)]}))
    for dtype in (None, object):
        frame = pd.DataFrame({"at": [NOON.replace(tzinfo=PARIS)]}, dtype=dtype)
        assert read_under(schema, frame, "in place") == -7200


@pytest.mark.parametrize(
    "column",
    [
        STAMPS,
        -STAMPS,
        STAMPS.astype(np.uint64) + 2**63,
        np.append(STAMPS, NAN),
        STAMPS + 0.5,
        [2.0**60, 2.0**60 + 1024, 2.0**61],
        np.array([2**63 + 1, 2**63 + 2], dtype=object),
        pd.array([2**60, 2**60 + 1, None], dtype="Int64"),
        np.array([0, 1, 10**9, 10**9 + 1, 10**9 + 2], dtype="M8[s]"),
        np.array([10**9, 10**9 + 1], dtype="m8[s]"),
    ],
)
def test_merged_values_are_reported_by_name(column):
    with pytest.warns(UserWarning, match="float32.*column 'stamp' keeps") as caught:
        DMatrix(pd.DataFrame({"other": 1.0, "stamp": column}))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("library", FRAME_LIBRARIES)
def test_merged_decimal_keys_are_reported(library):
    with pytest.warns(UserWarning, match="'key' keeps 1 of 2"):
        DMatrix(FRAME_LIBRARIES[library]({"key": [Decimal(2**60 + 1), Decimal(2**60 + 2), None]}))


def test_merged_values_are_reported_for_arrays_too():
    array = np.column_stack([np.ones(60, dtype=int), STAMPS])
    for data in (array, array.astype(float), sp.csr_matrix(array)):
        with pytest.warns(UserWarning, match="column 1 keeps 1 of 60"):
            DMatrix(data)


def test_large_values_that_lose_nothing_that_matters_are_not_reported():
    measured = np.random.default_rng(0).uniform(1e9, 2e9, 50_000)
    assert len(np.unique(measured.astype(np.float32))) < len(measured)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        DMatrix(pd.DataFrame({"measured": measured, "spaced": np.arange(50_000) * 10**9}))
        DMatrix(np.array([[1], [2**40]]), missing=2**40)
    assert not caught

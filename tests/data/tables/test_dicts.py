"""Lists of dicts, and dicts of columns, are tables with named columns."""

import datetime as dt
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from lumenboost import DMatrix
from lumenboost.core import XGBoostError
from tests.support.matrices import cells_of, read_under, schema_of

pytestmark = pytest.mark.filterwarnings("error")

NAN = np.nan
ROWS = [
    {"shop": "Oslo", "price": 2.5},
    {"day": dt.date(1970, 1, 3), "shop": "Lyon", "price": None},
    {"price": 4, "shop": None, "day": dt.date(1970, 1, 9)},
]
CELLS = [[1, 2.5, NAN], [0, NAN, 2], [NAN, 4, 8]]


@pytest.fixture(params=["in place", "matrix", "reference"])
def read(request):
    if request.param == "reference":
        categories = DMatrix(ROWS).get_categories()
        return lambda data: cells_of(DMatrix(data, feature_types=categories))
    return partial(read_under, schema_of(ROWS), route=request.param)


def test_a_list_of_dicts():
    matrix = DMatrix(ROWS)
    assert matrix.feature_names == ["shop", "price", "day"]
    assert_array_equal(cells_of(matrix), CELLS)


@pytest.mark.parametrize(
    "column", [list, tuple, np.array, pd.Series, pd.Index, pl.Series, pa.array]
)
def test_a_dict_of_columns(column, read):
    columns = {"shop": ["Oslo", "Lyon"], "price": [2.5, NAN], "day": [None, dt.date(1970, 1, 3)]}
    assert_array_equal(read({name: column(own) for name, own in columns.items()}), CELLS[:2])


def test_a_lone_row_is_read_as_it_was_among_the_others(read):
    for row, cells in zip(ROWS, CELLS, strict=True):
        assert_array_equal(read([row]), [cells])
        assert_array_equal(read(row | {"id": np.int64(7)}), [cells])
    assert_array_equal(read({"price": 1}), [[NAN, 1, NAN]])


def test_keys_are_matched_by_name_even_without_validation():
    assert_array_equal(read_under(schema_of(ROWS), ROWS[2], "in place", validate=False), CELLS[2:])


def test_mistaken_keys_are_reported(read):
    with pytest.warns(UserWarning, match="'prise' is not a feature.*'price'"):
        read({"shop": "Oslo", "prise": 1})
    with pytest.raises(XGBoostError, match="lack columns"):
        read({"row": 1})
    with pytest.raises(XGBoostError, match=r"lack a column.*'day'"):
        read({"shop": ["Oslo"], "price": [1]})


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ([{"a": 1}, [2]], "Row 1 of data is a list"),
        ({"a": [1, 2], "b": [1]}, "'b' holds a column of length 1"),
        ({"a": [1, 2], "b": "xy"}, "'b' holds a single value"),
        ({"a": {0: 1.5}}, "'a' holds a dict"),
        ({"a": np.ones((2, 2))}, "'a' holds a ndarray"),
        ([{"a": [1, 2]}], "'a' holds values of type list"),
    ],
)
def test_other_shapes_are_refused(data, words):
    with pytest.raises((XGBoostError, TypeError), match=words):
        DMatrix(data)


def test_no_dataframe_library_is_needed():
    program = """
import datetime, sys
sys.modules.update(pandas=None, pyarrow=None, polars=None)
import lumenboost
assert lumenboost.DMatrix([{"a": "x", "b": 1, "c": datetime.datetime.max}]).num_col() == 3
"""
    subprocess.run([sys.executable, "-c", program], check=True)
